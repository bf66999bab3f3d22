// The attention operators of decoder models as onnxruntime-genai exports them, in the domain com.microsoft.
#include "onnx/ops/attention.hpp"
#include "onnx/ops/kv_cache.hpp"

namespace pumice::onnx::ops {
namespace {

/// Looks up the rotary embedding for `positions`, of shape [batch or 1, length]. The node's input
/// `first_cache` is the table of cosines, and the next input is the table of sines.
Rotation rotation_at(NodeContext& node, size_t first_cache, const Tensor& positions, bool interleaves) {
  const auto rows = [&](const Tensor& cache) {
    require_rank(cache, 2, 2);
    check_all(
        node, positions.shape(),
        [&](const Indices& at) { return in_range(to_index(positions(at)), cache.shape()[0]); },
        "a position lies beyond its caches of cosines and sines");
    return ir::map(joined({positions.shape(), {cache.shape()[1]}}),
                   [&](const Indices& at) { return cache({to_index(positions(part(at, 0, 2))), at[2]}); });
  };
  const Tensor cosines = rows(node.input(first_cache));
  return {cosines, rows(node.input(first_cache + 1)), cosines.shape()[2] * 2, interleaves};
}

Tensor counted_from(const Expr& first, const Expr& length) {
  return ir::map({1, length}, [&](const Indices& at) { return first + cast(first.type(), at[1]); });
}

void lower_contrib_rotary_embedding(NodeContext& node) {
  const Tensor& given = node.input(0);
  require_rank(given, 3, 4);
  const Expr& length = given.shape()[given.rank() - 2];
  const Tensor positions = node.input(1).rank() == 2 ? node.input(1) : counted_from(node.scalar(1), length);
  const Rotation rotation = rotation_at(node, 2, positions, node.flag("interleaved"));
  const int64_t stated = node.integer("rotary_embedding_dim");
  if (stated != 0 && !node.decide(equal(rotation.features, stated)))
    fail<UnsupportedError>("its caches must have half of rotary_embedding_dim columns");
  if (given.rank() == 4) return node.set_output(rotated(node, given, rotation));

  node.require(less(0, rotation.features), "its caches are empty");
  const int64_t heads = node.integer("num_heads") != 0
                            ? node.count("num_heads")
                            : node.freeze({max(given.shape()[2] / rotation.features, 1)})[0];
  const Tensor x = split_heads(node, given, heads);
  if (stated == 0)
    node.require(equal(x.shape()[3], rotation.features), "its caches do not fit the size of a head");
  node.set_output(merged_heads(rotated(node, x, rotation)));
}

/// Lowers GroupQueryAttention. Each sequence of a batch has its own length, and is padded at the end.
class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(NodeContext& node)
      : node_(node), length_(sequence_length(node)), total_(to_index(node.known_scalar(6))) {}

  void lower() {
    std::vector<Tensor> heads = operands();
    const Expr& batch = heads[0].shape()[0];
    node_.require(equal(node_.input(5).size(), batch),
                  "its input seqlens_k needs one element for each sequence");
    if (node_.flag("do_rotary")) {
      const Rotation rotation = rotation_at(node_, 7, positions(batch), node_.flag("rotary_interleaved"));
      for (Tensor& x : std::span(heads).first(2)) x = rotated(node_, x, rotation);
    }
    const NewTokens tokens{length_, total_, [&](const Expr& sequence) { return start(sequence); }};
    const Tensor keys = updated_cache(node_, optional_input(node_, 3), heads[1], tokens);
    const Tensor values = updated_cache(node_, optional_input(node_, 4), heads[2], tokens);
    const Expr past = node_.has_input(3) ? node_.input(3).shape()[2] : 0;
    check_all(
        node_, {batch},
        [&](const Indices& at) {
          return in_range(start(at[0]), past + 1) && in_range(end(at[0]), total_ + 1);
        },
        "its input seqlens_k does not fit the past and the total length");

    const double scale = node_.real("scale");
    const Tensor scores =
        attention_scores(node_, heads[0], keys, scale != 0 ? std::optional(scale) : std::nullopt);
    node_.set_output(merged_heads(weighted_values(node_, masked_softmax(biased(scores)), values)));
    node_.set_output(keys, 1);
    node_.set_output(values, 2);
  }

 private:
  static Expr sequence_length(const NodeContext& node) {
    require_rank(node.input(0), 3, 3);
    return node.input(0).shape()[1];
  }

