#include "vk/api.hpp"

#include <algorithm>

#include "support/fail.hpp"
#include "support/os.hpp"

namespace pumice::vk::detail {
namespace {

template <class Function>
void require(Function& function, PFN_vkVoidFunction address, const char* name) {
  if (address == nullptr) fail<DeviceError>("the Vulkan driver lacks {}; update the driver", name);
  function = reinterpret_cast<Function>(address);
}

std::string explain(VkResult result) {
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY: return "the host is out of memory";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      return "the device is out of memory; free some, or use a smaller model or batch";
    case VK_ERROR_DEVICE_LOST:
      return "the device was lost, through a driver fault or a time-out; open the session or the device anew";
    case VK_ERROR_INITIALIZATION_FAILED: return "the driver failed to start; check its installation";
    case VK_ERROR_MEMORY_MAP_FAILED: return "the memory could not be mapped";
    case VK_ERROR_LAYER_NOT_PRESENT:
      return "a layer failed to load; VK_LOADER_DEBUG=error,warn shows the reason";
    case VK_ERROR_EXTENSION_NOT_PRESENT:
    case VK_ERROR_FEATURE_NOT_PRESENT: return "the driver lacks something needed; try PUMICE_PROFILE=floor";
    case VK_ERROR_TOO_MANY_OBJECTS: return "the driver has too many objects of this kind";
    default: return text("the driver returned VkResult {}", static_cast<int>(result));
  }
}

}  // namespace

InstanceApi::InstanceApi(PFN_vkGetInstanceProcAddr loader, VkInstance instance)
    : instance(instance), loader(loader) {
#define PUMICE_LOAD(name) require(name, loader(instance, "vk" #name), "vk" #name);
  PUMICE_INSTANCE_FUNCTIONS(PUMICE_LOAD)
#undef PUMICE_LOAD
#define PUMICE_LOAD(name) name = reinterpret_cast<PFN_vk##name>(loader(instance, "vk" #name));
  PUMICE_OPTIONAL_INSTANCE_FUNCTIONS(PUMICE_LOAD)
#undef PUMICE_LOAD
}

DeviceApi::DeviceApi(const InstanceApi& instance, VkDevice device, const Features& features)
    : device(device) {
#define PUMICE_LOAD(name) require(name, instance.GetDeviceProcAddr(device, "vk" #name), "vk" #name);
  PUMICE_DEVICE_FUNCTIONS(PUMICE_LOAD)
  if (features.push_descriptors) PUMICE_LOAD(CmdPushDescriptorSetWithTemplateKHR)
  if (features.pipeline_statistics) {
    PUMICE_LOAD(GetPipelineExecutablePropertiesKHR)
    PUMICE_LOAD(GetPipelineExecutableStatisticsKHR)
  }
#undef PUMICE_LOAD
}

void throw_device_error(VkResult result, const char* action) {
  fail<DeviceError>("cannot {}: {}", action, explain(result));
}

bool has_extension(const std::vector<VkExtensionProperties>& extensions, std::string_view name) {
  return std::ranges::any_of(extensions, [&](const auto& offered) { return offered.extensionName == name; });
}

bool may_destroy() { return !os::process_is_exiting() && !os::is_forked_child(); }

}  // namespace pumice::vk::detail
