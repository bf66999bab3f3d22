// The geometry of a window that slides over the spatial axes, for convolution and pooling.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

struct WindowAxis {
  Expr input;
  Expr kernel;
  int64_t stride = 1;
  int64_t dilation = 1;
  Expr pad_before = 0;
  Expr pad_after = 0;
  Expr output = 0;

  /// From the first tap to the last, both included.
  [[nodiscard]] Expr reach() const { return ((kernel - 1) * dilation) + 1; }
  /// The input index of a tap, which may lie in the padding.
  [[nodiscard]] Expr source(const Expr& position, const Expr& tap) const {
    return (position * stride) + (tap * dilation) - pad_before;
  }
};

/// What becomes of a window that is longer than the padded input, by less than a stride. ONNX's formula gives
/// it no position. ONNX Runtime's pools round that formula toward zero, and so give it one.
enum class Overhang : uint8_t { refused, clipped };

class Window {
 public:
  /// `input` and `kernel` have the spatial axes only. The rest comes from the node's attributes.
  static Window sliding(NodeContext& node, const Shape& input, const Shape& kernel,
                        Overhang overhang = Overhang::refused);
  /// For ConvTranspose, whose window slides over the output: `source` then gives an output index.
  static Window transposed(NodeContext& node, const Shape& input, const Shape& kernel);

  [[nodiscard]] const std::vector<WindowAxis>& axes() const { return axes_; }
  [[nodiscard]] Shape output() const;
  [[nodiscard]] Indices source(const Indices& position, const Indices& tap) const;
  /// The element of `x` at the `leading` indices and under this tap; `padding` outside of `x`.
  [[nodiscard]] Expr load(const Tensor& x, const Indices& leading, const Indices& position,
                          const Indices& tap, const Expr& padding) const;
  /// The reverse of `source`: the position from which this tap reaches `target`, and whether one within
  /// `extents` does.
  [[nodiscard]] std::pair<Indices, Expr> position_of(const Indices& target, const Indices& tap,
                                                     const Shape& extents) const;
  /// Whether spatial indices lie within the input.
  [[nodiscard]] Expr contains(const Indices& indices) const;

 private:
  Window(NodeContext& node, const Shape& input, const Shape& kernel);

  std::vector<WindowAxis> axes_;
};

/// An operator's own attributes, and those that place a window.
std::vector<AttributeRule> window_attributes(std::vector<AttributeRule> own);

}  // namespace pumice::onnx::ops
