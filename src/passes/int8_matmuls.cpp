#include "passes/int8_matmuls.hpp"

#include <algorithm>

#include "eval/evaluate.hpp"
#include "expr/walk.hpp"
#include "passes/kernel.hpp"
#include "passes/view.hpp"
#include "support/element_type.hpp"

namespace pumice::passes {
namespace {

using expr::Op;
using enum ElementType;

/// The most definitions that are inlined for one operand. Without a bound, the search could walk back through
/// the whole model.
constexpr int kMostInlinedInOperand = 8;
/// Up to this K, a sum of products of two int8 differences cannot overflow int32.
constexpr int64_t kLargestK = INT32_MAX / (255 * 255);

/// If the float `real` is a cast from the 8-bit integer type `type`, or a literal that fits it, returns that
/// integer.
std::optional<Expr> as_8_bit(const Expr& real, expr::Type type) {
  if (real.op() == Op::round_to_type) return as_8_bit(real[0], type);
  if (real.op() == Op::cast && real[0].type() == type) return real[0];
  if (!real.as_float()) return std::nullopt;
  const Expr byte = expr::literal(type, real);
  return expr::literal(real.type(), byte) == real ? std::optional(byte) : std::nullopt;
}

/// An operand of the form (value - zero) * scale, where only `value` varies along K.
struct Quantised {
  Expr value;
  Expr zero;
  Expr scale;
};

class Parser {
 public:
  explicit Parser(uint64_t k_axes) : k_axes_(k_axes) {}

  std::optional<Quantised> parse(const Expr& value) {
    switch (value.op()) {
      case Op::load:
        if (!is_computed_by_element(Tensor::read_by(value)) || ++inlined_count_ > kMostInlinedInOperand)
          return std::nullopt;
        return parse(expr::substitute_axes(ir::element_of(Tensor::read_by(value)), value.operands()));
      case Op::cast: return parse_cast(value);
      case Op::round_to_type: return parse(value[0]);
      case Op::subtract: return parse_difference(value);
      case Op::multiply: return parse_scaled(value);
      case Op::select: return parse_padded(value);
      default: return std::nullopt;
    }
  }

 private:
  [[nodiscard]] bool is_constant_along_k(const Expr& value) const { return (value.axes() & k_axes_) == 0; }

  std::optional<Quantised> parse_cast(const Expr& value) {
    const Expr& source = value[0];
    const bool holds_any_int8 =
        value.type() == float32 || value.type() == int32 || is_16_bit_float(value.type().element);
    if (!holds_any_int8) return std::nullopt;
    if (is_byte(source.type().element))
      return Quantised{source, expr::literal(source.type(), 0), expr::literal(float32, 1)};
    auto inner = source.type() == float32 ? parse(source) : std::nullopt;
    return inner && (is_float(value.type()) || inner->scale.as_float() == 1.0) ? inner : std::nullopt;
  }

  std::optional<Quantised> parse_difference(const Expr& value) {
    auto inner = is_constant_along_k(value[1]) ? parse(value[0]) : std::nullopt;
    if (!inner || inner->zero.as_int() != 0 || inner->scale.as_float() != 1.0) return std::nullopt;
    const std::optional<Expr> zero = as_8_bit(value[1], inner->value.type());
    return zero ? std::optional(Quantised{inner->value, *zero, inner->scale}) : std::nullopt;
  }

  std::optional<Quantised> parse_scaled(const Expr& value) {
    auto inner = is_float(value.type()) && is_constant_along_k(value[1]) ? parse(value[0]) : std::nullopt;
    if (inner) inner->scale = inner->scale * expr::cast(float32, value[1]);
    return inner;
  }

  std::optional<Quantised> parse_padded(const Expr& value) {
    const bool pads_with_zero =
        !value[0].uses_data() && (value[2].as_float() == 0.0 || value[2].as_int() == 0);
    auto inner = pads_with_zero ? parse(value[1]) : std::nullopt;
    // Padding becomes the zero point. If the scale or the zero point varied along a padded axis, it would be
    // read out of range there.
    if (!inner || ((inner->scale.axes() | inner->zero.axes()) & value[0].axes()) != 0) return std::nullopt;
    inner->value = expr::select(value[0], inner->value, inner->zero);
    return inner;
  }

