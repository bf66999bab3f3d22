# The check takes its libraries' headers from this machine's packages, and links nothing. For Windows CMake
# wants each to have an import library all the same.
function(pumice_pretend_import_libraries)
  get_directory_property(libraries IMPORTED_TARGETS)
  set_property(TARGET ${libraries} PROPERTY IMPORTED_IMPLIB never-linked.a)
endfunction()
cmake_language(DEFER CALL pumice_pretend_import_libraries)
