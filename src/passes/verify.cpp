#include "passes/verify.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "support/element_type.hpp"

namespace pumice::passes {
namespace {

using expr::Op;

void verify_expression(const Expr& expression, uint64_t defined_axes,
                       const std::vector<Expr>& defined_variables) {
  ensure((expression.axes() & ~defined_axes) == 0, "an expression uses only the axes of the loops around it");
  for (const Expr& node : expr::nodes_of(expression)) {
    if (node.op() == Op::variable)
      ensure(std::ranges::count(defined_variables, node) > 0, "a variable is computed before it is used");
    if (node.op() == Op::load)
      ensure(node.operands().size() == Tensor::read_by(node).rank(), "a load has one index for each axis");
  }
}

void verify_body(const Kernel& kernel, uint64_t axes) {
  if (const auto* attention = kernel.as<Attention>()) {
    ensure(kernel.inner.size() == 1, "attention has one inner axis, which counts the keys");
    const uint64_t with_head = axes | axes_in(attention->head_axes);
    verify_expression(attention->query, with_head & ~axes_in(kernel.inner), {});
    verify_expression(attention->key, with_head, {});
    verify_expression(attention->score, axes, {attention->dot});
    verify_expression(attention->value, axes, {});
  } else if (kernel.as<Scatter>() != nullptr) {
    ensure(kernel.inner.empty() && kernel.output.rank() == 1, "a scatter is elementwise, into one axis");
  }
  std::vector<Expr> results;
  for (const Reduction& reduction : reductions_of(kernel)) {
    verify_expression(reduction.term, axes, results);
    results.push_back(reduction.result);
  }
}

}  // namespace

bool is_given(const Tensor& tensor) { return tensor.as<ir::Input>() != nullptr || tensor.is_constant(); }

bool is_written(const Tensor& tensor, const std::unordered_set<Tensor>& written, const StorageMap& storage) {
  return std::ranges::all_of(storage.pieces_of(tensor),
                             [&](const Tensor& piece) { return written.contains(piece); });
}

void verify(const ir::Graph& graph) {
  for (const Tensor& tensor : ir::topological_order(ir::results_of(graph))) {
    const std::optional<ir::Reduce> reduction = ir::as_reduction(tensor);
    const size_t axis_count = tensor.rank() + (reduction ? reduction->extents.size() : 0);
    const uint64_t axes = axis_count >= expr::kMostAxes ? UINT64_MAX : (uint64_t{1} << axis_count) - 1;
    for (const Expr& expression : ir::expressions_in(tensor.definition()))
      verify_expression(expression, axes, {});
    ensure(std::ranges::all_of(tensor.shape(), &Expr::is_dimension), "a shape depends on symbols alone");
  }
}

void verify(const Kernel& kernel) {
  const ir::Indices axes = ir::joined({kernel.outer, kernel.inner});
  ensure(axes == without_unit_axes(axes) && std::cmp_equal(std::popcount(axes_in(axes)), axes.size()),
         "the loops of a kernel are distinct axes");
  verify_body(kernel, axes_in(axes));
  ensure(kernel.output_index.size() == kernel.output.rank(), "a store has one index for each axis");
  ensure(!stores_rows(kernel) || kernel.as<Loops>() != nullptr,
         "only plain loops store along their inner axes");
  const uint64_t store_axis = kernel.store_axis.value_or(0).axes();
  for (const Expr& index : kernel.output_index) verify_expression(index, axes_in(axes) | store_axis, {});
  verify_expression(kernel.value, axes_in(stores_rows(kernel) ? axes : kernel.outer) | store_axis,
                    results_of(kernel.body));
  ensure(is_float(kernel.value.type()) == is_float(kernel.output.type()),
         "a kernel's value suits its output");
  ensure(!kernel.vector_axis || std::ranges::count(axes, *kernel.vector_axis) > 0,
         "the vector axis is one of the kernel's axes");
  if (kernel.split) {
    ensure(std::ranges::count(kernel.outer, kernel.split->axis) > 0 &&
               kernel.store_axis.value_or(0).bounds().high + 1 == std::ssize(results_of(kernel.body)) &&
               kernel.output.as<ir::Scratch>() != nullptr,
           "a split kernel stores the partial results of each reduction to a scratch tensor");
  }
  if (kernel.prologue) {
    ensure(count_of(kernel.prologue->outer).as_int() && !kernel.prologue->prologue,
           "a prologue has a fixed number of rows, and no prologue");
    verify(*kernel.prologue);
  }
}

void verify(const KernelGraph& graph) {
  std::unordered_set<Tensor> written;
  for (const Kernel& kernel : graph.kernels) {
    verify(kernel);
    for (const Tensor& read : tensors_in(loads_of(kernel)))
      ensure(is_given(read) || is_written(read, written, graph.storage),
             "a kernel reads only what has been written before it");
    const bool is_new = written.insert(kernel.output).second;
    ensure(is_new == (kernel.as<Scatter>() == nullptr), "only a scatter writes to a tensor a second time");
  }
  for (const Tensor& result : graph.results) ensure(written.contains(result), "a kernel writes each result");
}

std::string quoted_origins(const Kernel& kernel) {
  std::vector<std::string> names;
  names.reserve(kernel.origins.size());
  for (const std::string& origin : kernel.origins) names.push_back(quote(origin));
  return join(names, ", ");
}

bool IndexLimit::holds(const Expr& condition) {
  if (known_to_hold_.contains(condition)) return true;
  return guards_.decide(condition) && known_to_hold_.insert(condition).second;
}

void IndexLimit::check(const ir::Graph& graph) {
  for (const Tensor& tensor : ir::topological_order(ir::results_of(graph))) {
    for (const Expr& range : ir::index_ranges(tensor)) {
      if (holds(less_equal(range, INT32_MAX))) continue;
      fail<UnsupportedError>(
          "the tensor {} of shape {} needs an index up to {}, but a GPU counts to {}; use a smaller batch or "
          "input",
          quote(tensor.origin()), ir::example_shape(tensor.shape()), expr::example_value(range), INT32_MAX);
    }
  }
}

void IndexLimit::check_stored(const Tensor& tensor, const StorageMap& storage) {
  // Padding the innermost axis to whole vectors can make a tensor four times as large. Float16 can be padded
  // to eight elements, which the bound on the bytes covers. A 64-bit element takes two words, and shaders
  // count those too.
  constexpr int64_t kMostElements = INT32_MAX / 4;
  const int64_t most_bytes = int64_t{INT32_MAX} * (bit_size(tensor.type()) == 64 ? 4 : 2);
  const Expr bytes = storage.bytes(tensor);
  if (holds(less_equal(tensor.size(), kMostElements)) && holds(less_equal(bytes, most_bytes))) return;
  fail<UnsupportedError>(
      "the {} tensor {} of shape {} takes {} bytes, but one tensor may have at most {} bytes and {} "
      "elements; use a "
      "smaller batch or input",
      tensor.type(), quote(tensor.origin()), ir::example_shape(tensor.shape()), expr::example_value(bytes),
      most_bytes, kMostElements);
}

void IndexLimit::check_dimension(const Expr& dimension, const Kernel& kernel) {
  if (holds(less_equal(INT32_MIN, dimension) && less_equal(dimension, INT32_MAX))) return;
  fail<UnsupportedError>(
      "in the nodes [{}]: a size is {}, but a GPU counts to {}; use a smaller batch or input",
      quoted_origins(kernel), expr::example_value(dimension), INT32_MAX);
}

}  // namespace pumice::passes
