// The inputs of a decoder that stay the same in every step: the caller's feeds, and an encoder's outputs.
#pragma once

#include <pumice/generate.hpp>

#include "generate/decoder.hpp"

namespace pumice::generate {

class Conditioning {
 public:
  /// Checks and copies the options' feeds, for a batch of so many rows.
  Conditioning(Decoder& decoder, const GenerateOptions& options, size_t rows);

  /// Runs the encoder for one row, and returns a state with all that row's inputs. Large ones are on the
  /// device, so that no step uploads them.
  RunState state_for(size_t row, const RunOptions& options);
  /// The inputs that those states hold. The value is true if the input has an axis for the batch.
  [[nodiscard]] const std::map<std::string, bool>& inputs() const { return inputs_; }

  /// Whether a cache that was computed with one is valid with the other.
  [[nodiscard]] bool is_same_as(const Conditioning& other) const;

 private:
  void link_encoder(Decoder& decoder);
  /// Returns whether the input has an axis for the batch.
  bool check_feed(const ValueInfo& input, const Value& value) const;
  [[nodiscard]] Value feed_for(const ValueInfo& input, size_t row) const;

  size_t rows_;
  Feeds feeds_;
  std::optional<vk::Device> device_;
  std::optional<Session> encoder_;
  /// The declarations of the fed inputs.
  std::vector<ValueInfo> fed_to_decoder_;
  std::vector<ValueInfo> fed_to_encoder_;
  std::map<std::string, std::string> encoder_links_;
  std::map<std::string, bool> inputs_;
};

}  // namespace pumice::generate
