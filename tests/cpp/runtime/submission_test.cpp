// How a session hands its work to the device, watched from the driver's side.
#include <mutex>
#include <set>

#include "runtime/looping_model.hpp"
#include "vk/spy.hpp"

namespace pumice::testing {
namespace {

class Submissions : public GpuTest {
 protected:
  struct Submit {
    uint32_t command_buffers;
    bool is_chained;
    /// How many command buffers had been begun by then.
    int begun;
    int64_t host_bytes;
  };

  Submissions() {
    spy.QueueSubmit.replacement = [this](VkQueue queue, uint32_t count, const VkSubmitInfo* info,
                                         VkFence fence) {
      submits.push_back({info->commandBufferCount, info->waitSemaphoreCount > 0, spy.BeginCommandBuffer.calls,
                         stat("host_bytes", gpu)});
      return spy.QueueSubmit.real(queue, count, info, fence);
    };
  }

  void expect_each_submitted_before_the_next_was_recorded() const {
    for (size_t index = 1; index < submits.size(); ++index) {
      EXPECT_TRUE(submits[index].is_chained);
      EXPECT_EQ(submits[index].begun, submits[index - 1].begun + submits[index].command_buffers);
    }
  }

  std::vector<Submit> submits;
  Spy spy;
  /// The floor stages its memory, as a discrete GPU does.
  const vk::Device gpu = spy.open({.profile = "floor"});
  const SessionOptions options{.vulkan_device = gpu};
  const CountingModel model;
};

TEST_F(Submissions, AFirstRunIsSplitAndAReplayRecordsNothing) {
  const CountingModel deep{.layers = 60};
  Session session = deep.load(options);
  deep.expect_right_run(session, 3, 0);
  submits.clear();
  deep.expect_right_run(session, 2, 0);
  EXPECT_EQ(session.stats().at("dispatches"), deep.layers);
  ASSERT_EQ(submits.size(), 3);
  expect_each_submitted_before_the_next_was_recorded();

  const int begun = spy.BeginCommandBuffer.calls;
  for (const int64_t rows : {2, 3, 2}) {
    submits.clear();
    deep.expect_right_run(session, rows, 7);
    ASSERT_EQ(submits.size(), 1);
    EXPECT_EQ(submits[0].command_buffers, 3);
  }
  EXPECT_EQ(spy.BeginCommandBuffer.calls, begun);
}

TEST_F(Submissions, WeightsGoUpInPiecesThroughBoundedStaging) {
  using namespace onnx::test;
  const vk::StreamOptions defaults;
  const auto staging_bytes = static_cast<int64_t>(defaults.staging_blocks * defaults.staging_block_bytes);
  const int64_t count = 3 * staging_bytes / int64_t{sizeof(float)};
  std::vector<float> table(count);
  std::iota(table.begin(), table.end(), 0.0F);
  const Message lookup = graph({node("Gather", {"table", "index"}, {"y"})}, {declared("index", kInt64, {3})},
                               {declared("y", kFloat, {3})}, {raw_tensor("table", {count}, table)});
  Session session(onnx::test::model(lookup).bytes(), options);

  EXPECT_GE(submits.size(), 3 * defaults.staging_blocks);
  expect_each_submitted_before_the_next_was_recorded();
  for (const Submit& submit : submits) EXPECT_LE(submit.host_bytes, staging_bytes);
  const Value index({3}, std::vector<int64_t>{1, count / 2, count - 1});
  EXPECT_EQ(floats_of(session.run({{"index", index}}).at(0)),
            (std::vector{table[1], table[count / 2], table.back()}));
}

TEST_F(Submissions, LargeInputsAndOutputsCrossTheBusInPiecesOfTheirOwn) {
  // Four whole pieces and a short one.
  constexpr int64_t kRows = 140'000;
  Session session = model.load(options);
  model.expect_right_run(session, kRows, 0);
  std::mutex mutex;
  std::multiset<uint64_t> copies;
  spy.CmdCopyBuffer.replacement = [&](VkCommandBuffer commands, VkBuffer from, VkBuffer to, uint32_t count,
                                      const VkBufferCopy* regions) {
    const std::scoped_lock lock(mutex);
    copies.insert(regions->size);
    spy.CmdCopyBuffer.real(commands, from, to, count, regions);
  };
  submits.clear();
  model.expect_right_run(session, kRows, 5);
  EXPECT_EQ(session.stats().at("recordings"), 1);
  EXPECT_EQ(copies.count(1 << 20), 2 * 4);
  EXPECT_EQ(copies.count((kRows * CountingModel::kColumns * sizeof(float)) % (1 << 20)), 2);
  EXPECT_EQ(submits.size(), copies.size() + 1);
}

TEST_F(Submissions, ARunIsReadyOnlyWhenItsLastPieceHasArrived) {
  constexpr int64_t kRows = 140'000;
  Session session = model.load(options);
  PendingRun first = session.run_async(CountingModel::feeds(kRows, 1));
  VkFence last_piece = nullptr;
  spy.QueueSubmit.replacement = [&](VkQueue queue, uint32_t count, const VkSubmitInfo* info, VkFence fence) {
    last_piece = fence;
    return spy.QueueSubmit.real(queue, count, info, fence);
  };
  spy.GetFenceStatus.replacement = [&](VkDevice, VkFence) { return VK_NOT_READY; };
  PendingRun second = session.run_async(CountingModel::feeds(kRows, 2));
  spy.GetFenceStatus.replacement = [&](VkDevice, VkFence fence) {
    return fence == last_piece ? VK_NOT_READY
                               : spy.WaitForFences.real(gpu.handles().device, 1, &fence, VK_TRUE, UINT64_MAX);
  };
  EXPECT_FALSE(second.ready());
  spy.GetFenceStatus.replacement = nullptr;
  EXPECT_EQ(floats_of(second.get().at(0)), model.answer(kRows, 2));
  EXPECT_EQ(floats_of(first.get().at(0)), model.answer(kRows, 1));
}

TEST_F(Submissions, SeveralRunsAreInFlightWithoutAWait) {
  Session session = model.load(options);
  model.expect_right_run(session, 1, 0);
  spy.hold_fences();
  const int waits = spy.WaitForFences.calls;
  submits.clear();
  std::vector<PendingRun> runs;
  for (int index = 0; index < 4; ++index) {
    runs.push_back(session.run_async(CountingModel::feeds(1 + (index % 2), index)));
    EXPECT_FALSE(runs.back().ready());
  }
  EXPECT_EQ(submits.size(), runs.size());
  EXPECT_EQ(spy.WaitForFences.calls, waits);

  EXPECT_EQ(floats_of(runs[3].get().at(0)), model.answer(2, 3));
  spy.release_fences();
  for (const int index : {1, 2, 0}) {
    EXPECT_TRUE(runs[index].ready());
    EXPECT_EQ(floats_of(runs[index].get().at(0)), model.answer(1 + (index % 2), index));
  }
  EXPECT_FAILS(ArgumentError, "taken already", runs[0].get());
}

TEST_F(Submissions, ARunOutlivesItsSessionAndThenFreesIt) {
  PendingRun run = model.load(options).run_async(CountingModel::feeds(2, 4));
  EXPECT_GT(stat("device_bytes", gpu), 0);
  EXPECT_EQ(floats_of(run.get().at(0)), model.answer(2, 4));
  EXPECT_EQ(stat("device_bytes", gpu), 0);
}

TEST_F(Submissions, ADroppedRunIsWaitedForAndItsRecordingUsedAgain) {
  Session session = model.load(options);
  model.expect_right_run(session, 2, 0);
  spy.hold_fences();
  const int waits = spy.WaitForFences.calls;
  (void)session.run_async(CountingModel::feeds(2, 1));
  EXPECT_EQ(spy.WaitForFences.calls, waits + 1);
  model.expect_right_run(session, 2, 2);
  EXPECT_EQ(session.stats().at("recordings"), 1);
}

TEST_F(Submissions, ALongRunIsCancelledMidwayAndTheSessionCarriesOn) {
  const ScopedVariable brief("PUMICE_SUBMISSION_MS", "0.001");
  for (const SessionOptions& where :
       {SessionOptions{.vulkan_device = spy.open()}, SessionOptions{.device = "reference"}}) {
    Session session = model.load(where);
    int looks = 0;
    EXPECT_FAILS(
        CancelledError, "terminate",
        session.run(CountingModel::feeds(100'000, 0), {}, {.is_cancelled = [&] { return ++looks > 5; }}));
    model.expect_right_run(session, 50, 0);
  }
}

TEST_F(Submissions, ALoopOfManyTinyDispatchesCanBeCancelledMidway) {
  Session session = LoopingModel::load();
  const Feeds feeds{{"x", Value({1, LoopingModel::kColumns}, std::vector(LoopingModel::kColumns, 0.0F))},
                    {"n", Value({}, std::vector<int64_t>{30000})}};
  LoopingModel::expect_right_run(session, 2, 0);
  const int64_t submits_before = stat("submissions");
  const int64_t recordings_before = session.stats().at("recordings");
  const auto has_begun = [&] { return stat("submissions") > submits_before; };
  EXPECT_FAILS(CancelledError, "", session.run(feeds, {}, {.is_cancelled = has_begun}));
  EXPECT_EQ(session.stats().at("recordings"), recordings_before + 1);
  EXPECT_LT(stat("submissions") - submits_before, 4);
  LoopingModel::expect_right_run(session, 2, 0);
}

TEST_F(Submissions, ASessionCarriesOnAfterASubmitFailedMidway) {
  const CountingModel deep{.layers = 60};
  Session session = deep.load(options);
  deep.expect_right_run(session, 3, 0);
  spy.QueueSubmit.replacement = [&](VkQueue queue, uint32_t count, const VkSubmitInfo* info, VkFence fence) {
    return info->waitSemaphoreCount > 0 ? VK_ERROR_OUT_OF_HOST_MEMORY
                                        : spy.QueueSubmit.real(queue, count, info, fence);
  };
  EXPECT_FAILS(DeviceError, "out of memory", session.run(CountingModel::feeds(2, 0)));
  spy.QueueSubmit.replacement = nullptr;
  deep.expect_right_run(session, 2, 1);
}

}  // namespace
}  // namespace pumice::testing
