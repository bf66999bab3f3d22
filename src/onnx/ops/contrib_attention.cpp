// The attention operators of the domain com.microsoft.
#include <limits>

#include "ir/cache_update.hpp"
#include "onnx/ops/attention.hpp"
#include "onnx/ops/quantization.hpp"

namespace pumice::onnx::ops {
namespace {

/// The operands of attention, each of shape [batch, head, position, feature]. `keys` and `values` include the
/// past positions from the KV cache.
struct HeadTensors {
  Tensor queries;
  Tensor keys;
  Tensor values;
  Expr past_length = 0;
};

/// Whether the mask lets the query at `at` attend to the key at `at`. A mask of rank 1 holds the end position
/// of each sequence, optionally followed by the start position of each sequence. A mask of rank 2 holds a
/// flag for each key, and a mask of rank 3 a flag for each pair of query and key.
Expr is_unmasked(NodeContext& node, const Tensor& mask, const Shape& shape, const Indices& at) {
  require_rank(mask, 1);
  if (mask.rank() == 2)
    return less(0, ir::load_broadcast(node.guards(), mask, {shape[0], shape[3]}, {at[0], at[3]}));
  if (mask.rank() == 3)
    return less(
        0, ir::load_broadcast(node.guards(), mask, {shape[0], shape[2], shape[3]}, {at[0], at[2], at[3]}));
  if (mask.rank() == 1) {
    Expr is_before_end = less(at[3], to_index(mask({at[0]})));
    if (node.decide(equal(mask.size(), shape[0]))) return is_before_end;
    if (node.decide(equal(mask.size(), shape[0] * 2)))
      return is_before_end && less_equal(to_index(mask({at[0] + shape[0]})), at[3]);
  }
  fail<UnsupportedError>("a mask of shape {} is not supported", example_shape(mask.shape()));
}

/// Sets the node's first output, and returns the input of the softmax.
Tensor attend(NodeContext& node, const HeadTensors& operands, const std::optional<Tensor>& mask,
              const std::optional<Tensor>& bias) {
  const double scale = node.real("scale");
  const Tensor scores = attention_scores(node, operands.queries, operands.keys,
                                         scale != 0 ? std::optional(scale) : std::nullopt);
  Tensor biased = ir::map(scores.shape(), [&](const Indices& at) {
    Expr score = scores(at);
    if (bias)
      score = score + cast(score.type(), ir::load_broadcast(node.guards(), *bias, scores.shape(), at));
    if (mask)
      score = select(is_unmasked(node, *mask, scores.shape(), at), score,
                     score + node.real("mask_filter_value", -10000));
    // The causal mask hides later keys, except that when there is only one query, it sees all the keys.
    const Expr is_earlier = less_equal(at[3], at[2] + operands.past_length) || equal(scores.shape()[2], 1);
    return node.flag("unidirectional") ? masked(score, is_earlier) : score;
  });
  node.set_output(merged_heads(weighted_values(node, masked_softmax(biased), operands.values)));
  return biased;
}

/// The slice of `x` at `index` along `axis`, with that axis removed.
Tensor item_of(const Tensor& x, size_t axis, int64_t index) {
  return ir::map(joined({part(x.shape(), 0, axis), part(x.shape(), axis + 1)}),
                 [&](const Indices& at) { return x(joined({part(at, 0, axis), {index}, part(at, axis)})); });
}

/// Self-attention on `projected`, which holds the queries, keys and values concatenated along its last axis.
/// The input `past` and the output `present` hold the keys at index 0 of their first axis, and the values at
/// index 1.
void attend_to_self(NodeContext& node, const Tensor& projected, const std::optional<Tensor>& past,
                    const std::optional<Tensor>& mask, const std::optional<Tensor>& bias) {
  require_rank(projected, 3, 3);
  const std::vector<int64_t> stated = node.integers("qkv_hidden_sizes");
  const Shape sizes =
      stated.empty() ? Shape(3, projected.shape()[2] / 3) : Shape(stated.begin(), stated.end());
  require_count(sizes.size(), 3, "qkv_hidden_sizes");
  node.require(less_equal(0, min(min(sizes[0], sizes[1]), sizes[2])) &&
                   equal(sizes[0] + sizes[1] + sizes[2], projected.shape()[2]),
               "its weights do not divide into those of queries, keys and values");
  const auto heads = [&](const Expr& first, size_t which) {
    return split_heads(node, features(projected, first, sizes[which]), node.count("num_heads"));
  };
  HeadTensors operands{heads(0, 0), heads(sizes[0], 1), heads(sizes[0] + sizes[1], 2)};
  if (past) {
    require_rank(*past, 5, 5);
    node.require(equal(past->shape()[0], 2), "its past must hold keys and values");
    operands = {operands.queries, after_past(node, item_of(*past, 0, 0), operands.keys),
                after_past(node, item_of(*past, 0, 1), operands.values), past->shape()[3]};
  }
  attend(node, operands, mask, bias);
  if (!has_output(node, 1)) return;
  require_shape(node, operands.values, operands.keys.shape(), "for the output present, the value");
  node.set_output(ir::map(joined({{2}, operands.keys.shape()}),
                          [&](const Indices& at) {
                            return select(equal(at[0], 0), operands.keys(part(at, 1)),
                                          operands.values(part(at, 1)));
                          }),
                  1);
}

void lower_contrib_attention(NodeContext& node) {
  const Tensor product = node.apply("MatMul", {node.input(0), node.input(1)});
  const Tensor projected = plus_input(node, product, 2);
  attend_to_self(node, projected, optional_input(node, 4), optional_input(node, 3), optional_input(node, 5));
}

void lower_quantized_attention(NodeContext& node) {
  const Tensor product = dequantized_matmul(node, Quantized::of(node, 0, 3, 6), Quantized::of(node, 1, 4, 7));
  const Tensor projected = node.apply("Add", {converted(product, node.input(2).type()), node.input(2)});
  attend_to_self(node, projected, optional_input(node, 8), optional_input(node, 5), std::nullopt);
}

/// Returns the queries, keys or values (`which` is 0, 1 or 2) as [batch, head, position, feature]. An input
/// of rank 5 packs several operands along axis 3: either all three, or the keys and values. The only input of
/// DecoderMaskedMultiHeadAttention packs all three along its last axis.
Tensor operand_of(NodeContext& node, size_t which) {
  const size_t holder = node.has_input(which) ? which : node.has_input(1) ? 1 : 0;
  const Tensor& x = node.input(holder);
  if (!node.has_input(1) && x.rank() == 3 && node.node().op_type == "DecoderMaskedMultiHeadAttention") {
    node.require(equal(x.shape()[2] % 3, 0),
                 "its packed input does not divide into queries, keys and values");
    const Expr width = x.shape()[2] / 3;
    return split_heads(node, features(x, width * which, width), node.count("num_heads"));
  }
  require_rank(x, holder == which ? 3 : 5, 5);
  if (x.rank() == 3) return split_heads(node, x, node.count("num_heads"));
  if (x.rank() == 4) return x;
  node.require(equal(x.shape()[3], 3 - holder), "its input {} must pack {} tensors", node.input_name(holder),
               3 - holder);
  return transposed(item_of(x, 3, static_cast<int64_t>(which - holder)), {0, 2, 1, 3});
}

/// The positions of the optional inputs, which differ between MultiHeadAttention and its relative for
/// decoding.
struct MultiHeadInputs {
  size_t bias;
  size_t mask;
  size_t attention_bias;
  /// The past values come next, and then past_sequence_length.
  size_t past_key;
  size_t cache_indirection;
};

/// The queries, keys and values, each with its part of the node's input `bias`.
std::vector<Tensor> biased_operands(NodeContext& node, size_t bias) {
  std::vector<Tensor> parts;
  Expr first_bias = 0;
  for (size_t which = 0; which < 3; ++which) {
    const Tensor x = parts.emplace_back(operand_of(node, which));
    const Expr width = x.shape()[1] * x.shape()[3];
    // Keys and values of rank 4 are already split into heads. They come from a KV cache, and already include
    // the bias.
    if (node.has_input(bias) && !(node.has_input(which) && node.input(which).rank() == 4)) {
      parts.back() =
          node.apply("Add", {x, ir::reshape(features(flattened(node.input(bias)), first_bias, width),
                                            {x.shape()[1], 1, x.shape()[3]})});
    }
    first_bias = first_bias + width;
  }
  if (node.has_input(bias)) require_shape(node, node.input(bias), {first_bias}, "the bias");
  return parts;
}

/// A cache of fixed capacity, with `added` written over its positions from `start` on.
Tensor written_into(NodeContext& node, const Tensor& buffer, const Tensor& added, const Expr& start) {
  require_rank(buffer, 4, 4);
  require_shape(node, buffer, replaced(added.shape(), 2, buffer.shape()[2]), "the past");
  node.require(less_equal(0, start) && less_equal(start + added.shape()[2], buffer.shape()[2]),
               "its past_sequence_length is {}, so the new tokens do not fit its past",
               expr::example_value(start));
  return ir::updated({buffer, added, 2, start, true}, replaced(added.shape(), 2, buffer.shape()[2]));
}

/// In beam search, the sequences of a batch are the beams of several texts. A beam continues any of its
/// text's beams without copying that beam's cache: `sources`, which is [text, beam, position], names the beam
/// in whose cache each of the first `past_length` positions lies.
Tensor along_beams(NodeContext& node, const Tensor& cache, const Tensor& sources, const Expr& past_length) {
  require_rank(sources, 3, 3);
  const Shape& shape = sources.shape();
  node.require(equal(shape[0] * shape[1], cache.shape()[0]) && less_equal(past_length, shape[2]),
               "its input cache_indirection does not fit the batch and the past");
  check_all(
      node, replaced(shape, 2, past_length),
      [&](const Indices& at) { return in_range(to_index(sources(at)), shape[1]); },
      "its input cache_indirection names a beam that does not exist");
  const Expr beams = max(shape[1], 1);
  return ir::map(cache.shape(), [&](const Indices& at) {
    const Expr source = (at[0] / beams * beams) + to_index(sources({at[0] / beams, at[0] % beams, at[2]}));
    return cache(replaced(at, 0, select(less(at[2], past_length), source, at[0])));
  });
}

void attend_with_heads(NodeContext& node, const MultiHeadInputs& inputs) {
  std::vector<Tensor> parts = biased_operands(node, inputs.bias);
  const Expr added = parts[1].shape()[2];
  const bool shares_buffer = node.has_input(inputs.past_key) && node.has_input(inputs.past_key + 2);
  if (node.has_input(inputs.past_key) && node.has_input(inputs.cache_indirection) && !shares_buffer)
    fail<ModelError>("its input cache_indirection needs the input past_sequence_length");
  for (const size_t which : {1, 2}) {
    Tensor& x = parts[which];
    const size_t past = inputs.past_key + which - 1;
    if (!shares_buffer) {
      node.set_output(x = after_past(node, optional_input(node, past), x), which);
      continue;
    }
    const Expr start = to_index(node.known_scalar(inputs.past_key + 2));
    const Tensor present = written_into(node, node.input(past), x, start);
    node.set_output(present, which);
    x = ir::map(replaced(present.shape(), 2, max(start, 0) + added), present);
    if (node.has_input(inputs.cache_indirection))
      x = along_beams(node, x, node.input(inputs.cache_indirection), max(start, 0));
  }
  const Tensor scores =
      attend(node, {parts[0], parts[1], parts[2], parts[1].shape()[2] - added},
             optional_input(node, inputs.mask), optional_input(node, inputs.attention_bias));
  // As in ONNX Runtime, a score that the causal mask hides is given as the lowest finite number.
  const ElementType type = node.input(0).type();
  const double lowest = type == float16 ? -kLargestHalf : std::numeric_limits<float>::lowest();
  node.set_output(map_elements(scores, [&](const Expr& score) { return cast(type, max(score, lowest)); }), 3);
}

void lower_decoder_masked_attention(NodeContext& node) {
  constexpr MultiHeadInputs kInputs{
      .bias = 10, .mask = 3, .attention_bias = 4, .past_key = 5, .cache_indirection = 9};
  require_rank(node.input(0), 3, 3);
  node.require(equal(node.input(0).shape()[1], 1), "its query must have one token for each sequence");
  if (node.has_input(kInputs.past_key) && !(node.flag("past_present_share_buffer") && node.has_input(7)))
    fail<ModelError>("its past needs past_present_share_buffer and the input past_sequence_length");
  if (has_output(node, 3) && !node.flag("output_qk"))
    fail<ModelError>("its output qk needs the attribute output_qk");
  if (node.has_input(8) && node.has_input(kInputs.past_key)) {
    const std::optional<Tensor> sources = optional_input(node, kInputs.cache_indirection);
    if (sources) require_rank(*sources, 3, 3);
    const Expr stated = to_index(node.scalar(8));
    check_all(
        node, {1}, [&](const Indices&) { return equal(stated, sources ? sources->shape()[1] : 1); },
        "its input beam_width does not fit its input cache_indirection");
  }
  attend_with_heads(node, kInputs);
}

}  // namespace

void add_contrib_attention(Registry& registry) {
  constexpr Parameter kMask{"mask_index", {int32}, optional};
  constexpr Parameter kPast{"past", kFloatT, optional};
  constexpr Parameter kBias{"attention_bias", kFloatT, optional};
  constexpr Parameter kOutput{"output", kFloatT};
  constexpr Parameter kPresent{"present", kFloatT, optional};
  std::vector<AttributeRule> attributes{{"num_heads", Kind::integer, "", required},
                                        {"scale", Kind::real},
                                        {"mask_filter_value", Kind::real},
                                        {"unidirectional", Kind::integer}};
  constexpr Parameter kKey{"key", kFloatT, optional};
  constexpr Parameter kValue{"value", kFloatT, optional};
  constexpr Parameter kPastKey{"past_key", kFloatT, optional};
  constexpr Parameter kPastValue{"past_value", kFloatT, optional};
  constexpr Parameter kPastLength{"past_sequence_length", {int32}, optional};
  constexpr Parameter kIndirection{"cache_indirection", {int32}, optional};
  const std::vector<Parameter> with_scores{kOutput, kPresent, kPresent, {"qk", kFloatT, optional}};
  add_contrib(registry, "MultiHeadAttention",
              {{{"query", kFloatT},
                kKey,
                kValue,
                {"bias", kFloatT, optional},
                kMask,
                kBias,
                kPastKey,
                kPastValue,
                kPastLength,
                kIndirection},
               with_scores,
               attributes},
              [](NodeContext& node) {
                attend_with_heads(
                    node, {.bias = 3, .mask = 4, .attention_bias = 5, .past_key = 6, .cache_indirection = 9});
              });
  add_contrib(registry, "DecoderMaskedMultiHeadAttention",
              {{{"query", kFloatT},
                kKey,
                kValue,
                kMask,
                kBias,
                kPastKey,
                kPastValue,
                kPastLength,
                {"beam_width", {int32}, optional},
                kIndirection,
                {"bias", kFloatT, optional}},
               with_scores,
               {{"num_heads", Kind::integer, "", required},
                {"scale", Kind::real},
                {"mask_filter_value", Kind::real},
                {"output_qk", Kind::integer, "0|1"},
                {"past_present_share_buffer", Kind::integer, "0|1"}}},
              lower_decoder_masked_attention);
  attributes.insert(attributes.end(), {{"qkv_hidden_sizes", Kind::integers},
                                       {"do_rotary", Kind::integer, "0"},
                                       {"rotary_embedding_dim", Kind::integer},
                                       {"past_present_share_buffer", Kind::integer, "0"}});
  add_contrib(registry, "Attention",
              {{{"input", kFloatT}, {"weights", kFloatT}, {"bias", kFloatT, optional}, kMask, kPast, kBias},
               {kOutput, kPresent},
               attributes},
              lower_contrib_attention);
  add_contrib(registry, "QAttention",
              {{{"input", kInt8s.as('A')},
                {"weight", kInt8s.as('B')},
                {"bias", kFloatT},
                {"input_scale", kFloatT},
                {"weight_scale", kFloatT},
                kMask,
                {"input_zero_point", kInt8s.as('A'), optional},
                {"weight_zero_point", kInt8s.as('B'), optional},
                kPast},
               {kOutput, kPresent},
               attributes},
              lower_quantized_attention);
}

}  // namespace pumice::onnx::ops
