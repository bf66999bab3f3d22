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
/// combines the result with a scan within each block. Three levels are enough for any length, so a row of
/// dynamic length needs no guard.
Tensor prefixes_by_blocks(const Combination& combine, const Tensor& rows, bool is_inclusive, int levels = 3) {
  constexpr int64_t kBlock = 128;
  const Expr& count = rows.shape()[0];
  const Expr& length = rows.shape()[1];
  const bool is_direct = levels == 1 || proven(less_equal(length, kBlock));
  const Rows own_blocks({count, length, is_direct ? length : min(length, kBlock)}, {2}, false);
  Tensor within = combine.of_rows(own_blocks, [&](const Indices& at) {
    const Expr source = (is_direct ? 0 : at[1] / kBlock * kBlock) + at[2];
    return select(less(source, at[1] + (is_inclusive ? 1 : 0)), rows({at[0], source}), combine.identity);
  });
  if (is_direct) return within;
  // The last block may reach beyond the row and read unspecified values. That is harmless, because no element
  // uses the last block's total.
  const Tensor totals =
      combine.of_rows(Rows({count, ceil_div(length, kBlock), kBlock}, {2}, false),
                      [&](const Indices& at) { return rows({at[0], (at[1] * kBlock) + at[2]}); });
  const Tensor before = prefixes_by_blocks(combine, totals, false, levels - 1);
  return ir::map(rows.shape(), [&](const Indices& at) {
    return combine.of_two(before({at[0], at[1] / kBlock}), within(at));
  });
}

Expr log_add_exp(const Expr& a, const Expr& b) {
  // Equal arguments are handled separately, because `a - b` would be NaN for two equal infinities.
  return max(a, b) + log1p(exp(select(equal(a, b), 0, -abs(a - b))));
}

Expr precedes(const Expr& a, const Expr& b, bool is_descending) {
  return is_descending ? less(b, a) || (is_nan(a) && !is_nan(b)) : less(a, b) || (is_nan(b) && !is_nan(a));
}

/// One pass of a merge sort: merges every `ways` consecutive sorted runs of `run` keys into one run. `run`
/// must be a power of two. A key's new position is the number of keys that sort before it, which a binary
/// search finds in each of the merged runs.
Sorted merged(const Sorted& runs, int64_t run, int64_t ways, bool is_descending) {
  const Tensor& keys = runs.keys;
  const Shape& shape = keys.shape();
  const auto group_start = [&](const Indices& at) { return at[1] / (run * ways) * (run * ways); };
  const Tensor ranks = ir::reduce(
      Reducer::sum, shape, {min(ceil_div(shape[1], run), ways)}, [&](const Indices& at, const Indices& way) {
        const Expr start = group_start(at) + (way[0] * run);
        Expr count = expr::literal(int32, 0);
        for (int64_t stride = run; stride > 0; stride /= 2) {
          const Expr probe = to_index(cast(int32, start + stride - 1) + count);
          const Expr other = keys({at[0], probe});
          const Expr goes_before = select(less(probe, at[1]), !precedes(keys(at), other, is_descending),
                                          precedes(other, keys(at), is_descending));
          count = select(less(probe, min(start + run, shape[1])) && goes_before, count + stride, count);
        }
        return count;
      });
  const Tensor places = ir::map(shape, [&](const Indices& at) {
    return cast(int32, (at[0] * shape[1]) + group_start(at)) + ranks(at);
  });
  const Tensor columns = ir::map(shape, [](const Indices& at) { return cast(int32, at[1]); });
  const Tensor sources = ir::reshape(ir::scatter(Reducer::sum, keys.size(), places, columns), shape);
  const auto moved = [&](const Tensor& x) {
    return ir::map(shape, [&](const Indices& at) { return x({at[0], to_index(sources(at))}); });
  };
  return {moved(keys), moved(runs.origins)};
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

Sorted sorted(NodeContext& node, const Tensor& rows, bool is_descending) {
  constexpr int64_t kFirstWays = 128;
  constexpr int64_t kWays = 16;
  // A row of dynamic length gets enough merge passes for at least this many keys, so that a longer row in a
  // later run seldom needs a new lowering.
  constexpr int64_t kUsualLength = kFirstWays * kWays * kWays;
  const Expr& length = rows.shape()[1];
  Sorted runs = merged({rows, ir::map(rows.shape(), [](const Indices& at) { return cast(int32, at[1]); })}, 1,
                       kFirstWays, is_descending);
  for (int64_t run = kFirstWays; (run < kUsualLength && !length.as_int()) || node.decide(less(run, length));
       run *= kWays) {
    runs = merged(runs, run, std::min(kWays, (int64_t{1} << 30) / run), is_descending);
  }
  return runs;
}

Tensor positions_of_true(NodeContext& node, const Tensor& flags) {
  const Tensor ones = ir::reshape(converted(flags, int32), {1, flags.size()});
  const Tensor total =
      ir::reduce(Reducer::sum, {}, ones.shape(), [&](const Indices&, const Indices& at) { return ones(at); });
  const Expr count = max(to_index(node.read_back(total).front()), 0);
  const Tensor before = prefixes(Reducer::sum, ones, false);
  const Tensor places =
      ir::map(flags.shape(), [&](const Indices& at) { return select(flags(at), before({0, at[0]}), -1); });
  return ir::scatter(Reducer::sum, count, places,
                     ir::map(flags.shape(), [](const Indices& at) { return cast(int32, at[0]); }));
}

}  // namespace pumice::onnx::ops
