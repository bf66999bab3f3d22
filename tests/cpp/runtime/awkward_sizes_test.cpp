// Sizes just off a tile's, and sizes that would outlast a watchdog.
#include <algorithm>
#include <cstring>

#include "codegen/attention_tiles.hpp"
#include "codegen/tiles.hpp"
#include "plan/run_plan.hpp"
#include "runtime/kernels.hpp"

namespace pumice::testing {
namespace {

/// From -2 to 2, so that every sum of products is exact in every form.
Value small_integers(std::vector<int64_t> shape) {
  std::vector<float> elements(element_count(shape));
  std::minstd_rand random(elements.size());
  for (float& element : elements) element = static_cast<float>(random() % 5) - 2;
  return {std::move(shape), elements};
}

class Products : public Kernels {
 protected:
  /// Each two of M, N and K meet in every pair of `sizes`.
  void expect_exact_within_guards(const std::vector<int64_t>& sizes) {
    const Tensor left = input({m_, k_});
    const Tensor product = matmul(left, input({k_, n_}));
    std::vector<codegen::Tile> tiles = legal_tiles(form_for(target_, GetParam().narrows, false), target_);
    tiles.push_back({{1, 1, 2}, {2, 1, 1}, 2});
    for (const codegen::Tile& tile : tiles) {
      target_.forced_tile = tile;
      const auto loaded = load({product});
      for (size_t i = 0; i < sizes.size(); ++i) {
        for (size_t j = 0; j < sizes.size(); ++j)
          expect_exact(loaded, {sizes[i], sizes[j], sizes[(i + j + 2) % sizes.size()]});
      }
    }
  }

  void expect_exact(const std::shared_ptr<const runtime::LoadedProgram>& loaded, const Symbols& mnk) {
    constexpr uint64_t kGuardBytes = 4096;
    constexpr std::byte kGuard{0xA5};
    const std::vector<Value> inputs{small_integers({mnk[0], mnk[2]}), small_integers({mnk[2], mnk[1]})};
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

TEST_P(Products, StayWithinTheirResult) { expect_exact_within_guards({1, 9, 33}); }
TEST_P(Products, SlowlyTryEverySize) { expect_exact_within_guards({1, 2, 7, 8, 9, 31, 33, 127, 129, 2049}); }

INSTANTIATE_TEST_SUITE_P(, Products,
                         ::testing::Values(Mode{"fp32", false, false}, Mode{"fp16", false, true},
                                           Mode{"floor_fp16", true, true}),
                         ::testing::PrintToStringParamName());

TEST_P(Kernels, HugeDispatchesCanBeSlicedToFitAPhonesWatchdog) {
  target_.submission_cost = 3e9;
  target_.cores = 2;  // No slice has fewer workgroups, since it would end no sooner.
  const int64_t head = codegen::attention_fits(64, 64, target_) ? 64 : 16;
  const Tensor tokens = input({32768, head});
  graph_.outputs = {
      conv(input({1, 64, 512, 512}), weight({64, 64, 3, 3})),
      matmul(softmax(matmul(tokens, transposed(input({32768, head}))), 1), input({32768, head}))};
  const plan::Program program = plan::compile(graph_, target_, GetParam().narrows, {});
  const plan::RunPlan plan = plan::plan_run(program, {}, target_);
  EXPECT_GT(plan.cost, (head == 16 ? 25 : 90) * target_.submission_cost);
  for (const plan::Launch& launch : plan.launches)
    EXPECT_LE(launch.cost / launch.grid[1], target_.submission_cost) << launch.dispatch->label;
}

}  // namespace
}  // namespace pumice::testing
