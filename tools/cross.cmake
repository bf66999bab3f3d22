# The check takes its libraries' headers from this machine's packages, and links nothing. For Windows CMake
# wants each to have an import library all the same.
set(CMAKE_FIND_PACKAGE_TARGETS_GLOBAL ON)  # So that those found in cli/ can be changed from here.
function(pumice_pretend_import_libraries)
  get_directory_property(libraries IMPORTED_TARGETS)
  get_directory_property(of_the_command DIRECTORY cli IMPORTED_TARGETS)
  set_property(TARGET ${libraries} ${of_the_command} PROPERTY IMPORTED_IMPLIB never-linked.a)
endfunction()
cmake_language(DEFER CALL pumice_pretend_import_libraries)
