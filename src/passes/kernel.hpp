// A kernel is a loop nest that writes one stored tensor. Fusion makes kernels, and all later stages work on
// them.
#pragma once

#include <unordered_set>
#include <variant>

#include "expr/walk.hpp"
#include "ir/builder.hpp"

namespace pumice::passes {

using ir::Expr;
using ir::Tensor;

/// Combines `term` over all the kernel's inner axes.
struct Reduction {
  ir::Reducer reducer;
  Expr term;
  /// The variable through which later reductions, and the kernel's value, read the result.
  Expr result;
};

/// Runs its reductions one after another. An elementwise kernel has none, and a softmax has two.
struct Loops {
  std::vector<Reduction> reductions;
};

/// Lets a matmul's epilogue combine neighbouring columns; see schedule/column_groups.hpp.
struct ColumnGroups {
  static constexpr int kSize = 4;
  /// The variables through which the kernel's value reads the sums of all columns in its own column's group.
  std::vector<Expr> sums;
  /// Only this many columns at the start of each group store a result.
  int stored;
};

/// The sum of `a * b` over the inner axes: a matmul or a convolution. The operands are kept apart so that
/// they can be tiled. Weights are usually `b`.
struct Contraction {
  Expr a;
  Expr b;
  /// The variable through which the kernel's value reads the sum.
  Expr result;
  /// Only the scheduler sets this.
  std::optional<ColumnGroups> groups{};
};

/// softmax(score(query . key)) . value, where the kernel's only inner axis counts the keys.
struct Attention {
  /// The axes along which a query and a key are multiplied. They are neither outer nor inner axes of the
  /// kernel.
  ir::Indices head_axes;
  Expr query;
  Expr key;
  /// The variable through which `score` reads the dot product of a query and a key.
  Expr dot;
  /// The input of the softmax: `dot` with any scale, bias, cap and mask.
  Expr score;
  Expr value;
  /// The variable through which the kernel's value reads the weighted mean of the values.
  Expr result;

  /// A plain softmax gives NaN for a query whose scores are all minus infinity. Models often ask for zeros
  /// instead.
  enum class ZeroRows : uint8_t { never, if_all_masked, if_nan } zero_rows = ZeroRows::never;
  /// The outer axes that count batches and heads, and those that count a value's columns, as in `Expr::axes`.
  /// All other outer axes count queries. They are recorded once, because inlining a broadcast operand later
  /// can remove an axis from the expressions, and its role could then no longer be told from them.
  uint64_t batch_axes = 0;
  uint64_t column_axes = 0;
};

/// Combines the kernel's value atomically with what the output already holds. An index out of range is
/// skipped.
struct Scatter {
  ir::Reducer reducer;
};

using Body = std::variant<Loops, Contraction, Attention, Scatter>;

/// Marks the first half of a split reduction, which computes partial results; see schedule/split.hpp.
struct Split {
  /// The outer axis that counts the splits.
  Expr axis;
  /// The number of iterations in each split. The inner axes are flattened into one index i, and split s takes
  /// `s * length <= i < (s + 1) * length`.
  Expr length;
};

/// For each point of the outer axes, runs the body and then stores `value` at `output_index`. If that index
/// uses inner axes too, as in a softmax, the store loops over them as well. Every load in a kernel reads a
/// stored tensor.
struct Kernel {
  /// Axis expressions, outermost first. Axes of extent 1 are left out.
  ir::Indices outer;
  ir::Indices inner;
  Body body = Loops{};

  Tensor output;
  ir::Indices output_index;
  /// For a Contraction or Attention, this is the epilogue.
  Expr value;

  /// The axis along which one invocation handles several neighbouring elements. `choose_layouts` sets it.
  std::optional<Expr> vector_axis;
  /// The narrowest type to which a Contraction or Attention may round its operands. `choose_types` sets it.
  ElementType operand_type = ElementType::float32;
  /// Whether short runs of its float16 products may be added up in float16. If so, the kernel has a binding
  /// to spare for an overflow flag. `choose_types` sets it.
  bool may_narrow_sums = false;

  /// Only the scheduler sets this.
  std::optional<Split> split;
  /// A short axis that is neither outer nor inner, with which a kernel stores several of its reductions: the
  /// store is repeated for each of its values. Only the scheduler sets this.
  std::optional<Expr> store_axis;
  /// A kernel that each workgroup runs first, keeping its result in shared memory. It has axes of its own.
  /// Its rows, up to four, are outer axes, and all others are inner axes. Only the scheduler sets this.
  std::shared_ptr<const Kernel> prologue;

