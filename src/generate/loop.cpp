#include "generate/loop.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::generate {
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
    if (id < 0) fail<ArgumentError>("the prompt has the token id {}, but ids must be 0 or more", id);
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

}  // namespace

Loop::Loop(std::shared_ptr<Decoder> decoder, const std::vector<TokenIds>& prompts,
           const GenerateOptions& options)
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

void Loop::continue_from(std::shared_ptr<History> history) {
  history_ = std::move(history);
  turn_ = ++history_->turn;
  if (history_->cache && conditioning_->is_same_as(*history_->conditioning)) cache_ = history_->cache;
}

std::optional<Token> Loop::next(const RunOptions& options) try {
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

void Loop::end() {
  groups_.clear();
  ready_.clear();
  rows_.clear();
  conditioning_.reset();
  history_.reset();
  cache_.reset();
  cache_at_stop_.reset();
}

void Loop::record(const std::optional<Token>& token) {
  const std::scoped_lock lock(history_->mutex);
  if (history_->turn != turn_) {
    if (token) fail<ArgumentError>("the conversation has begun another turn, so this one cannot go on");
    return;
  }
  const Row& row = rows_.front();
  const auto prompt_end = row.text.end() - row.drawn;
  if (std::ssize(history_->text) < prompt_end - row.text.begin())
    history_->text.assign(row.text.begin(), prompt_end);
  if (token) history_->text.push_back(token->id);
  history_->cache = cache_;
  history_->conditioning = conditioning_;
}

void Loop::advance(Group& group, const RunOptions& options) {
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

std::unique_ptr<Batch> Loop::batch_for(const std::vector<size_t>& rows) {
  std::vector<RowStart> starts;
  starts.reserve(rows.size());
  for (const size_t row : rows)
    starts.push_back({row, rows_[row].text, rows_[row].drawn, cache_ ? *cache_ : TextCache()});
  return std::make_unique<Batch>(*decoder_, *conditioning_, options_, std::move(starts), history_ != nullptr);
}

void Loop::accept(DrawnToken drawn) {
  Row& row = rows_[drawn.token.row];
  row.text.push_back(drawn.token.id);
  row.held_back.push_back(std::move(drawn));
  ++row.drawn;

  // The longest end of the generated text that is a stop sequence, and the longest that begins one.
  size_t stop_length = 0;
  size_t undecided = 0;
  for (const TokenIds& sequence : options_.stop_sequences) {
    for (size_t length = 1; length <= std::min(sequence.size(), row.held_back.size()); ++length) {
      if (!std::ranges::equal(std::span(row.text).last(length), std::span(sequence).first(length))) continue;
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

}  // namespace pumice::generate
