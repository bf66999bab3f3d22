// Finds out from a decoder's graph how it treats the lengths of its rows.
#pragma once

#include "generate/decoder_interface.hpp"

namespace pumice::generate {

/// Where a row's KV cache has its padding, if the row is shorter than others in its batch.
enum class CachePadding : uint8_t {
  /// The model cannot be told of padding, so only rows of one length may share a batch.
  none,
  /// The mask hides the padding, and `position_ids` gives the true positions, as in optimum's exports.
  left,
  /// GroupQueryAttention takes each row's length from the sum of its mask.
  right,
};

struct LengthRules {
  CachePadding padding = CachePadding::none;
  /// A model with LongRoPE switches to other rotary tables once the longest text of a run is longer than
  /// this.
  std::optional<int64_t> rope_switch;
};

LengthRules length_rules_of(const onnx::Graph& graph, const DecoderInterface& decoder);

}  // namespace pumice::generate
