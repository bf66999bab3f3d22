#include "passes/attention.hpp"

#include <algorithm>
#include <cmath>

#include "expr/walk.hpp"
#include "passes/view.hpp"
#include "support/element_type.hpp"

namespace pumice::passes {
namespace {

using expr::Op;

/// The most definitions that one match may inline. Without a bound, the search could walk back through the
/// whole model.
constexpr int kMostInlined = 64;

bool depends_on(const Expr& expression, const Expr& axis) { return (expression.axes() & axis.axes()) != 0; }

bool is_narrow_float(expr::Type type) {
  return type == ElementType::float32 || is_16_bit_float(type.element);
}

bool is_float_cast(const Expr& value) {
  return (value.op() == Op::cast || value.op() == Op::round_to_type) && is_narrow_float(value.type()) &&
         is_narrow_float(value[0].type());
}

/// The value of a literal, or of a one-element tensor that is known at compile time. Exporters often compute
/// the scale of attention from the shape of a head.
std::optional<double> literal_in(const Expr& value) {
  if (value.op() != Op::load || Tensor::read_by(value).size().as_int() != 1) return value.as_float();
  const auto elements = ir::known_elements(Tensor::read_by(value));
  return elements ? elements->front().as_float() : std::nullopt;
}

/// Matches select(x == -inf, 0, x), with which a softmax avoids subtracting minus infinity in a fully masked
/// row.
bool is_zero_where_lowest(const Expr& value) {
  return value.op() == Op::select &&
         value == expr::select(expr::equal(value[2], expr::lowest(value.type())), 0, value[2]);
}

/// Matches max(sum, c) with 0 < c <= 1. The sum in a softmax is at least 1 unless the whole row is masked, so
/// such a bound changes only masked rows, where it avoids 0 / 0.
bool is_kept_positive(const Expr& sum) {
  return sum.op() == Op::max && sum[1].as_float() > 0.0 && sum[1].as_float() <= 1.0;
}

class Matcher {
 public:
  /// `key` is the axis that counts the keys. The head axes get the numbers from `first_free_axis` on.
  Matcher(Expr key, size_t first_free_axis) : key_(std::move(key)), first_free_axis_(first_free_axis) {}

  std::optional<FoundAttention> match(const Expr& weight, const Expr& value, const Expr& result) {
    Expr quotient = underlying(weight);
    if (is_zero_where_nan(quotient)) {
      zero_rows_ = Attention::ZeroRows::if_nan;
      quotient = underlying(quotient[2]);
    }
    const std::optional<Expr> logit = logit_of(quotient);
    const std::optional<Expr> score = logit ? with_matmul_replaced(*logit) : std::nullopt;
    if (!score) return std::nullopt;
    const Expr key = with_unpacking_inlined(operands_.value().right);
    const Expr unpacked_value = with_unpacking_inlined(value);
    return FoundAttention{
        {head_axes_, operands_.value().left, key, dot_.value(), *score, unpacked_value, result, zero_rows_},
        tensors_};
  }

 private:
  /// If `load` reads a Map or a Reshape, returns the expression that defines the loaded element.
  std::optional<Expr> inlined(const Expr& load) {
    if (load.op() != Op::load || !is_computed_by_element(Tensor::read_by(load)) ||
        ++inlined_count_ > kMostInlined)
      return std::nullopt;
    tensors_.push_back(Tensor::read_by(load));
    return expr::substitute_axes(ir::element_of(tensors_.back()), load.operands());
  }

  /// Inlines loads and skips casts between floats, until it reaches an operation that computes something.
  Expr underlying(const Expr& value) {
    if (is_float_cast(value)) return underlying(value[0]);
    const std::optional<Expr> element = inlined(value);
    return element ? underlying(*element) : value;
  }

