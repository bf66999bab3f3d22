// A session's model as the generation loop runs it. It is made once for each session.
#pragma once

#include <mutex>

#include "generate/length_rules.hpp"
#include "generate/token_sampler.hpp"
#include "runtime/session_access.hpp"

namespace pumice::generate {

/// Safe to use from several threads.
class Decoder {
 public:
  /// Throws UnsupportedError if the model is not a decoder with a past.
  static std::shared_ptr<Decoder> of(const Session& session);
  explicit Decoder(const Session& session);

  [[nodiscard]] const DecoderInterface& names() const { return names_; }
  [[nodiscard]] const LengthRules& rules() const { return rules_; }
  /// Runs the model of edited_model.hpp.
  [[nodiscard]] Session& session() { return session_; }
  Session& sampler(const SamplerForm& form);

  /// Puts the empty caches and the states of zeros into `state`.
  void begin_text(RunState& state) const;
  /// How many tokens one run should prefill, if the text will be so long after the last chunk.
  [[nodiscard]] int64_t chunk_for(int64_t length) const;
  /// The inputs that give the mask and the positions of `count` new tokens, after each row's `past` tokens.
  [[nodiscard]] Feeds position_feeds(std::span<const int64_t> past, int64_t count) const;
  /// For a RunState: where the outputs of the decoder and the sampler go.
  [[nodiscard]] std::map<std::string, std::string> links(bool is_first_run) const;

 private:
  DecoderInterface names_;
  LengthRules rules_;
  Session session_;
  /// One for each carried input. Uploading these for each text would make the session's pool drop its idle
  /// buffers, and prefill could then never replay a recording.
  std::vector<runtime::HeldValue> initial_values_;
  std::mutex samplers_mutex_;
  std::map<SamplerForm, Session> samplers_;
};

}  // namespace pumice::generate
