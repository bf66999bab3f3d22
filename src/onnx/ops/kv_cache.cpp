#include "onnx/ops/kv_cache.hpp"

#include "ir/cache_update.hpp"

namespace pumice::onnx::ops {
namespace {

/// Whether `added` can be appended to `past`. An empty past with another head size counts as absent: a model
/// need not declare the head size, so a caller may pass any.
bool has_past(NodeContext& node, const Tensor& past, const Tensor& added) {
  require_rank(past, 4, 4);
  const Shape& shape = past.shape();
  return node.decide(equal(shape[3], added.shape()[3])) || !node.decide(equal(shape[2], 0));
}

}  // namespace

Tensor updated_cache(NodeContext& node, const std::optional<Tensor>& past, const Tensor& added,
                     const NewTokens& tokens) {
  node.require(less_equal(tokens.count, tokens.total), "its total length is less than that of its query");
  if (!past || !has_past(node, *past, added)) {
    node.require(equal(tokens.count, tokens.total), "its total length needs a past");
    return added;
  }
  const Expr& held = past->shape()[2];
  require_shape(node, *past, replaced(added.shape(), 2, held), "the past");
  const Expr length = node.decide(equal(tokens.total, held + tokens.count)) ? held + tokens.count
                      : node.decide(less_equal(tokens.total, held))         ? held
                                                                            : tokens.total;
  const Shape shape = replaced(added.shape(), 2, length);
  return ir::updated({*past, added, 2, tokens.start(ir::axes_of(shape)[0]), false}, shape);
}

Tensor slices_in_use(const Tensor& present, const std::optional<Tensor>& past, const Expr& total) {
  const bool is_preallocated = past && present.shape()[2] == past->shape()[2];
  return is_preallocated ? ir::map(replaced(present.shape(), 2, total), present) : present;
}

}  // namespace pumice::onnx::ops
