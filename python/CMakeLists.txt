# The target pumice_python lays out the whole package in BUILD/python/pumice, ready to import.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
execute_process(COMMAND ${Python_EXECUTABLE} -c "import sysconfig; print(sysconfig.get_path('include'), end='')"
                OUTPUT_VARIABLE own_headers COMMAND_ERROR_IS_FATAL ANY)
if(NOT EXISTS ${own_headers}/Python.h)
  # Distributions put the headers in a package of their own. Those of any build of that version will do.
  set(version ${Python_VERSION_MAJOR}.${Python_VERSION_MINOR})
  pumice_fetch(python=${version})
  set(Python_INCLUDE_DIR ${fetched}/include/python${version})
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/pumice)
nanobind_add_module(pumice_python NB_DOMAIN pumice NB_SUPPRESS_WARNINGS device_tensors.cpp gil.cpp module.cpp
                    session_pool.cpp values.cpp)
target_link_libraries(pumice_python PRIVATE pumice_runtime)
# Our copies of fmt and Vulkan Memory Allocator must not meet those of another extension.
target_link_options(pumice_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(pumice_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
set_target_properties(pumice_cli PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${package}/bin)
set_target_properties(pumice_ep PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
add_dependencies(pumice_python pumice_cli pumice_ep)

file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} pumice/*.py pumice/METADATA)
foreach(module IN LISTS modules)
  cmake_path(GET module PARENT_PATH folder)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${module} ${CMAKE_CURRENT_BINARY_DIR}/${module} SYMBOLIC COPY_ON_ERROR)
endforeach()

# The notices of nanobind, and of the hash map inside it, which has its own only at the top of a header.
file(GLOB notice ${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE)
file(COPY ${notice} DESTINATION licenses/nanobind)
file(READ ${nanobind_ROOT}/../ext/robin_map/include/tsl/robin_map.h header)
string(REGEX MATCH "^/\\*([^*]|\\*[^/])*\\*/" notice "${header}")
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/licenses/robin-map/LICENSE "${notice}\n")
