// Finds the elements of small tensors at compile time. The definition of each element is inlined until only
// literals and dimensions are left, so operators need no separate code to fold shape arithmetic.
#include <algorithm>

#include "expr/walk.hpp"
#include "ir/builder.hpp"
#include "ir/graph.hpp"

namespace pumice::ir {
namespace {

std::optional<int64_t> small_size(const Shape& shape) {
  const auto size = expr::product(shape).as_int();
  return size && *size <= kMostKnownElements ? size : std::nullopt;
}

/// Writes out a reduction, unless its terms read data and there are more than `most_loads` of them.
std::optional<Expr> unrolled(const Reduce& reduction, const Indices& at, int64_t most_loads,
                             expr::Rewriter& inline_loads) {
  const auto count = small_size(reduction.extents);
  if (!count) return std::nullopt;
  Expr total = identity_of(reduction.reducer, reduction.body.type());
  for (int64_t step = 0; step < *count; ++step) {
    Indices indices = at;
    for (const Expr& index : unflatten(step, reduction.extents)) indices.push_back(index);
    const Expr element = inline_loads(expr::substitute_axes(reduction.body, indices));
    if (element.uses_data() && *count > most_loads) return std::nullopt;
    total = expr::apply(operation_of(reduction.reducer), {total, element});
  }
  return total;
}

/// Whether the tensor depends on a matmul or convolution that is not constant. Such a tensor is not worth
/// inlining: going through a whole network would take long, only to find that the result depends on data.
bool depends_on_runtime_contraction(const Tensor& tensor) {
  return std::ranges::any_of(topological_order({&tensor, 1}), [](const Tensor& part) {
    return part.as<Contract>() != nullptr && !part.is_constant();
  });
}

/// The rewrite rule that replaces a load by the definition of the element that it reads. A load whose element
/// cannot be known at compile time stays a load.
std::optional<Expr> inline_load(const Expr& node, const StandIn& stand_in, int64_t most_loads,
                                expr::Rewriter& inline_loads) {
  if (!node.uses_data()) return node;
  if (node.op() != expr::Op::load) return std::nullopt;
  const Tensor tensor = Tensor::read_by(node);
  const Indices at = inline_loads(node.operands());
  if (tensor.as<Map>() != nullptr || tensor.as<Reshape>() != nullptr) {
    return inline_loads(expr::substitute_axes(element_of(tensor), at));
  }
  if (const auto reduction = as_reduction(tensor))
    return unrolled(*reduction, at, most_loads, inline_loads).value_or(tensor(at));
  if (stand_in && tensor.as<Input>() != nullptr) {
    if (const auto known = stand_in(tensor)) return inline_loads((*known)(at));
  }
  return tensor(at);
}

}  // namespace

std::optional<std::vector<Expr>> known_elements(const Tensor& tensor, const StandIn& stand_in) {
  const auto count = small_size(tensor.shape());
  if (!count || depends_on_runtime_contraction(tensor)) return std::nullopt;
  expr::Rewriter inline_loads(
      [&](const Expr& node, expr::Rewriter& again) { return inline_load(node, stand_in, 0, again); });
  std::vector<Expr> elements;
  for (int64_t position = 0; position < *count; ++position) {
    elements.push_back(inline_loads(tensor(unflatten(position, tensor.shape()))));
    if (elements.back().uses_data()) return std::nullopt;
  }
  return elements;
}

std::optional<std::vector<Expr>> inlined_elements(const Tensor& tensor) {
  constexpr int64_t kMostLoads = 8;
  const auto count = small_size(tensor.shape());
  if (!count) return std::nullopt;
  expr::Rewriter inline_loads(
      [&](const Expr& node, expr::Rewriter& again) { return inline_load(node, nullptr, kMostLoads, again); });
  std::vector<Expr> elements;
  for (int64_t position = 0; position < *count; ++position)
    elements.push_back(inline_loads(tensor(unflatten(position, tensor.shape()))));
  return elements;
}

}  // namespace pumice::ir
