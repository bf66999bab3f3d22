// Finds out what each input and output of a decoder is for.
#pragma once

#include "generate/genai_config.hpp"
#include "onnx/model.hpp"

namespace pumice::generate {

/// An input that the previous run's output supplies: a KV cache, or a convolution's or a recurrence's state.
struct CarriedInput {
  std::string input;
  std::string output;
  /// What the first run gets: a cache of no positions, or a state of zeros.
  Value initial;
  size_t batch_axis = 0;
  /// A merged model gives the encoder's keys and values only in its first run.
  bool is_written_once = false;
};

struct DecoderInterface {
  ValueInfo ids;
  std::optional<ValueInfo> mask;
  std::optional<ValueInfo> position_ids;
  std::optional<ValueInfo> cache_position;
  std::optional<ValueInfo> use_cache_branch;
  std::optional<ValueInfo> logits_to_keep;
  ValueInfo logits;
  std::vector<CarriedInput> carried;
  /// For each input that an encoder could supply, the names that the encoder's output may have.
  std::map<std::string, std::vector<std::string>> encoder_outputs;
  /// As in `GenaiConfig`.
  std::optional<int64_t> long_rope_row;
};

/// Takes the names from the configuration where the model has them, and otherwise those that optimum and
/// onnxruntime-genai write. Throws UnsupportedError if the graph is not a decoder with a past.
DecoderInterface interface_of(const onnx::Graph& graph, const GenaiConfig& config);

}  // namespace pumice::generate
