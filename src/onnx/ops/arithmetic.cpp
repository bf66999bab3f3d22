// Elementwise operators on several tensors, which are broadcast against each other.
#include <algorithm>

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {
namespace {

using BinaryFunction = Expr (*)(const Expr& a, const Expr& b);

template <Op op>
Expr binary_primitive(const Expr& a, const Expr& b) {
  return expr::apply(op, {a, b});
}

template <Op op>
Expr reversed(const Expr& a, const Expr& b) {
  return expr::apply(op, {b, a});
}

/// The second input, ready for NumPy broadcasting. Before opset 7, the attribute `axis` could align the
/// second input with the first input's axes from `axis` on, so trailing axes of size 1 are added for that
/// case.
Tensor second_operand(const NodeContext& node) {
  if (!node.flag("broadcast") || !node.has_attribute("axis") || node.input(1).rank() == 0)
    return node.input(1);
  const size_t rank = node.input(0).rank();
  return with_trailing_axes(node.input(1), rank - resolve_axis(node.integer("axis"), rank));
}

Expr power(const Expr& base, const Expr& exponent) {
  if (base.type() == exponent.type()) return pow(base, exponent);
  if (is_float(base.type())) {
    const Expr wide = widened(base);
    return cast(base.type(), pow(wide, cast(wide.type(), exponent)));
  }
  const Expr whole = cast(base.type(), exponent);
  if (!is_float(exponent.type())) return pow(base, whole);
  // The base is an integer and the exponent a float. If the exponent is a whole number, the power is computed
  // in integers: a float result just below the true value would be truncated to the wrong integer.
  const Expr real = widened(exponent);
  return select(equal(cast(real.type(), whole), real), pow(base, whole),
                cast(base.type(), pow(cast(real.type(), base), real)));
}

/// The remainder of a division that rounds down, as Python's `%`. The result has the sign of the divisor,
/// even when the result is a floating-point zero.
Expr floored_remainder(const Expr& a, const Expr& b) {
  if (!is_float(a.type())) return expr::apply(Op::floor_modulo, {a, b});
  const Expr rest = expr::apply(Op::remainder, {a, b});
  const Expr zero = select(less(b, 0), expr::literal(a.type(), -0.0), 0);
  return select(equal(rest, 0), zero, select(equal(less(rest, 0), less(b, 0)), rest, rest + b));
}

void lower_mod(NodeContext& node) {
  const bool truncates = node.flag("fmod");
  if (!truncates && is_float(node.input(0).type()) && node.opset() < 28)
    fail<ModelError>("before opset 28, floats need the attribute fmod to be 1");
  node.set_output(combine(node, node.input(0), node.input(1),
                          truncates ? binary_primitive<Op::remainder> : floored_remainder));
}

/// Signed numbers are shifted as unsigned numbers of the same width. A negative distance then counts as a
/// very large one, which shifts all the bits out.
void lower_bit_shift(NodeContext& node) {
  const ElementType type = node.input(0).type();
  const std::vector<ElementType> candidates = kUnsigned.members();
  const ElementType bits = *std::ranges::find(candidates, bit_size(type), bit_size);
  const bool is_left = node.string("direction", "") == "LEFT";
  node.set_output(combine(node, node.input(0), node.input(1), [&](const Expr& x, const Expr& distance) {
    if (is_left) return cast(type, shift_left(cast(bits, x), cast(bits, distance)));
    // An arithmetic right shift, made from a logical shift: a negative number is inverted before and after,
    // so that the zeros that are shifted in become copies of the sign bit.
    const Expr sign = is_signed(type) ? -cast(type, less(x, 0)) : expr::literal(type, 0);
    return bit_xor(cast(type, shift_right(cast(bits, bit_xor(x, sign)), cast(bits, distance))), sign);
  }));
}

void lower_prelu(NodeContext& node) {
  const Tensor& x = node.input(0);
  // Before opset 7, a slope of rank 1 had one element for each channel (axis 1), not for the last axis.
  const bool per_channel = node.opset() < 7 && node.input(1).rank() == 1 && x.rank() > 1;
  const Tensor slope = per_channel ? with_trailing_axes(node.input(1), x.rank() - 1) : node.input(1);
  node.set_output(ir::map(x.shape(), [&](const Indices& at) {
    return select(less(x(at), 0), x(at) * ir::load_broadcast(node.guards(), slope, x.shape(), at), x(at));
  }));
}

void lower_where(NodeContext& node) {
  node.set_output(ir::elementwise(node.guards(), node.inputs(),
                                  [](const std::vector<Expr>& x) { return select(x[0], x[1], x[2]); }));
}

/// Combines all inputs as a balanced tree, which keeps the graph shallow however many there are.
Tensor combine_all(NodeContext& node, std::span<const Tensor> tensors, BinaryFunction function) {
  if (tensors.size() == 1) return tensors.front();
  const size_t half = (tensors.size() + 1) / 2;
  const Tensor first = combine_all(node, tensors.first(half), function);
  return combine(node, first, combine_all(node, tensors.subspan(half), function), function);
}

void lower_mean(NodeContext& node) {
  const std::vector<Tensor> inputs = node.inputs();
  const Tensor total =
      combine_all(node, inputs, [](const Expr& a, const Expr& b) { return widened(a) + widened(b); });
  node.set_output(
      map_elements(total, [&](const Expr& sum) { return cast(inputs.front().type(), sum / inputs.size()); }));
}

void add_binary(Registry& registry, const char* name, int64_t since, Signature signature,
                BinaryFunction function) {
  const auto lower = [function](NodeContext& node) {
    node.set_output(combine(node, node.input(0), second_operand(node), function));
  };
  constexpr int64_t kNumpyBroadcasting = 7;
  registry.add({name, std::max(since, kNumpyBroadcasting), signature, lower});
  if (since >= kNumpyBroadcasting) return;
  signature.attributes = {{"axis", Kind::integer}, {"broadcast", Kind::integer}};
  registry.add({name, since, std::move(signature), lower});
}

Signature binary(Types operands, Types result) {
  return {{{"A", operands}, {"B", operands}}, {{"C", result}}};
}

Signature any_number_of(Types types) { return {{{"data", types, variadic}}, {{"result", types}}}; }

void add_variadic(Registry& registry, const char* name, Types types, BinaryFunction function) {
  registry.add({name, 6, any_number_of(types), [function](NodeContext& node) {
                  node.set_output(combine_all(node, node.inputs(), function));
                }});
}

}  // namespace

void add_arithmetic(Registry& registry) {
  const Signature on_numbers = binary(kNumberT, kNumberT);
  add_binary(registry, "Add", 6, on_numbers, binary_primitive<Op::add>);
  add_binary(registry, "Sub", 6, on_numbers, binary_primitive<Op::subtract>);
  add_binary(registry, "Mul", 6, on_numbers, binary_primitive<Op::multiply>);
  add_binary(registry, "Div", 6, on_numbers, binary_primitive<Op::divide_exactly>);
  constexpr Types kBase = (kFloats | kIndexTypes).as('T');
  add_binary(registry, "Pow", 1, {{{"X", kBase}, {"Y", kNumbers}}, {{"Z", kBase}}}, power);
  registry.add(
      {"Mod", 10, {on_numbers.inputs, on_numbers.outputs, {{"fmod", Kind::integer, "0|1"}}}, lower_mod});
  registry.add({"PRelu", 6, {{{"X", kNumberT}, {"slope", kNumberT}}, {{"Y", kNumberT}}}, lower_prelu});

  const Signature comparison = binary(kNumberT, kBoolean);
  add_binary(registry, "Equal", 1, binary(kAnyT, kBoolean), binary_primitive<Op::equal>);
  add_binary(registry, "Less", 1, comparison, binary_primitive<Op::less>);
  add_binary(registry, "Greater", 1, comparison, reversed<Op::less>);
  add_binary(registry, "LessOrEqual", 12, comparison, binary_primitive<Op::less_equal>);
  add_binary(registry, "GreaterOrEqual", 12, comparison, reversed<Op::less_equal>);

  const Signature logic = binary(kBoolean, kBoolean);
  add_binary(registry, "And", 1, logic, binary_primitive<Op::logical_and>);
  add_binary(registry, "Or", 1, logic, binary_primitive<Op::logical_or>);
  add_binary(registry, "Xor", 1, logic, [](const Expr& a, const Expr& b) { return !equal(a, b); });
  registry.add({"Where",
                9,
                {{{"condition", kBoolean}, {"X", kAnyT}, {"Y", kAnyT}}, {{"output", kAnyT}}},
                lower_where});

  constexpr Types kIntegerT = (kUnsigned | Types{int8, int16, int32, int64}).as('T');
  add_binary(registry, "BitwiseAnd", 18, binary(kIntegerT, kIntegerT), binary_primitive<Op::bit_and>);
  add_binary(registry, "BitwiseOr", 18, binary(kIntegerT, kIntegerT), binary_primitive<Op::bit_or>);
  add_binary(registry, "BitwiseXor", 18, binary(kIntegerT, kIntegerT), binary_primitive<Op::bit_xor>);
  registry.add({"BitwiseNot", 18, unary_signature(kIntegerT), [](NodeContext& node) {
                  node.set_output(map_elements(node.input(0), [](const Expr& x) { return bit_xor(x, -1); }));
                }});
  Signature shift = binary(kIntegerT, kIntegerT);
  shift.attributes = {{"direction", Kind::string, "LEFT|RIGHT", required}};
  registry.add({"BitShift", 11, shift, lower_bit_shift});

  add_variadic(registry, "Max", kNumberT, binary_primitive<Op::max>);
  add_variadic(registry, "Min", kNumberT, binary_primitive<Op::min>);
  add_variadic(registry, "Sum", kFloatT, binary_primitive<Op::add>);
  registry.add({"Mean", 6, any_number_of(kFloatT), lower_mean});
}

}  // namespace pumice::onnx::ops
