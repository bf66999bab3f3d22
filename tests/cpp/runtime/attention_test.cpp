#include "runtime/kernels.hpp"

namespace pumice::testing {
namespace {

TEST_P(Kernels, AttentionOfAnyLengthIsOneDispatch) {
  const Tensor queries = scaled(input({2, m_, 20}), 3);
  const Tensor scores = add(scores_of(queries, input({2, n_, 20})), input({m_, n_}));
  expect_agreement({relu(mixed(softmax(scores, 2), input({2, n_, 26})))},
                   {{3, 0}, {1, 1}, {17, 33}, {70, 131}});
  EXPECT_EQ(dispatches_, 1);
}

Tensor self_attention(const Tensor& x) {
  const auto heads = [&](unsigned seed) {
    const Tensor split = ir::reshape(scaled(matmul(x, weight({16, 80}, seed)), 0.4), {150, 2, 40});
    return ir::map({2, 150, 40}, [&](const Indices& at) { return split({at[1], at[0], at[2]}); });
  };
  return ir::reshape(mixed(softmax(scores_of(heads(1), heads(2)), 2), heads(3)), {300, 40});
}

TEST_P(Kernels, AttentionWithEveryTile) {
  if (performance_.minimises_compile_time) {
    for (schedule::UnitModel& unit : performance_.units)
      unit.attention_tiles.resize(std::min<size_t>(unit.attention_tiles.size(), 2));
  }
  use_only_matmul_tile({{1, 2, 1}, {1, 1, 1}, 2});
  expect_agreement_with_every_tile(matmul(self_attention(input({150, 16})), weight({40, 8})));
}

TEST_P(Kernels, SlowlyAttentionWithEveryTileOfGpus) {
  use_the_tiles_of_gpus();
  use_only_matmul_tile({{1, 2, 1}, {1, 1, 1}, 2});
  expect_agreement_with_every_tile(matmul(self_attention(input({150, 16})), weight({40, 8})));
}

TEST_P(Kernels, AttentionWithSeveralFragmentsOfQueries) {
  if (!GetParam().has_layout) GTEST_SKIP() << "only the template for a lane layout has them";
  prefer("float16 mma", "attention 3x1x1 2x1x1 2");
  expect_agreement({mixed(softmax(scores_of(input({1, 70, 8}), input({1, 45, 8})), 2), input({1, 45, 8}))});
}

TEST_P(Kernels, RowsThatAreAllMasked) {
  for (const int queries : {8, 4}) {
    graph_.inputs.clear();
    const Tensor scores = scores_of(input({1, queries, 8}), input({1, 40, 8}));
    const Tensor weights = softmax(add(scores, input({queries, 40})), 2);
    const Tensor zeroed = ir::map(weights.shape(), [&](const Indices& at) {
      return expr::select(expr::apply(expr::Op::is_nan, {weights(at)}), 0, weights(at));
    });
    const auto loaded = load({mixed(zeroed, input({1, 40, 8}))});
    std::vector<float> mask(queries * size_t{40});
    std::fill_n(mask.begin(), 40, -INFINITY);
    std::fill_n(mask.begin() + 40, 40, std::numeric_limits<float>::lowest());
    std::fill_n(mask.begin() + 80, 39, -INFINITY);
    std::vector<Value> inputs;
    for (const Tensor& one : graph_.inputs) {
      const std::vector<int64_t> shape = ir::example_shape(one.shape());
      inputs.push_back(one.rank() == 2 ? Value(shape, mask) : random_value(shape, inputs.size()));
    }
    expect_agreement_on(loaded, inputs);
    EXPECT_EQ(dispatches_, queries < 8 ? 2 : 1);
  }
}

TEST_P(Kernels, FewQueriesTakeTwoDispatches) {
  for (const int queries : {1, 3}) {
    const Tensor scores = add(scores_of(input({2, queries, 24}), input({2, n_, 24})), input({queries, n_}));
    expect_agreement({relu(mixed(softmax(scores, 2), input({2, n_, 10})))}, {{0, 0}, {0, 1}, {0, 700}});
    EXPECT_EQ(dispatches_, 2);
  }
}

TEST_P(Kernels, OneQueryWithHeadsOfAnyWidth) {
  for (const auto& [depth, columns] : {std::pair(2, 3), std::pair(128, 128), std::pair(300, 520)}) {
    const Tensor scores = scores_of(input({3, 1, depth}), input({3, n_, depth}));
    expect_agreement({mixed(softmax(scaled(scores, 0.3), 2), input({3, n_, columns}))}, {{0, 5}, {0, 150}});
    EXPECT_EQ(dispatches_, 2);
  }
}

TEST_P(Kernels, TheNextMatmulMergesTheSplitsOfOneQuery) {
  const Tensor scores = scores_of(input({4, 1, 16}), input({4, n_, 16}));
  const Tensor attended = ir::reshape(mixed(softmax(scores, 2), input({4, n_, 16})), {1, 64});
  expect_agreement({matmul(attended, weight({64, 50}))}, {{0, 3}, {0, 200}});
  EXPECT_EQ(dispatches_, 2);
}

TEST_P(Kernels, AttentionOnOperandsThatAreBroadcasts) {
  const auto expanded = [&](const Expr& length, size_t axis) {
    const ir::Shape shape{k_, length, 12};
    ir::Shape slice = shape;
    slice[axis] = 1;
    const Tensor source = input(slice);
    return ir::map(shape, [&](Indices at) {
      at[axis] = 0;
      return source(at);
    });
  };
  for (const int queries : {1, 9}) {
    // Along the heads only the values differ, and then the values are the same in each column.
    const auto attended = [&](const Tensor& values) {
      return mixed(softmax(scores_of(expanded(queries, 0), expanded(n_, 0)), 2), values);
    };
    expect_agreement({attended(input({k_, n_, 12})), attended(expanded(n_, 2))}, {{0, 20, 3}});
  }
}

TEST_P(Kernels, AnExpandedMaskIsComputedOnceForAllRows) {
  const Tensor keeps = input({n_});
  const Tensor mask = ir::map({m_, n_}, [&](const Indices& at) { return keeps({at[1]}) * 9; });
  const Tensor scores = add(scores_of(input({1, m_, 8}), input({1, n_, 8})), mask);
  graph_.outputs = {mixed(softmax(scores, 2), input({1, n_, 8})), relu(mask)};
  const std::vector<passes::Kernel> kernels = passes::optimise(graph_, {}, {}).kernels;
  EXPECT_EQ(ir::example_shape(passes::extents_of(kernels.front().outer)), (Symbols{1, 9}));
  expect_agreement(graph_.outputs, {{0, 5}, {19, 37}});
}

TEST_P(Kernels, OnlyTheTokenThatIsReadIsComputed) {
  const Tensor x = input({2, m_, 8});
  const Tensor attended = softmax(mixed(softmax(scores_of(x, x), 2), x), 2);
  for (const Expr& token : {Expr(0), m_ - 1, Expr(3)}) {
    const Tensor picked = ir::map({2, 8}, [&](const Indices& at) {
      return expr::select(expr::in_range(token, m_), attended({at[0], token, at[1]}), 0);
    });
    graph_.outputs = {picked};
    const std::vector<passes::Kernel> kernels = passes::optimise(graph_, {}, {}).kernels;
    EXPECT_EQ(example_value(expr::product(passes::extents_of(kernels.front().outer))), 2 * 9);
    expect_agreement({picked}, {{0}, {2}, {21}});
  }
}

TEST_P(Kernels, ASoftmaxOverTheQueriesIsNotAttention) {
  const Tensor scores = scores_of(input({2, 9, 8}), input({2, 9, 8}));
  expect_agreement({mixed(softmax(scores, 1), input({2, 9, 8}))});
  EXPECT_EQ(dispatches_, 3);
}

}  // namespace
}  // namespace pumice::testing
