// Generates tokens with a decoder, whose cache, logits and sampling all stay on the device.
#pragma once

#include <pumice/session.hpp>

namespace pumice {

using TokenIds = std::vector<int64_t>;

/// The penalty applies first, then the temperature, `top_k`, `top_p` and `min_p`. Each filter also keeps the
/// tokens that tie with the last that it keeps.
struct GenerateOptions {
  /// The most tokens for each row.
  int64_t max_tokens = 256;
  /// Tokens that end a row, and are not returned.
  TokenIds stop{};
  /// Runs of generated tokens that end a row, and are not returned. A token that may begin one is held back
  /// until that is decided.
  std::vector<TokenIds> stop_sequences{};
  /// 0 takes the likeliest token. Otherwise one is drawn from the softmax of the logits divided by it.
  double temperature = 0;
  /// Draws only among so many of the likeliest tokens. 0 is no limit.
  int64_t top_k = 0;
  /// Draws only among the likeliest tokens that together have this probability.
  double top_p = 1;
  /// Draws only among the tokens that have at least this share of the likeliest token's probability.
  double min_p = 0;
  /// Divides the positive logits, and multiplies the negative ones, of the tokens in the text so far.
  double repetition_penalty = 1;
  /// Makes the draws repeatable on one device. Each row has draws of its own.
  std::optional<uint64_t> seed{};
  /// Whether to compute `Token::logprob`.
  bool logprobs = false;
  /// The most tokens of a prompt that one run takes. 0 chooses by the device's memory.
  int64_t prefill_chunk = 0;
  /// Further inputs of the decoder or the encoder, which are copied. In a batch, one with a dynamic first
  /// axis has an entry there for each row, or one for all.
  Feeds feeds{};
  /// A model that runs once for each row, on the feeds, and whose outputs the decoder attends to.
  const Session* encoder = nullptr;
};

struct Token {
  /// The position of the token's prompt in the batch.
  size_t row = 0;
  int64_t id = 0;
  /// The natural logarithm of the model's own probability for the token, before any penalty, temperature or
  /// filter. Present if the options ask for it.
  std::optional<float> logprob{};
};

/// The tokens that follow some prompts. It keeps its sessions alive. One thread at a time may use it, and
/// destroying it waits for the steps in flight.
class PUMICE_API Generation {
 public:
  /// The prompts may have different lengths. Checks the arguments, and runs nothing until `next`.
  Generation(const Session& decoder, const std::vector<TokenIds>& prompts,
             const GenerateOptions& options = {});
  Generation(Generation&&) noexcept;
  Generation& operator=(Generation&&) noexcept;
  ~Generation();

  /// Waits for the next token of any row. Returns nothing once all rows have ended, or after an error.
  std::optional<Token> next(const RunOptions& options = {});

 private:
  friend class Conversation;
  struct State;
  explicit Generation(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

/// One text that grows turn by turn. It keeps the decoder's cache between turns, so a turn runs only its own
/// tokens.
class PUMICE_API Conversation {
 public:
  explicit Conversation(const Session& decoder);
  Conversation(Conversation&&) noexcept;
  Conversation& operator=(Conversation&&) noexcept;
  ~Conversation();

  /// Generates what follows the text so far and then `tokens`. The text gains `tokens` once `next` has first
  /// returned, and each generated token as it is returned. The generation of the turn before ends, and its
  /// `next` throws ArgumentError if it had more to give.
  Generation generate(const TokenIds& tokens, const GenerateOptions& options = {});
  /// The text so far.
  [[nodiscard]] TokenIds tokens() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pumice
