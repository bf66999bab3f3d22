// What fusion makes: loop nests that each write one stored tensor.
#pragma once

#include <unordered_set>

#include "expr/walk.hpp"
#include "ir/builder.hpp"

namespace pumice::passes {

using ir::Expr;
using ir::Tensor;

/// One reduction over a kernel's inner axes.
struct Stage {
  ir::Reducer reducer;
  Expr body;
  /// The variable by which later stages and the kernel's value refer to the result.
  Expr result;
};

/// The mean of `value` over the keys, which are a kernel's one inner axis, weighed by the softmax of `score`.
struct Attention {
  ir::Indices depth;
  /// A query and a key.
  ir::Factors factors;
  /// The variable by which `score` refers to their product, summed over the depth.
  Expr product;
  Expr score;
  Expr value;
  /// Which rows give zeros rather than NaN: those whose scores are all minus infinity, or any that would.
  enum class Zeroes : uint8_t { none, masked, nan } zeroes = Zeroes::none;
  /// Above 1, the last outer axis shares the keys out into so many parts. The kernel then stores no mean, but
  /// for each part the weighted sums, and in the `kStatistics` columns after them its largest score and its
  /// weights' total.
  int parts = 1;
  /// Bits of outer axes, from `assign_roles`; the others are rows. They are kept, since an operand that turns
  /// out to be a broadcast no longer shows them.
  uint64_t batch_axes = 0;
  uint64_t column_axes = 0;

  static constexpr int kStatistics = 4;
};

/// For each point of the outer axes, runs the stages in order and then stores `value` at `output_index`.
/// Where that index uses the inner axes too, as in softmax, the store runs over them as well.
/// Every load that is left reads a stored tensor.
struct Kernel {
  /// Axis expressions, outermost first. Those of extent 1 are left out.
  ir::Indices outer;
  ir::Indices inner;
  std::vector<Stage> stages;
  /// Present if the only stage is a Contract: the two factors of its body.
  std::optional<ir::Factors> factors;
  /// Present if the only stage is this, rather than the plain sum of its body, which is the value.
  std::optional<Attention> attention;

  Tensor output;
  ir::Indices output_index;
  Expr value;

  /// If set, the value is combined atomically with what the output holds, and an index out of range is
  /// skipped.
  std::optional<ir::Reducer> accumulates;

  /// The axis along which an invocation handles several neighbours at once. Layout sets it.
  std::optional<Expr> vector_axis;
  /// Whether the factors are rounded to float16 before they are multiplied. `choose_types` sets it.
  bool multiplies_halves = false;
  /// What each workgroup runs first, into shared memory. It has only inner axes, and stores whole vectors.
  std::shared_ptr<const Kernel> prologue;
  /// The tensors whose definitions went into it.
  std::vector<Tensor> fused;
  /// The model's nodes that made them.
  std::vector<std::string> origins;
};

ir::Shape extents_of(const ir::Indices& axes);
ir::Indices without_unit_axes(ir::Indices axes);
/// The union of `Expr::axes`.
uint64_t axes_in(const std::vector<Expr>& expressions);
std::vector<Expr> expressions_of(const Attention& attention);
Attention rewritten(Attention attention, expr::Rewriter& rewrite);
void rewrite_all(Kernel& kernel, expr::Rewriter& rewrite);
/// For a kernel that takes over the work of `source`.
void put_origins_before(Kernel& kernel, const Kernel& source);
/// Whether attention gives zeros for a row whose weights have this total.
Expr is_zero_row(const Kernel& kernel, const Expr& total);
/// The loads of the stages, then those of the value.
std::vector<Expr> loads_of(const Kernel& kernel);
/// Those of the factors of a Contract, or of the queries, keys and values of attention.
std::vector<Expr> multiplied_loads(const Kernel& kernel);
/// What those loads read.
std::unordered_set<Tensor> tensors_in(const std::vector<Expr>& loads);
/// A kernel without stages that stores `value` at `index`, for each point of the axes.
Kernel writing(const Tensor& output, const ir::Indices& axes, ir::Indices index, const Expr& value);
/// A kernel without stages that stores `value` where `whole` does, as the second half of it.
Kernel epilogue_of(const Kernel& whole, const Expr& value);
/// Whether it is a Contract of signed bytes.
bool multiplies_bytes(const Kernel& kernel);

/// The outer axes of a matrix product, by which factor depends on them.
struct ProductAxes {
  ir::Indices batch;
  ir::Indices rows;
  ir::Indices columns;
};

/// Nothing unless tiling pays: the factors are floats or bytes, and several columns share each left element.
/// A depthwise convolution is a plain reduction.
std::optional<ProductAxes> as_matrix_product(const Kernel& kernel);
/// The rows are the queries, and the columns those of the values.
ProductAxes roles_of(const Attention& attention, const ir::Indices& outer);
/// By which operands use each of the outer axes.
void assign_roles(Attention& attention, const ir::Indices& outer);

}  // namespace pumice::passes
