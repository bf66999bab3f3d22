#include "passes/attention.hpp"

#include <algorithm>
#include <cmath>

#include "expr/walk.hpp"
#include "passes/few_queries.hpp"
#include "passes/view.hpp"
#include "support/element_type.hpp"

namespace pumice::passes {
namespace {

using expr::Op;

/// Bounds the search, which would otherwise walk back through the whole model.
constexpr int kMostOpened = 64;

bool depends_on(const Expr& expression, const Expr& axis) { return (expression.axes() & axis.axes()) != 0; }

bool is_narrow_float(expr::Type type) { return type == ElementType::float32 || is_half(type.element); }

bool is_float_cast(const Expr& value) {
  return (value.op() == Op::cast || value.op() == Op::round_to_type) && is_narrow_float(value.type()) &&
         is_narrow_float(value[0].type());
}

/// Also where a model works it out from the shape of a head.
std::optional<double> literal_in(const Expr& value) {
  if (value.op() != Op::load || Tensor::read_by(value).size().as_int() != 1) return value.as_float();
  const auto elements = ir::known_elements(Tensor::read_by(value));
  return elements ? elements->front().as_float() : std::nullopt;
}

bool is_zero_where_lowest(const Expr& value) {
  return value.op() == Op::select &&
         value == expr::select(expr::equal(value[2], expr::lowest(value.type())), 0, value[2]);
}

/// The sum of a softmax is 1 at least, unless it is 0.
bool is_kept_positive(const Expr& sum) {
  return sum.op() == Op::max && sum[1].as_float() > 0.0 && sum[1].as_float() <= 1.0;
}

class Matcher {
 public:
  /// `first_free_axis` is the number from which the axes of the depth are counted.
  Matcher(Expr key, size_t first_free_axis) : key_(std::move(key)), first_free_axis_(first_free_axis) {}

  std::optional<FoundAttention> match(const Expr& weight, const Expr& value) {
    Expr quotient = opened(weight);
    if (is_zero_where_nan(quotient)) {
      zeroes_ = Attention::Zeroes::nan;
      quotient = opened(quotient[2]);
    }
    const std::optional<Expr> logit = logit_of(quotient);
    const std::optional<Expr> score = logit ? with_product_exposed(*logit) : std::nullopt;
    if (!score) return std::nullopt;
    return FoundAttention{{depth_, factors_.value(), product_.value(), *score, value, zeroes_}, parts_};
  }

 private:
  /// The element that a load of a Map or a Reshape reads.
  std::optional<Expr> inlined(const Expr& load) {
    if (load.op() != Op::load || !is_computed_by_element(Tensor::read_by(load)) || ++opened_ > kMostOpened)
      return std::nullopt;
    parts_.push_back(Tensor::read_by(load));
    return expr::substitute_axes(ir::element_of(parts_.back()), load.operands());
  }

  /// The first operation that does more than move a value or change its precision.
  Expr opened(const Expr& value) {
    if (is_float_cast(value)) return opened(value[0]);
    const std::optional<Expr> element = inlined(value);
    return element ? opened(*element) : value;
  }

  bool is_zero_where_nan(const Expr& value) {
    if (value.op() != Op::select || literal_in(value[1]) != 0.0) return false;
    const Expr condition = opened(value[0]);
    return condition.op() == Op::is_nan && opened(condition[0]) == opened(value[2]);
  }

  /// What is reduced, if `value` is such a reduction over all the keys.
  std::optional<Expr> reduced_over_keys(const Expr& value, ir::Reducer reducer) {
    const Expr load = opened(value);
    if (load.op() != Op::load || depends_on(load, key_)) return std::nullopt;
    const Tensor tensor = Tensor::read_by(load);
    const auto* reduce = tensor.as<ir::Reduce>();
    if (reduce == nullptr || reduce->reducer != reducer ||
        extents_of(without_unit_axes(ir::axes_of(reduce->extents))) != ir::Shape{key_[0]}) {
      return std::nullopt;
    }
    ir::Indices indices = load.operands();
    for (const Expr& extent : reduce->extents) indices.push_back(extent.as_int() == 1 ? 0 : key_);
    parts_.push_back(tensor);
    return opened(expr::substitute_axes(reduce->body, indices));
  }

  /// The x in exp(x - max(x)) / sum(exp(x - max(x))). A softmax that makes masked rows zero shifts them by 0,
  /// and keeps the sum above 0.
  std::optional<Expr> logit_of(const Expr& quotient) {
    if (quotient.op() != Op::divide && quotient.op() != Op::divide_exactly) return std::nullopt;
    const Expr power = opened(quotient[0]);
    if (power.op() != Op::exp) return std::nullopt;
    const Expr shifted = opened(power[0]);
    if (shifted.op() != Op::subtract) return std::nullopt;
    const bool spares_masked_rows = is_zero_where_lowest(shifted[1]) && is_kept_positive(quotient[1]);
    if (spares_masked_rows) zeroes_ = std::max(zeroes_, Attention::Zeroes::masked);
    const Expr logit = opened(shifted[0]);
    const bool is_softmax =
        reduced_over_keys(spares_masked_rows ? quotient[1][0] : quotient[1], ir::Reducer::sum) == power &&
        reduced_over_keys(spares_masked_rows ? shifted[1][2] : shifted[1], ir::Reducer::max) == logit;
    return is_softmax ? std::optional(logit) : std::nullopt;
  }

