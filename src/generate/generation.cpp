#include <pumice/generate.hpp>

#include <algorithm>
#include <cmath>
#include <random>

#include "generate/batch.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice {
namespace generate {
namespace {

/// Also turns the stop tokens into stop sequences, and settles the seed. `Conditioning` takes the rest.
GenerateOptions checked_options(GenerateOptions options) {
  const auto require = [](bool holds, std::string_view name, auto value, std::string_view range) {
    if (!holds) fail<ArgumentError>("{} is {}, but must be {}", name, value, range);
  };
  const double penalty = options.repetition_penalty;
  require(options.max_tokens >= 0, "max_tokens", options.max_tokens, "0 or more");
  require(std::isfinite(options.temperature) && options.temperature >= 0, "temperature", options.temperature,
          "0 or more");
  require(options.top_k >= 0, "top_k", options.top_k, "0 or more");
  require(options.top_p > 0 && options.top_p <= 1, "top_p", options.top_p, "above 0 and at most 1");
  require(options.min_p >= 0 && options.min_p <= 1, "min_p", options.min_p, "from 0 to 1");
  require(std::isfinite(penalty) && penalty > 0, "repetition_penalty", penalty, "above 0");
  require(options.prefill_chunk >= 0, "prefill_chunk", options.prefill_chunk, "0 or more");
  if (std::ranges::any_of(options.stop_sequences, [](const TokenIds& ids) { return ids.empty(); }))
    fail<ArgumentError>("a stop sequence is empty; give each one token id or more");

  for (const int64_t id : options.stop) options.stop_sequences.push_back({id});
  if (!options.seed) options.seed = (uint64_t{std::random_device()()} << 32U) | std::random_device()();
  options.feeds.clear();
  options.encoder = nullptr;
  return options;
}

void check_prompt(const TokenIds& prompt, ElementType type) {
  if (prompt.empty()) fail<ArgumentError>("a prompt is empty, but must be a list of one token id or more");
  for (const int64_t id : prompt) {
    if (decode_integer(type, static_cast<uint64_t>(id)) != id)
      fail<ArgumentError>("the token id {} in the prompt does not fit {}, the type of input_ids", id, type);
  }
}

/// Rows may share a batch if they have the same key.
std::pair<int, int64_t> batch_key(const Decoder& decoder, size_t row, int64_t length, int64_t max_tokens) {
  enum : uint8_t { alone, same_length, before_switch, after_switch };
  const std::optional<std::vector<Dimension>>& ids = decoder.names().ids.shape;
  if (ids && !ids->empty() && ids->front().size) return {alone, static_cast<int64_t>(row)};
  if (decoder.rules().padding == CachePadding::none) return {same_length, length};
  // LongRoPE switches for the whole batch, so its rows must all switch in the same step, or not at all.
  const std::optional<int64_t>& rope_switch = decoder.rules().rope_switch;
  if (!rope_switch || max_tokens - 1 <= *rope_switch - length) return {before_switch, 0};
  return length > *rope_switch ? std::pair<int, int64_t>(after_switch, 0)
                               : std::pair<int, int64_t>(same_length, length);
}

/// What a conversation shares with the generation of its latest turn.
struct History {
  std::mutex mutex;
  int64_t turn = 0;
  TokenIds text;
  /// Of all the text, or all but its end. It was computed with `conditioning`.
  std::shared_ptr<const TextCache> cache;
  std::shared_ptr<const Conditioning> conditioning;
};

struct DrawnToken {
  Token token;
  /// In a conversation, the cache of the text before the token.
  std::shared_ptr<const TextCache> cache;
};

struct GeneratedRow {
  /// The prompt, and then all that has been drawn.
  TokenIds text;
  int64_t drawn = 0;
  /// The last tokens of the text, which may be the start of a stop sequence.
  std::deque<DrawnToken> held_back{};
  bool has_ended = false;
};

class Loop {
 public:
  Loop(std::shared_ptr<Decoder> decoder, const std::vector<TokenIds>& prompts, const GenerateOptions& options)
      : decoder_(std::move(decoder)),
        options_(checked_options(options)),
        conditioning_(std::make_shared<Conditioning>(*decoder_, options, prompts.size())) {
    std::map<std::pair<int, int64_t>, std::vector<size_t>> rows_by_key;
    for (const TokenIds& prompt : prompts) {
      check_prompt(prompt, decoder_->names().ids.type);
      rows_by_key[batch_key(*decoder_, rows_.size(), std::ssize(prompt), options_.max_tokens)].push_back(
          rows_.size());
      rows_.push_back({.text = prompt});
    }
    if (options_.max_tokens == 0) return;
    for (auto& [key, rows] : rows_by_key) groups_.push_back({std::move(rows)});
  }

  /// Makes this the latest turn of a conversation, whose text the only prompt must begin with. The caller
  /// holds the history's mutex.
  void continue_from(std::shared_ptr<History> history) {
    history_ = std::move(history);
    turn_ = ++history_->turn;
    if (history_->cache && conditioning_->is_same_as(*history_->conditioning)) cache_ = history_->cache;
  }

  std::optional<Token> next(const RunOptions& options) try {
    while (ready_.empty() && !groups_.empty()) {
      Group group = std::move(groups_.front());
      groups_.pop_front();
      advance(group, options);
      if (!std::ranges::all_of(group.rows, [&](size_t row) { return rows_[row].has_ended; }))
        groups_.push_back(std::move(group));
    }
    std::optional<Token> token;
    if (!ready_.empty()) {
      token = ready_.front().token;
      cache_ = std::move(ready_.front().cache);
      ready_.pop_front();
    } else if (cache_at_stop_) {
      cache_ = std::move(cache_at_stop_);
    }
    if (history_) record(token);
    if (!token) end();
    return token;
  } catch (...) {
    end();
    throw;
  }

