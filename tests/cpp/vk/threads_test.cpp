// These are also what ThreadSanitizer is run on.
#include <latch>
#include <thread>

#include "vk/kernels.hpp"

namespace pumice::testing {
namespace {

using Threads = ProfileTest;
PUMICE_ON_BOTH_PROFILES(Threads);

/// Does to the device what a session does: weights, pipelines, an arena, and a recording to replay.
class SmallModel {
 public:
  SmallModel(const vk::Device& gpu, uint32_t seed)
      : seed_(seed),
        weights_(gpu, kSlot),
        output_(gpu, kSlot, vk::Memory::host),
        recording_(gpu, {.split = {.first_commands = 1}, .run_while_recording = true}) {
    upload(gpu, weights_.range(), counting(kSlotWords, seed));
    const vk::Pipeline kernel = gpu.pipeline({.glsl = kStep + std::string(seed % 3, ' ')});
    const vk::Buffer arena = gpu.stream().workspace(kSlot);
    step(recording_, kernel, weights_.range(), arena.range(), 1);
    step(recording_, kernel, arena.range(), output_.range(), 2);
  }

  void run_and_check() {
    const std::scoped_lock lock(mutex_);
    recording_.submit().wait();
    const Words expected = stepped(stepped(counting(kSlotWords, seed_), 1), 2);
    const vk::Mapping result = output_.map();
    EXPECT_TRUE(std::ranges::equal(result.bytes(), std::as_bytes(std::span(expected))));
    std::ranges::fill(result.bytes(), std::byte{0});
  }

 private:
  std::mutex mutex_;
  uint32_t seed_;
  vk::Buffer weights_;
  vk::Buffer output_;
  vk::Recording recording_;
};

/// With what is idle given back.
std::array<int64_t, 3> memory_of(const vk::Device& gpu) {
  vk::Recording(gpu).submit().wait();
  gpu.trim();
  const auto stats = gpu.stats();
  return {stats.at("device_bytes"), stats.at("host_bytes"), stats.at("reserved_bytes")};
}

TEST_P(Threads, SixteenRunSharedAndSeparateWorkWhileOthersCreateAndDestroy) {
  SmallModel shared(gpu, 100);
  std::vector<std::jthread> threads;
  for (uint32_t index = 0; index < 16; ++index) {
    threads.emplace_back([&, index] {
      SmallModel own(gpu, index);
      for (int run = 0; run < 20; ++run) (run % 2 == 0 ? own : shared).run_and_check();
    });
  }
  for (int index = 0; index < 4; ++index) {
    threads.emplace_back([&] {
      for (uint32_t round = 0; round < 20; ++round) {
        SmallModel brief(gpu, round);
        if (round % 2 == 0) brief.run_and_check();
        if (round % 5 == 0) gpu.trim();
        EXPECT_GT(stat("device_bytes", gpu), 0);
      }
    });
  }
  threads.emplace_back([&] { SmallModel(open({.profile = GetParam()}), 0).run_and_check(); });
}

TEST_P(Threads, ManyWaitForOneSubmission) {
  const vk::Buffer buffer(gpu, kSlot, vk::Memory::host);
  vk::Recording recording(gpu);
  recording.fill(buffer.range(), 0);
  step(recording, step_kernel, buffer.range(), buffer.range(), 5);
  const vk::Submission submission = recording.submit();
  std::vector<std::jthread> threads;
  while (threads.size() < 8) {
    threads.emplace_back([&] {
      submission.wait();
      EXPECT_EQ(buffer.map().bytes()[0], std::byte{5});
    });
  }
}

TEST_P(Threads, MayEndAsTheirDeviceCloses) {
  std::optional<vk::Device> closing = open({.profile = GetParam()});
  std::latch have_streams(8);
  std::vector<std::jthread> threads;
  while (threads.size() < 8) {
    threads.emplace_back([&] {
      {
        const vk::Buffer buffer = closing->stream().workspace(2 * kSlot);
        closing->stream().copy(slot(buffer, 0), slot(buffer, 1));
        EXPECT_GT(stat("streams", *closing), 0);
      }
      have_streams.arrive_and_wait();
    });
  }
  have_streams.wait();
  closing.reset();
}

TEST_P(Threads, AThousandShortLivedOnesLeaveMemoryWhereItBegan) {
  SmallModel(gpu, 0).run_and_check();
  const auto before = memory_of(gpu);
  for (uint32_t round = 0; round < 1000; ++round) {
    std::jthread([&] { SmallModel(gpu, round).run_and_check(); }).join();
  }
  EXPECT_EQ(stat("streams", gpu), 1);
  EXPECT_EQ(stat("device_bytes", gpu) + stat("host_bytes", gpu), 0);
  EXPECT_EQ(memory_of(gpu), before);
}

TEST_P(Threads, AThousandLoadsAndDropsLeaveMemoryWhereItBegan) {
  SmallModel(gpu, 0).run_and_check();
  const auto before = gpu.stats();
  for (uint32_t round = 0; round < 1000; ++round) SmallModel(gpu, round).run_and_check();
  for (const char* name : {"device_bytes", "host_bytes"}) EXPECT_EQ(stat(name, gpu), before.at(name)) << name;
  // The allocator may give back a block that it had kept empty.
  EXPECT_LE(stat("reserved_bytes", gpu), before.at("reserved_bytes"));
}

}  // namespace
}  // namespace pumice::testing
