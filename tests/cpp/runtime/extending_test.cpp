// Tensor expressions and users' operators, through the public headers alone.
#include <pumice/pumice.hpp>

#include "gpu_test.hpp"
#include "onnx/proto.hpp"
#include "runtime/counting_model.hpp"

// In the outer namespace, Tensor and Expr are the IR's.
namespace pumice::testing::extending {
namespace {

namespace proto = onnx::test;
using enum ElementType;
using Floats = std::vector<float>;
using te::Expr;
using te::Tensor;

/// x * factor + the reverse of x.
Operator mirror(float usual_factor) {
  return {.domain = "com.example",
          .name = "Mirror",
          .inputs = {{float32}},
          .attributes = {{"factor", usual_factor}, {"shift", int64_t{0}}},
          .lower = [](const std::vector<Tensor>& inputs, const Attributes& attributes) {
            const Tensor& x = inputs[0];
            return std::vector{te::compute(x.shape(), [&](const te::Indices& at) {
              return (x(at) * std::get<float>(attributes.at("factor"))) + x({x.shape()[0] - 1 - at[0]}) +
                     std::get<int64_t>(attributes.at("shift"));
            })};
          }};
}

proto::Message model_with(const proto::Names& inputs, const proto::Messages& attributes = {}) {
  const proto::Message graph =
      proto::graph({proto::node("Mirror", inputs, {"m"}, attributes).add(7, "com.example"),
                    proto::node("Relu", {"m"}, {"y"})},
                   {proto::declared("x", proto::kFloat, {-1}), proto::declared("i", proto::kInt64, {-1})},
                   {proto::declared("y", proto::kFloat, {-1})});
  return proto::model(graph).add(8, proto::opset("com.example", 3));
}

Floats run(Session& session, const Floats& x) {
  return floats_of(
      session.run({{"x", Value({std::ssize(x)}, x)}, {"i", Value({0}, std::vector<int64_t>())}}).at(0));
}

class Extending : public GpuTest {
 protected:
  Extending() { registry_.add(mirror(10)); }

  Registry registry_;
  Tensor x_ = te::placeholder("x", float32, {2, 3});
};

TEST_F(Extending, AnOperatorFusesWithItsNeighbourAndAgreesWithTheEvaluator) {
  const proto::Message model = model_with({"x"}, {proto::attribute("shift", 100)});
  Session gpu(model.bytes(), {.registry = &registry_});
  Session evaluator(model.bytes(), {.device = "reference", .registry = &registry_});
  EXPECT_EQ(run(gpu, {1, 2, -30}), (Floats{80, 122, 0}));
  EXPECT_EQ(run(gpu, {1, 2, 3, 4, 5, -60, 7}), run(evaluator, {1, 2, 3, 4, 5, -60, 7}));
  EXPECT_EQ(gpu.stats().at("dispatches"), 1);
  EXPECT_EQ(gpu.stats().at("lowerings"), 1);
}

TEST_F(Extending, RegistriesDoNotAffectEachOtherOrEarlierSessions) {
  const proto::Message model = model_with({"x"});
  Session first(model.bytes(), {.registry = &registry_});
  Registry other = registry_;
  other.add(mirror(2));
  Session second(model.bytes(), {.registry = &other});
  Session third(model.bytes(), {.registry = &registry_});
  registry_ = {};
  EXPECT_EQ(run(first, {1}), Floats{11});
  EXPECT_EQ(run(second, {1}), Floats{3});
  EXPECT_EQ(run(third, {1}), Floats{11});
  EXPECT_FAILS(UnsupportedError, "'com.example.Mirror'", Session(model.bytes()));
}

TEST_F(Extending, ANodeThatDoesNotFitTheSignatureIsRefusedWhenTheModelLoads) {
  const auto load = [&](const proto::Message& model) { Session(model.bytes(), {.registry = &registry_}); };
  EXPECT_FAILS(UnsupportedError, "input 0 is int64, but must be one of float32", load(model_with({"i"})));
  EXPECT_FAILS(ModelError, "at most 1 are supported", load(model_with({"x", "x"})));
  EXPECT_FAILS(ModelError, "factor must be a float",
               load(model_with({"x"}, {proto::attribute("factor", 1)})));
  EXPECT_FAILS(UnsupportedError, "attribute 'other'",
               load(model_with({"x"}, {proto::attribute("other", 1)})));
}

TEST_F(Extending, AnOperatorMayReadOnlyItsOwnInputs) {
  Operator stray = mirror(1);
  stray.lower = [&](const auto&, const auto&) { return std::vector{x_}; };
  registry_.add(stray);
  Session session(model_with({"x"}).bytes(), {.registry = &registry_});
  EXPECT_FAILS(ArgumentError, "only its own inputs", run(session, {1}));
}

TEST_F(Extending, ExpressionsPrintAndRunOnTheEvaluatorAndTheGpu) {
  const Tensor w = te::constant(Value({3, 4}, Floats{1, 0, 0, 1, 0, 1, 0, 1, 0, 0, 1, 1}));
  const Tensor product = te::reduce(te::Reducer::sum, {2, 4}, {3}, [&](const auto& at, const auto& k) {
    return x_({at[0], k[0]}) * w({k[0], at[1]});
  });
  const Tensor largest = te::reduce(te::Reducer::max, {}, {2, 4}, [&](const auto&, const auto& at) {
    return select(at[1] < 3, product(at), -1);
  });
  EXPECT_TRUE(contains(to_string(product), "t0: float32[2, 3] = input 0  # 'x'"));
  EXPECT_TRUE(contains(to_string(product), "contract over [3] of t0[i0, i2] by t1[i2, i1]"));
  for (const char* device : {"reference", ""}) {
    const std::vector<Value> outputs =
        Session({{"product", product}, {"largest", largest}}, {.device = device})
            .run({{"x", Value({2, 3}, Floats{1, 2, 3, 4, 5, 6})}});
    EXPECT_EQ(floats_of(outputs.at(0)), Floats{6});
    EXPECT_EQ(floats_of(outputs.at(1)), (Floats{1, 2, 3, 6, 4, 5, 6, 15}));
  }
}

TEST_F(Extending, MisusedExpressionsAreRefused) {
  const auto define = [&](const std::function<Expr(const te::Indices&)>& element) {
    te::compute({2, 3}, element);
  };
  EXPECT_FAILS(ArgumentError, "2 axes is read at 1", define([&](const auto& at) { return x_({at[0]}); }));
  EXPECT_FAILS(ArgumentError, "float32 and index", define([&](const auto& at) { return x_(at) + at[0]; }));
  EXPECT_FAILS(ArgumentError, "exp is not defined on index",
               define([&](const auto& at) { return exp(at[0]); }));
  EXPECT_FAILS(ArgumentError, "cast it to an integer",
               define([&](const auto& at) { return x_({x_(at), 0}); }));
  EXPECT_FAILS(ArgumentError, "another tensor's definition", define([&](const auto& at) {
                 return te::compute({3}, [&](const auto&) { return x_(at); })({0});
               }));
  EXPECT_FAILS(ArgumentError, "is not a size", te::compute({-1}, [](const auto&) { return Expr(0); }));
  EXPECT_FAILS(ArgumentError, "'x' is used twice",
               Session({{"a", x_}, {"b", te::placeholder("x", int32, {1})}}));
}

}  // namespace
}  // namespace pumice::testing::extending