  uint64_t k_axes_;
  int inlined_count_ = 0;
};

Expr minus_zero_point(const Quantised& x) {
  return expr::cast(float32, x.value) - expr::cast(float32, x.zero);
}

/// Widens an int8 to int32. A uint8 is first made an int8 by subtracting 128, which cancels when the same is
/// done to its zero point.
Expr signed_form(const Expr& byte) {
  return expr::cast(int32,
                    byte.type() == int8 ? byte : expr::bit_cast(int8, expr::apply(Op::bit_xor, {byte, 128})));
}

/// The sum of `operand` along K, as an expression of the matmul's own axes.
Expr sum_along_k(const Tensor& matmul, const Expr& operand) {
  const ir::Shape shape = ir::shape_spanned_by(operand, matmul.shape());
  Tensor sums = ir::reduce(ir::Reducer::sum, shape, matmul.as<ir::Contract>()->extents,
                           [&](const ir::Indices&, const ir::Indices&) { return operand; });
  if (eval::can_fold(sums)) sums = eval::folded(sums);
  return sums.with_origin(matmul.origin())(ir::axes_of(shape));
}

/// Computes sum((a - y) * (b - z)) as sum(a * b) - y * sum(b) - z * sum(a) + K * y * z, so that the matmul
/// itself has plain int8 operands.
Expr sum_in_int8(const Tensor& matmul, const Quantised& left, const Quantised& right) {
  const ir::Shape& k_extents = matmul.as<ir::Contract>()->extents;
  const auto [a, y] = std::pair(signed_form(left.value), signed_form(left.zero));
  const auto [b, z] = std::pair(signed_form(right.value), signed_form(right.zero));
  Expr sum = Tensor(int32, matmul.shape(), ir::Contract{k_extents, a, b})
                 .with_origin(matmul.origin())(ir::axes_of(matmul.shape()));
  if (y.as_int() != 0) sum = sum - (y * sum_along_k(matmul, b));
  if (z.as_int() != 0)
    sum = sum - (z * (sum_along_k(matmul, a) - (y * expr::cast(int32, expr::product(k_extents)))));
  return sum;
}

/// Quantisers often write one zero point for each channel even when all are equal. This replaces such a table
/// by a literal.
Expr folded_if_uniform(const Expr& zero) {
  const auto* constant = zero.op() == Op::load ? Tensor::read_by(zero).as<ir::Constant>() : nullptr;
  if (constant == nullptr) return zero;
  const Value value = constant->value.read();
  const std::span<const std::byte> bytes = value.bytes();
  const bool is_uniform = !bytes.empty() && std::ranges::count(bytes, bytes.front()) == std::ssize(bytes);
  return is_uniform ? expr::literal(zero.type(), element_as_int(value, 0)) : zero;
}

Tensor on_integers(const Tensor& matmul, Int8Matmuls wanted) {
  const auto* contract = matmul.as<ir::Contract>();
  const bool is_suited = is_float(matmul.type()) ? matmul.type() != float64 : matmul.type() == int32;
  if (contract == nullptr || !is_suited) return matmul;
  const uint64_t k_axes = axes_in(ir::axes_of(contract->extents, matmul.rank()));
  auto left = Parser(k_axes).parse(contract->left);
  auto right = Parser(k_axes).parse(contract->right);
  if (!left || !right) return matmul;
  right->zero = folded_if_uniform(right->zero);
  const bool has_weights =
      expr::product(contract->extents).as_int() &&
      std::ranges::all_of(expr::loads_in(right->value), &Tensor::is_constant, &Tensor::read_by);
  const bool is_fast = wanted == Int8Matmuls::all || (wanted == Int8Matmuls::with_weights && has_weights);
  const bool in_int8 =
      matmul.type() == int32 || (is_fast && expr::product(contract->extents).bounds().high <= kLargestK);
  const Expr sum =
      in_int8 ? sum_in_int8(matmul, *left, *right)
              : Tensor(float32, matmul.shape(),
                       ir::Contract{contract->extents, minus_zero_point(*left), minus_zero_point(*right)})
                    .with_origin(matmul.origin())(ir::axes_of(matmul.shape()));
  const Expr real = matmul.type() == int32 ? sum : expr::cast(float32, sum) * (left->scale * right->scale);
  const Tensor result(matmul.type(), matmul.shape(), ir::Map{expr::cast(matmul.type(), real)});
  return result.operands().size() <= ir::kMostOperands ? result.with_origin(matmul.origin()) : matmul;
}

}  // namespace

ir::Graph with_int8_matmuls(const ir::Graph& graph, Int8Matmuls in_int8) {
  return ir::transform(graph, [&](const Tensor& tensor) { return on_integers(tensor, in_int8); });
}

bool is_int8_operand(const Expr& operand) {
  return operand.type() == int32 && operand.op() == Op::cast && operand[0].type() == int8;
}

bool is_int8_difference(const Expr& operand) {
  const auto is_whole = [](const Expr& x) { return as_8_bit(x, int8) || as_8_bit(x, uint8); };
  return operand.type() == float32 && operand.op() == Op::subtract && is_whole(operand[0]) &&
         is_whole(operand[1]);
}

}  // namespace pumice::passes
