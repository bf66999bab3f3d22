// What lowering does with dimensions and errors. The operators' results are tested from Python.
#include "onnx/lower.hpp"

#include <pumice/error.hpp>

#include "onnx/proto.hpp"

namespace pumice::onnx::test {
namespace {

using InputShapes = std::map<std::string, Sizes>;

/// Float inputs whose elements the host does not have.
Scope scope_with(const Graph& main_graph, const InputShapes& shapes) {
  Scope scope(main_graph);
  for (const auto& [name, shape] : shapes) scope.set(name, {DeviceTensor{.shape = shape}});
  return scope;
}

Segment lowered(const Message& main_graph, const InputShapes& shapes) {
  const Model read = read_model(model(main_graph).bytes());
  return lower({read, Registry::standard()}, scope_with(read.graph, shapes), 0);
}

Message list(std::string_view name, const Sizes& values) {
  return raw_tensor(name, {std::ssize(values)}, values);
}

bool serves(const Segment& segment, const InputShapes& shapes) {
  const auto symbols = onnx::bind(segment, scope_with({}, shapes));
  return symbols && segment.graph.guards.hold_for(*symbols);
}

TEST(Lower, SharesASymbolOnlyBetweenAxesThatAgree) {
  const Message sum = graph({node("Add", {"a", "b"}, {"y"})},
                            {declared("a", kFloat, {-1}), declared("b", kFloat, {-1})}, {declared("y")});
  const Segment same = lowered(sum, {{"a", {1}}, {"b", {1}}});
  EXPECT_TRUE(serves(same, {{"a", {9}}, {"b", {9}}}));
  EXPECT_FALSE(serves(same, {{"a", {9}}, {"b", {1}}}));
  const Segment broadcast = lowered(sum, {{"a", {4}}, {"b", {1}}});
  EXPECT_TRUE(serves(broadcast, {{"a", {9}}, {"b", {1}}}));
  EXPECT_FALSE(serves(broadcast, {{"a", {9}}, {"b", {9}}}));
}

TEST(Lower, KeepsAModelsShapeArithmeticSymbolic) {
  const Message heads =
      graph({node("Shape", {"x"}, {"shape"}), node("Slice", {"shape", "zero", "one"}, {"length"}),
             node("Concat", {"length", "rest"}, {"target"}, {attribute("axis", 0)}),
             node("Reshape", {"x", "target"}, {"y"})},
            {declared("x", kFloat, {-1, 12})}, {declared("y")},
            {list("zero", {0}), list("one", {1}), list("rest", {-1, 4})});
  const Segment result = lowered(heads, {{"x", {1, 12}}});
  EXPECT_EQ(result.graph.outputs.at(0).shape(), (ir::Shape{result.graph.inputs.at(0).shape()[0], 3, 4}));
  EXPECT_TRUE(serves(result, {{"x", {77, 12}}}));
}

TEST(Lower, AFedDefaultBecomesAnInput) {
  const Message negated = graph({node("Neg", {"w"}, {"y"})}, {declared("w")}, {declared("y")},
                                {raw_tensor<float>("w", {2}, {1, 2})});
  EXPECT_TRUE(lowered(negated, {}).graph.outputs.at(0).is_constant());
  const ir::Graph fed = lowered(negated, {{"w", {2}}}).graph;
  EXPECT_EQ(fed.inputs.at(0).origin(), "w");
  EXPECT_FALSE(fed.outputs.at(0).is_constant());
}

TEST(Lower, AnErrorNamesTheNodeOperatorOpsetAndShapes) {
  const auto product = [](int64_t width) {
    return graph({node("MatMul", {"a", "b"}, {"y"}).add(3, "dense")},
                 {declared("a", kFloat, {2, width}), declared("b", kFloat, {4, 5})}, {declared("y")});
  };
  const InputShapes shapes{{"a", {2, 3}}, {"b", {4, 5}}};
  const Names parts{"'MatMul' (opset 18) at node 'dense' on float32[2, 3], float32[4, 5]", "3 and 4 differ"};
  expect_error<ModelError>([&] { lowered(product(3), shapes); }, parts);
  expect_error<ArgumentError>([&] { lowered(product(-1), shapes); }, parts);
}

TEST(Lower, BlamesTheModelForAFaultThatNoInputCouldMend) {
  const Message softmax = graph({node("Softmax", {"x"}, {"y"}, {attribute("axis", 5)})},
                                {declared("x", kFloat, {-1})}, {declared("y")});
  expect_error<ModelError>([&] { lowered(softmax, {{"x", {2}}}); }, {"axis 5 is out of range"});
}

TEST(Lower, ASizeThatDependsOnDataEndsTheSegment) {
  const Message chain = graph({node("Relu", {"x"}, {"r"}), node("NonZero", {"r"}, {"y"})}, {declared("x")},
                              {declared("y", kInt64)});
  const Segment first = lowered(chain, {{"x", {2}}});
  EXPECT_EQ(first.end, 1);
  EXPECT_EQ(first.outputs, Names{"r"});
  EXPECT_EQ(first.read_back, 0);
}

TEST(Lower, RefusesASizeBeyond32Bits) {
  const Message huge =
      graph({node("ConstantOfShape", {"s"}, {"y"})}, {}, {declared("y")}, {list("s", {1LL << 40})});
  expect_error<UnsupportedError>([&] { lowered(huge, {}); }, {"2147483647 elements or more"});
}

}  // namespace
}  // namespace pumice::onnx::test
