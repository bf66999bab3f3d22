#include "memory_device.hpp"

#include "memory.hpp"
#include "support/fail.hpp"
#include "support/parallel.hpp"
#include "tensors.hpp"

namespace pumice::ep {
namespace {

thread_local bool borrows_sources = false;

std::shared_ptr<Elements> elements_at(std::span<const std::byte> bytes) {
  return std::make_shared<Elements>(Value(ElementType::uint8, {std::ssize(bytes)}, bytes));
}

}  // namespace

MemoryDevice::MemoryDevice(Api api)
    : OrtAllocator{.version = kApiVersion},
      OrtDataTransferImpl{.ort_version_supported = kApiVersion},
      api_(api),
      info_(api.get<OrtMemoryInfo*>(api->CreateMemoryInfo_V2, "Pumice", OrtMemoryInfoDeviceType_GPU,
                                    kMemoryVendor, 0, OrtDeviceMemoryType_DEFAULT, 0, OrtDeviceAllocator),
            api->ReleaseMemoryInfo) {
  Alloc = [](OrtAllocator*, size_t bytes) { return Memory::of_process().allocate(bytes); };
  Free = [](OrtAllocator*, void* block) { Memory::of_process().release(block); };
  Info = [](const OrtAllocator* self) { return static_cast<const MemoryDevice&>(*self).info(); };
  Release = [](OrtDataTransferImpl*) noexcept {};  // The factory owns this object.
  CanCopy = [](const OrtDataTransferImpl* self, const OrtMemoryDevice* from,
               const OrtMemoryDevice* to) noexcept {
    const auto& device = static_cast<const MemoryDevice&>(*self);
    return (device.is_own(from) && device.is_own_or_host(to)) ||
           (device.is_own(to) && device.is_own_or_host(from));
  };
  CopyTensors = [](OrtDataTransferImpl* self, const OrtValue** sources, OrtValue** targets, OrtSyncStream**,
                   size_t count) noexcept {
    const auto& device = static_cast<const MemoryDevice&>(*self);
    return device.api_.guarded([&] {
      for (size_t i = 0; i < count; ++i) device.copy(sources[i], targets[i]);
    });
  };
}

void MemoryDevice::borrow_sources(bool borrows) { borrows_sources = borrows; }

bool MemoryDevice::is_own(const OrtMemoryDevice* device) const {
  return api_.ep().MemoryDevice_GetVendorId(device) == kMemoryVendor;
}

bool MemoryDevice::is_own_or_host(const OrtMemoryDevice* device) const {
  return is_own(device) || api_.ep().MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_CPU ||
         api_.ep().MemoryDevice_GetMemoryType(device) == OrtDeviceMemoryType_HOST_ACCESSIBLE;
}

void MemoryDevice::copy(const OrtValue* source, OrtValue* target) const {
  if (holds_strings(api_, source)) return write_strings(api_, view_of(api_, source), target);
  const std::span<const std::byte> from = bytes_of(api_, source);
  const std::span<std::byte> to = writable_bytes_of(api_, target);
  if (from.size() != to.size())
    fail<ArgumentError>("a tensor of {} bytes cannot be copied to one of {}", from.size(), to.size());
  if (from.empty() || from.data() == to.data()) return;

  Memory& memory = Memory::of_process();
  const bool is_from_host = !is_own(api_.ep().Value_GetMemoryDevice(source));
  const std::shared_ptr<Elements> elements = is_from_host ? nullptr : memory.find(from);
  if (is_own(api_.ep().Value_GetMemoryDevice(target))) {
    if (is_from_host && borrows_sources) return memory.assign(to, elements_at(from));
    if (const auto tensor = elements ? elements->on_device() : std::nullopt)
      return memory.assign(to, std::make_shared<Elements>(*tensor));
    memory.assign(to, elements_at(to));
  }
  if (elements) {
    elements->copy_to(to);
  } else {
    copy_in_parallel(from, to);
  }
}

}  // namespace pumice::ep