  bool is_zero_where_nan(const Expr& value) {
    if (value.op() != Op::select || literal_in(value[1]) != 0.0) return false;
    const Expr condition = underlying(value[0]);
    return condition.op() == Op::is_nan && underlying(condition[0]) == underlying(value[2]);
  }

  /// If `value` reduces over all the keys with `reducer`, returns the term that it reduces.
  std::optional<Expr> reduced_over_keys(const Expr& value, ir::Reducer reducer) {
    const Expr load = underlying(value);
    if (load.op() != Op::load || depends_on(load, key_)) return std::nullopt;
    const Tensor tensor = Tensor::read_by(load);
    const auto* reduce = tensor.as<ir::Reduce>();
    if (reduce == nullptr || reduce->reducer != reducer ||
        extents_of(without_unit_axes(ir::axes_of(reduce->extents))) != ir::Shape{key_[0]}) {
      return std::nullopt;
    }
    ir::Indices indices = load.operands();
    for (const Expr& extent : reduce->extents) indices.push_back(extent.as_int() == 1 ? 0 : key_);
    tensors_.push_back(tensor);
    return underlying(expr::substitute_axes(reduce->body, indices));
  }

  /// If `quotient` is the softmax exp(x - max(x)) / sum(exp(x - max(x))), returns x. It also accepts the form
  /// that gives zeros for a fully masked row, which subtracts 0 there and keeps the sum above 0.
  std::optional<Expr> logit_of(const Expr& quotient) {
    if (quotient.op() != Op::divide && quotient.op() != Op::divide_exactly) return std::nullopt;
    const Expr power = underlying(quotient[0]);
    if (power.op() != Op::exp) return std::nullopt;
    const Expr shifted = underlying(power[0]);
    if (shifted.op() != Op::subtract) return std::nullopt;
    const bool zeroes_masked_rows = is_zero_where_lowest(shifted[1]) && is_kept_positive(quotient[1]);
    if (zeroes_masked_rows) zero_rows_ = std::max(zero_rows_, Attention::ZeroRows::if_all_masked);
    const Expr logit = underlying(shifted[0]);
    const bool is_softmax =
        reduced_over_keys(zeroes_masked_rows ? quotient[1][0] : quotient[1], ir::Reducer::sum) == power &&
        reduced_over_keys(zeroes_masked_rows ? shifted[1][2] : shifted[1], ir::Reducer::max) == logit;
    return is_softmax ? std::optional(logit) : std::nullopt;
  }

  /// Searches `value`, through the maps that it loads, for the matmul of queries and keys. Returns `value`
  /// with those maps inlined and the variable `dot_` in place of the matmul.
  std::optional<Expr> with_matmul_replaced(const Expr& value) {
    for (const Expr& load : expr::loads_in(value)) {
      if (!depends_on(load, key_) || !is_float(load.type())) continue;
      const auto known_tensors = std::ssize(tensors_);
      const std::optional<Expr> element = inlined(load);
      const std::optional<Expr> exposed = element ? with_matmul_replaced(*element) : take_matmul(load);
      if (exposed) return expr::substitute(value, load, *exposed);
      tensors_.erase(tensors_.begin() + known_tensors, tensors_.end());
    }
    return std::nullopt;
  }

  std::optional<Expr> take_matmul(const Expr& load) {
    const Tensor tensor = Tensor::read_by(load);
    const auto* contract = tensor.as<ir::Contract>();
    if (contract == nullptr || !is_narrow_float(tensor.type()) ||
        std::ranges::any_of(load.operands(), &Expr::uses_data)) {
      return std::nullopt;
    }
    ir::Indices indices = load.operands();
    head_axes_ = ir::axes_of(contract->extents, first_free_axis_);
    indices.insert(indices.end(), head_axes_.begin(), head_axes_.end());
    expr::Rewriter in_our_axes = expr::axis_substitution(indices);
    Expr query = in_our_axes(contract->left);
    Expr key = in_our_axes(contract->right);
    if (depends_on(query, key_)) std::swap(query, key);
    if (depends_on(query, key_)) return std::nullopt;

    tensors_.push_back(tensor);
    Expr scaled = dot_.emplace(expr::variable(1, tensor.type()));
    operands_ = {without_scale(query, scaled), without_scale(key, scaled)};
    return scaled;
  }

