#include <latch>
#include <thread>

#include "vk/kernels.hpp"
#include "vk/spy.hpp"

namespace pumice::testing {
namespace {

using Memory = GpuTest;
using Buffers = ProfileTest;
PUMICE_ON_BOTH_PROFILES(Buffers);

constexpr uint64_t kMiB = 1 << 20;

static_assert(!std::is_copy_constructible_v<vk::Buffer> && std::is_nothrow_move_constructible_v<vk::Buffer>);

TEST_P(Buffers, KnowTheirSizeRangeAndRequirements) {
  vk::Buffer buffer(gpu, 1000);
  EXPECT_EQ(buffer.size(), 1000);
  EXPECT_EQ(buffer.offset(), 0);
  EXPECT_TRUE(buffer.owns_memory());
  EXPECT_GE(buffer.requirements().size, 1000);
  EXPECT_NE(buffer.requirements().memory_type_bits, 0);
  EXPECT_EQ(stat("device_bytes", gpu), buffer.requirements().size);

  const vk::BufferRange range = buffer.range(100, 200).part(50, 8);
  EXPECT_EQ(range.offset(), 150);
  EXPECT_FAILS(ArgumentError, "outside", buffer.range(999, 2));
  EXPECT_FAILS(ArgumentError, "outside", buffer.range(8, UINT64_MAX));
  const vk::Buffer moved = std::exchange(buffer, {});
  EXPECT_EQ(moved.range(150, 8), range);
  EXPECT_FALSE(buffer.has_memory());
  EXPECT_FAILS(ArgumentError, "never made", buffer.map());
  EXPECT_FAILS(UnsupportedError, "above the device's limit",
               vk::Buffer(gpu, std::min(gpu.capabilities().limits.allocation_bytes, UINT64_MAX - 1) + 1));
}

TEST_P(Buffers, BindLaterAndAliasOneAllocation) {
  vk::Buffer arena(gpu, 4 * kSlot);
  const int64_t arena_bytes = stat("device_bytes", gpu);
  vk::Buffer middle = vk::Buffer::unbound(gpu, 2 * kSlot);
  vk::Buffer inner = vk::Buffer::unbound(gpu, kSlot);
  EXPECT_FALSE(middle.has_memory());
  EXPECT_FAILS(ArgumentError, "no memory", download(gpu, middle.range()));
  EXPECT_FAILS(ArgumentError, "no memory", inner.bind(middle, 0));
  EXPECT_FAILS(ArgumentError, "outside", middle.bind(arena, 3 * kSlot));
  EXPECT_FAILS(ArgumentError, "not a multiple", middle.bind(arena, 1));

  middle.bind(arena, kSlot);
  inner.bind(middle, kSlot);
  EXPECT_EQ(inner.offset(), 2 * kSlot);
  EXPECT_TRUE(inner.has_memory());
  EXPECT_FALSE(inner.owns_memory());
  EXPECT_FAILS(ArgumentError, "bound again", inner.bind(arena, 0));
  EXPECT_FAILS(ArgumentError, "bound again", arena.bind(middle, 0));
  EXPECT_EQ(stat("device_bytes", gpu), arena_bytes);

  upload(gpu, arena.range(), counting(4 * kSlotWords));
  arena = {};
  middle = {};
  EXPECT_EQ(download(gpu, inner.range()), counting(kSlotWords, 2 * kSlotWords));
  inner = {};
  EXPECT_EQ(stat("device_bytes", gpu), 0);
}

TEST_P(Buffers, ShadersReadAndWriteMappedMemory) {
  const vk::Buffer input(gpu, kSlot, vk::Memory::upload);
  const vk::Buffer output(gpu, kSlot, vk::Memory::host);
  EXPECT_EQ(stat("host_bytes", gpu), input.requirements().size + output.requirements().size);
  vk::Recording recording(gpu);
  step(recording, step_kernel, input.range(), output.range());
  for (const uint32_t first : {5, 900}) {
    std::ranges::copy(std::as_bytes(std::span<const uint32_t>(counting(kSlotWords, first))),
                      input.map().bytes().begin());
    recording.submit().wait();
    const Words expected = stepped(counting(kSlotWords, first), 1);
    EXPECT_TRUE(std::ranges::equal(output.map().bytes(), std::as_bytes(std::span(expected))));
  }
  EXPECT_FAILS(ArgumentError, "can be mapped", vk::Buffer(gpu, kSlot).map());
}

TEST_P(Buffers, MayBeEmpty) {
  const vk::Buffer empty(gpu, 0);
  const vk::Buffer output(gpu, kSlot);
  const vk::Pipeline kernel = gpu.pipeline({.glsl = shader(R"(layout(binding = 0) buffer X { uint x[]; };
                                                              layout(binding = 1) buffer Y { uint y[]; };)",
                                                           "y[0] = 9;")});
  upload(gpu, empty.range(), {});
  gpu.stream().copy(empty.range(), output.range(kSlot, 0));
  for (const vk::BufferRange nothing : {empty.range(), output.range(kSlot, 0), vk::BufferRange()}) {
    gpu.stream().dispatch({.pipeline = kernel, .buffers = {vk::read(nothing), vk::write(output.range())}});
  }
  EXPECT_EQ(download(gpu, output.range(0, 4)), Words{9});
  EXPECT_TRUE(vk::Buffer(gpu, 0, vk::Memory::host).map().bytes().empty());
}

TEST_F(Memory, NonCoherentMemoryIsFlushedAndInvalidated) {
  Spy spy;
  spy.GetPhysicalDeviceMemoryProperties.replacement = [&](VkPhysicalDevice handle, auto* memory) {
    spy.GetPhysicalDeviceMemoryProperties.real(handle, memory);
    for (VkMemoryType& type : memory->memoryTypes)
      type.propertyFlags &= ~VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  };
  const vk::Device gpu = spy.open({.profile = "floor"});
  const auto& flushes = spy.FlushMappedMemoryRanges.calls;
  const auto& invalidations = spy.InvalidateMappedMemoryRanges.calls;
  {
    const vk::Buffer buffer(gpu, 1001, vk::Memory::host);
    const vk::Mapping mapping = buffer.map();
    EXPECT_EQ(invalidations, 1);
    EXPECT_EQ(flushes, 0);
    mapping.flush();
    mapping.invalidate();
    EXPECT_EQ(invalidations, 2);
    EXPECT_EQ(flushes, 1);
  }
  EXPECT_EQ(flushes, 2);

  const vk::Buffer buffer(gpu, 12);
  upload(gpu, buffer.range(), {1, 2, 3});
  EXPECT_EQ(flushes, 3);
  const int before = invalidations;
  EXPECT_EQ(download(gpu, buffer.range()), (Words{1, 2, 3}));
  EXPECT_EQ(invalidations, before + 1);
}

TEST_F(Memory, IsFullOfNotANumberUnderValidation) {
  if (!kValidates) GTEST_SKIP() << "validation is off";
  const vk::Buffer buffer(device(), 12, vk::Memory::host);
  EXPECT_EQ(download(device(), buffer.range()), Words(3, UINT32_MAX));
}

TEST_F(Memory, DestructionWaitsForTheGpuWithoutBlocking) {
  Spy spy;
  const vk::Device gpu = spy.open();
  spy.hold_fences();
  vk::Submission submission;
  {
    const vk::Buffer buffer(gpu, kSlot);
    vk::Recording recording(gpu);
    step(recording, gpu.pipeline({.glsl = kStep}), buffer.range(), buffer.range());
    submission = recording.submit();
  }
  gpu.trim();
  EXPECT_FALSE(submission.done());
  EXPECT_EQ(spy.WaitForFences.calls, 0);
  EXPECT_EQ(spy.DestroyBuffer.calls, 0);
  EXPECT_GT(stat("device_bytes", gpu), 0);

  submission.wait();
  EXPECT_TRUE(submission.done());
  EXPECT_EQ(spy.DestroyBuffer.calls, 1);
  EXPECT_EQ(stat("device_bytes", gpu), 0);
}

TEST_F(Memory, WorkspacesAreRecycledOnceIdleAndCanBeTrimmed) {
  Spy spy;
  const vk::Device gpu = spy.open();
  vk::Stream& stream = gpu.stream();
  VkBuffer first = stream.workspace(kMiB).handle();
  vk::Buffer again = stream.workspace(kMiB - 4);
  EXPECT_EQ(again.handle(), first);
  EXPECT_EQ(again.size(), kMiB - 4);
  EXPECT_NE(stream.workspace(kMiB).handle(), first);
  gpu.trim();
  EXPECT_EQ(stat("device_bytes", gpu), kMiB);

  spy.hold_fences();
  stream.copy(slot(again, 0), slot(again, 1));
  const vk::Submission in_use = stream.flush();
  again = {};
  EXPECT_NE(stream.workspace(kMiB).handle(), first);
  in_use.wait();
  EXPECT_EQ(stream.workspace(kMiB).handle(), first);
  EXPECT_NE(stream.workspace(kSlot).handle(), first);
  gpu.trim();
  EXPECT_EQ(stat("device_bytes", gpu), 0);
}

TEST_F(Memory, AWorkspaceComesBackThoughItsStreamWasNotFlushed) {
  const vk::Device gpu = open({.memory_limit = 4 * kMiB});
  for (int i = 0; i < 12; ++i) {
    const vk::Buffer scratch = gpu.stream().workspace(kMiB);
    gpu.stream().copy(slot(scratch, 0), slot(scratch, 1));
  }
  EXPECT_LE(stat("device_bytes", gpu), 4 * kMiB);
}

TEST_F(Memory, GrowingWorkspacesDoNotPileUp) {
  const vk::Device gpu = open({});
  for (uint64_t size = kMiB; size <= 2 * kMiB; size += 4096) gpu.stream().workspace(size);
  EXPECT_EQ(stat("device_bytes", gpu), 2 * kMiB);
}

TEST_F(Memory, EveryThreadsPoolGivesWayToTheLimit) {
  const vk::Device gpu = open({.memory_limit = 8 * kMiB});
  std::latch has_pooled(1);
  std::latch may_end(1);
  const std::jthread other([&] {
    gpu.stream().workspace(6 * kMiB);
    has_pooled.count_down();
    may_end.wait();
  });
  has_pooled.wait();
  EXPECT_EQ(stat("device_bytes", gpu), 6 * kMiB);
  const vk::Buffer buffer(gpu, 5 * kMiB);
  EXPECT_FAILS(DeviceError, "out of memory", vk::Buffer(gpu, 4 * kMiB));
  EXPECT_FAILS(DeviceError, "out of memory", gpu.stream().workspace(4 * kMiB));
  EXPECT_EQ(stat("device_bytes", gpu), 5 * kMiB);
  may_end.count_down();
}

TEST_F(Memory, TheDriversBudgetIsRespected) {
  Spy spy;
  spy.GetPhysicalDeviceMemoryProperties2.replacement = [&](VkPhysicalDevice handle, auto* memory) {
    spy.GetPhysicalDeviceMemoryProperties2.real(handle, memory);
    auto* budget = static_cast<VkPhysicalDeviceMemoryBudgetPropertiesEXT*>(memory->pNext);
    std::ranges::fill(budget->heapBudget, 100 * kMiB);
    std::ranges::fill(budget->heapUsage, 0);  // The allocator then counts its own blocks.
  };
  const vk::Device gpu = spy.open();
  if (!gpu.capabilities().features.memory_budget) GTEST_SKIP() << "the device reports no budget";
  gpu.stream().workspace(60 * kMiB);
  const vk::Buffer buffer(gpu, 70 * kMiB);
  EXPECT_EQ(stat("reserved_bytes", gpu), 70 * kMiB);
  EXPECT_FAILS(DeviceError, "out of memory", vk::Buffer(gpu, 60 * kMiB));
  std::vector<vk::Buffer> small;
  const auto take_all = [&] {
    while (small.size() < 31) small.emplace_back(gpu, kMiB);
  };
  EXPECT_FAILS(DeviceError, "out of memory", take_all());
  EXPECT_GE(small.size(), 29);
}

TEST_F(Memory, ABufferMayHaveALowerLimitThanAnAllocation) {
  Spy spy;
  spy.GetPhysicalDeviceProperties2.replacement = [&](VkPhysicalDevice handle,
                                                     VkPhysicalDeviceProperties2* out) {
    spy.GetPhysicalDeviceProperties2.real(handle, out);
    for (auto* part = static_cast<VkBaseOutStructure*>(out->pNext); part != nullptr; part = part->pNext) {
      if (part->sType != VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES) continue;
      reinterpret_cast<VkPhysicalDeviceMaintenance4Properties*>(part)->maxBufferSize = kSlot;
    }
  };
  const vk::Device gpu = spy.open();
  if (gpu.capabilities().vulkan < vk::Version{1, 3}) GTEST_SKIP() << "the driver need not report that limit";
  EXPECT_FAILS(UnsupportedError, "limit of 256", vk::Buffer(gpu, kSlot + 1));
}

TEST_F(Memory, SmallBuffersShareTheDriversAllocations) {
  const Spy spy;
  const vk::Device gpu = spy.open();
  std::vector<vk::Buffer> buffers;
  while (buffers.size() < 5000) buffers.emplace_back(gpu, kSlot);
  EXPECT_LE(spy.AllocateMemory.calls, 2);  // Lavapipe takes one, and NVIDIA's driver two.
}

}  // namespace
}  // namespace pumice::testing
