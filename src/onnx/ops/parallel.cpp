#include "onnx/ops/parallel.hpp"

#include <algorithm>

#include "onnx/ops/rows.hpp"

namespace pumice::onnx::ops {
namespace {

/// The associative operation of a prefix scan, given both as a reduction over rows and as a function of two
/// values.
struct Combination {
  Expr identity;
  std::function<Tensor(const Rows&, const Rows::Element&)> of_rows;
  std::function<Expr(const Expr&, const Expr&)> of_two;
};

/// A hierarchical prefix scan. It reduces each block of a row to a total, scans those totals recursively, and
/// combines the result with a scan within each block. Three levels of large blocks are enough for any
/// length, so a row of dynamic length needs no guard. Each element reads its whole block, so a long row gets
/// further levels of small blocks first.
Tensor prefixes_by_blocks(const Combination& combine, const Tensor& rows, bool is_inclusive, int levels = 3) {
  constexpr int64_t kLongRow = 1 << 16;
  const Expr& count = rows.shape()[0];
  const Expr& length = rows.shape()[1];
  const bool is_long = expr::example_value(length) > kLongRow;
  const int64_t block = is_long ? 8 : 128;
  const bool is_direct = levels == 1 || proven(less_equal(length, block));
  const Rows own_blocks({count, length, is_direct ? length : min(length, block)}, {2}, false);
  Tensor within = combine.of_rows(own_blocks, [&](const Indices& at) {
    const Expr source = (is_direct ? 0 : at[1] / block * block) + at[2];
    return select(less(source, at[1] + (is_inclusive ? 1 : 0)), rows({at[0], source}), combine.identity);
  });
  if (is_direct) return within;
  // The last block may reach beyond the row and read unspecified values. That is harmless, because no element
  // uses the last block's total.
  const Tensor totals =
      combine.of_rows(Rows({count, ceil_div(length, block), block}, {2}, false),
                      [&](const Indices& at) { return rows({at[0], (at[1] * block) + at[2]}); });
  const Tensor before = prefixes_by_blocks(combine, totals, false, is_long ? levels : levels - 1);
  return ir::map(rows.shape(), [&](const Indices& at) {
    return combine.of_two(before({at[0], at[1] / block}), within(at));
  });
}

Expr log_add_exp(const Expr& a, const Expr& b) {
  // Equal arguments are handled separately, because `a - b` would be NaN for two equal infinities.
  return max(a, b) + log1p(exp(select(equal(a, b), 0, -abs(a - b))));
}

std::vector<size_t> order_with_last(size_t axis, size_t rank) {
  std::vector<size_t> order = axis_range(0, rank);
  std::rotate(order.begin() + static_cast<ptrdiff_t>(axis), order.begin() + static_cast<ptrdiff_t>(axis) + 1,
              order.end());
  return order;
}

}  // namespace

Tensor rows_along(const Tensor& x, size_t axis) {
  const Tensor moved = transposed(x, order_with_last(axis, x.rank()));
  return ir::reshape(moved, {expr::product(part(moved.shape(), 0, x.rank() - 1)), x.shape()[axis]});
}

Tensor from_rows(const Tensor& rows, const Shape& shape, size_t axis) {
  const Shape others = joined({part(shape, 0, axis), part(shape, axis + 1)});
  const Tensor moved = ir::reshape(rows, joined({others, {rows.shape()[1]}}));
  return ir::map(replaced(shape, axis, rows.shape()[1]), [&](const Indices& at) {
    return moved(joined({part(at, 0, axis), part(at, axis + 1), {at[axis]}}));
  });
}

Tensor prefixes(Reducer reducer, const Tensor& rows, bool is_inclusive) {
  const Combination combine{
      ir::identity_of(reducer, rows.type()),
      [&](const Rows& blocks, const Rows::Element& element) { return blocks.reduce(reducer, element); },
      [&](const Expr& a, const Expr& b) { return expr::apply(ir::operation_of(reducer), {a, b}); }};
  return prefixes_by_blocks(combine, rows, is_inclusive);
}

Tensor log_sum_exp_prefixes(const Tensor& rows) {
  return prefixes_by_blocks({expr::lowest(rows.type()), &Rows::log_sum_exp, log_add_exp}, rows, true);
}

Tensor count_of_true(const Tensor& flags) {
  return ir::reduce(Reducer::sum, {}, flags.shape(),
                    [&](const Indices&, const Indices& at) { return cast(int32, flags(at)); });
}

Tensor positions_of_true(NodeContext& node, const Tensor& flags) {
  return positions_of_true(flags, max(to_index(node.read_back(count_of_true(flags)).front()), 0));
}

Tensor positions_of_true(const Tensor& flags, const Expr& count) {
  const Tensor ones = ir::reshape(converted(flags, int32), {1, flags.size()});
  const Tensor before = prefixes(Reducer::sum, ones, false);
  const Tensor places =
      ir::map(flags.shape(), [&](const Indices& at) { return select(flags(at), before({0, at[0]}), -1); });
  return ir::scatter(Reducer::sum, count, places,
                     ir::map(flags.shape(), [](const Indices& at) { return cast(int32, at[0]); }));
}

}  // namespace pumice::onnx::ops