  /// Exporters often multiply the queries and the keys by a constant scale, which would take a kernel each.
  /// This returns the operand without that scale, and applies the scale to `dot` instead.
  Expr without_scale(const Expr& operand, Expr& dot) {
    const auto known_tensors = std::ssize(tensors_);
    Expr element = operand;
    while (const std::optional<Expr> inner = inlined(element)) element = *inner;
    if (element.op() == Op::multiply && literal_in(element[0])) element = element[1] * element[0];
    const bool scales =
        element.op() == Op::multiply || element.op() == Op::divide || element.op() == Op::divide_exactly;
    const double scale = scales ? literal_in(element[1]).value_or(0) : 0;
    if (std::isnormal(scale) && element[0].op() == Op::load) {
      dot = element.op() == Op::multiply ? dot * scale : dot / scale;
      return element[0];
    }
    tensors_.erase(tensors_.begin() + known_tensors, tensors_.end());
    return operand;
  }

  /// A KV cache with two elements in each byte is unpacked by the attention kernel, since a kernel of its own
  /// would write the whole cache as floats in every step. Any other operand is returned as it is.
  Expr with_unpacking_inlined(const Expr& operand) {
    const auto known_tensors = std::ssize(tensors_);
    Expr element = operand;
    for (std::vector<Expr> loads = expr::loads_in(element); loads.size() == 1;
         loads = expr::loads_in(element)) {
      const bool takes_bits = std::ranges::any_of(expr::nodes_of(element), [&](const Expr& node) {
        return node.op() == Op::shift_right && node[0] == loads.front();
      });
      if (takes_bits) return element;
      const std::optional<Expr> inner = inlined(loads.front());
      if (!inner) break;
      element = expr::substitute(element, loads.front(), *inner);
    }
    tensors_.erase(tensors_.begin() + known_tensors, tensors_.end());
    return operand;
  }

  Expr key_;
  size_t first_free_axis_;
  int inlined_count_ = 0;
  std::vector<Tensor> tensors_;
  ir::Indices head_axes_;
  std::optional<ir::Factors> operands_;
  std::optional<Expr> dot_;
  Attention::ZeroRows zero_rows_ = Attention::ZeroRows::never;
};

bool is_worth_fusing(Attention attention, const ir::Indices& outer, const AttentionLimit& fits) {
  assign_roles(attention, outer);
  const MatmulAxes axes = roles_of(attention, outer);
  const auto head_size = count_of(without_unit_axes(attention.head_axes)).as_int();
  const auto value_size = count_of(axes.n).as_int();
  return head_size > 1 && value_size > 1 && fits({count_of(axes.m), *head_size, *value_size});
}

}  // namespace

std::optional<FoundAttention> find_attention(const Tensor& tensor, const AttentionLimit& fits) {
  const auto* contract = tensor.as<ir::Contract>();
  if (contract == nullptr || !fits || !is_narrow_float(tensor.type())) return std::nullopt;
  const ir::Indices inner = without_unit_axes(ir::axes_of(contract->extents, tensor.rank()));
  if (inner.size() != 1) return std::nullopt;
  for (const auto& [weight, value] :
       {std::pair(contract->left, contract->right), std::pair(contract->right, contract->left)}) {
    auto found = Matcher(inner.front(), tensor.rank() + contract->extents.size())
                     .match(weight, value, expr::variable(0, tensor.type()));
    if (found && is_worth_fusing(found->attention, without_unit_axes(ir::axes_of(tensor.shape())), fits))
      return found;
  }
  return std::nullopt;
}

}  // namespace pumice::passes
