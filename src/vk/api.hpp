// Vulkan's C interface: the tables that every call goes through, error checking, and owned handles.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <pumice/vk_capabilities.hpp>

#include <utility>
#include <vector>

static_assert(VK_USE_64_BIT_PTR_DEFINES == 1, "pumice/vk.hpp declares handles as pointers");

namespace pumice::vk::detail {

// clang-format off
#define PUMICE_INSTANCE_FUNCTIONS(X) \
  X(CreateDevice) X(DestroyInstance) X(EnumerateDeviceExtensionProperties) X(EnumeratePhysicalDevices) \
  X(GetDeviceProcAddr) X(GetPhysicalDeviceFeatures2) X(GetPhysicalDeviceMemoryProperties) \
  X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceQueueFamilyProperties)

#define PUMICE_OPTIONAL_INSTANCE_FUNCTIONS(X) \
  X(CmdBeginDebugUtilsLabelEXT) X(CmdEndDebugUtilsLabelEXT) X(CreateDebugUtilsMessengerEXT) \
  X(DestroyDebugUtilsMessengerEXT) X(GetPhysicalDeviceCooperativeMatrixPropertiesKHR)

#define PUMICE_DEVICE_FUNCTIONS(X) \
  X(AllocateCommandBuffers) X(AllocateDescriptorSets) X(BeginCommandBuffer) X(CmdBindDescriptorSets) \
  X(CmdBindPipeline) X(CmdCopyBuffer) X(CmdDispatch) X(CmdFillBuffer) X(CmdPipelineBarrier) \
  X(CmdPushConstants) X(CmdResetQueryPool) X(CmdWriteTimestamp) X(CreateBuffer) X(CreateCommandPool) \
  X(CreateComputePipelines) X(CreateDescriptorPool) X(CreateDescriptorSetLayout) X(CreateFence) \
  X(CreatePipelineCache) X(CreatePipelineLayout) X(CreateQueryPool) X(CreateSemaphore) X(CreateShaderModule) \
  X(DestroyBuffer) X(DestroyCommandPool) X(DestroyDescriptorPool) X(DestroyDescriptorSetLayout) \
  X(DestroyFence) X(DestroyPipeline) X(DestroyPipelineCache) X(DestroyPipelineLayout) \
  X(DestroyQueryPool) X(DestroySemaphore) X(DestroyShaderModule) X(EndCommandBuffer) \
  X(GetBufferMemoryRequirements) X(GetDeviceQueue) X(GetFenceStatus) X(GetPipelineCacheData) \
  X(GetQueryPoolResults) X(QueueSubmit) X(ResetCommandPool) X(ResetDescriptorPool) X(ResetFences) \
  X(CreateDescriptorUpdateTemplate) X(DestroyDescriptorUpdateTemplate) X(UpdateDescriptorSetWithTemplate) \
  X(WaitForFences) X(CmdDispatchBase)
// clang-format on

/// Stands for a driver that does not say which it is.
// NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization)
inline constexpr VkDriverId kUnknownDriver{};

#define PUMICE_DECLARE_FUNCTION(name) PFN_vk##name name = nullptr;

/// The constructors throw DeviceError if the driver lacks a function that is not optional.
struct InstanceApi {
  InstanceApi() = default;
  InstanceApi(PFN_vkGetInstanceProcAddr loader, VkInstance instance);

  VkInstance instance = nullptr;
  PFN_vkGetInstanceProcAddr loader = nullptr;
  PUMICE_INSTANCE_FUNCTIONS(PUMICE_DECLARE_FUNCTION)
  PUMICE_OPTIONAL_INSTANCE_FUNCTIONS(PUMICE_DECLARE_FUNCTION)
};

struct DeviceApi {
  DeviceApi(const InstanceApi& instance, VkDevice device, const Features& features);

  VkDevice device;
  PUMICE_DEVICE_FUNCTIONS(PUMICE_DECLARE_FUNCTION)
  PUMICE_DECLARE_FUNCTION(CmdPushDescriptorSetWithTemplateKHR)
  PUMICE_DECLARE_FUNCTION(GetPipelineExecutablePropertiesKHR)
  PUMICE_DECLARE_FUNCTION(GetPipelineExecutableStatisticsKHR)
};

#undef PUMICE_DECLARE_FUNCTION

[[noreturn]] void throw_device_error(VkResult result, const char* action);

/// Throws DeviceError for a failure. `action` continues "cannot ...".
inline VkResult check(VkResult result, const char* action) {
  if (result < 0) throw_device_error(result, action);
  return result;
}

/// Runs Vulkan's two-call idiom; `query(&count, items)` may return a VkResult or nothing.
template <class Item, class Query>
std::vector<Item> enumerate(const Query& query, const Item& blank = {}) {
  uint32_t count = 0;
  query(&count, static_cast<Item*>(nullptr));
  std::vector<Item> items(count, blank);
  query(&count, items.data());
  items.resize(count);
  return items;
}

bool has_extension(const std::vector<VkExtensionProperties>& extensions, std::string_view name);

inline uint32_t to_vulkan(Version version) {
  return VK_MAKE_API_VERSION(0, version.major_number, version.minor_number, 0);
}
inline Version from_vulkan(uint32_t version) {
  return {.major_number = VK_API_VERSION_MAJOR(version), .minor_number = VK_API_VERSION_MINOR(version)};
}

/// False once the process is exiting: drivers crash when called from static destructors, so what is
/// still alive then is left to the operating system. False in a forked child too.
bool may_destroy();

/// Owns a handle that belongs to a device.
template <class Handle>
class Unique {
 public:
  using Destroy = void(VKAPI_PTR*)(VkDevice, Handle, const VkAllocationCallbacks*);

  Unique() = default;
  Unique(VkDevice device, Handle handle, Destroy destroy)
      : device_(device), handle_(handle), destroy_(destroy) {}

  template <class Create, class Info>
  Unique(VkDevice device, Create create, Destroy destroy, const Info& info, const char* action)
      : device_(device), destroy_(destroy) {
    check(create(device, &info, nullptr, &handle_), action);
  }

  Unique(Unique&& other) noexcept { *this = std::move(other); }
  Unique& operator=(Unique&& other) noexcept {
    std::swap(device_, other.device_);
    std::swap(handle_, other.handle_);
    std::swap(destroy_, other.destroy_);
    return *this;
  }
  ~Unique() {
    if (handle_ != nullptr && may_destroy()) destroy_(device_, handle_, nullptr);
  }

  [[nodiscard]] Handle get() const { return handle_; }

 private:
  VkDevice device_ = nullptr;
  Handle handle_ = nullptr;
  Destroy destroy_ = nullptr;
};

}  // namespace pumice::vk::detail
