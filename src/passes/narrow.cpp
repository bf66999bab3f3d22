#include "passes/narrow.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "expr/walk.hpp"
#include "passes/float16_range.hpp"
#include "passes/int8_activations.hpp"
#include "passes/int8_matmuls.hpp"
#include "passes/winograd.hpp"
#include "support/element_type.hpp"
#include "support/parallel.hpp"

namespace pumice::passes {
namespace {

/// Whether a reduction reads this load along a whole axis, as a norm does. A pooling window does not count:
/// it is short, and its position depends on the outer axes.
bool runs_along_whole_axis(const Expr& load, const Kernel& kernel) {
  constexpr int64_t kLongestWindow = 31;
  const uint64_t inner = axes_in(kernel.inner);
  const bool is_long = kernel.inner.size() == 1 && kernel.inner.front()[0].bounds().high > kLongestWindow;
  return std::ranges::any_of(load.operands(), [&](const Expr& index) {
    return (index.axes() & inner) != 0 && (is_long || (index.axes() & ~inner) == 0);
  });
}

/// Whether the kernel only adds up the pixels of an image that it loads, as an instance norm, a group norm or
/// an average pool does. Rounding errors average out in such sums, and the image is worth narrowing for its
/// size.
bool sums_pixels(const Expr& load, const Kernel& kernel) {
  const auto is_inner = [&](const Expr& index) { return (index.axes() & axes_in(kernel.inner)) != 0; };
  const auto is_sum = [](const Reduction& reduction) { return reduction.reducer == ir::Reducer::sum; };
  const ir::Indices& at = load.operands();
  return at.size() >= 4 && std::all_of(at.begin() + 2, at.end(), is_inner) &&
         std::ranges::all_of(reductions_of(kernel), is_sum);
}

/// Adds the tensors from which a concatenation in `narrow` is joined, so that they can lie inside it.
void add_pieces(const std::vector<Kernel>& kernels, std::unordered_set<Tensor>& narrow) {
  const std::function<void(const Expr&)> add = [&](const Expr& value) {
    if (value.op() == expr::Op::load) narrow.insert(Tensor::read_by(value));
    if (value.op() != expr::Op::select || value[0].uses_data()) return;
    add(value[1]);
    add(value[2]);
  };
  for (const Kernel& kernel : std::views::reverse(kernels)) {
    if (is_elementwise(kernel) && kernel.value.op() == expr::Op::select && narrow.contains(kernel.output))
      add(kernel.value);
  }
}

bool is_kept_float32(const Kernel& kernel, const NarrowingRules& rules) {
  return std::ranges::any_of(kernel.fused,
                             [&](const Tensor& each) { return rules.kept_float32.contains(each); }) ||
         tensors_in(loads_of(kernel)).size() + 1 >= rules.bindings;
}

bool has_matmul(const Kernel& kernel) {
  return kernel.as<Contraction>() != nullptr || kernel.as<Attention>() != nullptr;
}

bool multiplies_int8_differences(const Kernel& kernel) {
  const auto* contraction = kernel.as<Contraction>();
  return contraction != nullptr && is_int8_difference(contraction->a) && is_int8_difference(contraction->b);
}

/// The host converts weights to float16 when it packs them, so no shader would notice if one overflowed.
bool has_weight_beyond_float16(const Kernel& kernel) {
  const auto is_beyond = [](const Expr& operand) {
    const auto is_weight = [](const Expr& load) {
      return Tensor::read_by(load).as<ir::Constant>() != nullptr;
    };
    const std::vector<Expr> loads = expr::loads_in(operand);
    return !loads.empty() && std::ranges::all_of(loads, is_weight) && may_overflow_float16(operand, {});
  };
  return kernel.as<Contraction>() != nullptr && std::ranges::any_of(expressions_of(kernel.body), is_beyond);
}

/// Returns the outputs of the first convolutions, which no other matmul comes before. Pixels share a large
/// offset, which such a layer's filters cancel, so its partial sums are far larger than its results.
std::unordered_set<Tensor> first_convolutions(const std::vector<Kernel>& kernels) {
  std::unordered_set<Tensor> after_a_matmul;
  std::unordered_set<Tensor> first;
  for (const Kernel& kernel : kernels) {
    const bool follows_a_matmul = std::ranges::any_of(
        loads_of(kernel), [&](const Expr& load) { return after_a_matmul.contains(Tensor::read_by(load)); });
    if (follows_a_matmul || has_matmul(kernel)) after_a_matmul.insert(kernel.output);
    if (!follows_a_matmul && has_matmul(kernel) && kernel.inner.size() > 1) first.insert(kernel.output);
  }
  return first;
}

void choose_operand_types(std::vector<Kernel>& kernels, const NarrowingRules& rules) {
  std::unordered_set<Tensor> wide_outputs;
  const auto is_wide = [&](const Expr& load) { return wide_outputs.contains(Tensor::read_by(load)); };
  const std::unordered_set<Tensor> on_pixels = first_convolutions(kernels);
  std::vector<Kernel*> in_float16;
  for (Kernel& kernel : kernels) {
    const bool stays_wide = is_kept_float32(kernel, rules);
    if (stays_wide) wide_outputs.insert(kernel.output);
    if (multiplies_int8(kernel)) {
      kernel.operand_type = ElementType::int8;
    } else if (!stays_wide && multiplies_int8_differences(kernel)) {
      kernel.operand_type = ElementType::float16;
    } else if (!stays_wide && has_matmul(kernel) && std::ranges::none_of(operand_loads(kernel), is_wide)) {
      kernel.operand_type = rules.precision.operand_type_for(results_of(kernel.body).front().type().element);
      kernel.may_narrow_sums = rules.precision.may_narrow_sums() && !on_pixels.contains(kernel.output);
    }
    if (kernel.operand_type == ElementType::float16) in_float16.push_back(&kernel);
  }
  parallel_for(in_float16.size(), [&](size_t i) {
    if (has_weight_beyond_float16(*in_float16[i])) in_float16[i]->operand_type = ElementType::float32;
  });
}

std::unordered_set<Tensor> scales_of_activations(const std::vector<Kernel>& kernels) {
  std::unordered_set<Tensor> scales;
  for (const Kernel& kernel : kernels) {
    if (const auto operands = block_scaled_operands(kernel))
      scales.merge(tensors_in(expr::loads_in(operands->a.scale)));
  }
  return scales;
}

/// Returns the operands and results of matmuls, without those that need float32's range or precision.
std::unordered_set<Tensor> worth_narrowing(const KernelGraph& graph, const NarrowingRules& rules) {
  std::unordered_set<Tensor> at_matmuls = tensors_around_winograd(graph.kernels, graph.winograd_products);
  // A scale is 127 times smaller than its block's largest element, so it would often be subnormal in float16.
  const std::unordered_set<Tensor> scales = scales_of_activations(graph.kernels);
  std::unordered_set<Tensor> wide = scales;
  for (const Kernel& kernel : graph.kernels) {
    if (is_kept_float32(kernel, rules)) {
      wide.insert(kernel.output);
      wide.merge(tensors_in(loads_of(kernel)));
    }
    if (const auto* attention = kernel.as<Attention>())
      wide.merge(tensors_in(expr::loads_in(attention->score)));
    if (has_matmul(kernel)) {
      // Sums of int8 products are far beyond float16 until the epilogue has scaled them.
      const bool stores_unscaled_sums =
          multiplies_int8_differences(kernel) && kernel.value == results_of(kernel.body).front();
      (stores_unscaled_sums ? wide : at_matmuls).insert(kernel.output);
      at_matmuls.merge(tensors_in(operand_loads(kernel)));
      continue;
    }
    for (const Expr& load : expr::loads_in(expressions_of(kernel.body))) {
      // Activations that are about to be quantised still count as the operand of their matmul.
      if (runs_along_whole_axis(load, kernel) && !sums_pixels(load, kernel))
        (scales.contains(kernel.output) ? at_matmuls : wide).insert(Tensor::read_by(load));
    }
  }
  for (const Tensor& tensor : wide) at_matmuls.erase(tensor);
  add_pieces(graph.kernels, at_matmuls);
  for (const Tensor& tensor : wide) at_matmuls.erase(tensor);
  return at_matmuls;
}

/// Replaces correctly rounded divisions, which take many instructions, by the GPU's plain ones. The caller
/// knows that `value` is about to be rounded to float16, which hides the difference. A division is kept if it
/// feeds a discontinuous function such as floor, which would turn a tiny difference into a whole step.
Expr with_approximate_division(const Expr& value) {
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

/// Turns round(x / scale) into round(x * (1 / scale)); see `PrecisionPolicy::may_quantise_by_reciprocal`.
Expr with_quantisation_by_reciprocal(const Expr& value) {
  return expr::Rewriter([](const Expr& node, expr::Rewriter& again) -> std::optional<Expr> {
    if (node.op() == expr::Op::load) return node;
    if (node.op() != expr::Op::round || node[0].op() != expr::Op::divide_exactly) return std::nullopt;
    const std::optional<double> scale = node[0][1].as_float();
    if (!scale || !std::isnormal(static_cast<float>(1 / *scale))) return std::nullopt;
    return expr::apply(expr::Op::round, {again(node[0][0]) * (1 / *scale)});
  })(value);
}

}  // namespace

void choose_types(KernelGraph& graph, const NarrowingRules& rules) {
  choose_operand_types(graph.kernels, rules);
  const std::unordered_set<Tensor> candidates = worth_narrowing(graph, rules);
  for (Kernel& kernel : graph.kernels) {
    if (auto* attention = kernel.as<Attention>();
        attention != nullptr && kernel.operand_type == ElementType::float16)
      attention->score = with_approximate_division(attention->score);
    const Tensor& tensor = kernel.output;
    const bool quantises =
        multiplies_int8(kernel) || (kernel.as<Contraction>() != nullptr && is_byte(tensor.type()));
    if (quantises && rules.precision.may_quantise_by_reciprocal() && !is_kept_float32(kernel, rules))
      kernel.value = with_quantisation_by_reciprocal(kernel.value);
    if (graph.pinned.contains(tensor)) {
      graph.storage.mark_as_result(tensor);
      continue;
    }
    const ElementType narrowest = rules.precision.operand_type_for(tensor.type());
    if (!is_16_bit_float(narrowest)) continue;
    const bool narrows =
        (narrowest == ElementType::float16 || rules.multiplies_bfloat16) && candidates.contains(tensor);
    graph.storage.set(tensor, {.type = narrows ? narrowest : ElementType::float32});
    if (narrows) kernel.value = with_approximate_division(kernel.value);
  }
}

}  // namespace pumice::passes
