#include <pumice/session_pool.hpp>

#include "runtime/counting_model.hpp"
#include "vk/spy.hpp"

namespace pumice::testing {
namespace {

using Results = std::vector<std::future<std::vector<Value>>>;

/// On two logical devices, each of which the driver loses once its `submissions_left_` run out.
class Pool : public GpuTest {
 protected:
  Pool() {
    spy_.list_the_device_twice();
    const vk::Instance instance(spy_.options());
    std::vector<Session> sessions;
    std::array<VkQueue, 2> queues{};
    for (size_t i = 0; i < queues.size(); ++i) {
      const vk::Device device = instance.device(std::to_string(i));
      queues.at(i) = device.handles().queue;
      sessions.push_back(model_.load({.vulkan_device = device}));
    }
    spy_.QueueSubmit.replacement = [this, queues](VkQueue queue, auto... rest) {
      return --submissions_left_.at(queue == queues[0] ? 0 : 1) < 0 ? VK_ERROR_DEVICE_LOST
                                                                    : spy_.QueueSubmit.real(queue, rest...);
    };
    pool_.emplace(std::move(sessions));
  }

  Results submit(int count) {
    Results results;
    for (int i = 0; i < count; ++i) results.push_back(pool_->submit(CountingModel::feeds(rows_of(i), i)));
    return results;
  }

  void expect_all(Results results) const {
    for (int i = 0; auto& result : results) {
      EXPECT_EQ(floats_of(result.get().at(0)), model_.answer(rows_of(i), i));
      ++i;
    }
  }

  /// One device may answer a whole batch while the other still compiles. Returns how many were answered.
  int answer_until(const std::function<bool()>& is_enough) {
    constexpr int kBatch = 100;
    int answered = 0;
    for (; !is_enough() && answered < 100 * kBatch; answered += kBatch) expect_all(submit(kBatch));
    return answered;
  }

  static int rows_of(int request) { return 1 + (request % 3 * 200); }
  [[nodiscard]] int64_t count_of(size_t device, const std::string& name) const {
    return pool_->sessions().at(device).stats().at(name);
  }

  const CountingModel model_;
  Spy spy_;
  std::array<std::atomic<int>, 2> submissions_left_{INT32_MAX, INT32_MAX};
  std::optional<SessionPool> pool_;
};

TEST_F(Pool, SpreadsRequestsOverItsDevices) {
  const int answered = answer_until([&] { return count_of(0, "runs") > 0 && count_of(1, "runs") > 0; });
  EXPECT_GT(count_of(0, "runs"), 0);
  EXPECT_GT(count_of(1, "runs"), 0);
  EXPECT_EQ(count_of(0, "runs") + count_of(1, "runs"), answered);
}

TEST_F(Pool, MissesNoResultWhenADeviceIsLostMidway) {
  submissions_left_[0] = 12;
  answer_until([&] { return submissions_left_[0] < 0; });
  EXPECT_GT(count_of(0, "runs"), 0);
  EXPECT_EQ(count_of(0, "device_lost"), 1);
  EXPECT_EQ(count_of(1, "device_lost"), 0);
  expect_all(submit(10));
}

TEST_F(Pool, FailsEveryRequestOnceAllDevicesAreLost) {
  submissions_left_[0] = submissions_left_[1] = 0;
  for (auto& result : submit(30)) EXPECT_FAILS(DeviceError, "the device was lost", result.get());
  EXPECT_FAILS(DeviceError, "the device was lost", submit(1)[0].get());
}

TEST_F(Pool, AWrongRequestFailsAlone) {
  EXPECT_FAILS(ArgumentError, "missing", pool_->submit({}).get());
  expect_all(submit(10));
}

TEST_F(Pool, ACancelledRequestEndsAlone) {
  auto result = pool_->submit(CountingModel::feeds(1, 0), {}, {.is_cancelled = [] { return true; }});
  EXPECT_THROW(result.get(), CancelledError);
  expect_all(submit(10));
}

TEST_F(Pool, EndsWhatStillWaitsWhenItIsDestroyed) {
  Results results = submit(3000);
  pool_.reset();
  EXPECT_FAILS(CancelledError, "closed", results.back().get());
}

}  // namespace
}  // namespace pumice::testing
