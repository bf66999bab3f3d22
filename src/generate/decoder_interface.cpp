#include "generate/decoder_interface.hpp"

#include <algorithm>

#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::generate {
namespace {

using Declarations = std::vector<onnx::Declaration>;
using Names = GenaiConfig::Names;

constexpr std::string_view kPastPrefix = "past_key_values";

std::optional<ValueInfo> declared_as(const Declarations& declarations, const std::string& name) {
  const auto found =
      std::ranges::find_if(declarations, [&](const onnx::Declaration& one) { return one.info.name == name; });
  return found == declarations.end() ? std::nullopt : std::optional(found->info);
}

/// A role's usual name is the role itself.
std::optional<ValueInfo> declared_for(const Declarations& declarations, const Names& names,
                                      const std::string& role) {
  const auto named = names.find(role);
  const auto found = named != names.end() ? declared_as(declarations, named->second) : std::nullopt;
  return found ? found : declared_as(declarations, role);
}

std::string with_replaced(std::string text, std::string_view old, std::string_view replacement) {
  const size_t at = text.find(old);
  return at == std::string::npos ? text : text.replace(at, old.size(), replacement);
}

/// The digits that "%d" stands for, if the name has the pattern's form.
std::optional<std::string_view> layer_in(std::string_view name, std::string_view pattern) {
  const size_t at = pattern.find("%d");
  if (at == std::string_view::npos || name.size() + 1 < pattern.size() ||
      !name.starts_with(pattern.substr(0, at)) || !name.ends_with(pattern.substr(at + 2)))
    return std::nullopt;
  const std::string_view layer = name.substr(at, name.size() + 2 - pattern.size());
  return layer.find_first_not_of("0123456789") == std::string_view::npos ? std::optional(layer)
                                                                         : std::nullopt;
}

/// The names that the output for an input of the past may have, the configured ones first.
std::vector<std::string> present_names(const std::string& input, const Names& inputs, const Names& outputs) {
  std::vector<std::string> names;
  for (const auto& [role, pattern] : inputs) {
    const auto layer = layer_in(input, pattern);
    const auto output = outputs.find(with_replaced(role, "past", "present"));
    if (layer && output != outputs.end()) names.push_back(with_replaced(output->second, "%d", *layer));
  }
  if (input.starts_with(kPastPrefix)) names.push_back(with_replaced(input, kPastPrefix, "present"));
  if (input.starts_with("past")) names.push_back(with_replaced(input, "past", "present"));
  return names;
}

CarriedInput carried_input(const ValueInfo& input, std::string output, const ValueInfo& ids,
                           std::optional<int64_t> head_size) {
  if (!input.shape || input.shape->empty())
    fail<UnsupportedError>("the model does not declare the shape of {}; export it with one",
                           quote(input.name));
  const std::vector<Dimension>& axes = *input.shape;
  const std::string batch = ids.shape && !ids.shape->empty() ? ids.shape->front().name : "";
  const auto named = batch.empty() ? axes.end() : std::ranges::find(axes, batch, &Dimension::name);
  const size_t batch_axis = named == axes.end() ? 0 : named - axes.begin();

  std::vector<int64_t> shape;
  for (const Dimension& axis : axes) shape.push_back(axis.size.value_or(shape.size() == batch_axis ? 1 : 0));
  // The builder leaves the head's size open. With the right size, the first chunk of a prompt needs no
  // program of its own. Quantised caches may pack their heads.
  if (shape.size() == 4 && shape[2] == 0 && !axes[3].size && is_float(input.type))
    shape[3] = head_size.value_or(0);
  std::vector<std::byte> zeros(byte_count(input.type, element_count(shape)));
  return {input.name, std::move(output), adopt_bytes(input.type, shape, std::move(zeros)), batch_axis,
          input.name.find(".encoder.") != std::string::npos};
}

[[noreturn]] void refuse_as_decoder(std::string_view lack) {
  fail<UnsupportedError>(
      "generate needs a decoder with the inputs input_ids and past_key_values.*, and the outputs logits and "
      "present.* for each of those, or with the names in its genai_config.json, but this model has no {}; "
      "export it with its past, and take the merged model if there is one",
      lack);
}

}  // namespace

DecoderInterface interface_of(const onnx::Graph& graph, const GenaiConfig& config) {
  const auto input = [&](const std::string& role) {
    return declared_for(graph.inputs, config.decoder_inputs, role);
  };
  const std::optional<ValueInfo> ids = input("input_ids");
  const std::optional<ValueInfo> logits = declared_for(graph.outputs, config.decoder_outputs, "logits");
  if (!ids || !is_integer(ids->type)) refuse_as_decoder("input for token ids");
  if (!logits) refuse_as_decoder("output for logits");
  DecoderInterface found{
      .ids = *ids,
      .mask = input("attention_mask"),
      .position_ids = input("position_ids"),
      .cache_position = input("cache_position"),
      .use_cache_branch = input("use_cache_branch"),
      .logits_to_keep = input("num_logits_to_keep") ? input("num_logits_to_keep") : input("logits_to_keep"),
      .logits = *logits,
      .long_rope_row = config.long_rope_row};
  if (found.long_rope_row && !found.mask) refuse_as_decoder("attention mask to choose its rotary tables by");

  for (const onnx::Declaration& declaration : graph.inputs) {
    const std::string& name = declaration.info.name;
    const std::vector<std::string> presents =
        present_names(name, config.decoder_inputs, config.decoder_outputs);
    const auto present = std::ranges::find_if(
        presents, [&](const std::string& output) { return declared_as(graph.outputs, output).has_value(); });
    if (present != presents.end()) {
      found.carried.push_back(carried_input(declaration.info, *present, *ids, config.head_size));
      continue;
    }
    if (name.starts_with(kPastPrefix)) refuse_as_decoder(text("output for {}", quote(name)));
    std::vector<std::string>& sources = found.encoder_outputs[name] =
        present_names(name, config.decoder_inputs, config.encoder_outputs);
    sources.push_back(name);
    if (name == "encoder_hidden_states")
      sources.insert(sources.end(), {"last_hidden_state", "hidden_states"});
  }
  if (found.carried.empty()) refuse_as_decoder("past");
  return found;
}

}  // namespace pumice::generate
