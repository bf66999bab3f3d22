// Sizes just off a tile's, and sizes that would outlast a watchdog.
#include <algorithm>
#include <cstring>

#include "plan/run_plan.hpp"
#include "runtime/kernels.hpp"

namespace pumice::testing {
namespace {

/// From -2 to 2, so that every sum of products is exact on every matrix unit.
Value small_integers(std::vector<int64_t> shape) {
  std::vector<float> elements(element_count(shape));
  std::minstd_rand random(elements.size());
  for (float& element : elements) element = static_cast<float>(random() % 5) - 2;
  return {std::move(shape), elements};
}

class Matmuls : public Kernels {
 protected:
  /// Each two of M, N and K meet in every pair of `sizes`.
  void expect_exact_within_guards(const std::vector<int64_t>& sizes) {
    const Tensor a = input({m_, k_});
    expect_exact_with_every_tile(matmul(a, input({k_, n_})), [&](const auto& loaded) {
      for (size_t i = 0; i < sizes.size(); ++i) {
        for (size_t j = 0; j < sizes.size(); ++j)
          expect_exact(loaded, {sizes[i], sizes[j], sizes[(i + j + 2) % sizes.size()]});
      }
    });
  }

  template <class Check>
  void expect_exact_with_every_tile(const Tensor& product, const Check& check) {
    const size_t trials = count_trials({product});
    for (size_t trial = 0; trial < trials; ++trial) {
      use_trial(trial);
      check(load({product}));
    }
    use_only_matmul_tile({{1, 1, 2}, {2, 2, 1}, 2});
    check(load({product}));
  }

  void expect_exact(const std::shared_ptr<const runtime::LoadedProgram>& loaded, const Symbols& mnk) {
    constexpr uint64_t kGuardBytes = 4096;
    constexpr std::byte kGuard{0xA5};
    std::vector<Value> inputs;
    for (const Tensor& one : graph_.inputs) inputs.push_back(small_integers(ir::evaluate(one.shape(), mnk)));
    const Value expected = eval::evaluate(graph_.outputs, inputs, mnk).front();
    std::vector wanted(expected.bytes().size() + (2 * kGuardBytes), kGuard);
    const vk::Buffer frame(device_, wanted.size(), vk::Memory::host);
    std::ranges::copy(wanted, frame.map().bytes().begin());
    std::ranges::copy(expected.bytes(), &wanted[kGuardBytes]);
    const vk::BufferRange result = frame.range(kGuardBytes, expected.bytes().size());
    runner_->start({.loaded = loaded, .symbol_values = mnk, .bound = {{loaded->program.results[0], result}}},
                   pointers_to(inputs));
    EXPECT_EQ(std::memcmp(frame.map().bytes().data(), wanted.data(), wanted.size()), 0)
        << ::testing::PrintToString(mnk);
  }
};

TEST_P(Matmuls, StayWithinTheirResult) { expect_exact_within_guards({1, 9, 33}); }
/// Only a matmul with weights uses a lane layout, and only one with a fixed K uses split-K.
TEST_P(Matmuls, WithWeightsStayWithinTheirResult) {
  facts_.cores.count = 8;
  expect_exact_with_every_tile(matmul(input({m_, 600}), ir::constant(small_integers({600, 33}))),
                               [&](const auto& loaded) {
                                 for (const int64_t rows : {1, 9, 33}) expect_exact(loaded, {rows});
                               });
}

TEST_P(Matmuls, SlowlyTryEverySize) { expect_exact_within_guards({1, 2, 7, 8, 9, 31, 33, 127, 129, 2049}); }

INSTANTIATE_TEST_SUITE_P(, Matmuls,
                         ::testing::Values(Mode{"fp32", false, false}, Mode{"fp16", false, true},
                                           Mode{"fp16_with_layout", false, true, true},
                                           Mode{"floor_fp16", true, true}),
                         ::testing::PrintToStringParamName());

TEST_P(Kernels, HugeDispatchesCanBeSlicedToFitAPhonesWatchdog) {
  facts_.submission_cost = 3e9;
  facts_.cores.count = 2;  // No slice has fewer workgroups, since it would end no sooner.
  const int64_t head = fusion_limits(facts_, performance_).attention_fits({32768, 64, 64}) ? 64 : 16;
  const Tensor tokens = input({32768, head});
  graph_.outputs = {
      conv(input({1, 64, 512, 512}), weight({64, 64, 3, 3})),
      matmul(softmax(matmul(tokens, transposed(input({32768, head}))), 1), input({32768, head}))};
  const plan::Program program = plan::compile(graph_, facts_, performance_, options());
  const plan::RunPlan plan = plan::plan_run(program, {}, facts_);
  EXPECT_GT(plan.cost, (head == 16 ? 25 : 90) * facts_.submission_cost);
  for (const plan::Launch& launch : plan.launches)
    EXPECT_LE(launch.cost / launch.grid[1], facts_.submission_cost) << launch.dispatch->label;
}

}  // namespace
}  // namespace pumice::testing
