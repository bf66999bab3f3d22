// Edits a copy of a decoder, so that a run takes and gives no more than generation needs.
#pragma once

#include "generate/decoder_interface.hpp"

namespace pumice::generate {

// These int64 inputs take the place of the mask, which would grow with every step.

/// A scalar.
inline constexpr const char* kMaskWidth = "mask.width";
/// [rows, 1]: how many zeros each row begins with.
inline constexpr const char* kMaskPadding = "mask.padding";

/// The result's only outputs are the carried ones and `kSamplerLogits`, which has the logits of each row's
/// last position. The compiler then computes those of no other position.
onnx::Model model_for_generation(onnx::Model model, const DecoderInterface& names);

/// A tensor of any numeric type, from small integers.
Value integer_tensor(ElementType type, std::vector<int64_t> shape, std::span<const int64_t> elements);

}  // namespace pumice::generate
