// One kernel while fusion grows it, from the tensor that it stores back towards that tensor's operands.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "passes/attention.hpp"

namespace pumice::passes {

/// Where in a kernel a load stands. The later the place, the more often the same element may be loaded there.
enum class Place : uint8_t {
  /// In the value that is stored.
  value,
  /// In a reduction along the row that the kernel writes, as in a softmax.
  row_reduction,
  /// In a reduction that has axes of its own, as in pooling.
  reduction,
  /// In an operand of a matmul or of attention.
  operand,
};

/// A load in the kernel so far. Fusion either replaces it by the loaded tensor's definition, or stores that
/// tensor.
struct PendingLoad {
  Expr load;
  Place place;
  /// Present if each element of the loaded tensor contributes to exactly one element of the output. It gives
  /// that output element's indices, as expressions of the loaded tensor's axes.
  std::optional<ir::Indices> inverse;
};

/// Each `fuse_` function replaces one pending load, and returns the new loads that the replacement brings in.
/// They only record the replacement; `finish` rewrites the expressions once, at the end.
///
/// The output's axes are numbered from 0. The axes of a root reduction are numbered after them.
class KernelBuilder {
 public:
  explicit KernelBuilder(Tensor stored);

  /// The load of the output itself, with which every kernel starts.
  [[nodiscard]] PendingLoad first_load() const;

  /// Inlines the definition of a Map or a Reshape.
  std::vector<PendingLoad> fuse_inline(const PendingLoad& pending);

  /// Whether the loaded reduction can be the kernel's root: its own axes become the kernel's loops, and all
  /// that has been fused so far becomes its epilogue.
  [[nodiscard]] bool can_fuse_as_root(const PendingLoad& pending) const;
  std::vector<PendingLoad> fuse_as_root(const PendingLoad& pending);
  /// Like `fuse_as_root`, for the second matmul of attention. It fuses the softmax and the first matmul too.
  std::vector<PendingLoad> fuse_attention(const PendingLoad& pending, const FoundAttention& found);

  /// Whether the loaded reduction runs along exactly the rows that this kernel writes, as the sum of a
  /// softmax does.
  [[nodiscard]] bool can_fuse_along_rows(const PendingLoad& pending) const {
    return row_axes_for(pending).has_value();
  }
  std::vector<PendingLoad> fuse_along_rows(const PendingLoad& pending);

  /// Whether the kernel stays within its limits on size and on tensors if it computes `tensor` instead of
  /// loading it.
  [[nodiscard]] bool can_take(const Tensor& tensor, size_t most_tensors) const;
  [[nodiscard]] bool can_take(const Attention& attention, size_t most_tensors) const;
  /// Whether the root's loops have more iterations than `tensor` has elements, as with overlapping windows.
  /// Inlining the tensor would then compute its elements several times.
  [[nodiscard]] bool revisits(const Tensor& tensor) const;

  [[nodiscard]] Kernel finish() const;

 private:
  struct Root {
    ir::Indices outer;
    ir::Indices output_index;
  };

  [[nodiscard]] std::optional<ir::Indices> row_axes_for(const PendingLoad& pending) const;
  /// Returns the kernel's axes that stand for the axes in the reduction's own definition.
  ir::Indices start_root(const PendingLoad& pending, const ir::Shape& extents);
  void note_fused(const Tensor& tensor);
  void replace(const PendingLoad& pending, const Expr& replacement);
  /// Replaces the load by a new variable, and returns that variable.
  Expr replace_by_result(const PendingLoad& pending);
  void add_reduction(const PendingLoad& pending, ir::Reducer reducer, const Expr& term);
  std::vector<PendingLoad> note_loads_in(const Expr& expression, Place place);

  Tensor stored_;
  /// The elements that the kernel writes. That is `stored_`, except that for an ir::Append it is only the new
  /// slices.
  Tensor output_;
  std::unordered_map<Expr, Expr> replacements_;
  /// The loads that have not been replaced, by the tensor that they read.
  std::unordered_map<Tensor, std::unordered_set<Expr>> loaded_;
  size_t node_count_ = 0;
  std::optional<Root> root_;
  ir::Indices inner_;
  Body body_ = Loops{};
  std::vector<Tensor> fused_;
  std::vector<std::string> origins_;
};

}  // namespace pumice::passes
