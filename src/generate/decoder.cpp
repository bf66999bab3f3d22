#include "generate/decoder.hpp"

#include <algorithm>

#include "generate/edited_model.hpp"
#include "runtime/tensor_pool.hpp"
#include "support/element_type.hpp"

namespace pumice::generate {
namespace {

/// Larger chunks gain little, since their matmuls already fill the largest GPUs.
constexpr int64_t kLargestChunk = 2048;
constexpr int64_t kSmallestChunk = 128;
/// A generous bound on the activations of one token, in a model of up to about 8 billion parameters.
constexpr uint64_t kActivationBytesPerToken = 256 << 10;
/// Bounds a chunk's tokens times the cache's length. Attention's scores are indexed in 32 bits even where
/// they are never stored, and a model may have 64 heads.
constexpr int64_t kMostScoresPerHead = 3 << 23;

}  // namespace

std::shared_ptr<Decoder> Decoder::of(const Session& session) {
  return std::static_pointer_cast<Decoder>(
      runtime::attachment_of(session, [&] { return std::make_shared<Decoder>(session); }));
}

Decoder::Decoder(const Session& session)
    : names_(
          interface_of(runtime::model_in(session).graph, read_genai_config(runtime::model_folder(session)))),
      rules_(length_rules_of(runtime::model_in(session).graph, names_)),
      session_(runtime::open_variant(session, model_for_generation(runtime::model_in(session), names_))) {
  const std::optional<vk::Device> device = runtime::device_of(session);
  for (const CarriedInput& each : names_.carried) {
    if (device) {
      initial_values_.emplace_back(
          runtime::TensorPool(*device).upload(each.initial, runtime::Lifetime::unlimited));
    } else {
      initial_values_.emplace_back(each.initial);
    }
  }
}

void Decoder::begin_text(RunState& state) const {
  for (size_t i = 0; i < initial_values_.size(); ++i)
    runtime::hold(state, names_.carried[i].input, initial_values_[i]);
}

Session& Decoder::sampler(const SamplerForm& form) {
  const std::scoped_lock lock(samplers_mutex_);
  const auto found = samplers_.find(form);
  if (found != samplers_.end()) return found->second;
  return samplers_.emplace(form, runtime::open_beside(session_, token_sampler(form, names_.ids.type)))
      .first->second;
}

int64_t Decoder::chunk_for(int64_t length) const {
  uint64_t bytes = UINT64_MAX;
  if (const std::optional<vk::Device> device = runtime::device_of(session_)) {
    const vk::Capabilities& capabilities = device->capabilities();
    bytes = std::min(capabilities.limits.allocation_bytes, capabilities.memory_bytes / 8);
  }
  int64_t chunk = kLargestChunk;
  while (chunk > kSmallestChunk &&
         (chunk * kActivationBytesPerToken > bytes || chunk * length > kMostScoresPerHead))
    chunk /= 2;
  return chunk;
}

Feeds Decoder::position_feeds(std::span<const int64_t> past, int64_t count) const {
  Feeds feeds;
  const auto add = [&](const ValueInfo& input, std::vector<int64_t> shape, std::span<const int64_t> firsts) {
    std::vector<int64_t> positions(element_count(shape));
    for (int64_t i = 0; i < std::ssize(positions); ++i)
      positions[i] = firsts[i / count % std::ssize(firsts)] + (i % count);
    feeds.emplace(input.name, integer_tensor(input.type, std::move(shape), positions));
  };
  const int64_t longest = std::ranges::max(past);
  if (const std::optional<ValueInfo>& input = names_.position_ids) {
    std::vector<int64_t> shape{std::ssize(past), count};
    // Multimodal RoPE has positions for time, height and width, which are all the same for text.
    if (input->shape && input->shape->size() == 3)
      shape.insert(shape.begin(), input->shape->front().size.value_or(3));
    add(*input, std::move(shape), past);
  }
  if (names_.mask) {
    std::vector<int64_t> padding;
    for (const int64_t length : past) padding.push_back(longest - length);
    feeds.emplace(kMaskPadding, Value({std::ssize(padding), 1}, padding));
    feeds.emplace(kMaskWidth, Value({}, std::vector{longest + count}));
  }
  if (names_.cache_position) add(*names_.cache_position, {count}, {&longest, 1});
  if (const std::optional<ValueInfo>& input = names_.use_cache_branch)
    feeds.emplace(input->name, integer_tensor(input->type, {1}, std::array{int64_t{longest > 0 ? 1 : 0}}));
  return feeds;
}

std::map<std::string, std::string> Decoder::links(bool is_first_run) const {
  std::map<std::string, std::string> links{
      {kSamplerLogits, kSamplerLogits}, {kSamplerNextIds, names_.ids.name}, {kSamplerNextSeen, kSamplerSeen}};
  for (const CarriedInput& each : names_.carried) {
    if (is_first_run || !each.is_written_once) links.emplace(each.output, each.input);
  }
  return links;
}

}  // namespace pumice::generate
