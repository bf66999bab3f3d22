// Opens the first Vulkan device, for the programs that run under qemu.
#pragma once

#include <dlfcn.h>

#include <cstdlib>
#include <iostream>

#include "pipeline_report.hpp"

inline void require(bool has_succeeded, const std::string& action) {
  if (has_succeeded) return;
  std::cerr << "cannot " << action << '\n';
  std::exit(1);
}

struct FirstDevice {
  FirstDevice() {
    // Opened at run time, since the cross compiler's C library is too old to link against Debian's loader.
    void* loader = dlopen("libvulkan.so.1", RTLD_NOW);
    require(loader != nullptr, "open the Vulkan loader");
    get_address = reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(loader, "vkGetInstanceProcAddr"));
    const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                        .apiVersion = VK_API_VERSION_1_3};
    const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                    .pApplicationInfo = &application};
    require(FIND(get_address, nullptr, CreateInstance)(&info, nullptr, &instance) == VK_SUCCESS,
            "start Vulkan");
    const auto devices =
        enumerate(VkPhysicalDevice{}, FIND(get_address, instance, EnumeratePhysicalDevices), instance);
    require(!devices.empty(), "find a device");
    physical = devices.front();
  }

  PFN_vkGetInstanceProcAddr get_address = nullptr;
  VkInstance instance = nullptr;
  VkPhysicalDevice physical = nullptr;
};