  /// `value` with the maps opened that lead to a product with the keys, and `product_` in its place.
  std::optional<Expr> with_product_exposed(const Expr& value) {
    for (const Expr& load : expr::loads_in(value)) {
      if (!depends_on(load, key_) || !is_float(load.type())) continue;
      const auto known_parts = std::ssize(parts_);
      const std::optional<Expr> element = inlined(load);
      const std::optional<Expr> exposed = element ? with_product_exposed(*element) : take_product(load);
      if (exposed) return expr::substitute(value, load, *exposed);
      parts_.erase(parts_.begin() + known_parts, parts_.end());
    }
    return std::nullopt;
  }

  std::optional<Expr> take_product(const Expr& load) {
    const Tensor tensor = Tensor::read_by(load);
    const auto* contract = tensor.as<ir::Contract>();
    if (contract == nullptr || !is_narrow_float(tensor.type()) ||
        std::ranges::any_of(load.operands(), &Expr::uses_data)) {
      return std::nullopt;
    }
    ir::Indices indices = load.operands();
    depth_ = ir::axes_of(contract->extents, first_free_axis_);
    indices.insert(indices.end(), depth_.begin(), depth_.end());
    expr::Rewriter in_our_axes = expr::axis_substitution(indices);
    Expr query = in_our_axes(contract->left);
    Expr key = in_our_axes(contract->right);
    if (depends_on(query, key_)) std::swap(query, key);
    if (depends_on(query, key_)) return std::nullopt;

    parts_.push_back(tensor);
    Expr scaled = product_.emplace(expr::variable(1, tensor.type()));
    factors_ = {without_scale(query, scaled), without_scale(key, scaled)};
    return scaled;
  }

  /// Exporters scale queries and keys, which would take a kernel each. The scale goes to `product` instead.
  Expr without_scale(const Expr& factor, Expr& product) {
    const auto known_parts = std::ssize(parts_);
    Expr element = factor;
    while (const std::optional<Expr> inner = inlined(element)) element = *inner;
    if (element.op() == Op::multiply && literal_in(element[0])) element = element[1] * element[0];
    const bool scales =
        element.op() == Op::multiply || element.op() == Op::divide || element.op() == Op::divide_exactly;
    const double scale = scales ? literal_in(element[1]).value_or(0) : 0;
    if (std::isnormal(scale) && element[0].op() == Op::load) {
      product = element.op() == Op::multiply ? product * scale : product / scale;
      return element[0];
    }
    parts_.erase(parts_.begin() + known_parts, parts_.end());
    return factor;
  }

  Expr key_;
  size_t first_free_axis_;
  int opened_ = 0;
  std::vector<Tensor> parts_;
  ir::Indices depth_;
  std::optional<ir::Factors> factors_;
  std::optional<Expr> product_;
  Attention::Zeroes zeroes_ = Attention::Zeroes::none;
};

bool is_worth_fusing(Attention attention, const ir::Indices& outer, const HeadLimit& fits) {
  assign_roles(attention, outer);
  const ProductAxes axes = roles_of(attention, outer);
  const auto depth = expr::product(extents_of(without_unit_axes(attention.depth))).as_int();
  const auto columns = expr::product(extents_of(axes.columns)).as_int();
  if (!(depth > 1 && columns > 1)) return false;
  constexpr int64_t kWidestHeadInRegisters = 2048;
  return has_few_queries(axes) ? *depth + *columns <= kWidestHeadInRegisters : fits(*depth, *columns);
}

}  // namespace

std::optional<FoundAttention> find_attention(const Tensor& tensor, const HeadLimit& fits) {
  const auto* contract = tensor.as<ir::Contract>();
  if (contract == nullptr || !fits || !is_narrow_float(tensor.type())) return std::nullopt;
  const ir::Indices inner = without_unit_axes(ir::axes_of(contract->extents, tensor.rank()));
  if (inner.size() != 1) return std::nullopt;
  for (const auto& [weight, value] :
       {std::pair(contract->left, contract->right), std::pair(contract->right, contract->left)}) {
    auto found = Matcher(inner.front(), tensor.rank() + contract->extents.size()).match(weight, value);
    if (found && is_worth_fusing(found->attention, without_unit_axes(ir::axes_of(tensor.shape())), fits))
      return found;
  }
  return std::nullopt;
}

}  // namespace pumice::passes
