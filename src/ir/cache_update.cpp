#include "ir/cache_update.hpp"

#include "ir/builder.hpp"

namespace pumice::ir {

Tensor updated(const CacheUpdate& update, const Shape& shape) {
  return map(shape, [&](const Indices& at) {
    Indices in_added = at;
    const Expr& step = in_added[update.axis] = at[update.axis] - update.start;
    const Expr later =
        expr::select(expr::less(step, update.added.shape()[update.axis]), update.added(in_added),
                     update.keeps_rest ? update.past(at) : expr::literal(update.past.type(), 0));
    return expr::select(expr::less(at[update.axis], update.start), update.past(at), later);
  });
}

std::optional<CacheUpdate> as_cache_update(const Tensor& tensor) {
  using expr::Op;
  const auto* definition = tensor.as<Map>();
  if (definition == nullptr || definition->body.op() != Op::select) return std::nullopt;
  const Expr& is_old = definition->body[0];
  const Expr& old = definition->body[1];
  const Expr& later = definition->body[2];
  if (is_old.op() != Op::less || is_old[0].op() != Op::axis || is_old[1].axes() > 1 || old.op() != Op::load ||
      later.op() != Op::select || later[1].op() != Op::load) {
    return std::nullopt;
  }
  const CacheUpdate update{Tensor::read_by(old), Tensor::read_by(later[1]),
                           static_cast<size_t>(is_old[0].payload().integer), is_old[1], later[2] == old};
  if (update.axis == 0 || update.past.rank() != tensor.rank() || update.added.rank() != tensor.rank())
    return std::nullopt;
  Shape shape = update.added.shape();
  shape[update.axis] = tensor.shape()[update.axis];
  return updated(update, shape) == tensor ? std::optional(update) : std::nullopt;
}

}  // namespace pumice::ir