  /// The queries, keys and values, each as [batch, head, position, feature]. If the node has no separate key
  /// input, its first input holds all three, concatenated along the last axis.
  std::vector<Tensor> operands() {
    const std::array counts{node_.count("num_heads"), node_.count("kv_num_heads"),
                            node_.count("kv_num_heads")};
    const Tensor& first = node_.input(0);
    const Expr size = first.shape()[2] / (counts[0] + counts[1] + counts[2]);
    std::vector<Tensor> heads;
    Expr used = 0;
    for (const int64_t count : counts) {
      const Tensor x = node_.has_input(1) ? node_.input(heads.size()) : features(first, used, size * count);
      heads.push_back(split_heads(node_, x, count));
      require_shape(node_, heads.back(), replaced(heads.front().shape(), 1, count),
                    "by heads, the key or value");
      used = used + (size * count);
    }
    if (!node_.has_input(1))
      node_.require(equal(used, first.shape()[2]), "its packed input does not divide into heads");
    return heads;
  }

  [[nodiscard]] Expr is_first_prompt() const { return equal(length_, total_); }
  /// For one sequence of the batch, `end` is its total number of tokens, and `start` is the position of its
  /// first new token.
  [[nodiscard]] Expr end(const Expr& sequence) const {
    return to_index(flattened(node_.input(5))({sequence})) + 1;
  }
  [[nodiscard]] Expr start(const Expr& sequence) const {
    return select(is_first_prompt(), 0, end(sequence) - length_);
  }

  Tensor positions(const Expr& batch) {
    if (node_.has_input(9)) {
      require_shape(node_, node_.input(9), {batch, length_}, "the input position_ids");
      // For the first prompt of a sequence, the operator's schema says that only the first position id
      // counts. The other positions follow consecutively from that id.
      const Tensor& given = node_.input(9);
      return ir::map(given.shape(), [&](const Indices& at) {
        return select(is_first_prompt(), given({0, 0}) + cast(int64, at[1]), given(at));
      });
    }
    return ir::map({batch, length_}, [&](const Indices& at) { return start(at[0]) + at[1]; });
  }

  Tensor biased(const Tensor& scores) {
    const double cap = node_.real("softcap");
    const int64_t window = node_.integer("local_window_size", -1);
    return ir::map(scores.shape(), [&](const Indices& at) {
      Expr score = cap > 0 ? tanh(scores(at) / cap) * cap : scores(at);
      if (node_.has_input(10)) {
        score = score + cast(score.type(), ir::load_broadcast(node_.guards(), node_.input(10),
                                                              replaced(scores.shape(), 3, total_), at));
      }
      const Expr age = start(at[0]) + at[2] - at[3];
      const Expr is_near =
          window < 0 ? less_equal(0, age) : in_range(age, std::min<int64_t>(window, INT32_MAX));
      return masked(score, is_near && less(at[3], end(at[0])));
    });
  }

  NodeContext& node_;
  Expr length_;
  Expr total_;
};

}  // namespace

void add_contrib_decoder(Registry& registry) {
  add_contrib(registry, "RotaryEmbedding",
              {{{"input", kFloatT}, {"position_ids", kInt64}, {"cos_cache", kFloatT}, {"sin_cache", kFloatT}},
               {{"output", kFloatT}},
               {{"interleaved", Kind::integer},
                {"is_packed_batching", Kind::integer, "0"},
                {"num_heads", Kind::integer},
                {"rotary_embedding_dim", Kind::integer}}},
              lower_contrib_rotary_embedding);
  add_contrib(
      registry, "GroupQueryAttention",
      {{{"query", kFloatT},
        {"key", kFloatT, optional},
        {"value", kFloatT, optional},
        {"past_key", kFloatT, optional},
        {"past_value", kFloatT, optional},
        {"seqlens_k", {int32}},
        {"total_sequence_length", {int32}},
        {"cos_cache", kFloatT, optional},
        {"sin_cache", kFloatT, optional},
        {"position_ids", kInt64, optional},
        {"attention_bias", kFloatT, optional}},
       {{"output", kFloatT}, {"present_key", kFloatT, optional}, {"present_value", kFloatT, optional}},
       {{"num_heads", Kind::integer, "", required},
        {"kv_num_heads", Kind::integer, "", required},
        {"scale", Kind::real},
        {"softcap", Kind::real},
        {"local_window_size", Kind::integer},
        {"do_rotary", Kind::integer},
        {"rotary_interleaved", Kind::integer},
        {"causal", Kind::integer, "1"},
        {"k_quant_type", Kind::string, "NONE"},
        {"v_quant_type", Kind::string, "NONE"},
        // qk_norm_epsilon is ignored, because it affects only inputs that are not supported.
        {"qk_norm_epsilon", Kind::real},
        {"qk_output", Kind::integer, "0"},
        {"sliding_window_cache", Kind::integer, "0"},
        {"smooth_softmax", Kind::integer, "-1|0"}}},
      [](NodeContext& node) { GroupQueryAttention(node).lower(); });
}

}  // namespace pumice::onnx::ops
