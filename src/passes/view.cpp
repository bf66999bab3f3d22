#include "passes/view.hpp"

#include <algorithm>

#include "expr/walk.hpp"
#include "ir/graph.hpp"
#include "support/element_type.hpp"

namespace pumice::passes {

using expr::Op;
using ir::Expr;

bool is_computed_by_element(const ir::Tensor& tensor) {
  return tensor.as<ir::Map>() != nullptr || tensor.as<ir::Reshape>() != nullptr;
}

bool is_view(const ir::Tensor& tensor) {
  if (tensor.as<ir::Reshape>() != nullptr) return true;
  const auto* map = tensor.as<ir::Map>();
  if (map == nullptr) return false;
  // Storing a view of a KV cache would copy the cache, even if that view also selects its pending slices.
  const auto is_cache = [](const ir::Tensor& operand) { return operand.as<ir::Append>() != nullptr; };
  if (std::ranges::any_of(tensor.operands(), is_cache)) return true;
  if (expr::loads_in(map->body).size() > 1) return false;
  return std::ranges::all_of(expr::nodes_of(map->body), [](const Expr& node) {
    return !node.uses_data() || node.op() == Op::load || node.op() == Op::cast ||
           node.op() == Op::round_to_type || (node.op() == Op::select && !node[0].uses_data());
  });
}

bool is_quantised_weight(const ir::Tensor& tensor) {
  constexpr int64_t kFewestElements = 4096;
  return tensor.as<ir::Constant>() != nullptr && bit_size(tensor.type()) <= 8 &&
         tensor.type() != ElementType::boolean && tensor.size().as_int() > kFewestElements;
}

bool is_float_weight(ir::Tensor tensor) {
  while (is_view(tensor) && tensor.operands().size() == 1) tensor = ir::Tensor(tensor.operands().front());
  return tensor.as<ir::Constant>() != nullptr && expr::is_float(tensor.type()) &&
         !is_quantised_weight(tensor);
}

bool is_dequantised(const ir::Tensor& tensor) {
  constexpr size_t kMostSteps = 16;
  if (!tensor.is_constant() || !is_computed_by_element(tensor) || bit_size(tensor.type()) <= 8) return false;
  const std::vector<ir::Tensor> sources = ir::topological_order({&tensor, 1});
  const auto is_simple = [](const ir::Tensor& source) {
    return is_computed_by_element(source) || source.as<ir::Constant>() != nullptr;
  };
  return sources.size() <= kMostSteps && std::ranges::all_of(sources, is_simple) &&
         std::ranges::any_of(sources, [&](const ir::Tensor& source) {
           return is_quantised_weight(source) &&
                  source.size().as_int() <= expr::example_value(tensor.size()) * 2;
         });
}

std::optional<ir::Indices> inverse_of(const ir::Tensor& tensor, const Expr& load) {
  const ir::Shape shape = ir::Tensor::read_by(load).shape();
  const ir::Indices source_axes = ir::axes_of(shape);
  if (tensor.as<ir::Reshape>() != nullptr) return ir::reshape_indices(source_axes, shape, tensor.shape());

  ir::Indices inverse(tensor.rank(), 0);
  uint64_t axes_read = 0;
  for (size_t i = 0; i < shape.size(); ++i) {
    const Expr& index = load[i];
    if (shape[i].as_int() == 1 && index.as_int() == 0) continue;
    if (index.op() != Op::axis || index[0] != shape[i] || (axes_read & index.axes()) != 0)
      return std::nullopt;
    axes_read |= index.axes();
    inverse[index.payload().integer] = source_axes[i];
  }
  for (const Expr& axis : ir::axes_of(tensor.shape())) {
    if ((axis.axes() & ~axes_read) != 0) return std::nullopt;
  }
  return inverse;
}

}  // namespace pumice::passes
