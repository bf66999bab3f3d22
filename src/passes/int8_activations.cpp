#include "passes/int8_activations.hpp"

#include <algorithm>
#include <limits>

#include "passes/view.hpp"
#include "target/matrix_unit.hpp"

namespace pumice::passes {
namespace {

using target::kScaledBlock;

/// Inlines the definitions of maps and reshapes, as fusion will for dequantised weights.
Expr with_definitions_inlined(const Expr& value) {
  return expr::Rewriter([](const Expr& node, expr::Rewriter& again) -> std::optional<Expr> {
    if (node.op() != expr::Op::load || !is_computed_by_element(Tensor::read_by(node))) return std::nullopt;
    return again(expr::substitute_axes(ir::element_of(Tensor::read_by(node)), node.operands()));
  })(value);
}

/// Whether the product multiplies the rows of one tensor by weights that int8 dot products can take.
bool suits_int8_activations(const Tensor& product, int64_t fewest_rows) {
  const auto* contract = product.as<ir::Contract>();
  if (contract == nullptr || contract->extents.size() != 1 || contract->extents[0].as_int() <= kScaledBlock ||
      contract->left.op() != expr::Op::load || contract->right.op() != expr::Op::load)
    return false;
  const Expr k = expr::axis(static_cast<int>(product.rank()), contract->extents[0]);
  const Tensor x = Tensor::read_by(contract->left);
  return x.rank() > 0 && contract->left.operands().back() == k && x.shape().back() == k[0] &&
         expr::example_value(x.size() / k[0]) >= fewest_rows &&
         is_dequantised(Tensor::read_by(contract->right)) &&
         as_block_scaled(with_definitions_inlined(contract->right), k);
}

ir::Indices with_last_index(ir::Indices indices, const Expr& last) {
  indices.back() = last;
  return indices;
}

/// Returns the value that stands for `load`, an element of the activations, once they are quantised.
Expr quantised_activation(const Expr& load, const std::string& origin) {
  constexpr double kLargestCode = 127;
  const Tensor x = Tensor::read_by(load);
  const Expr& length = x.shape().back();
  const auto element = [&](const ir::Indices& at) { return expr::cast(ElementType::float32, x(at)); };
  const auto block_of = [](const ir::Indices& at) { return with_last_index(at, at.back() / kScaledBlock); };

  const auto scale_for = [&](const ir::Indices& at, const ir::Indices& over) {
    const Expr k = (at.back() * kScaledBlock) + over[0];
    const Expr magnitude = expr::apply(expr::Op::abs, {element(with_last_index(at, k))});
    return expr::select(less(k, length), magnitude, 0) * (1 / kLargestCode);
  };
  const ir::Shape blocks = with_last_index(x.shape(), ceil_div(length, kScaledBlock));
  const Tensor scales = ir::reduce(ir::Reducer::max, blocks, {kScaledBlock}, scale_for).with_origin(origin);

  const auto code_for = [&](const ir::Indices& at) {
    // A block of zeros has the scale 0.
    const Expr divisor = max(scales(block_of(at)), double{std::numeric_limits<float>::min()});
    return expr::cast(ElementType::int8, expr::apply(expr::Op::round, {element(at) / divisor}));
  };
  const Tensor codes = ir::map(x.shape(), code_for).with_origin(origin);
  return expr::cast(load.type(), expr::cast(ElementType::float32, codes(load.operands())) *
                                     scales(block_of(load.operands())));
}

}  // namespace

ir::Graph with_int8_activations(const ir::Graph& graph, int64_t fewest_rows,
                                const target::PrecisionPolicy& precision) {
  if (fewest_rows == 0 || graph.weights_for_int8.empty() || !precision.may_quantise_activations())
    return graph;
  const std::unordered_set<Tensor> permitted(graph.weights_for_int8.begin(), graph.weights_for_int8.end());
  const std::unordered_set<Tensor> wide(graph.kept_float32.begin(), graph.kept_float32.end());
  const auto is_permitted = [&](const Tensor& tensor) { return permitted.contains(tensor); };
  const auto is_wide = [&](const Tensor& tensor) { return wide.contains(tensor); };
  return ir::rebuild(graph, [&](const Tensor& original, const ir::Replacements& so_far) {
    Tensor product = ir::rebuilt(original, so_far);
    if (std::ranges::none_of(original.operands(), is_permitted) || is_wide(original) ||
        std::ranges::any_of(original.operands(), is_wide) || !suits_int8_activations(product, fewest_rows))
      return product;
    ir::Contract contract = *product.as<ir::Contract>();
    contract.left = quantised_activation(contract.left, product.origin());
    return Tensor(product.type(), product.shape(), contract).with_origin(product.origin());
  });
}

std::optional<BlockScaledOperands> block_scaled_operands(const Kernel& kernel) {
  const auto* contraction = kernel.as<Contraction>();
  if (contraction == nullptr || kernel.inner.size() != 1) return std::nullopt;
  const Expr& k = kernel.inner.front();
  const std::optional<BlockScaled> a = as_block_scaled(contraction->a, k);
  const std::optional<BlockScaled> b = a ? as_block_scaled(contraction->b, k) : std::nullopt;
  if (!a || !b || (a->scale.axes() & k.axes()) == 0) return std::nullopt;
  return BlockScaledOperands{*a, *b};
}

}  // namespace pumice::passes
