#include "codegen/spelling.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "support/element_type.hpp"
#include "support/float_format.hpp"
#include "support/format.hpp"

namespace pumice::codegen {
namespace {

using expr::Expr;
using expr::Op;
using expr::Type;
using Names = std::vector<std::string>;

std::string call(std::string_view function, const Names& arguments) {
  return text("{}({})", function, join(arguments, ", "));
}

/// Brings a 32-bit result back into the range of a narrower type.
std::string wrapped(Type type, const std::string& value) {
  const int bits = bit_size(type.element);
  return is_integer(type.element) && bits < 32 ? text("bitfieldExtract({}, 0, {})", value, bits) : value;
}

/// If invocations call bitfieldExtract on the same word with different offsets, NVIDIA's driver can give them
/// all the first invocation's result. So an offset that is not a literal is applied with a shift instead.
std::string bit_field(const std::string& word, const std::string& offset, int bits) {
  const bool is_literal = offset.find_first_not_of("0123456789") == std::string::npos;
  return is_literal ? text("bitfieldExtract({}, {}, {})", word, offset, bits)
                    : text("bitfieldExtract({} >> {}, 0, {})", word, offset, bits);
}

std::string float_format(ElementType type) {
  const FloatFormat& format = format_of(type);
  return text("FloatFormat({}, {}, {}, {}, {}u, {}u, {}u)", format.bits, format.mantissa_bits, format.bias,
              static_cast<int>(format.specials), format.largest, format.overflow, format.nan);
}

std::string rounded(ElementType type, const std::string& single) {
  return type == ElementType::float16 ? call("round_to_half", {single})
                                      : glsl_from_bits(type, glsl_to_bits(type, single));
}

std::string cast_between_floats(ElementType to, ElementType from, const std::string& value) {
  if (to == ElementType::float32 || to == ElementType::float64) return call(glsl_type(to), {value});
  const std::string single = from == ElementType::float64 ? call("to_odd_float", {value}) : value;
  return is_16_bit_float(to) ? single : rounded(to, single);
}

std::string float_to_integer(Type to, const std::string& value) {
  if (is_two_words(to)) return text("float_to_{}({})", to, value);
  const Type range = to.is_index ? ElementType::int32 : to;
  if (bit_size(range.element) <= 16) {
    return text("{0}(is_nan_float({1}) ? 0.0 : clamp({1}, {2}.0, {3}.0))", glsl_type(to), value,
                expr::lowest(range).payload().integer, expr::highest(range).payload().integer);
  }
  return text("clamp(float_to_{}({}), {}, {})", glsl_type(to), value, glsl_literal(expr::lowest(range)),
              glsl_literal(expr::highest(range)));
}

std::string cast(Type to, Type from, const std::string& value) {
  if (to == ElementType::boolean) {
    return is_float(from) ? call("!is_zero", {value})
                          : text("{} != {}", value, glsl_literal(expr::literal(from, 0)));
  }
  if (is_float(from))
    return is_float(to) ? cast_between_floats(to.element, from.element, value) : float_to_integer(to, value);
  if (is_float(to)) {
    const std::string function = is_two_words(from) ? text("{}_to_{}", from, glsl_type(to)) : glsl_type(to);
    return cast_between_floats(to.element, ElementType::float32, call(function, {value}));
  }
  if (is_two_words(to)) {
    return is_two_words(from) ? value
                              : call("widen", {from == ElementType::boolean ? call("uint", {value}) : value});
  }
  if (to.is_index && is_two_words(from)) return text("{}_to_index({})", from, value);
  if (to.is_index && from == ElementType::uint32) return text("int(min({}, 0x7fffffffu))", value);
  return wrapped(to, call(glsl_type(to), {is_two_words(from) ? value + ".x" : value}));
}

const char* bitwise_infix_of(Op op) {
  switch (op) {
    case Op::bit_and: return "&";
    case Op::bit_or: return "|";
    case Op::bit_xor: return "^";
    default: return nullptr;
  }
}

/// The GLSL operator for an operation, if that operator is right for every 32-bit type. Otherwise null.
const char* infix_of(Op op) {
  switch (op) {
    case Op::add: return "+";
    case Op::subtract: return "-";
    case Op::multiply: return "*";
    case Op::less: return "<";
    case Op::less_equal: return "<=";
    case Op::equal: return "==";
    case Op::logical_and: return "&&";
    case Op::logical_or: return "||";
    default: return nullptr;
  }
}

/// Vulkan's division may give 0 for a divisor above 2^126, so such a division needs `divide_float` from the
/// prelude. If the dividend is at most 1, the true quotient is subnormal, and 0 is close enough.
bool may_have_huge_divisor(const Expr& quotient) {
  const auto is_at_most = [](const Expr& value, double most) {
    return std::abs(value.as_float().value_or(INFINITY)) <= most;
  };
  return quotient.type() != ElementType::float64 && !is_at_most(quotient[0], 1) &&
         !is_at_most(quotient[1], 0x1p126);
}

std::string float_operation(const Expr& node, const Names& operands) {
  const Op op = node.op();
  switch (op) {
    case Op::divide:
      return may_have_huge_divisor(node) ? call("divide_float", operands) : join(operands, " / ");
    case Op::round_to_type: return rounded(node.type().element, operands[0]);
    case Op::abs:
    case Op::floor:
    case Op::ceil: return call(to_string(op), operands);
    default: return call(text("{}_float", op), operands);
  }
}

/// Prints the floor division or modulo of an index without the usual corrections for negative numbers. That
/// is possible if the divisor is a power of two, or if the dividend is never negative.
std::optional<std::string> plain_division(const Expr& node, const Names& operands) {
  const bool wants_quotient = node.op() == Op::floor_divide;
  const auto divisor = static_cast<uint64_t>(node[1].as_int().value_or(0));
  if (std::has_single_bit(divisor) && divisor <= INT32_MAX) {
    return wants_quotient ? text("{} >> {}", operands[0], std::countr_zero(divisor))
                          : text("{} & {}", operands[0], divisor - 1);
  }
  if (node[0].bounds().low < 0) return std::nullopt;
  return text("int(uint({}) {} uint({}))", operands[0], wants_quotient ? "/" : "%",
              divisor != 0 ? operands[1] : text("max({}, 1)", operands[1]));
}

std::string integer_operation(const Expr& node, const Names& operands) {
  const Op op = node.op();
  if (node.type().is_index && (op == Op::floor_divide || op == Op::floor_modulo)) {
    if (auto plain = plain_division(node, operands)) return *plain;
  }
  if (op == Op::min || op == Op::max) return call(to_string(op), operands);
  if (op == Op::abs) return is_signed(node.type().element) ? call("abs", operands) : operands[0];
  return call(text("{}_{}", op, glsl_type(node.type())), operands);
}

/// Drivers fold `x - x` and `x * 0` to 0, and `x / x` to 1, which is wrong for infinities and NaNs. Some do
/// so even if the shader asks them to preserve those. Wrapping one operand in `opaque` stops the driver from
/// seeing the pattern.
void hide_from_folding(const Expr& node, Names& operands) {
  const bool divides = node.op() == Op::divide || node.op() == Op::divide_exactly;
  const bool may_cancel =
      (node.op() == Op::subtract || divides) && !node[0].as_float() && !node[1].as_float();
  for (size_t i = 0; i < operands.size(); ++i) {
    if (may_cancel ? i == 1 : node.op() == Op::multiply && node[i].as_float() == 0.0)
      operands[i] = call("opaque", {operands[i]});
  }
}

std::string one_word_operation(const Expr& node, Type operand_type, Names operands) {
  const Op op = node.op();
  if (is_float(operand_type)) hide_from_folding(node, operands);
  if (op == Op::logical_not) return "!" + operands[0];
  if (op == Op::negate) return text("-({})", operands[0]);
  if (operand_type == ElementType::boolean && (op == Op::min || op == Op::max)) {
    return join(operands, op == Op::min ? " && " : " || ");
  }
  if (const char* infix = infix_of(op)) return text("{} {} {}", operands[0], infix, operands[1]);
  return is_float(operand_type) ? float_operation(node, operands) : integer_operation(node, operands);
}

std::string float_literal(double value) {
  const uint64_t bits = encode_float(ElementType::float32, value);
  const auto single = static_cast<float>(value);
  return std::isnormal(single) || bits == 0 ? text("{:.8e}", single) : text("uintBitsToFloat({:#x}u)", bits);
}

std::string double_literal(double value) {
  const auto bits = std::bit_cast<uint64_t>(value);
  return text("packDouble2x32(uvec2({:#x}u, {:#x}u))", bits & UINT32_MAX, bits >> 32U);
}

}  // namespace

bool is_two_words(Type type) { return type == ElementType::int64 || type == ElementType::uint64; }

std::string glsl_type(Type type) {
  if (type == ElementType::float64) return "double";
  if (is_float(type)) return "float";
  if (type == ElementType::boolean) return "bool";
  if (is_two_words(type)) return "uvec2";
  return is_signed(type.element) ? "int" : "uint";
}

std::string glsl_literal(const Expr& literal) {
  const std::string type = glsl_type(literal.type());
  if (const auto real = literal.as_float())
    return type == "double" ? double_literal(*real) : float_literal(*real);
  const int64_t value = literal.payload().integer;
  const auto bits = static_cast<uint64_t>(value);
  if (type == "bool") return value != 0 ? "true" : "false";
  if (type == "uvec2") return text("uvec2({}u, {}u)", bits & UINT32_MAX, bits >> 32U);
  if (type == "uint") return text("{}u", value);
  return value <= INT32_MIN ? "int(0x80000000u)" : text("{}", std::min<int64_t>(value, INT32_MAX));
}

std::string glsl_from_bits(ElementType type, const std::string& word, const std::string& offset) {
  if (type == ElementType::float64) return call("packDouble2x32", {word});
  if (type == ElementType::float32) return call("uintBitsToFloat", {word});
  const int bits = bit_size(type);
  const std::string typed = glsl_type(type) == "int" ? call("int", {word}) : word;
  std::string field = bits >= 32 ? typed : bit_field(typed, offset, bits);
  if (type == ElementType::boolean) return field + " != 0u";
  if (!is_float(type)) return field;
  if (type == ElementType::bfloat16) return text("uintBitsToFloat({} << 16)", field);
  if (type == ElementType::float8e8m0) return call("decode_e8m0", {field});
  return call("decode_small", {float_format(type), field});
}

std::string glsl_to_bits(ElementType type, const std::string& value) {
  if (type == ElementType::float64) return call("unpackDouble2x32", {value});
  if (type == ElementType::float32) return call("floatBitsToUint", {value});
  if (type == ElementType::float8e8m0) return text("(size_bits({}) >> 23)", value);
  if (is_float(type)) return call("encode_small", {float_format(type), value});
  return is_two_words(type) ? value : wrapped(type, call("uint", {value}));
}

std::string glsl_operation(const Expr& node, const Names& operands) {
  const Type operand_type = node.operands().back().type();
  if (node.op() == Op::cast) return cast(node.type(), operand_type, operands[0]);
  // Infinity is spelt as a call of `uintBitsToFloat`, and glslang compiles a `?:` that has a call in it to a
  // branch. SwiftShader runs out of memory on a few dozen such branches, as in a padded max pool.
  if (node.op() == Op::select && is_float(node.type()))
    return call("mix", {operands[2], operands[1], operands[0]});
  if (node.op() == Op::select) return text("{} ? {} : {}", operands[0], operands[1], operands[2]);
  if (node.op() == Op::bit_cast)
    return glsl_from_bits(node.type().element, glsl_to_bits(operand_type.element, operands[0]));
  if (const char* infix = bitwise_infix_of(node.op()))
    return text("{} {} {}", operands[0], infix, operands[1]);
  if (is_two_words(operand_type)) return call(text("{}_{}", node.op(), operand_type), operands);
  return wrapped(node.type(), one_word_operation(node, operand_type, operands));
}

}  // namespace pumice::codegen
