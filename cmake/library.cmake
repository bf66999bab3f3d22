# libpumice, the shared library: all the layers, of which it exports what include/ marks as PUMICE_API.
get_property(objects GLOBAL PROPERTY PUMICE_OBJECTS)
add_library(pumice SHARED ${objects})
add_library(pumice::pumice ALIAS pumice)
# The layers' archives add nothing more, but bring what they depend on.
target_link_libraries(pumice PRIVATE pumice_c_api)
target_include_directories(pumice PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(pumice PUBLIC cxx_std_20)
target_link_options(pumice PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map LINKER:-z,defs)
# Until 1.0 the C++ structures may grow with each minor version, which then needs a recompile.
set_target_properties(pumice PROPERTIES VERSION ${PROJECT_VERSION} LINKER_LANGUAGE CXX
                                        SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
                                        LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map)
# A compiler with a sysroot does not follow the run path of the build tree to the library's own dependencies.
target_link_options(pumice INTERFACE $<BUILD_INTERFACE:LINKER:-rpath-link,$<TARGET_FILE_DIR:glslang::glslang>>)
