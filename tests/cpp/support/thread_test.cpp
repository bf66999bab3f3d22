#include <atomic>
#include <latch>
#include <numeric>
#include <thread>

#include "support/parallel.hpp"
#include "support/thread_map.hpp"
#include "test_support.hpp"

namespace pumice::testing {
namespace {

using Token = std::shared_ptr<int>;

TEST(ThreadMap, GivesEachThreadAndEachMapItsOwnValue) {
  ThreadMap<int> first;
  ThreadMap<int> second;
  EXPECT_EQ(first.find(), nullptr);
  first.get([] { return 1; }) += 10;
  EXPECT_EQ(second.get([] { return 2; }), 2);
  std::jthread([&] { EXPECT_EQ(first.get([] { return 3; }), 3); }).join();
  EXPECT_EQ(first.get([] { return 4; }), 11);
}

TEST(ThreadMap, DestroysAValueWithItsThreadOrWithTheMap) {
  const Token token = std::make_shared<int>();
  std::optional<ThreadMap<Token>> map(std::in_place);
  std::jthread([&] { map->get([&] { return Token(token); }); }).join();
  EXPECT_EQ(token.use_count(), 1);
  EXPECT_EQ(map->size(), 0);

  std::latch has_value(1);
  std::latch may_end(1);
  const std::jthread other([&] {
    map->get([&] { return Token(token); });
    has_value.count_down();
    may_end.wait();
  });
  has_value.wait();
  EXPECT_EQ(token.use_count(), 2);
  map.reset();
  EXPECT_EQ(token.use_count(), 1);
  may_end.count_down();
}

TEST(ThreadMap, ANewMapAtAnOldAddressStartsEmpty) {
  std::optional<ThreadMap<int>> map;
  for (int round = 0; round < 10; ++round) EXPECT_EQ(map.emplace().get([&] { return round; }), round);
}

TEST(ThreadMap, WorksInDestructorsThatRunAsTheThreadEnds) {
  struct LastWords {
    ThreadMap<int>& map;
    int& seen;
    ~LastWords() {
      map.get([] { return 2; }) += 10;
      seen = *map.find();
    }
  };
  ThreadMap<int> map;
  int seen = 0;
  std::jthread([&] {
    thread_local const LastWords kDestroyedLast{map, seen};
    map.get([] { return 1; });
  }).join();
  EXPECT_EQ(seen, 12);
}

TEST(ParallelFor, RunsEachTaskOnce) {
  for (const size_t count : {0, 1, 1000}) {
    std::vector<int> runs(count);
    parallel_for(count, [&](size_t index) { ++runs[index]; });
    EXPECT_EQ(runs, std::vector<int>(count, 1));
  }
}

TEST(ParallelFor, ThrowsTheFirstFailure) {
  const auto fail_from_seven = [](size_t index) {
    if (index >= 7) throw std::runtime_error("task " + std::to_string(index) + ".");
  };
  EXPECT_FAILS(std::runtime_error, "task 7.", parallel_for(100, fail_from_seven));
}

TEST(Threads, ALargeCopyIsWholeAndStaysInBounds) {
  std::vector<uint32_t> from((1 << 20) + 3);
  std::iota(from.begin(), from.end(), 1);
  std::vector<uint32_t> to(from.size() + 1);
  copy_in_parallel(std::as_bytes(std::span(from)), std::as_writable_bytes(std::span(to)));
  from.push_back(0);
  EXPECT_TRUE(to == from);
}

}  // namespace
}  // namespace pumice::testing
