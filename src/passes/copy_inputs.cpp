#include "passes/copy_inputs.hpp"

#include <algorithm>

#include "passes/kernel.hpp"

namespace pumice::passes {
namespace {

/// Returns the model input that `tensor` convolves, if its channels are not the last axis and each of its
/// elements is read at least twice.
std::optional<Tensor> input_worth_copying(const Tensor& tensor) {
  constexpr int64_t kFewestReads = 2;
  const auto* contract = tensor.as<ir::Contract>();
  if (contract == nullptr) return std::nullopt;
  const ir::Indices inner = without_unit_axes(ir::axes_of(contract->extents, tensor.rank()));
  const std::vector<Expr> loads = expr::loads_in(contract->left);
  if (inner.size() < 2 || loads.size() != 1) return std::nullopt;
  const Tensor image = Tensor::read_by(loads.front());
  const ir::Indices& index = loads.front().operands();
  if (image.as<ir::Input>() == nullptr || !expr::is_float(image.type()) ||
      std::find(index.begin(), index.end() - 1, inner.back()) == index.end() - 1) {
    return std::nullopt;
  }
  int64_t reads = example_value(expr::product(contract->extents));
  for (const Expr& axis : ir::axes_of(tensor.shape())) {
    if ((axis.axes() & contract->left.axes()) != 0) reads *= example_value(axis[0]);
  }
  return reads >= kFewestReads * example_value(image.size()) ? std::optional(image) : std::nullopt;
}

}  // namespace

std::vector<Tensor> copy_convolved_inputs(ir::Graph& graph) {
  std::vector<Tensor> copies;
  graph = ir::transform(graph, [&](const Tensor& tensor) {
    const std::optional<Tensor> image = input_worth_copying(tensor);
    if (!image) return tensor;
    ir::Replacements replacements;
    for (const Tensor& operand : tensor.operands()) replacements.emplace(operand, operand);
    replacements.at(*image) =
        copies.emplace_back(ir::map(image->shape(), *image).with_origin(tensor.origin()));
    return ir::rebuilt(tensor, replacements);
  });
  return copies;
}

}  // namespace pumice::passes
