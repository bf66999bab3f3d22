#include "generate/batch.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "generate/edited_model.hpp"
#include "generate/stack.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"
#include "support/random_seeds.hpp"

namespace pumice::generate {
namespace {

/// The host prepares one run while the device works on another.
constexpr size_t kRunsInFlight = 2;

/// It depends on no earlier draw, so a batch that starts over after an overflow draws the same numbers.
uint32_t seed_of_draw(uint64_t seed, size_t row, int64_t draw) {
  return static_cast<uint32_t>(mixed_bits(mixed_bits(mixed_bits(seed) + row) + draw));
}

SamplerForm sampler_form_for(const GenerateOptions& options, const runtime::HeldValue& logits, size_t rows) {
  const std::vector<int64_t>& shape = shape_of(logits);
  if (shape.size() != 2 || std::cmp_not_equal(shape[0], rows) || shape[1] == 0)
    fail<UnsupportedError>("the model's last logits have the shape {}, and not [{}, vocabulary]", shape,
                           rows);
  const bool draws = options.temperature >= std::numeric_limits<float>::min();
  return {.logits = type_of(logits),
          .vocabulary = shape[1],
          .penalises = options.repetition_penalty != 1,
          .draws = draws,
          .has_top_k = draws && options.top_k > 0 && options.top_k < shape[1],
          .has_top_p = draws && options.top_p < 1,
          .has_logprobs = options.logprobs};
}

Value sampler_settings(const GenerateOptions& options) {
  std::vector<float> settings;
  for (const double setting : {options.repetition_penalty, options.temperature,
                               static_cast<double>(options.top_k), options.top_p, std::log(options.min_p)})
    settings.push_back(static_cast<float>(std::min<double>(setting, std::numeric_limits<float>::max())));
  return {{std::ssize(settings)}, settings};
}

}  // namespace

Batch::Batch(Decoder& decoder, Conditioning& conditioning, const GenerateOptions& options,
             std::vector<RowStart> rows, bool keeps_caches)
    : decoder_(decoder),
      conditioning_(conditioning),
      options_(options),
      rows_(std::move(rows)),
      keeps_caches_(keeps_caches) {}

Step Batch::next(const RunOptions& options) {
  // The first token is returned before any later step is started, since that step may have to be compiled.
  if (started_steps_ == 0) {
    in_flight_.push_back(start_first_step(options));
  } else {
    while (in_flight_.size() < kRunsInFlight && rows_.front().drawn + started_steps_ < options_.max_tokens &&
           (in_flight_.empty() || !in_flight_.back().error))
      in_flight_.push_back(start_later_step(options));
  }
  StartedStep started = std::move(in_flight_.front());
  in_flight_.pop_front();
  if (started.error) std::rethrow_exception(started.error);

  std::vector<Value> results;
  for (PendingRun& run : started.runs) results = run.get();
  Step step{.cache = std::move(started.cache)};
  for (int64_t i = 0; i < std::ssize(rows_); ++i) {
    Token& token = step.tokens.emplace_back(Token{rows_[i].row, element_as_int(results.front(), i)});
    if (form_.has_logprobs) token.logprob = static_cast<float>(element_as_double(results.back(), i));
  }
  return step;
}

// Growing allocates, copies and records anew, which takes as long as tens of steps. But the text may end long
// before max_tokens, so only a part of that is reserved at a time.
int64_t Batch::room_for(int64_t length, int64_t reserved) const {
  constexpr int64_t kSpareTokens = 256;
  if (length <= reserved) return reserved;
  const int64_t later_steps = options_.max_tokens - rows_.front().drawn - started_steps_ - 1;
  return length + std::clamp<int64_t>(later_steps, 0, std::max(kSpareTokens, length / 8));
}

TextCache Batch::prefill(RowStart& row, int64_t longest, std::deque<PendingRun>& runs,
                         const RunOptions& options) {
  const DecoderInterface& names = decoder_.names();
  const int64_t length = std::ssize(row.text);
  // With LongRoPE, all of a long text's keys need the tables for long texts. So no chunk of it may end before
  // the switch, and a cache that began before the switch is of no use.
  const int64_t rope_switch = decoder_.rules().rope_switch.value_or(INT64_MAX);
  const int64_t earliest_end = length > rope_switch ? rope_switch + 1 : 0;
  TextCache cache = std::exchange(row.cache, {});
  if (cache.length == 0 || cache.length >= length || cache.first_prompt_length < earliest_end) {
    cache = {conditioning_.state_for(row.row, options), 0, length};
    decoder_.begin_text(cache.state);
  }
  cache.reserved = room_for(longest, cache.reserved);

  int64_t chunk =
      options_.prefill_chunk > 0 ? std::min(options_.prefill_chunk, length) : decoder_.chunk_for(length);
  // The half of a merged model that has a past may have been traced for one token, without a causal mask.
  if (names.use_cache_branch) chunk = cache.length == 0 ? length : 1;
  while (cache.length < length) {
    const int64_t end = std::clamp(cache.length + chunk, earliest_end, length);
    const int64_t count = end - cache.length;
    Feeds feeds = decoder_.position_feeds({&cache.length, 1}, count);
    feeds.emplace(names.ids.name, integer_tensor(names.ids.type, {1, count},
                                                 std::span(row.text).subspan(cache.length, count)));
    for (; runs.size() >= kRunsInFlight; runs.pop_front()) runs.front().get();
    cache.state.carry(decoder_.links(cache.length == 0));
    cache.state.forget(kSamplerLogits);
    runs.push_back(runtime::start_ahead(decoder_.session(), feeds, cache.state, cache.reserved, options));
    cache.length = end;
  }
  return cache;
}

std::map<std::string, size_t> Batch::batch_axes() const {
  std::map<std::string, size_t> axes{{kSamplerLogits, 0}};
  for (const CarriedInput& each : decoder_.names().carried) axes.emplace(each.input, each.batch_axis);
  for (const auto& [name, has_batch_axis] : conditioning_.inputs()) {
    if (has_batch_axis) axes.emplace(name, 0);
  }
  return axes;
}

// The longest row comes first, since it gives the batch its shapes. Each row's buffers return to the pool
// before the next row starts, so rows of similar lengths replay one recording.
TextCache Batch::prefill_all(std::deque<PendingRun>& runs, const RunOptions& options) {
  std::vector<int64_t> order(rows_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t row) { return lengths_[row]; });
  TextCache cache = prefill(rows_[order.front()], lengths_[order.front()], runs, options);
  if (rows_.size() == 1) return cache;

