// The random operators. Each number is a hash of the seed and the element's position, so the result does not
// depend on which kernel computes the element, or how many times.
#include "onnx/ops/random.hpp"

#include <numbers>

namespace pumice::onnx::ops {
namespace {

/// MurmurHash3's finaliser.
Expr mixed(Expr bits) {
  const auto fold = [&](int shift) { return bit_xor(bits, shift_right(bits, shift)); };
  bits = fold(16) * 0x85ebca6bLL;
  bits = fold(13) * 0xc2b2ae35LL;
  return fold(16);
}

/// A uniform random number for the element at `at`. Different values of `stream` give independent numbers for
/// the same element.
Expr uniform(NodeContext& node, const Shape& shape, const Indices& at, int stream = 0) {
  return uniform_at(node.random_seed() + (0x9e3779b9LL * stream), ir::flatten(at, shape));
}

/// Sets the output to a tensor whose elements come from `draw`. An operator with an input, such as
/// RandomNormalLike, takes its shape and its default type from that input; the others take them from
/// attributes.
void fill(NodeContext& node, const std::function<Expr(const Shape&, const Indices&)>& draw) {
  const std::vector<int64_t> stated = node.integers("shape");
  element_count(stated);
  const Shape shape = node.has_input(0) ? node.input(0).shape() : Shape(stated.begin(), stated.end());
  const ElementType type =
      type_attribute(node.node(), "dtype").value_or(node.has_input(0) ? node.input(0).type() : float32);
  node.set_output(ir::map(shape, [&](const Indices& at) { return cast(type, draw(shape, at)); }));
}

void lower_uniform(NodeContext& node) {
  const double low = node.real("low");
  fill(node, [&](const Shape& shape, const Indices& at) {
    return (uniform(node, shape, at) * (node.real("high", 1) - low)) + low;
  });
}

/// Draws normally distributed numbers by the Box-Muller transform.
void lower_normal(NodeContext& node) {
  fill(node, [&](const Shape& shape, const Indices& at) {
    const Expr standard = sqrt(log(uniform(node, shape, at)) * -2) *
                          expr::apply(Op::cos, {uniform(node, shape, at, 1) * (2 * std::numbers::pi)});
    return (standard * node.real("scale", 1)) + node.real("mean");
  });
}

void lower_bernoulli(NodeContext& node) {
  fill(node, [&](const Shape& shape, const Indices& at) {
    return less(uniform(node, shape, at), cast(float32, node.input(0)(at)));
  });
}

void lower_dropout(NodeContext& node) {
  const Tensor& x = node.input(0);
  const bool trains = node.has_input(2) && node.decide(node.known_scalar(2));
  if (!trains) {
    const ElementType mask_type = node.opset() < 10 ? x.type() : boolean;
    node.set_output(x);
    node.set_output(ir::map(x.shape(), [&](const Indices&) { return expr::literal(mask_type, 1); }), 1);
    return;
  }
  const ElementType real = real_type(x.type());
  const Expr ratio = node.has_input(1) ? cast(real, node.known_scalar(1)) : expr::literal(real, 0.5);
  node.require(less_equal(0, ratio) && less(ratio, 1), "its ratio must be at least 0 and less than 1");
  const Tensor kept = ir::map(
      x.shape(), [&](const Indices& at) { return less(cast(float32, ratio), uniform(node, x.shape(), at)); });
  node.set_output(ir::map(x.shape(), [&](const Indices& at) {
    return cast(x.type(), cast(real, x(at)) * cast(real, kept(at)) / (1 - ratio));
  }));
  node.set_output(kept, 1);
}

KnownType class_type(const Node& node) { return type_attribute(node, "dtype").value_or(int32); }

/// Samples by the Gumbel-max trick: adds Gumbel noise to each class's log-probability, and takes the class
/// with the largest sum.
void lower_multinomial(NodeContext& node) {
  const Tensor& x = node.input(0);
  require_rank(x, 2, 2);
  const Shape shape{x.shape()[0], node.count("sample_size"), x.shape()[1]};
  const Tensor noisy = ir::map(shape, [&](const Indices& at) {
    return cast(float32, x({at[0], at[2]})) - log(-log(uniform(node, shape, at)));
  });
  node.set_output(converted(node.apply("ArgMax", {noisy}, {{"axis", int64_t{2}}, {"keepdims", int64_t{0}}}),
                            class_type(node.node()).value()));
}

void add_distribution(Registry& registry, const std::string& name, std::vector<AttributeRule> attributes,
                      void (*lower)(NodeContext&)) {
  attributes.insert(attributes.end(), {{"dtype", Kind::element_type}, {"seed", Kind::real}});
  registry.add({name + "Like",
                1,
                {{{"input", kAnyT}},
                 {{"output", kAnyT}},
                 attributes,
                 [](const Node& node) { return type_attribute(node, "dtype"); }},
                lower});
  attributes.push_back({"shape", Kind::integers, "", required});
  registry.add({name,
                1,
                {{},
                 {{"output", kFloats}},
                 attributes,
                 [](const Node& node) { return KnownType(type_attribute(node, "dtype").value_or(float32)); }},
                lower});
}

}  // namespace

Expr uniform_at(const Expr& seed, const Expr& position) {
  constexpr int kKeptBits = 23;
  const Expr key = mixed(seed);
  const Expr bits = mixed(bit_xor(mixed(cast(uint32, position) + key), key));
  return (cast(float32, shift_right(bits, 32 - kKeptBits)) + 0.5) * (1.0 / (1 << kKeptBits));
}

void add_random(Registry& registry) {
  add_distribution(registry, "RandomUniform", {{"low", Kind::real}, {"high", Kind::real}}, lower_uniform);
  add_distribution(registry, "RandomNormal", {{"mean", Kind::real}, {"scale", Kind::real}}, lower_normal);
  constexpr AttributeRule kType{"dtype", Kind::element_type};
  constexpr AttributeRule kSeed{"seed", Kind::real};
  registry.add({"Bernoulli",
                15,
                {{{"input", kFloatT}},
                 {{"output", kAnyT}},
                 {kType, kSeed},
                 [](const Node& node) { return type_attribute(node, "dtype"); }},
                lower_bernoulli});
  registry.add({"Dropout",
                6,
                {{{"data", kFloatT}},
                 {{"output", kFloatT}, {"mask", kFloatT, optional}},
                 {{"ratio", Kind::real}, {"is_test", Kind::integer, "1"}}},
                lower_dropout});
  constexpr Types kDropped = (kFloats | kFloat8s).as('T');
  registry.add(
      {"Dropout",
       10,
       {{{"data", kDropped}, {"ratio", kFloats | kFloat8s, optional}, {"training_mode", kBoolean, optional}},
        {{"output", kDropped}, {"mask", kBoolean, optional}},
        {{"ratio", Kind::real}, {"seed", Kind::integer}}},
       lower_dropout});
  registry.add({"Multinomial",
                7,
                {{{"input", kFloats}},
                 {{"output", kIndexTypes}},
                 {kType, kSeed, {"sample_size", Kind::integer}},
                 class_type},
                lower_multinomial});
}

}  // namespace pumice::onnx::ops
