#include <thread>

#include "vk/kernels.hpp"
#include "vk/spy.hpp"

namespace pumice::testing {
namespace {

using Staging = GpuTest;
using Streams = ProfileTest;
PUMICE_ON_BOTH_PROFILES(Streams);

TEST_F(Staging, StaysBoundedAndIsSubmittedWhileItIsFilled) {
  Spy spy;
  const vk::Device gpu = spy.open({.profile = "floor"});
  gpu.stream().configure({.staging_blocks = 3, .staging_block_bytes = 4096});
  int chained = 0;
  spy.QueueSubmit.replacement = [&](VkQueue queue, uint32_t count, const VkSubmitInfo* info, VkFence fence) {
    chained += info->waitSemaphoreCount;
    return spy.QueueSubmit.real(queue, count, info, fence);
  };
  spy.hold_fences();  // So a block is free only once the stream has waited for it.

  const Words words = counting(50'000);
  const vk::Buffer buffer(gpu, words.size() * sizeof(uint32_t));
  constexpr uint64_t kRow = 1000;
  uint64_t filled = 0;
  int pieces = 0;
  const auto fill = [&](uint64_t offset, std::span<std::byte> bytes) {
    EXPECT_EQ(offset, filled);
    EXPECT_EQ(offset % kRow, 0);
    EXPECT_EQ(spy.QueueSubmit.calls, pieces);
    EXPECT_EQ(spy.WaitForFences.calls, std::max(0, pieces - 2));
    EXPECT_LE(stat("host_bytes", gpu), 3 * 4096);
    std::ranges::copy(std::as_bytes(std::span(words)).subspan(offset, bytes.size()), bytes.begin());
    filled += bytes.size();
    ++pieces;
  };
  gpu.stream().upload(buffer.range(), fill, kRow);
  EXPECT_EQ(pieces, 50);
  EXPECT_EQ(chained, spy.QueueSubmit.calls - 1);
  EXPECT_EQ(download(gpu, buffer.range()), words);
  gpu.trim();
  EXPECT_GT(stat("device_bytes", gpu), 0);
  spy.release_fences();
  EXPECT_EQ(stat("host_bytes", gpu), 0);
}

TEST_F(Staging, SmallUploadsShareABlockAndTheFirstSubmissionIsShort) {
  const Spy spy;
  const vk::Device gpu = spy.open({.profile = "floor"});
  gpu.stream().configure(
      {.split = {.first_cost = 2 * kSlot * vk::kCostPerByte}, .staging_block_bytes = 64 * kSlot});
  const vk::Buffer buffer(gpu, 20 * kSlot);
  std::vector<int> cuts;
  for (int index = 0; index < 20; ++index) {
    const Words words = counting(kSlotWords, index * kSlotWords);
    gpu.stream().upload(slot(buffer, index), std::as_bytes(std::span(words)));
    if (spy.QueueSubmit.calls > std::ssize(cuts)) cuts.push_back(index + 1);
  }
  EXPECT_EQ(cuts, (std::vector{2, 6, 14}));
  EXPECT_EQ(stat("host_bytes", gpu), 64 * kSlot);
  EXPECT_EQ(download(gpu, buffer.range()), counting(20 * kSlotWords));
}

TEST_F(Staging, IsSkippedOnUnifiedMemory) {
  const Spy spy;
  const vk::Device gpu = spy.open();
  if (!gpu.capabilities().features.unified_memory) GTEST_SKIP() << "the device has memory of its own";
  const vk::Buffer buffer(gpu, kSlot);
  for (const uint32_t first : {1, 2}) {
    upload(gpu, buffer.range(), counting(kSlotWords, first));
    step(gpu.stream(), gpu.pipeline({.glsl = kStep}), buffer.range(), buffer.range());
    EXPECT_EQ(download(gpu, buffer.range()), stepped(counting(kSlotWords, first), 1));
  }
  EXPECT_EQ(spy.CmdCopyBuffer.calls, 0);
  EXPECT_EQ(stat("host_bytes", gpu), 0);
}

TEST_P(Streams, AnUploadDoesNotOvertakeEarlierCommands) {
  const vk::Buffer buffer(gpu, 3 * kSlot);
  for (const uint32_t index : {1, 2}) {
    const Words words(kSlotWords, index);
    gpu.stream().upload(slot(buffer, 0), std::as_bytes(std::span(words)));
    step(gpu.stream(), step_kernel, slot(buffer, 0), slot(buffer, index), 0);
  }
  EXPECT_EQ(download(gpu, slot(buffer, 1)), Words(kSlotWords, 3));
  EXPECT_EQ(download(gpu, slot(buffer, 2)), Words(kSlotWords, 6));
}

TEST_P(Streams, FollowARecordingThatIsSubmittedBetweenTheirOwnCommandBuffers) {
  gpu.stream().configure({.split = {.first_commands = 1}});
  const vk::Buffer unrelated(gpu, 2 * kSlot);
  const vk::Buffer buffer(gpu, 2 * kSlot);
  gpu.stream().copy(slot(unrelated, 0), slot(unrelated, 1));  // Is submitted at once.
  vk::Recording recording(gpu);
  recording.fill(slot(buffer, 0), 5);
  recording.submit();
  gpu.stream().copy(slot(buffer, 0), slot(buffer, 1));
  EXPECT_EQ(download(gpu, slot(buffer, 1)), Words(kSlotWords, 5));
}

TEST_P(Streams, FillInOrderWithTheirCopies) {
  const vk::Buffer buffer(gpu, 2 * kSlot);
  gpu.stream().fill(buffer.range(), 5);
  gpu.stream().copy(slot(buffer, 0), slot(buffer, 1));
  gpu.stream().fill(slot(buffer, 0), 6);
  EXPECT_EQ(download(gpu, slot(buffer, 0)), Words(kSlotWords, 6));
  EXPECT_EQ(download(gpu, slot(buffer, 1)), Words(kSlotWords, 5));
}

TEST_P(Streams, EachDispatchKeepsItsOwnParameters) {
  constexpr uint32_t kDispatches = 40;
  const vk::Pipeline broadcast = gpu.pipeline({.glsl = kBroadcast});
  const vk::Buffer buffer(gpu, kDispatches * kSlot);
  Words expected;
  for (uint32_t index = 0; index < kDispatches; ++index) {
    const Words parameters(4096, index);  // So large that the parameter buffer wraps around.
    gpu.stream().dispatch({.pipeline = broadcast, .buffers = {vk::write(slot(buffer, index))}},
                          std::as_bytes(std::span(parameters)));
    expected.resize(expected.size() + kSlotWords, index);
  }
  EXPECT_LT(stat("host_bytes", gpu), kDispatches * 4096 * sizeof(uint32_t));
  EXPECT_EQ(download(gpu, buffer.range()), expected);
}

TEST_P(Streams, OneThatIsNeverFlushedLetsGoOfItsBuffers) {
  const vk::Buffer kept(gpu, 2 * kSlot);
  const int64_t before = stat("device_bytes", gpu);
  gpu.stream().copy(vk::Buffer(gpu, kSlot).range(), slot(kept, 0));
  EXPECT_GT(stat("device_bytes", gpu), before);
  for (int index = 0; index < 2100; ++index) gpu.stream().copy(kept.range(0, 1), kept.range(1, 1));
  vk::Recording(gpu).submit().wait();
  EXPECT_EQ(stat("device_bytes", gpu), before);
}

TEST_P(Streams, RefuseWrongArgumentsAndCarryOn) {
  vk::Stream& stream = gpu.stream();
  const vk::Buffer buffer(gpu, 8);
  const auto give_up = [](uint64_t, std::span<std::byte>) { throw ModelError("cannot pack"); };
  upload(gpu, buffer.range(), {1, 2});
  stream.copy(buffer.range(0, 4), buffer.range(4, 4));
  EXPECT_FAILS(ArgumentError, "has 8 bytes", stream.upload(buffer.range(), bytes_of(1)));
  EXPECT_FAILS(ArgumentError, "has 8 bytes", stream.download(buffer.range(), {}));
  EXPECT_FAILS(ArgumentError, "granule", stream.upload(buffer.range(), give_up, 0));
  EXPECT_FAILS(ArgumentError, "granule", stream.upload(buffer.range(), give_up, 1 << 30));
  EXPECT_FAILS(ArgumentError, "overlap", stream.copy(buffer.range(), buffer.range()));
  EXPECT_FAILS(ArgumentError, "at least one block", stream.configure({.staging_blocks = 0}));
  EXPECT_FAILS(ModelError, "cannot pack", stream.upload(buffer.range(), give_up));
  EXPECT_EQ(download(gpu, buffer.range()), (Words{1, 1}));
}

TEST_P(Streams, BelongToAThreadAndAreFlushedAndGivenBackWhenItEnds) {
  const vk::Buffer buffer(gpu, kSlot);
  const vk::Stream* own = &gpu.stream();
  const auto before = gpu.stats();
  std::jthread([&] {
    EXPECT_NE(&gpu.stream(), own);
    const vk::Buffer workspace = gpu.stream().workspace(kSlot);
    upload(gpu, workspace.range(), counting(kSlotWords));
    step(gpu.stream(), step_kernel, workspace.range(), buffer.range());
    EXPECT_EQ(stat("streams", gpu), 2);
  }).join();
  vk::Recording(gpu).submit().wait();
  for (const char* name : {"streams", "device_bytes", "host_bytes"})
    EXPECT_EQ(stat(name, gpu), before.at(name));
  EXPECT_EQ(download(gpu, buffer.range()), stepped(counting(kSlotWords), 1));
}

}  // namespace
}  // namespace pumice::testing
