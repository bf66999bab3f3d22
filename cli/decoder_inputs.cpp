#include "decoder_inputs.hpp"

#include <algorithm>
#include <random>

#include "generate/edited_model.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"
#include "support/paths.hpp"

namespace pumice::cli {
namespace {

/// The graph's inputs and outputs, in the form that `generate` recognises. One run can also take embeddings
/// in place of ids, and an encoder's keys and values that no output carries on.
onnx::Graph interface_for_one_run(const onnx::Graph& graph, generate::GenaiConfig& config) {
  onnx::Graph outline{.inputs = graph.inputs, .outputs = graph.outputs};
  std::erase_if(outline.inputs, [](const onnx::Declaration& input) {
    return input.info.name.find(".encoder.") != std::string::npos;
  });
  const auto named = [&](std::string_view name) {
    return std::ranges::find_if(outline.inputs,
                                [&](const onnx::Declaration& input) { return input.info.name == name; });
  };
  const auto embeddings = named("inputs_embeds");
  if (embeddings != outline.inputs.end() && named("input_ids") == outline.inputs.end()) {
    embeddings->info.type = ElementType::int64;
    config.decoder_inputs["input_ids"] = embeddings->info.name;
  }
  return outline;
}

std::map<std::string, int64_t> windows_of_caches(const onnx::Graph& graph) {
  std::map<std::string, int64_t> windows;
  for (const onnx::Node& node : graph.nodes) {
    const auto* is_shifted = std::get_if<int64_t>(node.attribute("sliding_window_cache"));
    const auto* window = std::get_if<int64_t>(node.attribute("local_window_size"));
    if (is_shifted == nullptr || *is_shifted == 0 || window == nullptr || *window <= 0) continue;
    for (const std::string& input : node.inputs) windows.emplace(input, *window);
  }
  return windows;
}

bool has_role(const ValueInfo& input, const std::optional<ValueInfo>& role) {
  return role && role->name == input.name;
}

/// The size of an input's axis, if it is given or fixed. A negative axis counts from the last.
std::optional<int64_t> size_along(const std::optional<ValueInfo>& input, int64_t axis,
                                  const InputShapes& given) {
  if (!input) return std::nullopt;
  std::vector<Dimension> axes = input->shape.value_or(std::vector<Dimension>());
  if (const auto found = given.find(input->name); found != given.end()) {
    axes.clear();
    for (const int64_t size : found->second) axes.push_back({size});
  }
  if (axis < 0) axis += std::ssize(axes);
  return axis >= 0 && axis < std::ssize(axes) ? axes[axis].size : std::nullopt;
}

/// The first dynamic axis other than the batch. The state of a convolution or a recurrence has none.
std::optional<size_t> length_axis(const std::vector<Dimension>& axes, size_t batch_axis) {
  for (size_t i = 0; i < axes.size(); ++i) {
    if (!axes[i].size && i != batch_axis) return i;
  }
  return std::nullopt;
}

/// `sizes`, but for the axes that the model fixes. Nothing if the input has another rank.
std::optional<Sizes> within_declaration(const ValueInfo& input, Sizes sizes) {
  if (!input.shape) return sizes;
  if (input.shape->size() != sizes.size()) return std::nullopt;
  for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = (*input.shape)[i].size.value_or(sizes[i]);
  return sizes;
}

}  // namespace

std::optional<DecoderInputs> DecoderInputs::of(const onnx::Graph& graph, const Arguments& arguments,
                                               const InputShapes& given) try {
  generate::GenaiConfig config = generate::read_genai_config(folder_of(arguments.model));
  const onnx::Graph outline = interface_for_one_run(graph, config);
  DecoderInputs inputs(graph, generate::interface_of(outline, config), config.head_size);
  inputs.settle_lengths(arguments, given);
  return inputs;
} catch (const UnsupportedError&) {
  if (arguments.past)
    fail<ArgumentError>(
        "--past needs a decoder with inputs for its past; `pumice check` lists this model's inputs");
  return std::nullopt;
}

DecoderInputs::DecoderInputs(const onnx::Graph& graph, generate::DecoderInterface names,
                             std::optional<int64_t> head_size)
    : names_(std::move(names)), head_size_(head_size), windows_(windows_of_caches(graph)) {
  for (const onnx::Declaration& input : graph.inputs) declared_.push_back(input.info);
}

const generate::CarriedInput* DecoderInputs::carried_as(const std::string& name) const {
  const auto found = std::ranges::find(names_.carried, name, &generate::CarriedInput::input);
  return found == names_.carried.end() ? nullptr : &*found;
}

std::optional<int64_t> DecoderInputs::past_in(const InputShapes& given) const {
  for (const ValueInfo& input : declared_) {
    const generate::CarriedInput* carried = carried_as(input.name);
    if (carried == nullptr || !input.shape || !given.contains(input.name) || windows_.contains(input.name))
      continue;
    if (const auto axis = length_axis(*input.shape, carried->batch_axis))
      return size_along(input, static_cast<int64_t>(*axis), given);
  }
  return std::nullopt;
}

void DecoderInputs::settle_lengths(const Arguments& arguments, const InputShapes& given) {
  const bool has_batch = names_.ids.shape && !names_.ids.shape->empty();
  std::optional<int64_t> batch = size_along(names_.ids, 0, given);
  if (!batch && has_batch) batch = known_size(names_.ids.shape->front(), declared_, given);
  batch_ = batch.value_or(1);

  std::optional<int64_t> tokens = size_along(names_.ids, 1, given);
  if (!tokens) tokens = size_along(names_.position_ids, -1, given);
  const std::optional<int64_t> total = size_along(names_.mask, -1, given);
  std::optional<int64_t> past = past_in(given);
  if (past && arguments.past && past != arguments.past)
    fail<ArgumentError>("--past is {}, but the past that is given has {} tokens", *arguments.past, *past);
  if (!past) past = arguments.past;
  if (!past && total && tokens) past = std::max<int64_t>(*total - *tokens, 0);
  // Outputs are kept on the device to see a step, which has a past.
  if (!past && !arguments.resident.empty()) past = total ? std::max<int64_t>(*total - 1, 0) : kMadeUpExtent;
  past_ = past.value_or(0);
  const int64_t usual_tokens = past_ > 0 ? 1 : kMadeUpExtent;
  tokens_ = tokens.value_or(total ? std::max<int64_t>(*total - past_, 1) : usual_tokens);
  first_position_ = total ? std::clamp<int64_t>(*total - tokens_, 0, past_) : past_;
}

Sizes DecoderInputs::shape_of_past(const ValueInfo& input, size_t batch_axis,
                                   const InputShapes& known) const {
  Sizes shape = made_up_shape(input, declared_, known);
  const std::vector<Dimension>& axes = input.shape.value();
  shape[batch_axis] = axes[batch_axis].size.value_or(batch_);
  const std::optional<size_t> length = length_axis(axes, batch_axis);
  if (!length) return shape;
  shape[*length] = windows_.contains(input.name) ? windows_.at(input.name) : past_;
  // onnxruntime-genai's builder leaves the size of a head open.
  const size_t last = axes.size() - 1;
  if (last == *length || last == batch_axis || known_size(axes[last], declared_, known)) return shape;
  if (!head_size_ && shape[*length] > 0) {
    fail<ArgumentError>(
        "the model leaves the last size of {} open, and no genai_config.json beside it has the head_size; "
        "give that input's shape with --shape",
        quote(input.name));
  }
  shape[last] = head_size_.value_or(0);
  return shape;
}

std::optional<Sizes> DecoderInputs::shape_for(const ValueInfo& input, const InputShapes& known) const {
  const size_t rank = input.shape ? input.shape->size() : 2;
  if (const generate::CarriedInput* carried = carried_as(input.name))
    return shape_of_past(input, carried->batch_axis, known);
  if (input.name == tokens_input()) {
    return within_declaration(input,
                              rank == 3 ? Sizes{batch_, tokens_, kMadeUpExtent} : Sizes{batch_, tokens_});
  }
  if (has_role(input, names_.mask)) return within_declaration(input, {batch_, past_ + tokens_});
  // Multimodal RoPE has positions for time, height and width.
  if (has_role(input, names_.position_ids))
    return within_declaration(input, rank == 3 ? Sizes{3, batch_, tokens_} : Sizes{batch_, tokens_});
  if (has_role(input, names_.cache_position)) return within_declaration(input, {tokens_});
  if (has_role(input, names_.use_cache_branch) || has_role(input, names_.logits_to_keep))
    return within_declaration(input, Sizes(input.shape ? rank : 1, 1));
  return std::nullopt;
}

Value DecoderInputs::value_for(const ValueInfo& input, const Sizes& shape) const {
  const auto integers = [&](const std::function<int64_t(int64_t)>& element_at) {
    std::vector<int64_t> elements(element_count(shape));
    for (int64_t i = 0; i < std::ssize(elements); ++i) elements[i] = element_at(i);
    return generate::integer_tensor(input.type, shape, elements);
  };
  const int64_t width = shape.empty() ? 1 : shape.back();
  const int64_t vocabulary = size_along(names_.logits, -1, {}).value_or(0);
  if (input.name == tokens_input() && is_integer(input.type) && vocabulary > 0) {
    std::minstd_rand random;  // Equal tokens would all go to the same experts.
    return integers([&](int64_t) { return static_cast<int64_t>(random()) % vocabulary; });
  }
  if (has_role(input, names_.mask) && shape.size() == 2)
    return integers([&](int64_t i) { return i % width < first_position_ + tokens_ ? 1 : 0; });
  if (has_role(input, names_.position_ids) || has_role(input, names_.cache_position))
    return integers([&](int64_t i) { return first_position_ + (i % width); });
  if (has_role(input, names_.use_cache_branch)) return integers([&](int64_t) { return past_ > 0 ? 1 : 0; });
  if (carried_as(input.name) != nullptr && past_ == 0)
    return adopt_bytes(input.type, shape,
                       std::vector<std::byte>(byte_count(input.type, element_count(shape))));
  return made_up_value(input, shape);
}

}  // namespace pumice::cli
