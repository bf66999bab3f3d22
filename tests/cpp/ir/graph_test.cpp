#include <gtest/gtest.h>

#include <set>

#include "graphs.hpp"
#include "test_support.hpp"

namespace pumice::testing {
namespace {

using Symbols = std::vector<int64_t>;

TEST(Ir, PrintsEachTensorOnceAndNamesAsText) {
  ir::Graph graph;
  const Tensor x = add_input(graph, {expr::symbol(0, 2), 3});
  graph.outputs = {add(relu(x).with_origin("a\nb"), relu(x)), reduce_along(ir::Reducer::sum, x, 1)};
  graph.guards.decide(expr::less(x.shape()[0], 8));
  EXPECT_EQ(to_string(graph), R"(guard (d0 < 8)
t0: float32[d0, 3] = input 0
t1: float32[d0, 3] = map max(t0[i0, i1], 0)  # 'a\nb'
t2: float32[d0, 3] = map (t1[i0, i1] + t1[i0, i1])
t3: float32[d0, 1] = reduce add over [3] of t0[i0, i2]
output t2
output t3
)");
}

TEST(Ir, TensorsDifferByEveryPartOfTheirDefinition) {
  EXPECT_EQ(weight({2, 3}), weight({2, 3}));
  EXPECT_NE(weight({2, 3}), weight({3, 2}));
  EXPECT_NE(weight({2, 3}), weight({2, 3}, 2));
  EXPECT_NE(ir::input(0, ElementType::float32, {2}), ir::input(1, ElementType::float32, {2}));
  EXPECT_NE(reduce_along(ir::Reducer::min, weight({4}), 0), reduce_along(ir::Reducer::max, weight({4}), 0));
}

TEST(Ir, SoDoThoseOfEveryOtherKind) {
  const Tensor a = weight({4}, 1);
  const Tensor b = weight({4}, 2);
  const Expr x = a(ir::axes_of({4}));
  const Expr y = b(ir::axes_of({4}));
  using enum ir::Reducer;
  const std::vector<ir::Definition> definitions{ir::Reshape{a},
                                                ir::Reshape{b},
                                                ir::Map{x},
                                                ir::Map{y},
                                                ir::Reduce{sum, {2}, x},
                                                ir::Reduce{sum, {3}, x},
                                                ir::Reduce{sum, {2}, y},
                                                ir::Contract{{2}, x, x},
                                                ir::Contract{{3}, x, x},
                                                ir::Contract{{2}, y, x},
                                                ir::Contract{{2}, x, y},
                                                ir::Scatter{sum, a, a},
                                                ir::Scatter{max, a, a},
                                                ir::Scatter{sum, b, a},
                                                ir::Scatter{sum, a, b},
                                                ir::Recur{1, {{a, a, true}}, {a}},
                                                ir::Recur{2, {{a, a, true}}, {a}},
                                                ir::Recur{1, {{b, a, true}}, {a}},
                                                ir::Recur{1, {{a, b, true}}, {a}},
                                                ir::Recur{1, {{a, a, false}}, {a}},
                                                ir::Recur{1, {{a, a, true}}, {b}},
                                                ir::Recur{1, {{a, a, true}, {a, a, true}}, {a}, 0},
                                                ir::Recur{1, {{a, a, true}, {a, a, true}}, {a}, 1},
                                                ir::Append{a, 0, 1, 1, x},
                                                ir::Append{b, 0, 1, 1, x},
                                                ir::Append{a, 1, 1, 1, x},
                                                ir::Append{a, 0, 2, 1, x},
                                                ir::Append{a, 0, 1, 2, x},
                                                ir::Append{a, 0, 1, 1, y},
                                                ir::Scratch{a.digest()},
                                                ir::Scratch{b.digest()}};
  std::set<Digest> digests;
  for (const ir::Definition& definition : definitions)
    digests.insert(Tensor(ElementType::float32, {4}, definition).digest());
  EXPECT_EQ(digests.size(), definitions.size());
}

TEST(Ir, ReshapesCancel) {
  const Expr length = expr::symbol(0, 5);
  const Tensor x = ir::input(0, ElementType::float32, {length, 6});
  EXPECT_EQ(ir::reshape(ir::reshape(x, {length * 2, 3}), {length, 6}), x);
}

TEST(Ir, AReshapeLeavesOtherAxesUndivided) {
  const Expr odd = expr::symbol(0, 5) - 2;
  const Indices at = ir::axes_of({odd, 3, 4, odd});
  EXPECT_EQ(ir::reshape_indices(at, {odd, 3, 4, odd}, {odd, 12, odd}),
            (Indices{at[0], (at[1] * 4) + at[2], at[3]}));
}

TEST(Ir, ShapeArithmeticIsKnownButDataIsNot) {
  const Expr length = expr::symbol(0, 5);
  const Tensor shape = ir::from_elements(ElementType::int64, {length, 4});
  const auto size = ir::known_elements(reduce_along(ir::Reducer::product, add(shape, shape), 0));
  EXPECT_EQ(expr::cast(expr::kIndex, size.value_or(Indices{0}).at(0)), length * 16);
  EXPECT_FALSE(ir::known_elements(add(shape, ir::input(0, ElementType::int64, {2}))));
}

TEST(Ir, BroadcastingGuardsOnlyWhatItCannotProve) {
  ir::Graph graph;
  const Tensor a = add_input(graph, {expr::symbol(0, 1), 3});
  const Tensor b = add_input(graph, {expr::symbol(1, 1), 1});
  EXPECT_EQ(ir::broadcast_shapes(graph.guards, a.shape(), b.shape()), a.shape());
  EXPECT_TRUE(graph.guards.hold_for(Symbols{7, 7}));
  EXPECT_FALSE(graph.guards.hold_for(Symbols{7, 1}));
  EXPECT_FAILS(ModelError, "[1, 3] and [2]", ir::broadcast_shapes(graph.guards, a.shape(), {2}));
}

TEST(Ir, ARecurrenceTakesWhatDoesNotVaryAsAnArgument) {
  ir::Graph graph;
  const Tensor x = add_input(graph, {3});
  // The second state never changes, so it is as steady as an input.
  const auto take_step = [&](const std::vector<Tensor>& states, const Expr&) {
    return ir::StepResults{{add(states[0], relu(states[1])), states[1]}};
  };
  graph.outputs = ir::recur({x, x}, 4, take_step).last;
  const Tensor state = graph.outputs[0].operands().front();
  EXPECT_EQ(state.shape(), (ir::Shape{2, 3}));
  EXPECT_EQ(state.as<ir::Recur>()->arguments, std::vector{relu(x)});
  EXPECT_EQ(graph.outputs[1], x);
  EXPECT_TRUE(contains(to_string(graph), "state 0 of 4 steps from [t0] with arguments [t1]"));
}

TEST(Ir, ALongChainNeedsNoDeepStack) {
  std::vector<Tensor> last{ir::input(0, ElementType::float32, {2})};
  for (int i = 0; i < 100000; ++i) last[0] = relu(last[0]);
  EXPECT_EQ(ir::topological_order(last).size(), 100001);
}

}  // namespace
}  // namespace pumice::testing
