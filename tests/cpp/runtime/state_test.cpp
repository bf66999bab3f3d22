#include "gpu_test.hpp"
#include "runtime/counting_model.hpp"

namespace pumice::testing {
namespace {

using State = GpuTest;

TEST_F(State, OnePairCarriesAnOutputToTheNextRun) {
  Session session = CountingModel{.layers = 2}.load();
  RunState state({{"y", "x"}});
  EXPECT_TRUE(session.run(CountingModel::feeds(3, 0), state).empty());
  session.run({}, state);
  EXPECT_EQ(floats_of(state.read("x")), CountingModel{.layers = 4}.answer(3, 0));
}

}  // namespace
}  // namespace pumice::testing
