# A compiled file's programs are used only by a build of the same sources, whatever the version is called.
file(GLOB_RECURSE identified CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/*)
set(identity ${PROJECT_BINARY_DIR}/identity/build_identity.inc)
add_custom_command(OUTPUT ${identity} DEPENDS ${identified} VERBATIM
                   COMMAND ${CMAKE_COMMAND} -DFOLDER=${PROJECT_SOURCE_DIR}/src -DOUTPUT=${identity}
                           -P ${PROJECT_SOURCE_DIR}/cmake/identity.cmake)
target_sources(pumice_runtime PRIVATE ${identity})
target_include_directories(pumice_runtime PRIVATE ${PROJECT_BINARY_DIR}/identity)