  Stack stack(cache.state, std::ssize(rows_), batch_axes(), decoder_.rules().padding,
              runtime::tensor_pool_of(decoder_.session()));
  stack.set_row(order.front(), cache.state);
  cache.state = RunState();
  for (const int64_t row : std::span(order).subspan(1))
    stack.set_row(row, prefill(rows_[row], cache.length, runs, options).state);
  cache.state = stack.state();
  cache.reserved = stack.room(cache.reserved);
  return cache;
}

Value Batch::seen_tokens() const {
  std::vector<std::byte> seen(rows_.size() * form_.vocabulary);
  for (size_t i = 0; i < rows_.size(); ++i) {
    for (const int64_t id : rows_[i].text) {
      if (id < form_.vocabulary) seen[(i * form_.vocabulary) + id] = std::byte{1};
    }
  }
  return adopt_bytes(ElementType::boolean, {std::ssize(rows_), form_.vocabulary}, std::move(seen));
}

Batch::StartedStep Batch::start_first_step(const RunOptions& options) {
  StartedStep step;
  for (const RowStart& row : rows_) lengths_.push_back(std::ssize(row.text));
  cache_ = prefill_all(step.runs, options);
  cache_.state.carry(decoder_.links(false));
  form_ = sampler_form_for(options_, *runtime::held_in(cache_.state, kSamplerLogits), rows_.size());
  start_sampler(step, options);
  return step;
}

Batch::StartedStep Batch::start_later_step(const RunOptions& options) {
  StartedStep step;
  try {
    cache_.reserved = room_for(cache_.length + 1, cache_.reserved);
    step.runs.push_back(runtime::start_ahead(decoder_.session(), decoder_.position_feeds(lengths_, 1),
                                             cache_.state, cache_.reserved, options));
    // The next ids then get the same buffer, and so the next step the same recording.
    cache_.state.forget(decoder_.names().ids.name);
    ++cache_.length;
    for (int64_t& length : lengths_) ++length;
    start_sampler(step, options);
  } catch (const CancelledError&) {
    throw;
  } catch (const Error&) {
    step.error = std::current_exception();
  }
  return step;
}

void Batch::start_sampler(StartedStep& step, const RunOptions& options) {
  if (keeps_caches_) {
    TextCache cache = cache_;
    cache.state.forget(kSamplerLogits);
    cache.state.forget(kSamplerSeen);
    step.cache = std::make_shared<TextCache>(std::move(cache));
  }
  Feeds feeds;
  if (form_.penalises && started_steps_ == 0) feeds.emplace(kSamplerSeen, seen_tokens());
  if (form_.penalises || form_.draws) feeds.emplace(kSamplerSettings, sampler_settings(options_));
  if (form_.draws) {
    std::vector<uint32_t> seeds;
    seeds.reserve(rows_.size());
    for (const RowStart& row : rows_)
      seeds.push_back(seed_of_draw(options_.seed.value(), row.row, row.drawn + started_steps_));
    feeds.emplace(kSamplerSeeds, Value({std::ssize(seeds)}, seeds));
  }
  step.runs.push_back(runtime::start_ahead(decoder_.sampler(form_), feeds, cache_.state, 0, options));
  cache_.state.forget(kSamplerLogits);  // As for the ids.
  ++started_steps_;
}

}  // namespace pumice::generate
