// A driver that fails.
#include <future>

#include "runtime/counting_model.hpp"
#include "vk/bridge.hpp"
#include "vk/context.hpp"
#include "vk/spy.hpp"

namespace pumice::testing {
namespace {

using Faults = GpuTest;

/// The validation layer reports whatever is left when the device closes.
void survive_each_failed_call(const std::string& profile) {
  const CountingModel model;
  for (int number = 1;; ++number) {
    SCOPED_TRACE(number);
    Spy spy;
    spy.fail_call(number);
    int open_devices = 0;
    spy.CreateDevice.replacement = [&](auto... arguments) {
      ++open_devices;
      return spy.CreateDevice.real(arguments...);
    };
    spy.DestroyDevice.replacement = [&](auto... arguments) {
      --open_devices;
      spy.DestroyDevice.real(arguments...);
    };
    std::optional<Session> session;
    for (const int rows : {3, 3, 700}) {
      try {
        if (!session) session.emplace(model.load({.vulkan_device = spy.open({.profile = profile})}));
        model.expect_right_run(*session, rows, number);
      } catch (const DeviceError&) {
        EXPECT_TRUE(spy.has_failed_a_call());
      }
    }
    session.reset();
    EXPECT_EQ(open_devices, 0);
    if (spy.has_failed_a_call()) continue;
    EXPECT_GT(number, 30);
    return;
  }
}

TEST_F(Faults, AnyFailedCallGivesAnErrorOrTheRightAnswer) { survive_each_failed_call(""); }
TEST_F(Faults, SoItDoesWithoutOptionalFeatures) { survive_each_failed_call("floor"); }

TEST_F(Faults, APipelineThatFailsIsBuiltInASimplerForm) {
  Spy spy;
  const CountingModel model;
  Session session = model.load({.precision = Precision::fp16, .vulkan_device = spy.open()});
  std::atomic<int> failures = 1;
  spy.CreateComputePipelines.replacement = [&](auto... arguments) {
    return --failures >= 0 ? VK_ERROR_UNKNOWN : spy.CreateComputePipelines.real(arguments...);
  };
  model.expect_right_run(session, 5, 1);
  EXPECT_EQ(session.stats().at("simplified_programs"), 1);

  failures = INT32_MAX;
  Session other = model.load({.vulkan_device = spy.open()});
  EXPECT_FAILS(DeviceError, "pipeline", other.run(CountingModel::feeds(5, 1)));
}

TEST_F(Faults, AfterALossEveryThreadGetsAnErrorAndANewSessionWorks) {
  const TemporaryFolder folder;
  const ScopedVariable own_device("PUMICE_CACHE_DIR", folder.path());
  const CountingModel model;
  Session session = model.load();
  model.expect_right_run(session, 4, 0);
  std::vector<std::future<void>> threads(4);
  for (auto& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      while (true) model.expect_right_run(session, 4, 0);
    });
  }
  vk::detail::context_of(vk::Device::shared()).queue().fail_from_now_on(VK_ERROR_DEVICE_LOST);
  for (auto& thread : threads) EXPECT_FAILS(DeviceError, "the device was lost", thread.get());
  Session fresh = model.load();
  model.expect_right_run(fresh, 4, 0);
}

}  // namespace
}  // namespace pumice::testing
