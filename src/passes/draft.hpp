// A kernel while fusion grows it, from the tensor that it stores back towards its operands.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "passes/attention.hpp"

namespace pumice::passes {

/// Where in a kernel a load stands, from the least to the most often run.
enum class Place : uint8_t { value, row_stage, reduction, factor };

/// A load that a draft needs, in the draft's axes.
struct Need {
  Expr load;
  Place place;
  /// If the draft reads each element of the loaded tensor for exactly one of its own: the output's indices
  /// as expressions of the loaded tensor's axes.
  std::optional<ir::Indices> inverse;
};

/// The output's axes are numbered from 0, and those of the anchor after them. Each step notes what
/// replaces a load and returns the loads that this brings in; only `finish` rewrites anything.
class Draft {
 public:
  explicit Draft(Tensor stored);

  /// The need for the output itself, with which a draft starts.
  [[nodiscard]] Need first_need() const;

  /// For a Map or a Reshape.
  std::vector<Need> take_inline(const Need& need);

  /// Whether a reduction may become the loop nest of this kernel.
  [[nodiscard]] bool can_anchor(const Need& need) const;
  std::vector<Need> take_anchor(const Need& need);
  /// The same for a Contract that is the end of this attention.
  std::vector<Need> take_attention(const Need& need, const FoundAttention& found);

  /// Whether a reduction runs along the rows that this kernel writes.
  [[nodiscard]] bool can_stage(const Need& need) const { return row_axes_for(need).has_value(); }
  std::vector<Need> take_stage(const Need& need);

  /// Whether the kernel stays within its limits if it computes `tensor` rather than loading it.
  [[nodiscard]] bool has_room_for(const Tensor& tensor, size_t most_buffers) const;
  [[nodiscard]] bool has_room_for(const Attention& attention, size_t most_buffers) const;
  /// Whether the anchor's loops visit elements of `tensor` more than once, as overlapping windows do.
  [[nodiscard]] bool revisits(const Tensor& tensor) const;

  [[nodiscard]] Kernel finish() const;

 private:
  struct Anchor {
    ir::Indices outer;
    ir::Indices output_index;
    std::optional<ir::Factors> factors;
    std::optional<Attention> attention;
  };

  [[nodiscard]] std::optional<ir::Indices> row_axes_for(const Need& need) const;
  /// Returns the axes that stand for those of the reduction's definition.
  ir::Indices start_anchor(const Need& need, const ir::Shape& extents);
  void note_fused(const Tensor& tensor);
  void replace(const Need& need, const Expr& replacement);
  Expr add_stage(const Need& need, ir::Reducer reducer, const Expr& body);
  std::vector<Need> needs_of(const Expr& expression, Place place);

  Tensor stored_;
  /// The same, or of an Append the new slices.
  Tensor output_;
  std::unordered_map<Expr, Expr> replacements_;
  /// The loads that nothing has replaced, by the tensor that they read.
  std::unordered_map<Tensor, std::unordered_set<Expr>> loaded_;
  size_t node_count_ = 0;
  std::optional<Anchor> anchor_;
  ir::Indices inner_;
  /// In the order found, which is the reverse of the order to run them in.
  std::vector<Stage> stages_;
  std::vector<Tensor> fused_;
  std::vector<std::string> origins_;
};

}  // namespace pumice::passes
