// Makes up the inputs of a decoder, whose tokens, mask, positions and past must agree with each other.
#pragma once

#include "commands.hpp"
#include "generate/decoder_interface.hpp"
#include "made_up.hpp"

namespace pumice::cli {

class DecoderInputs {
 public:
  /// Nothing if the model is no decoder with a past. `given` has the shapes from files and from --shape.
  static std::optional<DecoderInputs> of(const onnx::Graph& graph, const Arguments& arguments,
                                         const InputShapes& given);

  /// The input for the token ids, or for their embeddings.
  [[nodiscard]] const std::string& tokens_input() const { return names_.ids.name; }
  /// Nothing for an input that has no part in decoding. `known` has the shapes that are settled so far.
  [[nodiscard]] std::optional<Sizes> shape_for(const ValueInfo& input, const InputShapes& known) const;
  [[nodiscard]] Value value_for(const ValueInfo& input, const Sizes& shape) const;

 private:
  DecoderInputs(const onnx::Graph& graph, generate::DecoderInterface names, std::optional<int64_t> head_size);

  void settle_lengths(const Arguments& arguments, const InputShapes& given);
  [[nodiscard]] const generate::CarriedInput* carried_as(const std::string& name) const;
  [[nodiscard]] std::optional<int64_t> past_in(const InputShapes& given) const;
  [[nodiscard]] Sizes shape_of_past(const ValueInfo& input, size_t batch_axis,
                                    const InputShapes& known) const;

  std::vector<ValueInfo> declared_;
  generate::DecoderInterface names_;
  std::optional<int64_t> head_size_;
  /// The caches that always have the length of their sliding window.
  std::map<std::string, int64_t> windows_;
  int64_t batch_ = 1;
  int64_t tokens_ = 1;
  int64_t past_ = 0;
  /// Less than `past_` where the cache has room to spare.
  int64_t first_position_ = 0;
};

}  // namespace pumice::cli
