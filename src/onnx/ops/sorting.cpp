#include "onnx/ops/sorting.hpp"

#include <algorithm>
#include <cmath>

#include "onnx/ops/parallel.hpp"

namespace pumice::onnx::ops {
namespace {

/// Whether passes that handle `covered` keys are too few for this length. A dynamic length gets enough for a
/// usual row at once, so that a longer row in a later run seldom needs a new lowering.
bool needs_another_pass(NodeContext& node, int64_t covered, const Expr& length) {
  constexpr int64_t kUsualLength = 32768;
  return (covered < kUsualLength && !length.as_int()) || node.decide(less(covered, length));
}

Tensor column_numbers(const Shape& shape) {
  return ir::map(shape, [](const Indices& at) { return cast(int32, at.back()); });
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
  const Tensor sources =
      permuted(column_numbers(shape),
               ir::map(shape, [&](const Indices& at) { return cast(int32, group_start(at)) + ranks(at); }));
  const auto moved = [&](const Tensor& x) {
    return ir::map(shape, [&](const Indices& at) { return x({at[0], to_index(sources(at))}); });
  };
  return {moved(keys), moved(runs.origins)};
}

Sorted first_columns(const Sorted& all, const Expr& count) {
  const Shape shape{all.keys.shape()[0], count};
  return {ir::map(shape, all.keys), ir::map(shape, all.origins)};
}

/// The key at `column`, or beyond the end of the row one that sorts after all others.
Expr key_or_last(const Tensor& rows, const Expr& row, const Expr& column, bool is_descending) {
  const ElementType type = rows.type();
  const Expr last = is_descending    ? expr::lowest(type)
                    : is_float(type) ? expr::literal(type, NAN)
                                     : expr::highest(type);
  return select(less(column, rows.shape()[1]), rows({row, column}), last);
}

/// Divides each row into blocks of this size, and gives the key of each block that sorts first.
Tensor leaders_of_blocks(const Tensor& rows, int64_t size, bool is_descending) {
  const Shape shape{rows.shape()[0], ceil_div(rows.shape()[1], size)};
  const auto of_blocks = [&](Reducer reducer, const std::function<Expr(const Expr& key)>& term) {
    return ir::reduce(reducer, shape, {size}, [&](const Indices& at, const Indices& over) {
      return term(key_or_last(rows, at[0], (at[1] * size) + over[0], is_descending));
    });
  };
  if (is_descending || !is_float(rows.type()))
    return of_blocks(is_descending ? Reducer::max : Reducer::min, std::identity());
  // A reduction would propagate NaN, which here leads only a block that has nothing else.
  const Tensor least = of_blocks(
      Reducer::min, [&](const Expr& key) { return select(is_nan(key), expr::highest(rows.type()), key); });
  const Tensor has_number =
      of_blocks(Reducer::max, [](const Expr& key) { return cast(int32, !is_nan(key)); });
  return ir::map(shape, [&](const Indices& at) {
    return select(equal(has_number(at), 0), expr::literal(rows.type(), NAN), least(at));
  });
}

/// For each key, how many different keys of its row are at most as great.
Tensor dense_ranks(NodeContext& node, const Tensor& rows) {
  const Sorted all = sorted(node, rows, false);
  return permuted(prefixes(Reducer::sum, converted(starts_of_runs(all.keys), int32), true), all.origins);
}

}  // namespace

Tensor permuted(const Tensor& values, const Tensor& places) {
  const Shape& shape = values.shape();
  const Tensor positions =
      ir::map(shape, [&](const Indices& at) { return cast(int32, at[0] * shape[1]) + places(at); });
  return ir::reshape(ir::scatter(Reducer::sum, values.size(), positions, values), shape);
}

Sorted sorted(NodeContext& node, const Tensor& rows, bool is_descending) {
  constexpr int64_t kFirstWays = 128;
  constexpr int64_t kWays = 16;
  Sorted runs = merged({rows, column_numbers(rows.shape())}, 1, kFirstWays, is_descending);
  for (int64_t run = kFirstWays; needs_another_pass(node, run, rows.shape()[1]); run *= kWays)
    runs = merged(runs, run, std::min(kWays, (int64_t{1} << 30) / run), is_descending);
  return runs;
}

// The wanted keys all lie in the `count` blocks whose leaders sort first: a key of any other block comes
// after each of those leaders. So only these blocks are sorted.
Sorted first_sorted(NodeContext& node, const Tensor& rows, const Expr& count, bool is_descending) {
  // With fewer keys, the further dispatches of three sorts would take longer than one sort of all.
  constexpr int64_t kFewestKeys = 1 << 17;
  constexpr int64_t kShortestRow = 1024;
  const Expr& length = rows.shape()[1];
  // Blocks of sqrt(length / count) make the leaders as many as the keys of the chosen blocks.
  const auto suits = [&](int64_t size) { return less_equal(max(count, 1), length / (size * size / 4)); };
  int64_t size = 8;
  if (!node.decide(less_equal(kFewestKeys, rows.size()) && less_equal(kShortestRow, length) && suits(size)))
    return first_columns(sorted(node, rows, is_descending), count);
  while (node.decide(suits(4 * size))) size *= 4;

  const Sorted leaders = sorted(node, leaders_of_blocks(rows, size, is_descending), is_descending);
  // In their first order, so that equal keys keep theirs.
  const Tensor chosen = sorted(node, first_columns(leaders, count).origins, false).keys;
  const auto column_of = [&](const Expr& row, const Expr& candidate) {
    return (to_index(chosen({row, candidate / size})) * size) + (candidate % size);
  };
  const Tensor candidates = ir::map({rows.shape()[0], count * size}, [&](const Indices& at) {
    return key_or_last(rows, at[0], column_of(at[0], at[1]), is_descending);
  });
  const Sorted first = first_columns(sorted(node, candidates, is_descending), count);
  return {first.keys, ir::map(first.origins.shape(), [&](const Indices& at) {
            return cast(int32, column_of(at[0], to_index(first.origins(at))));
          })};
}

Tensor starts_of_runs(const Tensor& keys) {
  return ir::map(keys.shape(), [&](const Indices& at) {
    return equal(at[1], 0) || precedes(keys({at[0], at[1] - 1}), keys(at), false);
  });
}

// Each step replaces two neighbouring rows by one, whose keys are pairs of their ranks.
Tensor keys_of_columns(NodeContext& node, const Tensor& matrix) {
  const Expr& columns = matrix.shape()[1];
  if (node.decide(equal(matrix.shape()[0], 0))) return zeros_tensor(int32, {columns});
  Tensor keys = matrix;
  while (node.decide(less(1, keys.shape()[0]))) {
    const Tensor ranks = dense_ranks(node, keys);
    keys = ir::map({ceil_div(ranks.shape()[0], 2), columns}, [&](const Indices& at) {
      const auto rank = [&](int which) {
        return cast(int64, load_or_zero(ranks, {(at[0] * 2) + which, at[1]}));
      };
      return (rank(0) * cast(int64, columns + 1)) + rank(1);
    });
  }
  return ir::map({columns}, [&](const Indices& at) { return keys({0, at[0]}); });
}

Tensor scatter_by_sorting(NodeContext& node, Reducer reducer, const Expr& size, const Tensor& positions,
                          const Tensor& updates) {
  constexpr int64_t kWays = 16;
  const Expr& count = updates.size();
  const Expr identity = ir::identity_of(reducer, updates.type());
  const Sorted all = sorted(node, ir::reshape(positions, {1, count}), false);
  const Tensor places = flattened(all.keys);
  // Each element of `totals` reduces those of the next `covered` updates that go to the same place as its
  // own.
  Tensor totals =
      ir::map({count}, [&](const Indices& at) { return updates({to_index(all.origins({0, at[0]}))}); });
  for (int64_t covered = 1; needs_another_pass(node, covered, count); covered *= kWays) {
    const int64_t ways = std::min(kWays, (int64_t{1} << 30) / covered);
    totals = ir::reduce(reducer, {count}, {ways}, [&](const Indices& at, const Indices& way) {
      const Expr other = at[0] + (way[0] * covered);
      return select(less(other, count) && equal(places({other}), places(at)), totals({other}), identity);
    });
  }
  const Tensor firsts = ir::scatter(Reducer::min, size, places, column_numbers({count}));
  return ir::map({size}, [&](const Indices& at) {
    return select(equal(firsts(at), INT32_MAX), identity, totals({to_index(firsts(at))}));
  });
}

}  // namespace pumice::onnx::ops
