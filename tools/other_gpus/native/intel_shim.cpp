// Preloaded, it shows Mesa an Intel GPU behind an i915 kernel driver that accepts all work and does none.
// Debian packages such a shim for every other vendor.
//
// PUMICE_INTEL_GPU holds the PCI ID in hexadecimal, the number of Xe cores, the vector engines in each, and
// the GiB of the GPU's own memory.
#include <fcntl.h>
#include <i915_drm.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xf86drm.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <sstream>
#include <string>

namespace {

constexpr uint64_t kGiB = 1ULL << 30U;

struct Gpu {
  Gpu() {
    std::istringstream(std::getenv("PUMICE_INTEL_GPU")) >> std::hex >> id >> std::dec >> cores >> engines >>
        gib;
    // The device node is a sparse file, so that Mesa can map its buffers without help.
    if (ftruncate(file, 1024 * kGiB) != 0) std::abort();
  }

  uint16_t id = 0;
  uint16_t cores = 0;
  uint16_t engines = 0;
  uint64_t gib = 0;
  int file = memfd_create("i915", 0);
  std::string path = "/proc/self/fd/" + std::to_string(file);
};

Gpu& gpu() {
  static Gpu instance;
  return instance;
}

template <class Structure>
std::string bytes_of(const Structure& structure) {
  return {reinterpret_cast<const char*>(&structure), sizeof structure};
}

/// One slice, as the kernel reports since Tiger Lake.
std::string topology() {
  const uint16_t engine_bytes = gpu().engines / 8;
  const uint64_t core_mask = (1ULL << gpu().cores) - 1;
  const drm_i915_query_topology_info header{.max_slices = 1,
                                            .max_subslices = gpu().cores,
                                            .max_eus_per_subslice = gpu().engines,
                                            .subslice_offset = 1,
                                            .subslice_stride = sizeof core_mask,
                                            .eu_offset = 1 + sizeof core_mask,
                                            .eu_stride = engine_bytes};
  return bytes_of(header) + '\1' + bytes_of(core_mask) + std::string(gpu().cores * engine_bytes, '\xff');
}

std::string engines() {
  return bytes_of(drm_i915_query_engine_info{.num_engines = 1}) +
         bytes_of(drm_i915_engine_info{.engine = {.engine_class = I915_ENGINE_CLASS_RENDER}});
}

std::string memory_regions() {
  const auto region = [](uint16_t kind, uint64_t size) {
    drm_i915_memory_region_info info{.region = {kind}, .probed_size = size, .unallocated_size = size};
    info.probed_cpu_visible_size = info.unallocated_cpu_visible_size = size;
    return bytes_of(info);
  };
  const bool is_discrete = gpu().gib > 0;
  return bytes_of(drm_i915_query_memory_regions{.num_regions = is_discrete ? 2U : 1U}) +
         region(I915_MEMORY_CLASS_SYSTEM, 16 * kGiB) +
         (is_discrete ? region(I915_MEMORY_CLASS_DEVICE, gpu().gib * kGiB) : "");
}

void answer(drm_i915_query_item& item) {
  std::string bytes;
  switch (item.query_id) {
    case DRM_I915_QUERY_TOPOLOGY_INFO:
    case DRM_I915_QUERY_GEOMETRY_SUBSLICES: bytes = topology(); break;
    case DRM_I915_QUERY_ENGINE_INFO: bytes = engines(); break;
    case DRM_I915_QUERY_MEMORY_REGIONS: bytes = memory_regions(); break;
    default: item.length = -EINVAL; return;
  }
  if (item.length > 0) bytes.copy(reinterpret_cast<char*>(item.data_ptr), item.length);
  item.length = static_cast<int32_t>(bytes.size());
}

int parameter(int name) {
  constexpr int kHasProtectedMemory = 58;  // I915_PARAM_PXP_STATUS, which libdrm's header lacks.
  switch (name) {
    case I915_PARAM_CHIPSET_ID: return gpu().id;
    case I915_PARAM_CS_TIMESTAMP_FREQUENCY: return 19'200'000;
    case I915_PARAM_MMAP_GTT_VERSION: return 4;  // From this version on, buffers are mapped by an offset.
    case kHasProtectedMemory: return 0;
    default: return 1;  // The others ask whether the kernel has a feature.
  }
}

/// Each buffer is a range of the device node.
class Buffers {
 public:
  uint32_t create(uint64_t size) {
    const std::scoped_lock lock(mutex_);
    const uint32_t handle = next_handle_++;
    ranges_[handle] = {end_, size};
    end_ += (size + kPage - 1) / kPage * kPage;
    return handle;
  }

  uint64_t offset_of(uint32_t handle) {
    const std::scoped_lock lock(mutex_);
    return ranges_[handle].first;
  }

