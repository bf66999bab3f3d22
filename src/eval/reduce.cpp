#include "eval/reduce.hpp"

#include <algorithm>
#include <array>

#include "ir/graph.hpp"
#include "support/element_type.hpp"
#include "support/limits.hpp"

namespace pumice::eval {
namespace {

using expr::Scalar;

Loops reduction_loops(const ir::Shape& extents, size_t rank, const Bindings& bindings) {
  return loops_over(ir::evaluate(extents, bindings.symbols), rank);
}

/// For each iteration of the loop nest `loops`, the row-major position in a tensor of `shape` that it
/// indexes. Axes that have no loop are taken to be 0.
std::vector<int64_t> positions_of(const Loops& loops, std::span<const int64_t> shape) {
  std::vector<int64_t> positions{0};
  for (const Loop& loop : loops) {
    const int64_t stride = element_count(shape.subspan(loop.axis + 1));
    std::vector<int64_t> finer;
    for (const int64_t outer : positions) {
      for (int64_t index = 0; index < loop.extent; ++index) finer.push_back(outer + (index * stride));
    }
    positions = std::move(finer);
  }
  return positions;
}

double dot(const Scalar* left, const Scalar* right, int64_t length) {
  // Four independent accumulators let the CPU overlap the additions.
  std::array<double, 4> sums{};
  int64_t index = 0;
  for (; index + 4 <= length; index += 4) {
    sums[0] += left[index].real * right[index].real;
    sums[1] += left[index + 1].real * right[index + 1].real;
    sums[2] += left[index + 2].real * right[index + 2].real;
    sums[3] += left[index + 3].real * right[index + 3].real;
  }
  for (; index < length; ++index) sums[0] += left[index].real * right[index].real;
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/// The output axes of a contraction, grouped as those of a batched matmul: batch, rows (M) and columns (N).
struct MatmulLoops {
  Loops batch;
  Loops rows;
  Loops columns;
};

MatmulLoops classify(const ir::Contract& contraction, std::span<const int64_t> shape) {
  MatmulLoops loops;
  for (const Loop& loop : loops_over(shape)) {
    const auto uses = [&](const expr::Expr& operand) { return ((operand.axes() >> loop.axis) & 1U) != 0; };
    if (!uses(contraction.right)) {
      loops.rows.push_back(loop);
    } else {
      (uses(contraction.left) ? loops.batch : loops.columns).push_back(loop);
    }
  }
  return loops;
}

}  // namespace

std::vector<Scalar> reduce(const ir::Reduce& reduction, std::span<const int64_t> shape,
                           const Bindings& bindings) {
  const expr::Type type = is_float(reduction.body.type()) ? ElementType::float64 : reduction.body.type();
  const auto combine = [&](std::span<Scalar> into, const Scalar* others) {
    expr::compute(ir::operation_of(reduction.reducer), type, type,
                  std::array<const Scalar*, 2>{into.data(), others}, into);
  };
  std::vector<Scalar> totals(element_count(shape), ir::identity_of(reduction.reducer, type).payload());
  std::vector<Scalar> block;
  // The reduced axes are the outermost loops. So a block of values either covers a contiguous part of
  // `totals`, or holds several consecutive runs that each cover all of `totals`. Such runs are first combined
  // with each other, pairwise.
  const Loops loops = reduction_loops(reduction.extents, shape.size(), bindings) + loops_over(shape);
  sweep(reduction.body, loops, bindings, [&](int64_t start, std::span<const Scalar> values) {
    const size_t width = std::min(values.size(), totals.size());
    block.assign(values.begin(), values.end());
    for (size_t copies = values.size() / width; copies > 1; copies -= copies / 2) {
      combine(std::span(block).first(copies / 2 * width), &block[(copies - (copies / 2)) * width]);
    }
    combine(std::span(totals).subspan(start % totals.size(), width), block.data());
  });
  return totals;
}

std::vector<Scalar> scatter(const ir::Scatter& scatter, int64_t size, const Bindings& bindings) {
  const Value& positions = bindings.tensors.at(scatter.positions);
  const ir::Tensor& updates = scatter.updates;
  const expr::Type type = is_float(updates.type()) ? ElementType::float64 : updates.type();
  std::vector<Scalar> totals(size, ir::identity_of(scatter.reducer, type).payload());
  const auto combine = [&](int64_t start, std::span<const Scalar> values) {
    for (const Scalar& value : values) {
      const int64_t position = element_as_int(positions, start++);
      if (position < 0 || position >= size) continue;
      expr::compute(ir::operation_of(scatter.reducer), type, type,
                    std::array<const Scalar*, 2>{&totals[position], &value}, {&totals[position], 1});
    }
  };
  sweep(updates(ir::axes_of(updates.shape())), loops_over(positions.shape()), bindings, combine);
  return totals;
}

std::vector<Scalar> contract(const ir::Contract& contraction, std::span<const int64_t> shape,
                             const Bindings& bindings) {
  std::vector<Scalar> totals(element_count(shape), Scalar{.real = 0});
  if (totals.empty()) return totals;
  const MatmulLoops loops = classify(contraction, shape);
  const Loops summed = reduction_loops(contraction.extents, shape.size(), bindings);
  const int64_t k_size = point_count(summed);

  // The right operand is usually the weights, and is evaluated into memory as a whole. The left operand is
  // evaluated a few rows at a time, because for a convolution it is many times larger than the input image.
  const Loops right_loops = loops.batch + loops.columns + summed;
  if (std::max(k_size, point_count(right_loops)) > kMostHostElements) throw std::bad_alloc();
  std::vector<Scalar> right(point_count(right_loops));
  sweep(contraction.right, right_loops, bindings,
        [&](int64_t start, std::span<const Scalar> values) { std::ranges::copy(values, &right[start]); });

  const std::vector<int64_t> row_positions = positions_of(loops.batch + loops.rows, shape);
  const std::vector<int64_t> column_positions = positions_of(loops.columns, shape);
  const int64_t rows = point_count(loops.rows);
  const int64_t columns = std::ssize(column_positions);
  const auto multiply_rows = [&](int64_t start, std::span<const Scalar> left) {
    const int64_t first = start / k_size;
    const int64_t end = first + (std::ssize(left) / k_size);
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = first; row < end; ++row) {
        totals[row_positions[row] + column_positions[column]].real =
            dot(&left[(row - first) * k_size], &right[((row / rows * columns) + column) * k_size], k_size);
      }
    }
  };
  constexpr int64_t kRowsAtOnce = 8;
  sweep(contraction.left, loops.batch + loops.rows + summed, bindings, multiply_rows,
        std::max(kBlockSize, kRowsAtOnce * k_size));
  return totals;
}

}  // namespace pumice::eval
