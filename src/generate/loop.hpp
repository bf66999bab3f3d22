// The host's side of generation: it groups rows into batches, applies stop sequences, starts a batch over
// after an overflow, and keeps a conversation's text and cache up to date.
#pragma once

#include "generate/batch.hpp"

namespace pumice::generate {

/// What a conversation shares with the generation of its latest turn.
struct History {
  std::mutex mutex;
  int64_t turn = 0;
  TokenIds text;
  /// Of all the text, or all but its end. It was computed with `conditioning`.
  std::shared_ptr<const TextCache> cache;
  std::shared_ptr<const Conditioning> conditioning;
};

class Loop {
 public:
  Loop(std::shared_ptr<Decoder> decoder, const std::vector<TokenIds>& prompts,
       const GenerateOptions& options);
  /// Its batches refer to its members.
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop() = default;

  /// Makes this the latest turn of a conversation, whose text the only prompt must begin with. The caller
  /// holds the history's mutex.
  void continue_from(std::shared_ptr<History> history);
  /// See `Generation::next`.
  std::optional<Token> next(const RunOptions& options);

 private:
  struct DrawnToken {
    Token token;
    /// In a conversation, the cache of the text before the token.
    std::shared_ptr<const TextCache> cache;
  };

  struct Row {
    /// The prompt, and then all that has been drawn.
    TokenIds text;
    int64_t drawn = 0;
    /// The last tokens of the text, which may be the start of a stop sequence.
    std::deque<DrawnToken> held_back{};
    bool has_ended = false;
  };

  /// Rows that are decoded together. Groups take turns.
  struct Group {
    std::vector<size_t> rows;
    std::unique_ptr<Batch> batch{};
  };

  /// Takes one step of the group.
  void advance(Group& group, const RunOptions& options);
  std::unique_ptr<Batch> batch_for(const std::vector<size_t>& rows);
  /// Adds the token to its row, and makes ready those tokens that no stop sequence can take any longer.
  void accept(DrawnToken drawn);
  /// Brings the conversation up to date with what `next` returns.
  void record(const std::optional<Token>& token);
  /// Also frees the device's memory, since the caller may keep this object.
  void end();

  std::shared_ptr<Decoder> decoder_;
  GenerateOptions options_;
  std::shared_ptr<Conditioning> conditioning_;
  std::vector<Row> rows_;
  std::deque<Group> groups_;
  std::deque<DrawnToken> ready_;

  /// These are only for a conversation.
  std::shared_ptr<History> history_;
  int64_t turn_ = 0;
  /// Of the prompt and the tokens that have been returned, or of a start of those.
  std::shared_ptr<const TextCache> cache_;
  /// Of all the text before the stop sequence.
  std::shared_ptr<const TextCache> cache_at_stop_;
};

}  // namespace pumice::generate
