target_include_directories(pumice_support SYSTEM PRIVATE ${PUMICE_XXHASH_INCLUDE})
# For os::open_vulkan_loader. Nothing links against the loader, so a machine without it gets a message.
target_link_libraries(pumice_support PRIVATE ${CMAKE_DL_LIBS})
