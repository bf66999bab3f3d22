target_include_directories(pumice_vk SYSTEM PRIVATE ${PUMICE_VMA_INCLUDE})
target_link_libraries(pumice_vk PRIVATE Vulkan::Headers glslang::glslang glslang::glslang-default-resource-limits)
# For os::open_vulkan_loader. Nothing links against the loader, so a machine without it gets a message.
target_link_libraries(pumice_support PRIVATE ${CMAKE_DL_LIBS})
