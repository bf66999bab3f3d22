// GPUs that share their memory and their power with the host.
#include "vk/disguise.hpp"
#include "vk/kernels.hpp"
#include "vk/queue.hpp"

namespace pumice::testing {
namespace {

constexpr uint64_t kMebibyte = 1 << 20;
constexpr VkFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkFlags kVisible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;

struct Heap {
  uint64_t bytes;
  VkFlags flags;
};

/// A GPU with these heaps, each of one memory type. The real device's first type stands in for all of them.
struct GpuWithHeaps : Disguise {
  GpuWithHeaps(VkPhysicalDeviceType type, const std::vector<Heap>& heaps)
      : Disguise({.type = type}), taken(heaps.size()) {
    GetPhysicalDeviceMemoryProperties.replacement = [heaps](VkPhysicalDevice,
                                                            VkPhysicalDeviceMemoryProperties* out) {
      *out = {};
      for (const auto& [bytes, flags] : heaps) {
        out->memoryTypes[out->memoryTypeCount++] = {flags, out->memoryHeapCount};
        out->memoryHeaps[out->memoryHeapCount++] = {bytes};
      }
    };
    GetBufferMemoryRequirements.replacement = [this](VkDevice device, VkBuffer buffer,
                                                     VkMemoryRequirements* out) {
      GetBufferMemoryRequirements.real(device, buffer, out);
      out->memoryTypeBits = UINT32_MAX;
    };
    AllocateMemory.replacement = [this](VkDevice device, const VkMemoryAllocateInfo* asked, auto... rest) {
      VkMemoryAllocateInfo info = *asked;
      taken.at(std::exchange(info.memoryTypeIndex, 0)) += info.allocationSize;
      return AllocateMemory.real(device, &info, rest...);
    };
  }

  /// Its budget is then 80% of each heap.
  [[nodiscard]] vk::Device device() const { return open({.disabled_features = {"memory_budget"}}); }

  /// From each heap.
  std::vector<uint64_t> taken;
};

class IntegratedGpus : public GpuTest {
 protected:
  void SetUp() override {
    if (device().capabilities().kind != vk::DeviceKind::software)
      GTEST_SKIP() << "one type of memory must serve all uses";
  }
};

TEST_F(IntegratedGpus, PutWhatExceedsTheCarveOutInSystemMemory) {
  for (const VkFlags carve_out : {kLocal, kLocal | kVisible}) {
    const GpuWithHeaps apu(VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
                           {{32 * kMebibyte, carve_out}, {64 * kMebibyte, kVisible}});
    const vk::Device gpu = apu.device();
    const vk::Buffer first(gpu, 20 * kMebibyte);
    EXPECT_EQ(apu.taken, (std::vector{20 * kMebibyte, 0 * kMebibyte}));
    const vk::Buffer second(gpu, 20 * kMebibyte);
    EXPECT_EQ(apu.taken, (std::vector{20 * kMebibyte, 20 * kMebibyte}));
    EXPECT_EQ(stat("device_bytes", gpu), 40 * kMebibyte);
    EXPECT_FAILS(DeviceError, "out of memory", vk::Buffer(gpu, 40 * kMebibyte));

    upload(gpu, slot(second, 0), counting(kSlotWords));
    step(gpu.stream(), gpu.pipeline({.glsl = kStep}), slot(second, 0), slot(first, 0));
    EXPECT_EQ(download(gpu, slot(first, 0)), stepped(counting(kSlotWords), 1));
  }
}

TEST_F(IntegratedGpus, AreTheOnlyOnesWhoseWeightsLeaveDeviceLocalMemory) {
  const GpuWithHeaps card(VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
                          {{32 * kMebibyte, kLocal | kVisible}, {64 * kMebibyte, kVisible}});
  const vk::Device gpu = card.device();
  const vk::Buffer first(gpu, 20 * kMebibyte);
  EXPECT_FAILS(DeviceError, "out of memory", vk::Buffer(gpu, 20 * kMebibyte));
  const vk::Buffer input(gpu, 20 * kMebibyte, vk::Memory::upload);
  EXPECT_EQ(card.taken, (std::vector{20 * kMebibyte, 20 * kMebibyte}));
}

TEST_F(IntegratedGpus, HaveUnifiedMemoryOnlyIfTheHostCanMapTheLargestHeaps) {
  const auto is_unified = [](const std::vector<Heap>& heaps) {
    return GpuWithHeaps(VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, heaps).capabilities().features.unified_memory;
  };
  EXPECT_FALSE(is_unified(
      {{256 * kMebibyte, kLocal}, {8192 * kMebibyte, kVisible}, {256 * kMebibyte, kLocal | kVisible}}));
  EXPECT_TRUE(is_unified({{4096 * kMebibyte, kVisible}, {8192 * kMebibyte, kLocal | kVisible}}));
  EXPECT_TRUE(is_unified({{2048 * kMebibyte, kLocal | kVisible},
                          {4096 * kMebibyte, kLocal | VK_MEMORY_PROPERTY_PROTECTED_BIT}}));
}

TEST_F(IntegratedGpus, AreWaitedForWithoutSpinning) {
  Disguise laptop({.type = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU});
  const vk::Device gpu = laptop.open();
  laptop.hold_fences();
  vk::Recording recording(gpu);
  const vk::Submission submission = recording.submit();
  const int polls = laptop.GetFenceStatus.calls;
  submission.wait();
  EXPECT_EQ(laptop.GetFenceStatus.calls, polls + 1);
  EXPECT_EQ(vk::detail::polling_time({.kind = vk::DeviceKind::discrete}), std::chrono::milliseconds(3));
}

}  // namespace
}  // namespace pumice::testing
