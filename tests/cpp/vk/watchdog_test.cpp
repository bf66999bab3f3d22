// No submission may be estimated above what the device does in PUMICE_SUBMISSION_MS.
#include "support/format.hpp"
#include "vk/kernels.hpp"
#include "vk/profile.hpp"
#include "vk/spy.hpp"

namespace pumice::testing {
namespace {

constexpr uint32_t kColumns = 3;
constexpr uint32_t kRows = 10;

/// Each group adds its own number to its own word.
const std::string kNumbering =
    shader("layout(binding = 0) buffer Y { uint y[]; };",
           "uint group = gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x; y[group] += group;");

class Watchdog : public GpuTest {
 protected:
  Watchdog() {
    upload(gpu, buffer.range(), Words(size_t{kColumns} * kRows));
    spy.QueueSubmit.calls = 0;
  }

  /// `share` is the dispatch's cost, in submissions.
  void number(vk::Recording& recording, double share, bool sliceable = true) const {
    recording.dispatch({.pipeline = gpu.pipeline({.glsl = kNumbering, .sliceable = sliceable}),
                        .buffers = {vk::write(buffer.range())},
                        .groups = {kColumns, kRows, 1},
                        .cost = share * gpu.capabilities().limits.submission_cost});
  }

  void expect_runs(uint32_t runs) const {
    Words expected = counting(size_t{kColumns} * kRows);
    for (uint32_t& word : expected) word *= runs;
    EXPECT_EQ(download(gpu, buffer.range()), expected);
  }

  int submits_of(vk::Recording& recording) {
    spy.QueueSubmit.calls = 0;
    recording.submit().wait();
    return spy.QueueSubmit.calls;
  }

  Spy spy;
  const vk::Device gpu = spy.open();
  const vk::Buffer buffer{gpu, sizeof(uint32_t) * kColumns* kRows};
};

TEST_F(Watchdog, AHugeDispatchRunsInSlicesAndIsTimedAsOne) {
  vk::Recording recording(gpu, {.timestamps = gpu.capabilities().timestamps});
  number(recording, 3.2);
  EXPECT_EQ(submits_of(recording), 4);
  EXPECT_EQ(submits_of(recording), 4);
  expect_runs(2);
  if (gpu.capabilities().timestamps) {
    EXPECT_EQ(recording.timings().size(), 1);
  }
}

TEST_F(Watchdog, ASubmissionEndsBeforeTheDispatchThatWouldOverfillIt) {
  vk::Recording recording(gpu, {.split = vk::Split::none()});
  for (const double share : {0.4, 0.4, 0.4, 0.7, 0.2}) number(recording, share);
  EXPECT_EQ(submits_of(recording), 3);
  expect_runs(5);
}

TEST_F(Watchdog, AShaderThatMayNotBeSlicedGetsASubmissionToItself) {
  vk::Recording recording(gpu);
  for (const double share : {0.1, 5.0, 0.1}) number(recording, share, false);
  EXPECT_EQ(submits_of(recording), 3);
  expect_runs(3);
}

TEST_F(Watchdog, ALongRunCanBeCancelledAndThenReplayed) {
  vk::Recording recording(gpu);
  number(recording, 100);
  int looks = 0;
  EXPECT_FAILS(CancelledError, "terminate", recording.submit([&] { return ++looks == 3; }));
  EXPECT_EQ(spy.QueueSubmit.calls, 3);
  upload(gpu, buffer.range(), Words(size_t{kColumns} * kRows));
  recording.submit([] { return false; }).wait();
  expect_runs(1);
}

TEST_F(Watchdog, CopiesAndFillsAreSlicedToo) {
  const double bytes_in_100_ms = gpu.capabilities().limits.submission_cost / vk::kCostPerByte;
  const ScopedVariable brief("PUMICE_SUBMISSION_MS", text("{}", 100 * 1001 / bytes_in_100_ms));
  const vk::Device slow = open({});
  const vk::Buffer words(slow, 24 * kSlot);
  upload(slow, slot(words, 0, 12), counting(12 * kSlotWords));
  vk::Recording recording(slow);
  recording.copy(slot(words, 0, 12), slot(words, 12, 12));
  recording.fill(slot(words, 0, 12), 7);
  recording.submit().wait();
  EXPECT_EQ(recording.stats().at("transfers"), 8);
  EXPECT_EQ(download(slow, slot(words, 12, 12)), counting(12 * kSlotWords));
  EXPECT_EQ(download(slow, slot(words, 0, 12)), Words(12 * kSlotWords, 7));
}

TEST(SubmissionCost, FollowsTheDeviceAndTheProfile) {
  const auto cost = [](vk::Capabilities device, const std::string& name = "") {
    vk::detail::Profile profile = vk::detail::make_profile(name, {});
    profile.submission_seconds = 0.1;
    lower(device, VK_DRIVER_ID_NVIDIA_PROPRIETARY, profile);
    return device.limits.submission_cost;
  };
  const vk::Capabilities large{.kind = vk::DeviceKind::discrete, .vendor = vk::Vendor::nvidia, .cores = 132};
  const vk::Capabilities small{.kind = vk::DeviceKind::discrete, .vendor = vk::Vendor::nvidia, .cores = 6};
  const vk::Capabilities phone{.kind = vk::DeviceKind::integrated, .vendor = vk::Vendor::arm};
  EXPECT_DOUBLE_EQ(cost(large), 22 * cost(small));
  EXPECT_GT(cost(small), cost(phone));
  EXPECT_EQ(cost(large, "phone"), cost(phone));
}

}  // namespace
}  // namespace pumice::testing
