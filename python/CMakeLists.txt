# The target pumice_python lays out the whole package in BUILD/python/pumice, ready to import.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/pumice)
nanobind_add_module(pumice_python NB_DOMAIN pumice NB_SUPPRESS_WARNINGS module.cpp values.cpp)
target_link_libraries(pumice_python PRIVATE pumice_runtime)
# Our copies of fmt and Vulkan Memory Allocator must not meet those of another extension.
target_link_options(pumice_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(pumice_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
set_target_properties(pumice_cli PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${package}/bin)
add_dependencies(pumice_python pumice_cli)

file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} pumice/*.py)
foreach(module IN LISTS modules)
  configure_file(${module} ${module} COPYONLY)
endforeach()

if(SKBUILD)
  pumice_require(patchelf PUMICE_PATCHELF find_program PUMICE_PATCHELF patchelf)
  install(TARGETS pumice_python DESTINATION pumice)
  install(TARGETS pumice_cli DESTINATION pumice/bin)
  install(CODE "
    set(PACKAGE \"\${CMAKE_INSTALL_PREFIX}/pumice\")
    set(PATCHELF \"${PUMICE_PATCHELF}\")
    set(BINARIES \"$<TARGET_FILE:pumice_python>\" \"$<TARGET_FILE:pumice_cli>\")
    set(INSTALLED_BINARIES \"\${PACKAGE}/$<TARGET_FILE_NAME:pumice_python>\" \"\${PACKAGE}/bin/pumice\")")
  install(SCRIPT ${PROJECT_SOURCE_DIR}/cmake/bundle.cmake)
endif()