 private:
  /// Rows that are decoded together. Groups take turns.
  struct Group {
    std::vector<size_t> rows;
    std::unique_ptr<Batch> batch{};
  };

  /// Also frees the device's memory, since the caller may keep this object.
  void end() {
    groups_.clear();
    ready_.clear();
    rows_.clear();
    conditioning_.reset();
    history_.reset();
    cache_.reset();
    cache_at_stop_.reset();
  }

  /// Brings the conversation up to date with what `next` returns.
  void record(const std::optional<Token>& token) {
    const std::scoped_lock lock(history_->mutex);
    if (history_->turn != turn_) {
      if (token) fail<ArgumentError>("the conversation has begun another turn, so this one cannot go on");
      return;
    }
    const GeneratedRow& row = rows_.front();
    const auto prompt_end = row.text.end() - row.drawn;
    if (std::ssize(history_->text) < prompt_end - row.text.begin())
      history_->text.assign(row.text.begin(), prompt_end);
    if (token) history_->text.push_back(token->id);
    history_->cache = cache_;
    history_->conditioning = conditioning_;
  }

  void advance(Group& group, const RunOptions& options) {
    const auto has_ended = [&](size_t row) { return rows_[row].has_ended; };
    std::optional<Step> step;
    while (!step) {
      if (!group.batch) {
        std::erase_if(group.rows, has_ended);
        group.batch = batch_for(group.rows);
      }
      try {
        step = group.batch->next(options);
      } catch (const OverflowError&) {
        // The steps in flight are spoilt too. The text so far becomes the prompt of a new start.
        group.batch.reset();
      } catch (const ArgumentError&) {
        // A row that has ended still runs with its batch, and may have outgrown the model's positions.
        if (std::ranges::none_of(group.rows, has_ended)) throw;
        group.batch.reset();
      }
    }
    for (const Token& token : step->tokens) {
      if (!has_ended(token.row)) accept({token, step->cache});
    }
  }

  std::unique_ptr<Batch> batch_for(const std::vector<size_t>& rows) {
    std::vector<RowStart> starts;
    starts.reserve(rows.size());
    for (const size_t row : rows)
      starts.push_back({row, rows_[row].text, rows_[row].drawn, cache_ ? *cache_ : TextCache()});
    return std::make_unique<Batch>(*decoder_, *conditioning_, options_, std::move(starts),
                                   history_ != nullptr);
  }

  void accept(DrawnToken drawn) {
    GeneratedRow& row = rows_[drawn.token.row];
    row.text.push_back(drawn.token.id);
    row.held_back.push_back(std::move(drawn));
    ++row.drawn;

    // The longest end of the generated text that is a stop sequence, and the longest that begins one.
    size_t stop_length = 0;
    size_t undecided = 0;
    for (const TokenIds& sequence : options_.stop_sequences) {
      for (size_t length = 1; length <= std::min(sequence.size(), row.held_back.size()); ++length) {
        if (!std::ranges::equal(std::span(row.text).last(length), std::span(sequence).first(length)))
          continue;
        size_t& longest = length == sequence.size() ? stop_length : undecided;
        longest = std::max(longest, length);
      }
    }
    row.has_ended = stop_length > 0 || row.drawn == options_.max_tokens;
    for (; row.held_back.size() > (row.has_ended ? stop_length : undecided); row.held_back.pop_front())
      ready_.push_back(std::move(row.held_back.front()));
    if (stop_length > 0) {
      cache_at_stop_ = std::move(row.held_back.front().cache);
      row.held_back.clear();
    }
  }

  std::shared_ptr<Decoder> decoder_;
  GenerateOptions options_;
  std::shared_ptr<Conditioning> conditioning_;
  std::vector<GeneratedRow> rows_;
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

}  // namespace
}  // namespace generate

// A class that is nested in an exported one is exported too, so these have no functions of their own.
struct Generation::State {
  generate::Loop loop;
};

struct Conversation::State {
  std::shared_ptr<generate::Decoder> decoder;
  std::shared_ptr<generate::History> history = std::make_shared<generate::History>();
};

Generation::Generation(const Session& decoder, const std::vector<TokenIds>& prompts,
                       const GenerateOptions& options)
    : state_(new State{{generate::Decoder::of(decoder), prompts, options}}) {}
Generation::Generation(std::unique_ptr<State> state) : state_(std::move(state)) {}
Generation::Generation(Generation&&) noexcept = default;
Generation& Generation::operator=(Generation&&) noexcept = default;
Generation::~Generation() = default;

std::optional<Token> Generation::next(const RunOptions& options) { return state_->loop.next(options); }

Conversation::Conversation(const Session& decoder) : state_(new State{generate::Decoder::of(decoder)}) {}
Conversation::Conversation(Conversation&&) noexcept = default;
Conversation& Conversation::operator=(Conversation&&) noexcept = default;
Conversation::~Conversation() = default;

Generation Conversation::generate(const TokenIds& tokens, const GenerateOptions& options) {
  const std::scoped_lock lock(state_->history->mutex);
  TokenIds prompt = state_->history->text;
  prompt.insert(prompt.end(), tokens.begin(), tokens.end());
  std::unique_ptr<Generation::State> turn(
      new Generation::State{{state_->decoder, {std::move(prompt)}, options}});
  turn->loop.continue_from(state_->history);
  return Generation(std::move(turn));
}

TokenIds Conversation::tokens() const {
  const std::scoped_lock lock(state_->history->mutex);
  return state_->history->text;
}

}  // namespace pumice
