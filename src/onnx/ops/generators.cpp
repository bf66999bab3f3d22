// Operators that make a tensor from attributes or shapes.
#include <algorithm>

#include "onnx/ops/host_values.hpp"

namespace pumice::onnx::ops {
namespace {

/// The value of a node's only attribute, whatever its name: Constant may have `value`, `value_int`,
/// `value_floats` and so on. Returns nothing unless the node has exactly one attribute.
std::optional<StoredValue> only_value(const Node& node) {
  if (node.attributes.size() != 1) return std::nullopt;
  const AttributeValue& attribute = node.attributes.front().value;
  if (const auto* tensor = std::get_if<StoredTensor>(&attribute)) return tensor->value;
  return as_value(attribute);
}

KnownType type_of_value(const Node& node) {
  const std::optional<StoredValue> value = only_value(node);
  return value ? value->type() : float32;
}

void lower_constant(NodeContext& node) {
  const std::optional<StoredValue> value = only_value(node.node());
  if (!value) fail<ModelError>("it needs exactly one attribute");
  if (value->type() == string) NodeContext::defer_to_host();
  node.set_output(ir::constant(*value));
}

void lower_constant_of_shape(NodeContext& node) {
  const StoredValue value = only_value(node.node()).value_or(Value({}, std::vector{0.0F}));
  require_count(value.size(), 1, "its attribute value");
  if (value.type() == string) fail<ModelError>("its attribute value must be a number");
  const Indices origin(value.shape().size(), 0);
  node.set_output(ir::map(node.known_sizes(0), [&](const Indices&) { return ir::constant(value)(origin); }));
}

void lower_shape(NodeContext& node) {
  const Shape& shape = node.input(0).shape();
  const int64_t rank = std::ssize(shape);
  const auto resolve = [&](int64_t end) { return std::clamp<int64_t>(end < 0 ? end + rank : end, 0, rank); };
  node.set_output(ir::from_elements(
      int64, part(shape, resolve(node.integer("start")), resolve(node.integer("end", rank)))));
}

void lower_size(NodeContext& node) {
  node.set_output(ir::map({}, [&](const Indices&) { return node.input(0).size(); }));
}

/// The number of elements in a Range: ceil((limit - start) / delta), computed in int64 or float64.
Expr step_count(const Expr& start, const Expr& limit, const Expr& delta) {
  const ElementType wide = is_float(start.type()) ? float64 : int64;
  const Expr distance = cast(wide, limit) - cast(wide, start);
  if (wide == float64) return expr::apply(Op::ceil, {distance / cast(wide, delta)});
  return delta.as_int() == 1 ? distance : -expr::apply(Op::floor_divide, {-distance, cast(wide, delta)});
}

void lower_range(NodeContext& node) {
  const Expr start = node.known_scalar(0);
  const Expr delta = node.known_scalar(2);
  node.require(!equal(delta, 0), "its delta is 0");
  const Expr count = max(to_index(step_count(start, node.known_scalar(1), delta)), 0);
  node.set_output(
      ir::map({count}, [&](const Indices& at) { return (cast(start.type(), at[0]) * delta) + start; }));
}

void lower_eye_like(NodeContext& node) {
  const Tensor& like = node.input(0);
  require_rank(like, 2, 2);
  const ElementType type = type_attribute(node.node(), "dtype").value_or(like.type());
  const int64_t diagonal = std::clamp<int64_t>(node.integer("k"), -INT32_MAX, INT32_MAX);
  node.set_output(
      ir::map(like.shape(), [&](const Indices& at) { return cast(type, equal(at[1] - at[0], diagonal)); }));
}

}  // namespace

void add_generators(Registry& registry) {
  constexpr AttributeRule kValue{"value", Kind::tensor};
  constexpr Parameter kOutput{"output", kAnyT};
  registry.add(
      {.name = "Constant",
       .signature = {{},
                     {kOutput},
                     {kValue,
                      {"sparse_value", Kind::tensor},
                      {"value_float", Kind::real},
                      {"value_floats", Kind::reals},
                      {"value_int", Kind::integer},
                      {"value_ints", Kind::integers},
                      {"value_string", Kind::string},
                      {"value_strings", Kind::strings}},
                     type_of_value},
       .lower = lower_constant,
       .run_on_host = [](HostContext& node) { node.set_output(only_value(node.node()).value().read()); }});
  registry.add({"ConstantOfShape",
                9,
                {{{"shape", kInt64}}, {kOutput}, {kValue}, type_of_value},
                lower_constant_of_shape});
  registry.add(
      {"Shape",
       1,
       {{{"data", kAllTypes}}, {{"shape", kInt64}}, {{"start", Kind::integer}, {"end", Kind::integer}}},
       lower_shape});
  registry.add({"Size", 1, {{{"data", kAllTypes}}, {{"size", kInt64}}}, lower_size});
  constexpr Types kStep = (kFloats | Types{int16, int32, int64}).as('T');
  // The attribute `stash_type` is ignored: each element is computed directly as start + i * delta, and floats
  // always use float32 or wider.
  registry.add({"Range",
                11,
                {{{"start", kStep}, {"limit", kStep}, {"delta", kStep}},
                 {{"output", kStep}},
                 {{"stash_type", Kind::element_type}}},
                lower_range});
  registry.add({"EyeLike",
                9,
                {{{"input", kAllButStrings.as('T')}},
                 {kOutput},
                 {{"dtype", Kind::element_type}, {"k", Kind::integer}},
                 [](const Node& node) { return type_attribute(node, "dtype"); }},
                lower_eye_like});
}

}  // namespace pumice::onnx::ops