  /// The tensors whose definitions were fused into this kernel.
  std::vector<Tensor> fused;
  /// The names of the model's nodes that made those tensors.
  std::vector<std::string> origins;

  /// Returns null if the body is of another kind.
  template <class Kind>
  [[nodiscard]] const Kind* as() const {
    return std::get_if<Kind>(&body);
  }
  template <class Kind>
  [[nodiscard]] Kind* as() {
    return std::get_if<Kind>(&body);
  }
};

// ---- Traversal. One function in kernel.cpp lists a kernel's expressions, and all of these use it. ----

/// The expressions of the body, then the value and the output index. The prologue's are not among them, since
/// it has its own axes.
std::vector<Expr> expressions_of(const Kernel& kernel);
std::vector<Expr> expressions_of(const Body& body);
/// Replaces each of those expressions.
void rewrite_all(Kernel& kernel, expr::Rewriter& rewrite);
void rewrite_all(Body& body, expr::Rewriter& rewrite);
/// Every load from device memory. That includes the prologue's loads, but not the loads of the prologue's
/// result.
std::vector<Expr> loads_of(const Kernel& kernel);
/// The tensors that these loads read.
std::unordered_set<Tensor> tensors_in(const std::vector<Expr>& loads);

// ---- Questions about a kernel ----

/// Whether the body is Loops without any reduction.
bool is_elementwise(const Kernel& kernel);
/// Whether the store loops over the inner axes too, as in a softmax or a norm.
bool stores_rows(const Kernel& kernel);
/// The reductions of Loops, or the one sum that a Contraction stands for. Other bodies give none.
std::vector<Reduction> reductions_of(const Kernel& kernel);
/// The variables through which the kernel's value can read what the body computed.
std::vector<Expr> results_of(const Body& body);
/// Null unless the kernel is a Contraction whose epilogue combines neighbouring columns.
const ColumnGroups* column_groups_of(const Kernel& kernel);
/// The loads in A and B of a Contraction, or in the queries, keys and values of Attention.
std::vector<Expr> operand_loads(const Kernel& kernel);
/// Whether the kernel is a Contraction of signed int8 values, summed in int32.
bool multiplies_int8(const Kernel& kernel);
/// The condition under which Attention gives zeros for a query whose weights add up to `total`.
Expr is_zero_row(const Kernel& kernel, const Expr& total);

/// The outer axes of a matmul, by their roles. Only A depends on the `m` axes, only B on the `n` axes, and
/// both on the batch axes.
struct MatmulAxes {
  ir::Indices batch;
  ir::Indices m;
  ir::Indices n;
};

/// Returns nothing unless the kernel is a Contraction that gains from tiling: its operands are floats or
/// int8, and each element of A is used for several columns. A depthwise convolution is not, for example.
std::optional<MatmulAxes> as_matmul(const Kernel& kernel);
/// For Attention, `m` counts the queries and `n` the columns of a value.
MatmulAxes roles_of(const Attention& attention, const ir::Indices& outer);
/// Sets `batch_axes` and `column_axes`, from which operands depend on each outer axis.
void assign_roles(Attention& attention, const ir::Indices& outer);

// ---- Axes ----

ir::Shape extents_of(const ir::Indices& axes);
/// The product of the extents.
Expr count_of(const ir::Indices& axes);
/// An axis of extent 1 is the literal 0, so this keeps only the real axis expressions.
ir::Indices without_unit_axes(ir::Indices axes);
/// The union of `Expr::axes` over the expressions.
uint64_t axes_in(const std::vector<Expr>& expressions);
/// An axis whose number the kernel does not use yet.
Expr unused_axis(const Kernel& kernel, const Expr& extent);

// ---- Making kernels ----

/// A kernel that stores `value` at `index`, for each point of the axes.
Kernel elementwise_kernel(const Tensor& output, const ir::Indices& axes, ir::Indices index,
                          const Expr& value);
/// For a kernel `whole` that is being divided in two: the second, elementwise kernel, which stores `value` to
/// the same elements as `whole` did.
Kernel epilogue_of(const Kernel& whole, const Expr& value);
/// Records that `kernel` now also does the work of `source`, by putting the source's origins first.
void prepend_origins(Kernel& kernel, const Kernel& source);

}  // namespace pumice::passes
