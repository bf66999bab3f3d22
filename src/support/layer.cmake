target_include_directories(pumice_support SYSTEM PRIVATE ${PUMICE_XXHASH_INCLUDE})
target_link_libraries(pumice_support PRIVATE re2::re2 utf8proc::utf8proc)
# RE2's package names 64 of Abseil's shared libraries and uses 36. The rest would be loaded and bundled too.
target_link_options(pumice_support INTERFACE $<$<PLATFORM_ID:Linux>:LINKER:--as-needed>)
# For os::open_vulkan_loader. Nothing links against the loader, so a machine without it gets a message.
target_link_libraries(pumice_support PRIVATE ${CMAKE_DL_LIBS})
