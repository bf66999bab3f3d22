#include "passes/integer_products.hpp"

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

/// Bounds the search, which would otherwise walk back through the whole model.
constexpr int kMostOpenedInFactor = 8;
/// So many products of two differences of bytes cannot overflow int32.
constexpr int64_t kMostDepth = INT32_MAX / (255 * 255);

/// The byte of this type that a float stands for, if it plainly does.
std::optional<Expr> as_byte(const Expr& real, expr::Type type) {
  if (real.op() == Op::round_to_type) return as_byte(real[0], type);
  if (real.op() == Op::cast && real[0].type() == type) return real[0];
  if (!real.as_float()) return std::nullopt;
  const Expr byte = expr::literal(type, real);
  return expr::literal(real.type(), byte) == real ? std::optional(byte) : std::nullopt;
}

/// (code - zero) * scale, where only the code changes along the depth.
struct Quantised {
  Expr code;
  Expr zero;
  Expr scale;
};

class Parser {
 public:
  explicit Parser(uint64_t depth_axes) : depth_axes_(depth_axes) {}

  std::optional<Quantised> parse(const Expr& value) {
    switch (value.op()) {
      case Op::load:
        if (!is_computed_by_element(Tensor::read_by(value)) || ++opened_ > kMostOpenedInFactor)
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
  [[nodiscard]] bool is_steady(const Expr& value) const { return (value.axes() & depth_axes_) == 0; }

  std::optional<Quantised> parse_cast(const Expr& value) {
    const Expr& source = value[0];
    const bool holds_any_byte =
        value.type() == float32 || value.type() == int32 || is_half(value.type().element);
    if (!holds_any_byte) return std::nullopt;
    if (is_byte(source.type().element))
      return Quantised{source, expr::literal(source.type(), 0), expr::literal(float32, 1)};
    auto inner = source.type() == float32 ? parse(source) : std::nullopt;
    return inner && (is_float(value.type()) || inner->scale.as_float() == 1.0) ? inner : std::nullopt;
  }

  std::optional<Quantised> parse_difference(const Expr& value) {
    auto inner = is_steady(value[1]) ? parse(value[0]) : std::nullopt;
    if (!inner || inner->zero.as_int() != 0 || inner->scale.as_float() != 1.0) return std::nullopt;
    const std::optional<Expr> zero = as_byte(value[1], inner->code.type());
    return zero ? std::optional(Quantised{inner->code, *zero, inner->scale}) : std::nullopt;
  }

  std::optional<Quantised> parse_scaled(const Expr& value) {
    auto inner = is_float(value.type()) && is_steady(value[1]) ? parse(value[0]) : std::nullopt;
    if (inner) inner->scale = inner->scale * expr::cast(float32, value[1]);
    return inner;
  }

  std::optional<Quantised> parse_padded(const Expr& value) {
    const bool pads_with_zero =
        !value[0].uses_data() && (value[2].as_float() == 0.0 || value[2].as_int() == 0);
    auto inner = pads_with_zero ? parse(value[1]) : std::nullopt;
    // Along such an axis the parameters of padding would be read out of range.
    if (!inner || ((inner->scale.axes() | inner->zero.axes()) & value[0].axes()) != 0) return std::nullopt;
    inner->code = expr::select(value[0], inner->code, inner->zero);
    return inner;
  }

  uint64_t depth_axes_;
  int opened_ = 0;
};

Expr centred(const Quantised& x) { return expr::cast(float32, x.code) - expr::cast(float32, x.zero); }

/// An unsigned byte less 128.
Expr signed_form(const Expr& byte) {
  return expr::cast(int32,
                    byte.type() == int8 ? byte : expr::bit_cast(int8, expr::apply(Op::bit_xor, {byte, 128})));
}

/// The sum of `factor` along the depth, as an expression of the product's axes.
Expr sum_along_depth(const Tensor& product, const Expr& factor) {
  const ir::Shape shape = ir::shape_spanned_by(factor, product.shape());
  Tensor sums = ir::reduce(ir::Reducer::sum, shape, product.as<ir::Contract>()->extents,
                           [&](const ir::Indices&, const ir::Indices&) { return factor; });
  if (eval::can_fold(sums)) sums = eval::folded(sums);
  return sums.with_origin(product.origin())(ir::axes_of(shape));
}

/// The sum of (a - y)(b - z) is that of ab, less y times that of b and z times that of a, plus yz for each
/// step.
Expr sum_of_bytes(const Tensor& product, const Quantised& left, const Quantised& right) {
  const ir::Shape& depth = product.as<ir::Contract>()->extents;
  const auto [a, y] = std::pair(signed_form(left.code), signed_form(left.zero));
  const auto [b, z] = std::pair(signed_form(right.code), signed_form(right.zero));
  Expr sum = Tensor(int32, product.shape(), ir::Contract{depth, a, b})
                 .with_origin(product.origin())(ir::axes_of(product.shape()));
  if (y.as_int() != 0) sum = sum - (y * sum_along_depth(product, b));
  if (z.as_int() != 0)
    sum = sum - (z * (sum_along_depth(product, a) - (y * expr::cast(int32, expr::product(depth)))));
  return sum;
}

/// Quantisers often write a zero point for each channel, and all of them alike.
Expr folded_if_uniform(const Expr& zero) {
  const auto* constant = zero.op() == Op::load ? Tensor::read_by(zero).as<ir::Constant>() : nullptr;
  if (constant == nullptr) return zero;
  const Value value = constant->value.read();
  const std::span<const std::byte> bytes = value.bytes();
  const bool is_uniform = !bytes.empty() && std::ranges::count(bytes, bytes.front()) == std::ssize(bytes);
  return is_uniform ? expr::literal(zero.type(), element_as_int(value, 0)) : zero;
}

Tensor on_integers(const Tensor& product, ByteProducts wanted) {
  const auto* contract = product.as<ir::Contract>();
  const bool is_suited = is_float(product.type()) ? product.type() != float64 : product.type() == int32;
  if (contract == nullptr || !is_suited) return product;
  const uint64_t depth_axes = axes_in(ir::axes_of(contract->extents, product.rank()));
  auto left = Parser(depth_axes).parse(contract->left);
  auto right = Parser(depth_axes).parse(contract->right);
  if (!left || !right) return product;
  right->zero = folded_if_uniform(right->zero);
  const bool has_weights =
      expr::product(contract->extents).as_int() &&
      std::ranges::all_of(expr::loads_in(right->code), &Tensor::is_constant, &Tensor::read_by);
  const bool as_bytes = wanted == ByteProducts::all || (wanted == ByteProducts::with_weights && has_weights);
  if (product.type() == int32 && !as_bytes) return product;

  const bool fits_sums =
      product.type() == int32 || expr::product(contract->extents).bounds().high <= kMostDepth;
  const Expr sum =
      as_bytes && fits_sums
          ? sum_of_bytes(product, *left, *right)
          : Tensor(float32, product.shape(), ir::Contract{contract->extents, centred(*left), centred(*right)})
                .with_origin(product.origin())(ir::axes_of(product.shape()));
  const Expr real = product.type() == int32 ? sum : expr::cast(float32, sum) * (left->scale * right->scale);
  const Tensor result(product.type(), product.shape(), ir::Map{expr::cast(product.type(), real)});
  return result.operands().size() <= ir::kMostOperands ? result.with_origin(product.origin()) : product;
}

}  // namespace

ir::Graph with_integer_products(const ir::Graph& graph, ByteProducts as_bytes) {
  return ir::transform(graph, [&](const Tensor& tensor) { return on_integers(tensor, as_bytes); });
}

bool is_signed_byte(const Expr& factor) {
  return factor.type() == int32 && factor.op() == Op::cast && factor[0].type() == int8;
}

bool is_centred_byte(const Expr& factor) {
  const auto is_whole = [](const Expr& x) { return as_byte(x, int8) || as_byte(x, uint8); };
  return factor.type() == float32 && factor.op() == Op::subtract && is_whole(factor[0]) &&
         is_whole(factor[1]);
}

}  // namespace pumice::passes
