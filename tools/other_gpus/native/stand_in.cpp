// A Vulkan driver that describes itself as the device in the folder PUMICE_STAND_IN_DIR, which describe.cpp
// wrote, and neither compiles nor executes. On it, an x86-64 Pumice makes the shaders that it would give to a
// driver that exists only for aarch64.
#include <sys/mman.h>
#include <vulkan/vk_icd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <map>
#include <string>

namespace {

/// Behind every handle. None is freed, since the process is short.
struct Object {
  VK_LOADER_DATA loader_data{ICD_LOADER_MAGIC};
  VkDeviceSize size = 0;
  void* memory = nullptr;
};

std::string recorded(const std::string& name) {
  std::ifstream file(std::getenv("PUMICE_STAND_IN_DIR") + ("/" + name));
  return {std::istreambuf_iterator<char>(file), {}};
}

void answer(const std::string& name, void* out) {
  const std::string bytes = recorded(name);
  bytes.copy(static_cast<char*>(out), bytes.size());
}

void answer_chain(void* chain) {
  for (auto* part = static_cast<VkBaseOutStructure*>(chain); part != nullptr; part = part->pNext)
    answer(std::to_string(part->sType), part + 1);
}

template <class Item>
VkResult answer_list(const std::string& name, uint32_t* count, Item* items) {
  const std::string bytes = recorded(name);
  const auto available = static_cast<uint32_t>(bytes.size() / sizeof(Item));
  *count = items != nullptr ? std::min(*count, available) : available;
  if (items != nullptr) std::memcpy(items, bytes.data(), *count * sizeof(Item));
  return *count < available ? VK_INCOMPLETE : VK_SUCCESS;
}

VkResult make(uint32_t count, Object** handles, const Object& object = {}) {
  std::generate_n(handles, count, [&] { return new Object(object); });
  return VK_SUCCESS;
}

/// Accepts any arguments, as the calling conventions of Linux allow.
VkResult do_nothing() { return VK_SUCCESS; }

VkResult create_object(Object* /*device*/, const void* /*info*/, const void* /*allocator*/, Object** handle) {
  return make(1, handle);
}

VkResult allocate_memory(Object* /*device*/, const VkMemoryAllocateInfo* info, const void* /*allocator*/,
                         Object** handle) {
  void* memory = mmap(nullptr, info->allocationSize, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return memory == MAP_FAILED ? VK_ERROR_OUT_OF_DEVICE_MEMORY : make(1, handle, {.memory = memory});
}

VkMemoryRequirements requirements_of(const Object* buffer) {
  VkPhysicalDeviceMemoryProperties memory{};
  answer("memory", &memory);
  return {.size = buffer->size, .alignment = 256, .memoryTypeBits = (1U << memory.memoryTypeCount) - 1};
}

template <class Function>
PFN_vkVoidFunction untyped(Function function) {
  return reinterpret_cast<PFN_vkVoidFunction>(+function);
}

PFN_vkVoidFunction find_function(Object* owner, const char* name);

using Functions = std::map<std::string, PFN_vkVoidFunction>;

const Functions kDescriptions{
    {"vkEnumerateInstanceVersion", untyped([](uint32_t* version) {
       *version = VK_HEADER_VERSION_COMPLETE;
       return VK_SUCCESS;
     })},
    {"vkEnumerateInstanceExtensionProperties", untyped([](const char*, uint32_t* count, void*) {
       *count = 0;
       return VK_SUCCESS;
     })},
    {"vkEnumeratePhysicalDevices", untyped([](Object*, uint32_t* count, Object** devices) {
       static Object device;
       *count = 1;
       if (devices != nullptr) *devices = &device;
       return VK_SUCCESS;
     })},
    {"vkEnumerateDeviceExtensionProperties",
     untyped([](Object*, const char*, uint32_t* count, VkExtensionProperties* out) {
       return answer_list("extensions", count, out);
     })},
    {"vkGetPhysicalDeviceQueueFamilyProperties",
     untyped(
         [](Object*, uint32_t* count, VkQueueFamilyProperties* out) { answer_list("queues", count, out); })},
    {"vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR",
     untyped([](Object*, uint32_t* count, VkCooperativeMatrixPropertiesKHR* out) {
       return answer_list("matrices", count, out);
     })},
    {"vkGetPhysicalDeviceProperties", untyped([](Object*, void* out) { answer("properties", out); })},
    {"vkGetPhysicalDeviceFeatures", untyped([](Object*, void* out) { answer("features", out); })},
    {"vkGetPhysicalDeviceMemoryProperties", untyped([](Object*, void* out) { answer("memory", out); })},
    {"vkGetPhysicalDeviceProperties2", untyped([](Object*, VkPhysicalDeviceProperties2* out) {
       answer("properties", &out->properties);
       answer_chain(out->pNext);
     })},
    {"vkGetPhysicalDeviceFeatures2", untyped([](Object*, VkPhysicalDeviceFeatures2* out) {
       answer("features", &out->features);
       answer_chain(out->pNext);
     })},
    {"vkGetPhysicalDeviceMemoryProperties2", untyped([](Object*, VkPhysicalDeviceMemoryProperties2* out) {
       answer("memory", &out->memoryProperties);
     })},
};

const Functions kObjects{
    {"vkGetDeviceProcAddr", untyped(find_function)},
    {"vkCreateInstance", untyped([](const void*, const void*, Object** out) { return make(1, out); })},
    {"vkGetDeviceQueue", untyped([](Object*, uint32_t, uint32_t, Object** out) { make(1, out); })},
    {"vkGetDeviceQueue2", untyped([](Object*, const void*, Object** out) { make(1, out); })},
    {"vkCreateComputePipelines", untyped([](Object*, Object*, uint32_t count, const void*, const void*,
                                            Object** out) { return make(count, out); })},
    {"vkAllocateCommandBuffers", untyped([](Object*, const VkCommandBufferAllocateInfo* info, Object** out) {
       return make(info->commandBufferCount, out);
     })},
    {"vkAllocateDescriptorSets", untyped([](Object*, const VkDescriptorSetAllocateInfo* info, Object** out) {
       return make(info->descriptorSetCount, out);
     })},
    {"vkCreateBuffer", untyped([](Object*, const VkBufferCreateInfo* info, const void*, Object** out) {
       return make(1, out, {.size = info->size});
     })},
    {"vkGetBufferMemoryRequirements",
     untyped([](Object*, Object* buffer, VkMemoryRequirements* out) { *out = requirements_of(buffer); })},
    {"vkGetBufferMemoryRequirements2",
     untyped([](Object*, const VkBufferMemoryRequirementsInfo2* info, VkMemoryRequirements2* out) {
       out->memoryRequirements = requirements_of(reinterpret_cast<Object*>(info->buffer));
     })},
    {"vkAllocateMemory", untyped(allocate_memory)},
    {"vkMapMemory",
     untyped([](Object*, Object* memory, VkDeviceSize offset, VkDeviceSize, VkMemoryMapFlags, void** out) {
       *out = static_cast<char*>(memory->memory) + offset;
       return VK_SUCCESS;
     })},
};

PFN_vkVoidFunction find_function(Object* /*owner*/, const char* name) {
  for (const Functions* functions : {&kDescriptions, &kObjects}) {
    if (functions->contains(name)) return functions->at(name);
  }
  const std::string_view text = name;
  if (text.starts_with("vk_icd")) return nullptr;  // The optional parts of the loader's interface.
  return text.starts_with("vkCreate") ? untyped(create_object) : untyped(do_nothing);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name): the
// loader's.
extern "C" VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t* version) {
  *version = std::min(*version, 5U);  // The first that allows Vulkan 1.1.
  return VK_SUCCESS;
}

extern "C" PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance /*instance*/, const char* name) {
  return find_function(nullptr, name);
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
