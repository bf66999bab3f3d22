// Attention and rotary embeddings of the default domain.
#include "onnx/ops/attention.hpp"

#include "onnx/ops/rows.hpp"

namespace pumice::onnx::ops {
namespace {

/// The number of query heads (in `many`) that share each key or value head (in `few`), as in grouped-query
/// attention.
Expr sharing(NodeContext& node, const Tensor& many, const Tensor& few) {
  const Expr& heads = few.shape()[1];
  node.require(less(0, heads) && equal(many.shape()[1] % heads, 0),
               "the heads of the queries are no multiple of those of the keys and values");
  return many.shape()[1] / heads;
}

Tensor heads_of(NodeContext& node, size_t position, std::string_view count) {
  const Tensor& x = node.input(position);
  require_rank(x, 3, 4);
  if (x.rank() == 3 && !node.has_attribute(count))
    fail<ModelError>("inputs of 3 axes need the attribute {}", count);
  return x.rank() == 4 ? x : split_heads(node, x, node.count(count));
}

/// The score at `at` with the input attn_mask applied. If the mask's last axis is shorter than the number of
/// keys, the keys beyond its end are masked out.
Expr with_mask(NodeContext& node, const Tensor& scores, const Indices& at) {
  const Tensor& mask = node.input(3);
  require_rank(mask, 1);
  const Expr& length = mask.shape().back();
  node.require(less_equal(length, scores.shape()[3]), "its mask is longer than the keys");
  const Expr element = ir::load_broadcast(node.guards(), mask, replaced(scores.shape(), 3, length), at);
  const Expr is_covered = less(at[3], length);
  return mask.type() == boolean ? masked(scores(at), is_covered && element)
                                : masked(scores(at) + cast(scores.type(), element), is_covered);
}

/// The position of the query at `at` in the sequence of keys, for causal and window masks. With past keys
/// (input 4), the queries come after them. With nonpad_kv_seqlen (input 6), the queries are aligned with the
/// last keys that are not padding.
Expr query_position(const NodeContext& node, const Shape& shape, const Indices& at) {
  if (node.has_input(4)) return at[2] + node.input(4).shape()[2];
  return node.has_input(6) ? at[2] + clamp(to_index(node.input(6)({at[0]})), 0, INT32_MAX / 2) - shape[2]
                           : at[2];
}

/// Whether a key at `distance` from the query lies within the sliding window whose size is in `attribute`. A
/// size of -1 sets no limit.
Expr is_in_window(const NodeContext& node, std::string_view attribute, const Expr& distance) {
  const int64_t size = node.integer(attribute, -1);
  if (size < -1) fail<ModelError>("its {} is {}, but must be -1 or more", attribute, size);
  return size < 0 || size >= INT32_MAX ? expr::boolean(true) : less_equal(distance, size);
}

Tensor biased_scores(NodeContext& node, const Tensor& scores) {
  if (node.has_input(6))
    require_shape(node, node.input(6), {scores.shape()[0]}, "the input nonpad_kv_seqlen");
  return ir::map(scores.shape(), [&](const Indices& at) {
    const Expr query = query_position(node, scores.shape(), at);
    Expr is_seen = is_in_window(node, "left_window_size", query - at[3]) &&
                   is_in_window(node, "right_window_size", at[3] - query);
    if (node.flag("is_causal")) is_seen = is_seen && less_equal(at[3], query);
    if (node.has_input(6)) is_seen = is_seen && less(at[3], to_index(node.input(6)({at[0]})));
    return masked(node.has_input(3) ? with_mask(node, scores, at) : scores(at), is_seen);
  });
}

void lower_attention(NodeContext& node) {
  const Tensor queries = heads_of(node, 0, "q_num_heads");
  const Tensor keys = after_past(node, optional_input(node, 4), heads_of(node, 1, "kv_num_heads"));
  const Tensor values = after_past(node, optional_input(node, 5), heads_of(node, 2, "kv_num_heads"));
  const Tensor scores = attention_scores(
      node, queries, keys, node.has_attribute("scale") ? std::optional(node.real("scale")) : std::nullopt);
  const double cap = node.real("softcap");
  const Tensor capped =
      cap <= 0 ? scores : map_elements(scores, [&](const Expr& score) { return tanh(score / cap) * cap; });
  const Tensor biased = biased_scores(node, capped);
  const Tensor weights = masked_softmax(biased);
  const Tensor result = converted(weighted_values(node, weights, values), queries.type());
  node.set_output(node.input(0).rank() == 3 ? merged_heads(result) : result);
  node.set_output(keys, 1);
  node.set_output(values, 2);
  node.set_output(
      converted(std::vector{scores, capped, biased, weights}.at(node.integer("qk_matmul_output_mode")),
                queries.type()),
      3);
}

void lower_rotary_embedding(NodeContext& node) {
  const Tensor x = heads_of(node, 0, "num_heads");
  const auto table = [&](size_t position) {
    return node.has_input(3) ? node.apply("Gather", {node.input(position), node.input(3)})
                             : node.input(position);
  };
  const Expr features =
      node.integer("rotary_embedding_dim") != 0 ? node.count("rotary_embedding_dim") : x.shape()[3];
  const Tensor result = rotated(node, x, {table(1), table(2), features, node.flag("interleaved")});
  node.set_output(node.input(0).rank() == 3 ? merged_heads(result) : result);
}

}  // namespace

Tensor split_heads(NodeContext& node, const Tensor& x, int64_t heads) {
  require_rank(x, 3, 3);
  const Shape& shape = x.shape();
  node.require(equal(shape[2] % heads, 0), "the features do not divide into {} heads", heads);
  return transposed(ir::reshape(x, {shape[0], shape[1], heads, shape[2] / heads}), {0, 2, 1, 3});
}

Tensor merged_heads(const Tensor& x) {
  const Shape& shape = x.shape();
  return ir::reshape(transposed(x, {0, 2, 1, 3}), {shape[0], shape[2], shape[1] * shape[3]});
}

Tensor features(const Tensor& x, const Expr& first, const Expr& count) {
  const size_t last = x.rank() - 1;
  return ir::map(replaced(x.shape(), last, count),
                 [&](const Indices& at) { return x(replaced(at, last, at[last] + first)); });
}

Tensor rotated(NodeContext& node, const Tensor& x, const Rotation& rotation) {
  const Shape& shape = x.shape();
  const Expr& count = rotation.features;
  node.require(less_equal(count, shape[3]) && equal(count % 2, 0), "it cannot rotate {} features",
               expr::example_value(count));
  const Expr half = count / 2;
  for (const Tensor& rows : {rotation.cosines, rotation.sines}) {
    require_rank(rows, 3, 3);
    require_shape(node, rows, replaced(rows.shape(), 2, half), "a cache");
  }
  return ir::map(shape, [&](const Indices& at) {
    const Expr is_second = rotation.interleaves ? equal(at[3] % 2, 1) : less_equal(half, at[3]);
    const Expr partner = rotation.interleaves ? at[3] + 1 - (at[3] % 2 * 2) : (at[3] + half) % count;
    const auto angle = [&](const Tensor& rows) {
      return ir::load_broadcast(node.guards(), rows, {shape[0], shape[2], half},
                                {at[0], at[2], rotation.interleaves ? at[3] / 2 : at[3] % half});
    };
    const Expr across = x(replaced(at, 3, partner)) * angle(rotation.sines);
    return select(less(at[3], count), (x(at) * angle(rotation.cosines)) + select(is_second, across, -across),
                  x(at));
  });
}

Tensor after_past(NodeContext& node, const std::optional<Tensor>& past, const Tensor& x) {
  return past ? node.apply("Concat", {past, x}, {{"axis", int64_t{2}}}) : x;
}

Tensor attention_scores(NodeContext& node, const Tensor& queries, const Tensor& keys,
                        std::optional<double> scale) {
  const Shape& shape = queries.shape();
  require_shape(node, keys, {shape[0], keys.shape()[1], keys.shape()[2], shape[3]}, "by heads, the key");
  const Expr group = sharing(node, queries, keys);
  const Tensor sums = ir::contract(
      replaced(shape, 3, keys.shape()[2]), {shape[3]}, [&](const Indices& at, const Indices& over) {
        return ir::Factors{queries(replaced(at, 3, over[0])), keys({at[0], at[1] / group, at[3], over[0]})};
      });
  const ElementType type = real_type(queries.type());
  const Expr factor = scale ? expr::literal(type, *scale) : 1 / sqrt(cast(type, shape[3]));
  return map_elements(sums, [&](const Expr& sum) { return cast(type, sum) * factor; });
}

Tensor weighted_values(NodeContext& node, const Tensor& weights, const Tensor& values) {
  const Shape& shape = weights.shape();
  require_shape(node, values, {shape[0], values.shape()[1], shape[3], values.shape()[3]},
                "by heads, the value");
  const Expr group = sharing(node, weights, values);
  return ir::contract(replaced(shape, 3, values.shape()[3]), {shape[3]},
                      [&](const Indices& at, const Indices& over) {
                        return ir::Factors{cast(values.type(), weights(replaced(at, 3, over[0]))),
                                           values({at[0], at[1] / group, over[0], at[3]})};
                      });
}

void add_attention(Registry& registry) {
  constexpr Types kValue = kFloats.as('V');
  registry.add({"Attention",
                23,
                {{{"Q", kFloatT},
                  {"K", kFloatT},
                  {"V", kValue},
                  {"attn_mask", kNumbers | kBoolean, optional},
                  {"past_key", kFloatT, optional},
                  {"past_value", kValue, optional},
                  {"nonpad_kv_seqlen", kInt64, optional}},
                 {{"Y", kFloatT},
                  {"present_key", kFloatT, optional},
                  {"present_value", kValue, optional},
                  {"qk_matmul_output", kFloatT, optional}},
                 {{"is_causal", Kind::integer},
                  {"kv_num_heads", Kind::integer},
                  {"left_window_size", Kind::integer},
                  {"q_num_heads", Kind::integer},
                  {"qk_matmul_output_mode", Kind::integer, "0|1|2|3"},
                  {"right_window_size", Kind::integer},
                  {"scale", Kind::real},
                  {"softcap", Kind::real},
                  {"softmax_precision", Kind::integer}}},
                lower_attention});
  registry.add(
      {"RotaryEmbedding",
       23,
       {{{"X", kFloatT}, {"cos_cache", kFloatT}, {"sin_cache", kFloatT}, {"position_ids", kInt64, optional}},
        {{"Y", kFloatT}},
        {{"interleaved", Kind::integer},
         {"num_heads", Kind::integer},
         {"rotary_embedding_dim", Kind::integer}}},
       lower_rotary_embedding});
}

}  // namespace pumice::onnx::ops
