// What lowering does with dimensions and errors. The operators' results are tested from Python.
#include "onnx/lower.hpp"

#include <pumice/error.hpp>

#include "eval/evaluate.hpp"
#include "ir/builder.hpp"
#include "onnx/node_context.hpp"
#include "onnx/proto.hpp"

namespace pumice::onnx::test {
namespace {

ir::Graph lowered(const Message& main_graph, const InputShapes& shapes,
                  const Registry& registry = Registry::standard()) {
  return lower(read_model(model(main_graph).bytes()), registry, shapes);
}

Message list(std::string_view name, const Sizes& values) {
  return raw_tensor(name, {std::ssize(values)}, values);
}

bool serves(const ir::Graph& lowered_graph, const std::vector<Sizes>& shapes) {
  return ir::bind_symbols(lowered_graph, shapes).has_value();
}

TEST(Lower, SharesASymbolOnlyBetweenAxesThatAgree) {
  const Message sum = graph({node("Add", {"a", "b"}, {"y"})},
                            {declared("a", kFloat, {-1}), declared("b", kFloat, {-1})}, {declared("y")});
  const ir::Graph same = lowered(sum, {{"a", {1}}, {"b", {1}}});
  EXPECT_TRUE(serves(same, {{9}, {9}}));
  EXPECT_FALSE(serves(same, {{9}, {1}}));
  const ir::Graph broadcast = lowered(sum, {{"a", {4}}, {"b", {1}}});
  EXPECT_TRUE(serves(broadcast, {{9}, {1}}));
  EXPECT_FALSE(serves(broadcast, {{9}, {9}}));
}

TEST(Lower, KeepsAModelsShapeArithmeticSymbolic) {
  const Message heads =
      graph({node("Shape", {"x"}, {"shape"}), node("Slice", {"shape", "zero", "one"}, {"length"}),
             node("Concat", {"length", "rest"}, {"target"}, {attribute("axis", 0)}),
             node("Reshape", {"x", "target"}, {"y"})},
            {declared("x", kFloat, {-1, 12})}, {declared("y")},
            {list("zero", {0}), list("one", {1}), list("rest", {-1, 4})});
  const ir::Graph result = lowered(heads, {{"x", {1, 12}}});
  EXPECT_EQ(result.outputs.at(0).shape(), (ir::Shape{result.inputs.at(0).shape()[0], 3, 4}));
  EXPECT_TRUE(serves(result, {{77, 12}}));
}

TEST(Lower, AFedDefaultBecomesAnInput) {
  const Message negated = graph({node("Neg", {"w"}, {"y"})}, {declared("w")}, {declared("y")},
                                {raw_tensor<float>("w", {2}, {1, 2})});
  EXPECT_TRUE(lowered(negated, {}).outputs.at(0).is_constant());
  const ir::Graph fed = lowered(negated, {{"w", {2}}});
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

TEST(Lower, RefusesAShapeThatDependsOnData) {
  const Message reshape =
      graph({node("Reshape", {"x", "s"}, {"y"})}, {declared("x"), declared("s", kInt64)}, {declared("y")});
  expect_error<UnsupportedError>([&] { lowered(reshape, {{"x", {2}}, {"s", {2}}}); },
                                 {"'Reshape'", "its input shape"});
}

TEST(Lower, RefusesASizeBeyond32Bits) {
  const Message huge =
      graph({node("ConstantOfShape", {"s"}, {"y"})}, {}, {declared("y")}, {list("s", {1LL << 40})});
  expect_error<UnsupportedError>([&] { lowered(huge, {}); }, {"2147483647 elements or more"});
}

TEST(Lower, UsesTheOperatorsOfTheGivenRegistry) {
  Registry registry = Registry::standard();
  registry.add({"Twice",
                1,
                {{{"X", {ElementType::float32}}}, {{"Y", {ElementType::float32}}}},
                [](NodeContext& twice) {
                  twice.set_output(ir::map(twice.input(0).shape(),
                                           [&](const ir::Indices& at) { return twice.input(0)(at) * 2; }));
                }});
  const ir::Graph result =
      lowered(graph({node("Twice", {"x"}, {"y"})}, {declared("x")}, {declared("y")}), {{"x", {2}}}, registry);
  const std::vector<Value> inputs{Value({2}, std::vector<float>{1, 4})};
  EXPECT_EQ(eval::evaluate(result.outputs, inputs).at(0).elements<float>()[1], 8);
  EXPECT_EQ(Registry::standard().find("", "Twice", 18), nullptr);
}

}  // namespace
}  // namespace pumice::onnx::test
