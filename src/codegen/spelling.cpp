#include "codegen/spelling.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "support/element_type.hpp"
#include "support/fail.hpp"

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
  const size_t bits = 8 * byte_size(type.element);
  return is_integer(type.element) && bits < 32 ? text("bitfieldExtract({}, 0, {})", value, bits) : value;
}

std::string cast_from_float(Type to, const std::string& value) {
  if (to == ElementType::float16) return call("round_to_half", {value});
  if (is_float(to)) return value;
  if (is_two_words(to)) return text("float_to_{}({})", to, value);
  const Type range = to.is_index ? ElementType::int32 : to;
  return text("clamp(float_to_{}({}), {}, {})", glsl_type(to), value, glsl_literal(expr::lowest(range)),
              glsl_literal(expr::highest(range)));
}

std::string cast(Type to, Type from, const std::string& value) {
  if (to == ElementType::boolean) return text("{} != {}", value, glsl_literal(expr::literal(from, 0)));
  if (is_float(from)) return cast_from_float(to, value);
  if (is_float(to)) {
    return cast_from_float(
        to, is_two_words(from) ? text("{}_to_float({})", from, value) : call("float", {value}));
  }
  if (is_two_words(to)) {
    return is_two_words(from) ? value
                              : call("widen", {from == ElementType::boolean ? call("uint", {value}) : value});
  }
  if (to.is_index && is_two_words(from)) return text("{}_to_index({})", from, value);
  if (to.is_index && from == ElementType::uint32) return text("int(min({}, 0x7fffffffu))", value);
  return wrapped(to, call(glsl_type(to), {is_two_words(from) ? value + ".x" : value}));
}

/// What GLSL's own operators do right for every type of one word.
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

std::string float_operation(Op op, const Names& operands) {
  switch (op) {
    case Op::divide: return text("{} / {}", operands[0], operands[1]);
    case Op::round: return call("roundEven", operands);
    case Op::abs:
    case Op::floor:
    case Op::ceil:
    case Op::exp: return call(to_string(op), operands);
    default: return call(text("{}_float", op), operands);
  }
}

/// Most indices are known not to be negative and most divisors are literals, which compilers handle well.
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

/// Drivers take `x - x` and `x * 0` for 0 and `x / x` for 1, some even when asked to keep infinities. So the
/// operand that would let them is hidden.
void hide_from_folding(const Expr& node, Names& operands) {
  const bool may_cancel =
      (node.op() == Op::subtract || node.op() == Op::divide) && !node[0].as_float() && !node[1].as_float();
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
  return is_float(operand_type) ? float_operation(op, operands) : integer_operation(node, operands);
}

}  // namespace

bool is_two_words(Type type) { return type == ElementType::int64 || type == ElementType::uint64; }

std::string glsl_type(Type type) {
  if (type == ElementType::float64) {
    fail<UnsupportedError>("float64 cannot be computed on the GPU; export the model in float32");
  }
  if (is_float(type)) return "float";
  if (type == ElementType::boolean) return "bool";
  if (is_two_words(type)) return "uvec2";
  return is_signed(type.element) ? "int" : "uint";
}

std::string glsl_literal(const Expr& literal) {
  const std::string type = glsl_type(literal.type());
  if (const auto real = literal.as_float()) {
    const auto value = static_cast<float>(*real);
    if (std::isnormal(value) || std::bit_cast<uint32_t>(value) == 0) return text("{:.8e}", value);
    return text("uintBitsToFloat({:#x}u)", std::bit_cast<uint32_t>(value));
  }
  const int64_t value = literal.payload().integer;
  const auto bits = static_cast<uint64_t>(value);
  if (type == "bool") return value != 0 ? "true" : "false";
  if (type == "uvec2") return text("uvec2({}u, {}u)", bits & UINT32_MAX, bits >> 32U);
  if (type == "uint") return text("{}u", value);
  return value <= INT32_MIN ? "int(0x80000000u)" : text("{}", std::min<int64_t>(value, INT32_MAX));
}

std::string glsl_operation(const Expr& node, const Names& operands) {
  const Type operand_type = node.operands().back().type();
  if (node.op() == Op::cast) return cast(node.type(), operand_type, operands[0]);
  if (node.op() == Op::select) return text("{} ? {} : {}", operands[0], operands[1], operands[2]);
  if (is_two_words(operand_type)) return call(text("{}_{}", node.op(), operand_type), operands);
  return wrapped(node.type(), one_word_operation(node, operand_type, operands));
}

}  // namespace pumice::codegen
