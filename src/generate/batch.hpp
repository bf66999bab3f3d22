// Decodes some rows in lockstep. Each row is prefilled alone, so no run of a prompt sees any padding, and
// neither does a convolution's or a recurrence's state. Its state is then copied into the batch's.
#pragma once

#include <deque>

#include "generate/conditioning.hpp"

namespace pumice::generate {

/// What a decoder remembers of the first `length` tokens of one text, or of the longest text in a batch.
struct TextCache {
  RunState state{};
  int64_t length = 0;
  /// The length of the prompt that began this cache, which decided its rotary tables.
  int64_t first_prompt_length = 0;
  /// How many tokens the KV caches have room for, at least.
  int64_t reserved = 0;
};

struct RowStart {
  /// The row's position among the prompts, which selects its feeds and its random numbers.
  size_t row;
  TokenIds text;
  /// How many of the text's tokens have been generated. Random numbers continue from there.
  int64_t drawn;
  /// May hold the start of the text.
  TextCache cache{};
};

struct Step {
  /// One for each row, in the batch's order.
  std::vector<Token> tokens;
  /// If the batch keeps caches, that of the text before this step's token.
  std::shared_ptr<const TextCache> cache;
};

class Batch {
 public:
  /// The options must have a seed. The first three arguments must outlive this object. Only a batch of one
  /// row can keep caches.
  Batch(Decoder& decoder, Conditioning& conditioning, const GenerateOptions& options,
        std::vector<RowStart> rows, bool keeps_caches);

  /// Starts the steps that should be in flight, and waits for the oldest. After any error the batch is
  /// spoilt. After OverflowError the session keeps more in float32, so a new batch can continue.
  Step next(const RunOptions& options);

 private:
  struct StartedStep {
    /// The decoder's runs, and last the sampler's.
    std::deque<PendingRun> runs;
    std::shared_ptr<const TextCache> cache{};
    /// An error in starting a step is raised only if the step is reached, since the text may end before.
    std::exception_ptr error{};
  };

  StartedStep start_first_step(const RunOptions& options);
  StartedStep start_later_step(const RunOptions& options);
  /// The result also has the logits, and room for the steps of a batch whose longest text has this length.
  TextCache prefill(RowStart& row, int64_t longest, std::deque<PendingRun>& runs, const RunOptions& options);
  TextCache prefill_all(std::deque<PendingRun>& runs, const RunOptions& options);
  /// The inputs that have a row for each text.
  [[nodiscard]] std::map<std::string, size_t> batch_axes() const;
  [[nodiscard]] Value seen_tokens() const;
  void start_sampler(StartedStep& step, const RunOptions& options);
  /// The room to give caches that must hold `length` tokens now, and have room for `reserved`.
  [[nodiscard]] int64_t room_for(int64_t length, int64_t reserved) const;

  Decoder& decoder_;
  Conditioning& conditioning_;
  const GenerateOptions& options_;
  std::vector<RowStart> rows_;
  bool keeps_caches_;

  TextCache cache_;
  /// For each row, how many tokens `cache_` has seen.
  std::vector<int64_t> lengths_;
  SamplerForm form_;
  int64_t started_steps_ = 0;
  std::deque<StartedStep> in_flight_;
};

}  // namespace pumice::generate
