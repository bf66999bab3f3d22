# The target pumice_python lays out the whole package in BUILD/python/pumice, ready to import.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
if(PUMICE_TARGET_PYTHON_INCLUDE)
  # A build for another system names that system's Python, which FindPython cannot ask; see TargetPython in
  # tools/platforms/base.py.
  set(Python_INCLUDE_DIRS ${PUMICE_TARGET_PYTHON_INCLUDE})
  add_library(Python::Module INTERFACE IMPORTED)
  add_library(Python::SABIModule INTERFACE IMPORTED)
  target_link_libraries(Python::Module INTERFACE ${PUMICE_TARGET_PYTHON_LIBRARY})
  target_link_libraries(Python::SABIModule INTERFACE ${PUMICE_TARGET_PYTHON_STABLE_ABI_LIBRARY})
else()
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sysconfig; print(sysconfig.get_path('include'), end='')"
                  OUTPUT_VARIABLE own_headers COMMAND_ERROR_IS_FATAL ANY)
  if(NOT EXISTS ${own_headers}/Python.h AND PUMICE_FETCH_MISSING)
    # Linux distributions put the headers in a package of their own. Those of any build of that version will do.
    set(version ${Python_VERSION_MAJOR}.${Python_VERSION_MINOR})
    set(prefix ${PUMICE_DOWNLOADS}/python-${version})
    execute_process(COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tools/conda.py ${prefix}
                            ${PUMICE_DOWNLOADS}/conda python=${version} COMMAND_ERROR_IS_FATAL ANY)
    set(Python_INCLUDE_DIR ${prefix}/include/python${version})
  endif()
  set(stable_abi "")
  if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.26 AND Python_VERSION VERSION_GREATER_EQUAL 3.12)
    set(stable_abi Development.SABIModule)
  endif()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${stable_abi})
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
file(TO_CMAKE_PATH "${nanobind_ROOT}" nanobind_ROOT)
find_package(nanobind CONFIG REQUIRED NO_CMAKE_FIND_ROOT_PATH)

# nanobind uses the stable ABI from Python 3.12 on.
nanobind_add_module(pumice_python STABLE_ABI NB_DOMAIN pumice NB_SUPPRESS_WARNINGS device_tensors.cpp
                    devices.cpp dlpack.cpp generation.cpp gil.cpp module.cpp session_pool.cpp timings.cpp
                    values.cpp)
target_include_directories(pumice_python PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(pumice_python PRIVATE PUMICE_VERSION="${PROJECT_VERSION}")
target_link_libraries(pumice_python PRIVATE pumice pumice_dep_fmt Threads::Threads)
pumice_export_only(pumice_python PyInit__core)
pumice_bundle_stdlib(pumice_python)
add_dependencies(pumice_python pumice_cli pumice_ep)
if(PUMICE_TARGET_PYTHON_INCLUDE)
  set(suffix ${PUMICE_TARGET_PYTHON_SUFFIX})
  if(Python_VERSION VERSION_GREATER_EQUAL 3.12)
    string(REGEX REPLACE "^[.].*[.]" "." suffix ${suffix})
    string(REPLACE .so .abi3.so suffix ${suffix})
  endif()
  set_target_properties(pumice_python PROPERTIES SUFFIX ${suffix})
endif()

# As a generator expression, so that a multi-configuration generator adds no folder of its own.
set(package $<1:${CMAKE_CURRENT_BINARY_DIR}/pumice>)
set(PUMICE_COMMAND_FOLDER bin)
if(WIN32)
  # A program finds a DLL only in its own folder.
  set(PUMICE_COMMAND_FOLDER .)
  set_target_properties(pumice PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${package})
endif()
set(PUMICE_COMMAND_FOLDER ${PUMICE_COMMAND_FOLDER} PARENT_SCOPE)
set_target_properties(pumice_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
set_target_properties(pumice_cli PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${package}/${PUMICE_COMMAND_FOLDER})
set_target_properties(pumice_ep PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})

file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} pumice/*.py pumice/PKG-INFO)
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
