// Reads the genai_config.json that onnxruntime-genai's builder writes beside a model.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace pumice::generate {

struct GenaiConfig {
  /// From a role, such as "input_ids" or "past_key_names", to the name that the model has for it. In a name,
  /// "%d" stands for the number of a layer.
  using Names = std::map<std::string, std::string>;

  Names decoder_inputs;
  Names decoder_outputs;
  Names encoder_outputs;
  std::optional<int64_t> head_size;
  /// For some providers the builder puts LongRoPE's tables for short and for long texts into one, and leaves
  /// the choice to the provider. This is the row at which those for long texts begin.
  std::optional<int64_t> long_rope_row;
};

/// Returns an empty configuration if `folder` is empty or has no such file. Throws ModelError if the file
/// cannot be read.
GenaiConfig read_genai_config(const std::filesystem::path& folder);

}  // namespace pumice::generate
