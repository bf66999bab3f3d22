target_include_directories(pumice_vk SYSTEM PRIVATE ${PUMICE_VMA_INCLUDE})
target_link_libraries(pumice_vk PRIVATE Vulkan::Headers glslang::glslang glslang::glslang-default-resource-limits)
