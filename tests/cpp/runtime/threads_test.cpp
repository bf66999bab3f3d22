// Sessions under many threads and many lifetimes. `./dev test --slow` runs these under ThreadSanitizer too.
#include <latch>
#include <thread>

#include "gpu_test.hpp"
#include "runtime/looping_model.hpp"

namespace pumice::testing {
namespace {

class SessionThreads : public GpuTest {
 protected:
  /// What the device holds once it is idle.
  static std::map<std::string, int64_t> holdings() {
    vk::Recording(device()).submit().wait();
    std::map<std::string, int64_t> held;
    for (const char* name : {"device_bytes", "host_bytes", "reserved_bytes", "streams"})
      held[name] = stat(name);
    return held;
  }

  const CountingModel model;
};

TEST_F(SessionThreads, SixteenRunSharedAndSeparateSessionsWhileOthersCreateAndDestroy) {
  constexpr int kRunners = 16;
  constexpr int kChurners = 3;
  constexpr int kRounds = 12;
  Session shared = model.load();
  std::latch start(kRunners + kChurners);
  std::atomic<int> running = kRunners;
  const auto run = [&](int thread) {
    start.arrive_and_wait();
    const CountingModel own_model{.layers = 1 + (thread % 3), .addend = static_cast<float>(thread)};
    std::optional<Session> own;
    for (int round = 0; round < kRounds; ++round) {
      const int64_t rows = 1 + ((thread + round) % 5);
      model.expect_right_run(shared, rows, (thread * kRounds) + round);
      if (!own) own = own_model.load();
      own_model.expect_right_run(*own, rows, round);
      EXPECT_GT(shared.stats().at("runs"), round);
    }
    --running;
  };
  const auto churn = [&](int thread) {
    start.arrive_and_wait();
    for (int round = 0; round < kRounds || running > 0; ++round) {
      const CountingModel passing{.addend = static_cast<float>(thread + round)};
      // The session is gone before its run is waited for.
      PendingRun pending = passing.load().run_async(CountingModel::feeds(2, round));
      if (round % 3 == thread) device().trim();
      if (round % 2 == 0) continue;
      EXPECT_EQ(floats_of(pending.get().at(0)), passing.answer(2, round));
    }
  };
  std::vector<std::jthread> threads;
  threads.reserve(kRunners + kChurners);
  for (int thread = 0; thread < kRunners; ++thread) threads.emplace_back(run, thread);
  for (int thread = 0; thread < kChurners; ++thread) threads.emplace_back(churn, thread);
  threads.clear();
  EXPECT_EQ(shared.stats().at("runs"), kRunners * kRounds);
  EXPECT_EQ(shared.stats().at("lowerings"), 1);
}

TEST_F(SessionThreads, LoopsOnSeveralThreadsShareOnePoolOfTensors) {
  Session shared = LoopingModel::load();
  std::vector<std::jthread> threads(6);
  for (int thread = 0; thread < std::ssize(threads); ++thread) {
    threads[thread] = std::jthread([&shared, thread] {
      for (int round = 0; round < 8; ++round)
        LoopingModel::expect_right_run(shared, 1 + ((thread + round) % 7), (thread * 100) + round);
    });
  }
}

TEST_F(SessionThreads, ARunMayEndOnAnotherThreadThanItBegan) {
  std::optional<Session> session;
  std::optional<PendingRun> pending;
  std::jthread([&] { session = model.load(); }).join();
  std::jthread([&] { pending = session->run_async(CountingModel::feeds(3, 5)); }).join();
  std::jthread([&] { session.reset(); }).join();
  EXPECT_EQ(floats_of(pending->get().at(0)), model.answer(3, 5));
}

TEST_F(SessionThreads, AThousandShortLivedOnesLeaveMemoryWhereItBegan) {
  Session session = model.load();
  model.expect_right_run(session, 4, 0);
  const auto before = holdings();
  for (int thread = 0; thread < 1000; ++thread) {
    std::jthread([&] {
      model.expect_right_run(session, 4, thread);
      // This one gives the thread a stream as well.
      EXPECT_EQ(floats_of(session.run_bound(CountingModel::feeds(4, 1), {}).get().at(0)), model.answer(4, 1));
    }).join();
  }
  EXPECT_EQ(holdings(), before);
  EXPECT_EQ(session.stats().at("recordings"), 1);
}

TEST_F(SessionThreads, AThousandLoadsAndDropsLeaveMemoryWhereItBegan) {
  const auto load_run_and_drop = [](int cycle) {
    const CountingModel passing{.addend = static_cast<float>(cycle)};
    Session session = passing.load();
    passing.expect_right_run(session, 4, cycle);
    return stat("device_bytes");
  };
  const int64_t while_loaded = load_run_and_drop(0);
  const auto before = holdings();
  EXPECT_GT(while_loaded, before.at("device_bytes"));
  for (int cycle = 1; cycle <= rounds(1000); ++cycle) load_run_and_drop(cycle);
  EXPECT_EQ(holdings(), before);
}

}  // namespace
}  // namespace pumice::testing
