// A small model that picks each row's next token on the device, so that the logits need not be downloaded.
#pragma once

#include "runtime/user_operators.hpp"

namespace pumice::generate {

/// What a sampler is compiled for. It has no kernels for the options that are not used.
struct SamplerForm {
  ElementType logits = ElementType::float32;
  int64_t vocabulary = 0;
  bool penalises = false;
  bool draws = false;
  bool has_top_k = false;
  bool has_top_p = false;
  bool has_logprobs = false;

  auto operator<=>(const SamplerForm&) const = default;
};

// The sampler's inputs.

/// [rows, vocabulary].
inline constexpr const char* kSamplerLogits = "sampler.logits";
/// float32, in the order of `SamplerSetting`. Only if the form penalises or draws.
inline constexpr const char* kSamplerSettings = "sampler.settings";
enum class SamplerSetting : uint8_t { repetition_penalty, temperature, top_k, top_p, log_min_p, count };
/// uint32 [rows]. Only if the form draws.
inline constexpr const char* kSamplerSeeds = "sampler.seeds";
/// Booleans [rows, vocabulary] that mark the tokens in each row's text. Only if the form penalises.
inline constexpr const char* kSamplerSeen = "sampler.seen";

// The outputs that stay on the device for the next step.

/// The tokens as the decoder takes them, [rows, 1].
inline constexpr const char* kSamplerNextIds = "sampler.next_ids";
inline constexpr const char* kSamplerNextSeen = "sampler.next_seen";

/// The model's other outputs are the int64 tokens [rows], and then their float32 log-probabilities if the
/// form has those.
runtime::ModelWithOperators token_sampler(const SamplerForm& form, ElementType ids);

}  // namespace pumice::generate
