// Attention that skips masked keys, and whose heads share keys.
#include "runtime/kernels.hpp"

namespace pumice::testing {
namespace {

using IsSeen = std::function<Expr(const Expr& query, const Expr& key)>;

Tensor masked_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                        const IsSeen& is_seen) {
  const Tensor scores = scores_of(queries, keys);
  const Tensor masked = ir::map(scores.shape(), [&](const Indices& at) {
    return expr::select(is_seen(at[1], at[2]), scores(at), -INFINITY);
  });
  return mixed(softmax(masked, 2), values);
}

/// Gives each head of `x` to `group` heads in a row.
Tensor repeated_heads(const Tensor& x, int group) {
  return ir::map({x.shape()[0] * group, x.shape()[1], x.shape()[2]},
                 [&](const Indices& at) { return x({at[0] / group, at[1], at[2]}); });
}

TEST_P(Kernels, CausalAttentionWithASlidingWindow) {
  const IsSeen is_seen = [&](const Expr& query, const Expr& key) {
    return expr::in_range(query + n_ - m_ - key, 70);
  };
  // With one head of keys, the queries of all heads are one list, and a tile may span two heads.
  const Tensor keys = repeated_heads(input({1, n_, 8}), 3);
  expect_agreement({masked_attention(input({3, m_, 8}), keys, keys, is_seen)},
                   {{1, 1}, {9, 200}, {150, 150}, {67, 333}});
  EXPECT_EQ(dispatches_, 1);
}

TEST_P(Kernels, WorkersThatStageDifferentKeysMergeTheirResults) {
  if (!GetParam().has_layout) GTEST_SKIP() << "only the template for a lane layout has them";
  const IsSeen is_seen = [&](const Expr& query, const Expr& key) {
    return expr::in_range(query + n_ - m_ - key, 100);
  };
  const Tensor queries = input({2, m_, 8});
  const Tensor keys = input({2, n_, 8});
  const Tensor result = masked_attention(queries, keys, input({2, n_, 40}), is_seen);
  for (const std::string tile : {"2x1x2 1x1x1 1", "1x1x2 2x1x1 2"}) {
    SCOPED_TRACE(tile);
    prefer("float16 mma", "attention " + tile);
    expect_agreement({result}, {{9, 20}, {67, 333}});
    EXPECT_FALSE(has_shader_with(*load({result}), "#define WORKERS_K 1"));
  }
}

TEST_P(Kernels, AttentionDoesNotReadBlocksOfMaskedKeys) {
  constexpr int64_t kKeys = 1000;
  for (const int queries : {2, 20}) {
    graph_.inputs.clear();
    const Tensor values = input({1, kKeys, 8});
    const Tensor past = add_input(graph_, {}, ElementType::int32);
    const IsSeen is_seen = [&](const Expr& query, const Expr& key) {
      return expr::in_range(expr::cast(expr::kIndex, past({})) + query - key, 30);
    };
    const auto loaded =
        load({masked_attention(input({1, queries, 8}), weight({1, kKeys, 8}), values, is_seen)});
    std::vector<Value> inputs{random_value({1, kKeys, 8}, 2), Value({}, std::vector<int32_t>{600}),
                              random_value({1, queries, 8}, 3)};
    const Value expected = eval::evaluate(graph_.outputs, inputs, {}).front();
    // A weight of 0 would not keep these out of the result.
    std::vector<float> poisoned(kKeys * 8, NAN);
    for (int64_t i = int64_t{512} * 8; i < int64_t{768} * 8; ++i)
      poisoned[i] = static_cast<float>(element_as_double(inputs.front(), i));
    inputs.front() = Value({1, kKeys, 8}, poisoned);
    expect_close(runner_->start({.loaded = loaded}, pointers_to(inputs)).finish().result(0), expected);
  }
}

TEST_P(Kernels, HeadsOfAGroupShareTheirKeysInADecodersStep) {
  for (const auto& [queries, group] : {std::pair(1, 4), std::pair(1, 7), std::pair(3, 2)}) {
    const IsSeen is_seen = [&, count = queries](const Expr& query, const Expr& key) {
      return expr::less_equal(key, query + n_ - count);
    };
    const Tensor attended =
        masked_attention(input({2 * group, queries, 24}), repeated_heads(input({2, n_, 24}), group),
                         repeated_heads(input({2, n_, 40}), group), is_seen);
    expect_agreement({attended}, {{0, 3}, {0, 300}});
    EXPECT_TRUE(has_shader_with(*load({attended}), text("BATCHES 2\n#define SIZE_M {}\n", queries * group)));
  }
}

}  // namespace
}  // namespace pumice::testing
