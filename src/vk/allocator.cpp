#include "vk/allocator.hpp"

// All that VMA includes comes first, because it is itself included inside a namespace.
#include <vulkan/vulkan.h>

#include <algorithm>
#include <bit>
#include <cassert>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <shared_mutex>

// An application that shares a device with Pumice is likely to link a VMA of its own, in another version
// or configuration. So none of this copy's symbols leaves the file.
namespace {
#define VMA_IMPLEMENTATION
#define VMA_CALL_PRE static
#define VMA_VULKAN_VERSION 1001000
#define VMA_STATIC_VULKAN_FUNCTIONS 0
#define VMA_STATS_STRING_ENABLED 0
#include <vk_mem_alloc.h>
}  // namespace

namespace pumice::vk::detail {
namespace {

/// VMA's default of 256 MiB would be several times what a small model needs.
constexpr uint64_t kBlockBytes = 32 << 20;

VmaAllocator as_allocator(void* handle) { return static_cast<VmaAllocator>(handle); }
VmaAllocation as_allocation(void* handle) { return static_cast<VmaAllocation>(handle); }

std::array<VmaBudget, VK_MAX_MEMORY_HEAPS> heap_budgets(VmaAllocator vma) {
  std::array<VmaBudget, VK_MAX_MEMORY_HEAPS> heaps{};
  vmaGetHeapBudgets(vma, heaps.data());
  return heaps;
}

/// A bit for each type of memory in the host's heaps.
uint32_t system_memory_types(VmaAllocator vma) {
  const VkPhysicalDeviceMemoryProperties* memory = nullptr;
  vmaGetMemoryProperties(vma, &memory);
  uint32_t types = 0;
  for (uint32_t type = 0; type < memory->memoryTypeCount; ++type) {
    if ((memory->memoryTypes[type].propertyFlags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT) == 0)
      types |= 1U << type;
  }
  return types;
}

VmaAllocationCreateInfo placement(const Capabilities& device, Memory kind) {
  VmaAllocationCreateInfo info{};
  if (kind != Memory::device || device.features.unified_memory) {
    info.flags |= VMA_ALLOCATION_CREATE_MAPPED_BIT;
    info.requiredFlags = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
  }
  switch (kind) {
    case Memory::device: info.requiredFlags |= VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT; break;
    case Memory::upload:
      info.preferredFlags = device.features.mappable_memory ? VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT : 0;
      break;
    case Memory::host: info.preferredFlags = VK_MEMORY_PROPERTY_HOST_CACHED_BIT; break;
  }
  return info;
}

/// Whether system memory will do when device-local memory is full. On an integrated GPU both are the same
/// RAM, and the driver may call as little as the firmware's carve-out device-local. On a discrete GPU,
/// weights that silently landed in system memory would run many times slower, so running out is an error
/// there.
bool may_overflow(const Capabilities& device, Memory kind) {
  return kind != Memory::device || device.kind == DeviceKind::integrated;
}

/// VMA's own flag for this is obeyed only by allocations that ask to be dedicated.
bool fits_budget(VmaAllocator vma, const VkMemoryRequirements& requirements,
                 const VmaAllocationCreateInfo& wanted) {
  uint32_t type = 0;
  check(vmaFindMemoryTypeIndex(vma, requirements.memoryTypeBits, &wanted, &type), "find a type of memory");
  const VkPhysicalDeviceMemoryProperties* memory = nullptr;
  vmaGetMemoryProperties(vma, &memory);
  const auto has_room = [&] {
    const VmaBudget heap = heap_budgets(vma)[memory->memoryTypes[type].heapIndex];
    return heap.usage + requirements.size <= heap.budget;
  };
  if (has_room()) return true;
  vmaSetCurrentFrameIndex(vma, 0);  // Asks the driver again: another process may have freed memory.
  return has_room();
}

/// Null if there is not enough memory of that kind.
VmaAllocation allocate_within_budget(VmaAllocator vma, const VkMemoryRequirements& requirements,
                                     VmaAllocationCreateInfo wanted) {
  // Over budget, there may still be room in a block that was taken earlier.
  if (!fits_budget(vma, requirements, wanted)) wanted.flags |= VMA_ALLOCATION_CREATE_NEVER_ALLOCATE_BIT;
  VmaAllocation handle = nullptr;
  const VkResult result = vmaAllocateMemory(vma, &requirements, &wanted, &handle, nullptr);
  if (result == VK_ERROR_OUT_OF_DEVICE_MEMORY) return nullptr;
  check(result, "allocate memory");
  return handle;
}

/// Null also where no type of system memory suits the buffer, as on a device whose every heap is
/// device-local.
VmaAllocation allocate_in_system_memory(VmaAllocator vma, VkMemoryRequirements requirements,
                                        VmaAllocationCreateInfo wanted) {
  requirements.memoryTypeBits &= system_memory_types(vma);
  wanted.requiredFlags &= ~VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  uint32_t type = 0;
  if (vmaFindMemoryTypeIndex(vma, requirements.memoryTypeBits, &wanted, &type) != VK_SUCCESS) return nullptr;
  return allocate_within_budget(vma, requirements, wanted);
}

/// Drivers tend to give zeros, which hide a read of what was never written. All ones are NaN in every width.
void poison(VmaAllocator vma, VmaAllocation allocation, uint64_t size) {
  void* address = nullptr;
  if (vmaMapMemory(vma, allocation, &address) != VK_SUCCESS) return;
  std::memset(address, 0xFF, size);
  vmaUnmapMemory(vma, allocation);
}

}  // namespace

Allocator::Allocator(const Driver& driver, const PhysicalDevice& device, VkDevice handle)
    : device_(device),
      limit_(driver.configuration().memory_limit),
      poisons_(driver.configuration().validate) {
  const VmaVulkanFunctions functions{.vkGetInstanceProcAddr = driver.api().loader,
                                     .vkGetDeviceProcAddr = driver.api().GetDeviceProcAddr};
  const VmaAllocatorCreateInfo info{
      .flags = device.capabilities.features.memory_budget
                   ? VmaAllocatorCreateFlags{VMA_ALLOCATOR_CREATE_EXT_MEMORY_BUDGET_BIT}
                   : 0U,
      .physicalDevice = device.handle,
      .device = handle,
      .preferredLargeHeapBlockSize = kBlockBytes,
      .pVulkanFunctions = &functions,
      .instance = driver.api().instance,
      .vulkanApiVersion = VK_API_VERSION_1_1};
  VmaAllocator allocator = nullptr;
  check(vmaCreateAllocator(&info, &allocator), "create the memory allocator");
  vma_ = allocator;
}

Allocator::~Allocator() {
  if (may_destroy()) vmaDestroyAllocator(as_allocator(vma_));
}

int64_t Allocator::reserved_bytes() const {
  uint64_t bytes = 0;
  for (const VmaBudget& heap : heap_budgets(as_allocator(vma_))) bytes += heap.statistics.blockBytes;
  return static_cast<int64_t>(bytes);
}

// The bytes are counted before they are allocated, so that threads cannot pass the limit together.
Allocation::Allocation(Allocator& allocator, uint64_t size, Memory kind)
    : allocator_(allocator), size_(size), kind_(kind) {
  const uint64_t total = allocator_.total_bytes_ += static_cast<int64_t>(size_);
  is_within_limit_ = allocator_.limit_ == 0 || total <= allocator_.limit_;
  if (kind_ == Memory::device) allocator_.device_bytes_ += static_cast<int64_t>(size_);
}

Allocation::~Allocation() {
  if (may_destroy()) vmaFreeMemory(as_allocator(allocator_.vma_), as_allocation(vma_));
  if (kind_ == Memory::device) allocator_.device_bytes_ -= static_cast<int64_t>(size_);
  allocator_.total_bytes_ -= static_cast<int64_t>(size_);
}

std::shared_ptr<Allocation> Allocation::create(Allocator& allocator, const VkMemoryRequirements& requirements,
                                               Memory kind) {
  std::shared_ptr<Allocation> memory(new Allocation(allocator, requirements.size, kind));
  if (!memory->is_within_limit_) return nullptr;

  VmaAllocator vma = as_allocator(allocator.vma_);
  const Capabilities& device = allocator.device_.capabilities;
  const VmaAllocationCreateInfo wanted = placement(device, kind);
  VmaAllocation handle = allocate_within_budget(vma, requirements, wanted);
  if (handle == nullptr && may_overflow(device, kind))
    handle = allocate_in_system_memory(vma, requirements, wanted);
  if (handle == nullptr) return nullptr;

  VmaAllocationInfo placed{};
  vmaGetAllocationInfo(vma, handle, &placed);
  VkMemoryPropertyFlags flags = 0;
  vmaGetMemoryTypeProperties(vma, placed.memoryType, &flags);
  if (allocator.poisons_ && (flags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT) != 0)
    poison(vma, handle, requirements.size);
  memory->vma_ = handle;
  memory->memory_type_ = placed.memoryType;
  memory->block_ = placed.deviceMemory;
  memory->block_offset_ = placed.offset;
  memory->is_host_cached_ = (flags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT) != 0;
  memory->host_address_ = static_cast<std::byte*>(placed.pMappedData);
  return memory;
}

void Allocation::bind(VkBuffer buffer, uint64_t offset) const {
  check(vmaBindBufferMemory2(as_allocator(allocator_.vma_), as_allocation(vma_), offset, buffer, nullptr),
        "bind a buffer to memory");
}

void Allocation::flush(uint64_t offset, uint64_t size) const {
  check(vmaFlushAllocation(as_allocator(allocator_.vma_), as_allocation(vma_), offset, size), "flush memory");
}

void Allocation::invalidate(uint64_t offset, uint64_t size) const {
  check(vmaInvalidateAllocation(as_allocator(allocator_.vma_), as_allocation(vma_), offset, size),
        "invalidate memory");
}

}  // namespace pumice::vk::detail