  void close(uint32_t handle) {
    const std::scoped_lock lock(mutex_);
    const auto [offset, size] = ranges_[handle];
    fallocate(gpu().file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
  }

 private:
  static constexpr uint64_t kPage = 4096;
  std::mutex mutex_;
  std::map<uint32_t, std::pair<uint64_t, uint64_t>> ranges_;
  uint32_t next_handle_ = 1;
  uint64_t end_ = 0;
};

template <class Request>
Request& as(void* argument) {
  return *static_cast<Request*>(argument);
}

/// A request that is not named here succeeds and changes nothing. So every wait ends at once.
void serve(uint32_t request, void* argument) {
  static auto& buffers = *new Buffers;  // Never destroyed, since Mesa closes buffers while the process exits.
  static std::atomic<uint32_t> next_id = 1;
  switch (request) {
    case DRM_IOCTL_GET_CAP: as<drm_get_cap>(argument).value = 1; break;
    case DRM_IOCTL_SYNCOBJ_CREATE: as<drm_syncobj_create>(argument).handle = next_id++; break;
    case DRM_IOCTL_GEM_CLOSE: buffers.close(as<drm_gem_close>(argument).handle); break;
    case DRM_IOCTL_I915_GEM_VM_CREATE: as<drm_i915_gem_vm_control>(argument).vm_id = next_id++; break;
    case DRM_IOCTL_I915_GEM_CONTEXT_CREATE:
    case DRM_IOCTL_I915_GEM_CONTEXT_CREATE_EXT:
      as<drm_i915_gem_context_create>(argument).ctx_id = next_id++;
      break;
    case DRM_IOCTL_I915_GETPARAM: {
      auto& question = as<drm_i915_getparam>(argument);
      *question.value = parameter(question.param);
      break;
    }
    case DRM_IOCTL_I915_GEM_CONTEXT_GETPARAM: {
      auto& question = as<drm_i915_gem_context_param>(argument);
      if (question.param == I915_CONTEXT_PARAM_GTT_SIZE) question.value = 1ULL << 48U;
      break;
    }
    case DRM_IOCTL_I915_QUERY: {
      const auto& query = as<drm_i915_query>(argument);
      for (uint32_t index = 0; index < query.num_items; ++index)
        answer(reinterpret_cast<drm_i915_query_item*>(query.items_ptr)[index]);
      break;
    }
    case DRM_IOCTL_I915_GEM_CREATE:
    case DRM_IOCTL_I915_GEM_CREATE_EXT: {
      auto& buffer = as<drm_i915_gem_create>(argument);
      buffer.handle = buffers.create(buffer.size);
      break;
    }
    case DRM_IOCTL_I915_GEM_MMAP_OFFSET: {
      auto& mapping = as<drm_i915_gem_mmap_offset>(argument);
      mapping.offset = buffers.offset_of(mapping.handle);
      break;
    }
    default: break;
  }
}

drmDevice* pci_device() {
  static std::array nodes{gpu().path.data(), gpu().path.data(), gpu().path.data()};
  static drmPciBusInfo bus{.dev = 2};
  static drmPciDeviceInfo identity{.vendor_id = 0x8086, .device_id = gpu().id};
  static drmDevice device{.nodes = nodes.data(),
                          .available_nodes = 1U << DRM_NODE_RENDER,
                          .bustype = DRM_BUS_PCI,
                          .businfo = {.pci = &bus},
                          .deviceinfo = {.pci = &identity}};
  return &device;
}

}  // namespace

// These hide the functions of libdrm and of the C library.
extern "C" {

int drmGetDevices2(uint32_t /*flags*/, drmDevicePtr* devices, int /*most*/) {
  if (devices != nullptr) *devices = pci_device();
  return 1;
}

int drmGetDevice2(int /*file*/, uint32_t /*flags*/, drmDevicePtr* device) {
  *device = pci_device();
  return 0;
}

drmVersionPtr drmGetVersion(int /*file*/) {
  static char name[] = "i915";
  static drmVersion version{.version_major = 1, .name_len = sizeof name - 1, .name = name};
  return &version;
}

void drmFreeDevice(drmDevicePtr* /*device*/) {}
void drmFreeDevices(drmDevicePtr* /*devices*/, int /*count*/) {}
void drmFreeVersion(drmVersionPtr /*version*/) {}

int ioctl(int file, unsigned long request, ...) noexcept {
  va_list arguments;
  va_start(arguments, request);
  void* argument = va_arg(arguments, void*);
  va_end(arguments);
  if (_IOC_TYPE(request) != DRM_IOCTL_BASE)
    return static_cast<int>(syscall(SYS_ioctl, file, request, argument));
  serve(request, argument);
  return 0;
}
}
