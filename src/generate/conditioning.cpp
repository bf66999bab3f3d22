#include "generate/conditioning.hpp"

#include <algorithm>

#include "generate/edited_model.hpp"
#include "runtime/session_access.hpp"
#include "runtime/tensor_pool.hpp"
#include "runtime/transfers.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::generate {
namespace {

const ValueInfo* input_named(const Session& session, const std::string& name) {
  for (const std::vector<ValueInfo>* inputs : {&session.inputs(), &session.defaulted_inputs()}) {
    const auto found = std::ranges::find(*inputs, name, &ValueInfo::name);
    if (found != inputs->end()) return &*found;
  }
  return nullptr;
}

bool is_supplied_by_the_loop(const std::string& input, const DecoderInterface& names) {
  const auto is_input = [&](const std::optional<ValueInfo>& role) { return role && role->name == input; };
  return input == names.ids.name || input == kMaskWidth || input == kMaskPadding || is_input(names.mask) ||
         is_input(names.position_ids) || is_input(names.cache_position) || is_input(names.use_cache_branch) ||
         std::ranges::count(names.carried, input, &CarriedInput::input) > 0;
}

bool is_same_tensor(const Value& a, const Value& b) {
  return is_numeric_tensor(a) && is_numeric_tensor(b) && a.type() == b.type() && a.shape() == b.shape() &&
         std::ranges::equal(a.bytes(), b.bytes());
}

/// Whether the feed has an entry for each row, where the model would not take them all at once as they are.
bool has_entry_per_row(const ValueInfo& input, const Value& value, size_t rows) {
  return rows > 1 && is_numeric_tensor(value) && bit_size(value.type()) >= 8 && !value.shape().empty() &&
         std::cmp_equal(value.shape().front(), rows) && input.shape && !input.shape->empty() &&
         input.shape->front().size.value_or(1) == 1;
}

}  // namespace

Conditioning::Conditioning(Decoder& decoder, const GenerateOptions& options, size_t rows)
    : rows_(rows), device_(runtime::device_of(decoder.session())) {
  if (options.encoder != nullptr) encoder_ = runtime::shared(*options.encoder);
  const DecoderInterface& names = decoder.names();
  for (const auto& [name, value] : options.feeds) {
    if (names.logits_to_keep && name == names.logits_to_keep->name) continue;
    const ValueInfo* of_decoder = input_named(decoder.session(), name);
    const ValueInfo* of_encoder = encoder_ ? input_named(*encoder_, name) : nullptr;
    if (of_encoder == nullptr && is_supplied_by_the_loop(name, names))
      fail<ArgumentError>("generation supplies the input {} itself; leave it out of the feeds", quote(name));
    if (of_decoder == nullptr && of_encoder == nullptr) {
      fail<ArgumentError>("the model has no input {}; feed only inputs of the decoder{}", quote(name),
                          encoder_ ? " or the encoder" : ", or pass its encoder too");
    }
    feeds_.emplace(name, deep_copy(value));
    if (of_encoder != nullptr) check_feed(fed_to_encoder_.emplace_back(*of_encoder), value);
    if (of_decoder != nullptr && !is_supplied_by_the_loop(name, names))
      inputs_.emplace(name, check_feed(fed_to_decoder_.emplace_back(*of_decoder), value));
  }
  if (encoder_) link_encoder(decoder);
  for (const ValueInfo& input : decoder.session().inputs()) {
    if (input.is_optional || is_supplied_by_the_loop(input.name, names) || inputs_.contains(input.name))
      continue;
    fail<ArgumentError>("the decoder's input {} is missing; give it in the feeds{}", quote(input.name),
                        encoder_ ? "" : ", or pass the encoder if that computes it");
  }
}

void Conditioning::link_encoder(Decoder& decoder) {
  const DecoderInterface& names = decoder.names();
  // In optimum's exports, such as T5 and BART, the decoder takes the encoder's mask under another name.
  const ValueInfo* mask = input_named(decoder.session(), "encoder_attention_mask");
  const auto fed_mask = feeds_.find("attention_mask");
  if (mask != nullptr && fed_mask != feeds_.end() && feeds_.emplace(mask->name, fed_mask->second).second)
    inputs_.emplace(mask->name, check_feed(fed_to_decoder_.emplace_back(*mask), fed_mask->second));

  // Every output is carried, so that those which the decoder lacks are not downloaded.
  for (const ValueInfo& output : encoder_->outputs())
    encoder_links_.emplace(output.name, "encoder." + output.name);
  const size_t fed = inputs_.size();
  for (const auto& [input, sources] : names.encoder_outputs) {
    const auto source =
        std::ranges::find_if(sources, [&](const std::string& name) { return encoder_links_.contains(name); });
    if (source != sources.end() && inputs_.emplace(input, true).second) encoder_links_[*source] = input;
  }
  if (inputs_.size() == fed)
    fail<ArgumentError>(
        "the decoder takes none of the encoder's outputs; pass the encoder of the same export");
}

bool Conditioning::check_feed(const ValueInfo& input, const Value& value) const {
  const bool has_batch_axis = is_numeric_tensor(value) && !value.shape().empty() && input.shape &&
                              !input.shape->empty() && !input.shape->front().size;
  if (rows_ > 1 && has_batch_axis && value.shape().front() != 1 && !has_entry_per_row(input, value, rows_)) {
    fail<ArgumentError>(
        "the input {} has the shape {}, but there are {} prompts; give it one row, or one for each",
        quote(input.name), value.shape(), rows_);
  }
  return has_batch_axis || has_entry_per_row(input, value, rows_);
}

Value Conditioning::feed_for(const ValueInfo& input, size_t row) const {
  const Value& value = feeds_.at(input.name);
  if (!has_entry_per_row(input, value, rows_)) return value;
  std::vector<int64_t> shape = value.shape();
  shape.front() = 1;
  const size_t bytes = value.bytes().size() / rows_;
  return Value::copy_of(value.type(), std::move(shape), value.bytes().subspan(row * bytes, bytes));
}

RunState Conditioning::state_for(size_t row, const RunOptions& options) {
  RunState state(encoder_links_);
  if (encoder_) {
    Feeds feeds;
    for (const ValueInfo& input : fed_to_encoder_) feeds.emplace(input.name, feed_for(input, row));
    encoder_->run(feeds, state, options);
    for (const auto& [output, input] : encoder_links_) {
      if (!inputs_.contains(input)) state.forget(input);
    }
  }
  for (const ValueInfo& input : fed_to_decoder_) {
    const Value value = feed_for(input, row);
    if (device_ && is_numeric_tensor(value) && runtime::is_worth_keeping_on_device(value.shape())) {
      runtime::hold(state, input.name,
                    runtime::TensorPool(*device_).upload(value, runtime::Lifetime::unlimited));
    } else {
      runtime::hold(state, input.name, value);
    }
  }
  return state;
}

bool Conditioning::is_same_as(const Conditioning& other) const {
  const auto identity = [](const std::optional<Session>& encoder) {
    return encoder ? &encoder->state() : nullptr;
  };
  return identity(encoder_) == identity(other.encoder_) &&
         std::ranges::equal(feeds_, other.feeds_, [](const auto& a, const auto& b) {
           return a.first == b.first && is_same_tensor(a.second, b.second);
         });
}

}  // namespace pumice::generate
