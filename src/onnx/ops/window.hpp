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

  /// The number of input elements that the dilated window spans, from its first tap to its last, inclusive.
  [[nodiscard]] Expr reach() const { return ((kernel - 1) * dilation) + 1; }
  /// The input index that element `tap` of the window reads for the output index `position`. The result may
  /// lie in the padding, outside the input.
  [[nodiscard]] Expr source(const Expr& position, const Expr& tap) const {
    return (position * stride) + (tap * dilation) - pad_before;
  }
};

/// What to do if a window is longer than the padded input, by less than one stride. ONNX's formula for the
/// output size then gives 0, which is `refused` as an error. ONNX Runtime's pooling operators round that
/// formula toward zero and so get one output, whose window is `clipped` to the input.
enum class Overhang : uint8_t { refused, clipped };

class Window {
 public:
  /// The window of a convolution or pooling. `input` and `kernel` hold the sizes of the spatial axes only.
  /// Strides, dilations and padding come from the node's attributes.
  static Window sliding(NodeContext& node, const Shape& input, const Shape& kernel,
                        Overhang overhang = Overhang::refused);
  /// The window of ConvTranspose, which slides over the output instead of the input. So `source` takes an
  /// input position and gives an output index.
  static Window transposed(NodeContext& node, const Shape& input, const Shape& kernel);

  [[nodiscard]] const std::vector<WindowAxis>& axes() const { return axes_; }
  [[nodiscard]] Shape output() const;
  [[nodiscard]] Indices source(const Indices& position, const Indices& tap) const;
  /// The element of `x` that `tap` of the window reads for the output `position`, or `padding` if that lies
  /// outside `x`. `leading` holds the indices of the batch and the channel.
  [[nodiscard]] Expr load(const Tensor& x, const Indices& leading, const Indices& position,
                          const Indices& tap, const Expr& padding) const;
  /// The inverse of `source`. Returns the window position from which `tap` reaches the index `target`, and a
  /// condition that says whether such a position exists and lies within `extents`.
  [[nodiscard]] std::pair<Indices, Expr> position_of(const Indices& target, const Indices& tap,
                                                     const Shape& extents) const;
  /// Whether spatial indices lie within the input.
  [[nodiscard]] Expr contains(const Indices& indices) const;

 private:
  Window(NodeContext& node, const Shape& input, const Shape& kernel);

  std::vector<WindowAxis> axes_;
};

/// Adds the attributes that describe a window (auto_pad, dilations, pads and strides) to an operator's `own`.
std::vector<AttributeRule> window_attributes(std::vector<AttributeRule> own);

}  // namespace pumice::onnx::ops
