#include "passes/few_queries.hpp"

#include <algorithm>
#include <bit>

namespace pumice::passes {
namespace {

using expr::Op;

/// Enough to occupy a large device, but few, since each workgroup of the next product may merge them.
int parts_for(const Expr& queries) {
  constexpr int64_t kWorkgroups = 128;
  const int64_t wanted = kWorkgroups / std::max<int64_t>(expr::example_value(queries), 1);
  return static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(wanted, 2, 8)));
}

Kernel in_parts(Kernel kernel) {
  Attention& attention = kernel.attention.value();
  const ProductAxes axes = roles_of(attention, kernel.outer);
  ir::Indices index = ir::joined({axes.batch, axes.rows});
  attention.parts = parts_for(expr::product(extents_of(index)));
  index.push_back(kernel.outer.emplace_back(expr::axis(expr::kMostAxes - 1, attention.parts)));

  ir::Shape shape = extents_of(index);
  shape.push_back(expr::round_up(expr::product(extents_of(axes.columns)), 4) + Attention::kStatistics);
  index.push_back(ir::flatten(axes.columns, extents_of(axes.columns)));
  kernel.output = Tensor(ElementType::float32, shape, ir::Interim{kernel.output.digest()});
  kernel.output_index = index;
  kernel.value = kernel.stages.front().result;
  return kernel;
}

Kernel merging(const Kernel& whole, const Kernel& parts) {
  const Attention& attention = parts.attention.value();
  const auto found = [&](int part, const Expr& column) {
    ir::Indices at = parts.output_index;
    at[at.size() - 2] = part;
    at.back() = column;
    return parts.output(at);
  };
  const Expr statistics = parts.output.shape().back() - Attention::kStatistics;
  Expr largest = found(0, statistics);
  for (int part = 1; part < attention.parts; ++part) largest = expr::max(largest, found(part, statistics));
  const auto merged = [&](const Expr& column) {
    Expr sum = expr::literal(ElementType::float32, 0);
    for (int part = 0; part < attention.parts; ++part)
      sum = sum + (expr::apply(Op::exp, {found(part, statistics) - largest}) * found(part, column));
    return sum;
  };

  const Expr total = merged(statistics + 1);
  const Expr mean = expr::select(is_zero_row(whole, total), 0, merged(parts.output_index.back()) / total);
  const Expr& result = whole.stages.front().result;
  return epilogue_of(whole, expr::substitute(whole.value, result, expr::cast(result.type(), mean)));
}

}  // namespace

bool has_few_queries(const ProductAxes& attention) {
  constexpr int64_t kFewestForATile = 8;
  return expr::product(extents_of(attention.rows)).bounds().high < kFewestForATile;
}

void split_attention_of_few_queries(std::vector<Kernel>& kernels) {
  std::vector<Kernel> split;
  for (Kernel& kernel : kernels) {
    if (kernel.attention && has_few_queries(roles_of(*kernel.attention, kernel.outer))) {
      split.push_back(in_parts(kernel));
      kernel = merging(kernel, split.back());
    }
    split.push_back(std::move(kernel));
  }
  kernels = std::move(split);
}

}  // namespace pumice::passes
