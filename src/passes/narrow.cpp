#include "passes/narrow.hpp"

#include <algorithm>
#include <cmath>

#include "expr/walk.hpp"
#include "passes/half_range.hpp"
#include "passes/integer_products.hpp"
#include "support/element_type.hpp"
#include "support/parallel.hpp"

namespace pumice::passes {
namespace {

/// Unlike a pooling window, which is short and moves with the outer axes.
bool runs_along_whole_axis(const Expr& load, const Kernel& kernel) {
  constexpr int64_t kLongestWindow = 31;
  const uint64_t inner = axes_in(kernel.inner);
  const bool is_long = kernel.inner.size() == 1 && kernel.inner.front()[0].bounds().high > kLongestWindow;
  return std::ranges::any_of(load.operands(), [&](const Expr& index) {
    return (index.axes() & inner) != 0 && (is_long || (index.axes() & ~inner) == 0);
  });
}

bool may_narrow(ElementType type, bool float32_may_narrow) {
  return type == ElementType::float16 || (type == ElementType::float32 && float32_may_narrow);
}

bool is_kept_wide(const Kernel& kernel, const NarrowingRules& rules) {
  return std::ranges::any_of(kernel.fused,
                             [&](const Tensor& each) { return rules.kept_wide.contains(each); }) ||
         tensors_in(loads_of(kernel)).size() + 1 >= rules.bindings;
}

/// The host packs weights, so no shader would notice their overflow.
bool has_weight_beyond_half(const Kernel& kernel) {
  const auto is_beyond = [](const Expr& factor) {
    const auto is_stored = [](const Expr& load) {
      return Tensor::read_by(load).as<ir::Constant>() != nullptr;
    };
    const std::vector<Expr> loads = expr::loads_in(factor);
    return !loads.empty() && std::ranges::all_of(loads, is_stored) && may_overflow_half(factor, {});
  };
  return kernel.factors && (is_beyond(kernel.factors->left) || is_beyond(kernel.factors->right));
}

void choose_product_types(std::vector<Kernel>& kernels, const NarrowingRules& rules) {
  std::unordered_set<Tensor> wide_results;
  const auto is_wide = [&](const Expr& load) { return wide_results.contains(Tensor::read_by(load)); };
  for (Kernel& kernel : kernels) {
    if (is_kept_wide(kernel, rules)) {
      wide_results.insert(kernel.output);
    } else if (kernel.factors && is_centred_byte(kernel.factors->left) &&
               is_centred_byte(kernel.factors->right)) {
      kernel.multiplies_halves = true;
    } else if (kernel.factors || kernel.attention) {
      const Stage& product = kernel.stages.front();
      kernel.multiplies_halves = may_narrow(product.result.type().element, rules.float32_may_narrow) &&
                                 std::ranges::none_of(multiplied_loads(kernel), is_wide);
    }
  }
  if (std::ranges::none_of(kernels, &Kernel::multiplies_halves)) return;
  parallel_for(kernels.size(), [&](size_t i) {
    if (kernels[i].multiplies_halves && has_weight_beyond_half(kernels[i]))
      kernels[i].multiplies_halves = false;
  });
}

/// The tensors at products, less those that need their range.
std::unordered_set<Tensor> worth_narrowing(const std::vector<Kernel>& kernels, const NarrowingRules& rules) {
  std::unordered_set<Tensor> at_products;
  std::unordered_set<Tensor> wide;
  for (const Kernel& kernel : kernels) {
    if (is_kept_wide(kernel, rules)) {
      wide.insert(kernel.output);
      for (const Expr& load : loads_of(kernel)) wide.insert(Tensor::read_by(load));
    }
    if (kernel.attention) {
      for (const Expr& mask : expr::loads_in(kernel.attention->score)) wide.insert(Tensor::read_by(mask));
      if (kernel.attention->parts > 1) wide.insert(kernel.output);
    }
    if (kernel.factors || kernel.attention) {
      const bool has_bare_sums = kernel.factors && is_centred_byte(kernel.factors->left) &&
                                 kernel.value == kernel.stages.front().result;
      (has_bare_sums ? wide : at_products).insert(kernel.output);
      for (const Expr& load : multiplied_loads(kernel)) at_products.insert(Tensor::read_by(load));
      continue;
    }
    for (const Stage& stage : kernel.stages) {
      for (const Expr& load : expr::loads_in(stage.body)) {
        if (runs_along_whole_axis(load, kernel)) wide.insert(Tensor::read_by(load));
      }
    }
  }
  for (const Tensor& tensor : wide) at_products.erase(tensor);
  return at_products;
}

/// A correctly rounded quotient takes many instructions, and shows only through a step such as floor. So it
/// is given up where it reaches `value` by smooth operations alone, and `value` is about to be rounded far
/// more.
Expr with_quick_quotients(const Expr& value) {
  using expr::Op;
  return expr::Rewriter([](const Expr& node, expr::Rewriter& again) -> std::optional<Expr> {
    if (!is_float(node.type())) return node;
    switch (node.op()) {
      case Op::divide_exactly: return again(node[0]) / again(node[1]);
      case Op::add:
      case Op::subtract:
      case Op::multiply:
      case Op::divide:
      case Op::min:
      case Op::max:
      case Op::select: return std::nullopt;
      default: return node;
    }
  })(value);
}

/// A product by the reciprocal may move a tie by one step.
Expr with_quick_quantisation(const Expr& value) {
  return expr::Rewriter([](const Expr& node, expr::Rewriter& again) -> std::optional<Expr> {
    if (node.op() == expr::Op::load) return node;
    if (node.op() != expr::Op::round || node[0].op() != expr::Op::divide_exactly) return std::nullopt;
    const std::optional<double> scale = node[0][1].as_float();
    if (!scale || !std::isnormal(static_cast<float>(1 / *scale))) return std::nullopt;
    return expr::apply(expr::Op::round, {again(node[0][0]) * (1 / *scale)});
  })(value);
}

}  // namespace

void choose_types(std::vector<Kernel>& kernels, const std::unordered_set<Tensor>& results,
                  const NarrowingRules& rules, StorageMap& storage) {
  choose_product_types(kernels, rules);
  const std::unordered_set<Tensor> candidates = worth_narrowing(kernels, rules);
  for (Kernel& kernel : kernels) {
    if (kernel.attention && kernel.multiplies_halves)
      kernel.attention->score = with_quick_quotients(kernel.attention->score);
    const Tensor& tensor = kernel.output;
    if (rules.float32_may_narrow &&
        (multiplies_bytes(kernel) || (kernel.factors && is_byte(tensor.type()))) &&
        !is_kept_wide(kernel, rules))
      kernel.value = with_quick_quantisation(kernel.value);
    const bool is_narrowable = may_narrow(tensor.type(), rules.float32_may_narrow);
    if (results.contains(tensor)) storage.mark_as_result(tensor);
    if (results.contains(tensor) || !(is_narrowable || is_half(tensor.type()))) continue;
    const bool narrows = is_narrowable && candidates.contains(tensor);
    storage.set(tensor, {.type = narrows ? ElementType::float16 : ElementType::float32});
    if (narrows) kernel.value = with_quick_quotients(kernel.value);
  }
}

}  // namespace pumice::passes
