#include "onnx/ops/window_cache.hpp"

namespace pumice::onnx::ops {

CacheRows updated_window_cache(NodeContext& node, const Tensor& past, const Tensor& added, int64_t window,
                               const PositionOfSequence& start, const PositionOfSequence& end) {
  require_rank(past, 4, 4);
  const Expr& count = added.shape()[2];
  const bool is_empty = node.decide(equal(past.shape()[2], 0));
  const Expr capacity = is_empty ? Expr(window) : past.shape()[2];
  if (is_empty) {
    check_all(
        node, {added.shape()[0]}, [&](const Indices& at) { return equal(start(at[0]), 0); },
        "its past is empty, but its input seqlens_k counts earlier tokens");
  } else {
    require_shape(node, past, replaced(added.shape(), 2, capacity), "the past");
  }
  node.require(less_equal(window, capacity),
               "its past has a capacity of {} tokens, but local_window_size is {}",
               expr::example_value(capacity), window);

  const Expr evicted_at_once = max(capacity - window + 1, 1);
  const auto first_held = [capacity, evicted_at_once](const PositionOfSequence& length) {
    return
        [=](const Expr& sequence) { return round_up(max(length(sequence) - capacity, 0), evicted_at_once); };
  };
  const PositionOfSequence first_before = first_held(start);
  const PositionOfSequence first_after = first_held(end);

  // The first of several queries may need tokens that the last one evicts, so nothing is evicted here yet.
  const Tensor both =
      is_empty ? added : ir::map(replaced(added.shape(), 2, capacity + count), [&](const Indices& at) {
        const Expr step = at[2] + first_before(at[0]) - start(at[0]);
        return select(less(step, 0), past(at), select(less(step, count), added(replaced(at, 2, step)), 0));
      });
  const Tensor present = ir::map(replaced(added.shape(), 2, capacity), [&](const Indices& at) {
    const Expr position = at[2] + first_after(at[0]);
    return select(less(position, end(at[0])), both(replaced(at, 2, position - first_before(at[0]))), 0);
  });
  if (node.decide(equal(count, 1))) return {present, present, first_after};
  return {present, both, first_before};
}

}  // namespace pumice::onnx::ops
