// GroupQueryAttention of the domain com.microsoft: the attention layer of decoders as onnxruntime-genai
// exports them, with its norms, rotary embedding and KV cache.
#include "onnx/ops/kv_cache.hpp"
#include "onnx/ops/quantized_cache.hpp"
#include "onnx/ops/rotary_embeddings.hpp"
#include "onnx/ops/window_cache.hpp"

namespace pumice::onnx::ops {
namespace {

/// Each sequence of a batch has its own length, and is padded at the end.
class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(NodeContext& node)
      : node_(node),
        length_(sequence_length(node)),
        batch_(node.input(kQuery).shape()[0]),
        total_(to_index(node.known_scalar(kTotal))),
        window_(std::min<int64_t>(node.integer("local_window_size", -1), INT32_MAX)),
        is_windowed_cache_(node.flag("sliding_window_cache")),
        shares_cache_(has_no_new_keys()),
        sinks_(node.has_input(kSink) || node.integer("smooth_softmax") == 1 ? 1 : 0) {}

  void lower() {
    check_settings();
    const std::vector<Tensor> heads = normalised_and_rotated(operands());
    const CacheFormat key_format(node_, heads[1], "k_quant_type", kPastKey, kKeyScale);
    const CacheFormat value_format(node_, heads[2], "v_quant_type", kPastValue, kValueScale);
    const CacheRows keys = cache_with(key_format.encoded(node_, heads[1]), kPastKey);
    const CacheRows values = cache_with(value_format.encoded(node_, heads[2]), kPastValue);
    check_lengths(keys.present);

    const double scale = node_.real("scale");
    const Tensor scores = biased(
        attention_scores(node_, key_format.scaled(heads[0]), after_sink(key_format.unscaled(keys.attended)),
                         scale != 0 ? std::optional(scale) : std::nullopt),
        keys.first_attended);
    const Tensor weights = masked_softmax(scores);
    const Tensor means = weighted_values(node_, weights, after_sink(value_format.unscaled(values.attended)));
    node_.set_output(merged_heads(value_format.scaled(means)));
    node_.set_output(keys.present, 1);
    node_.set_output(values.present, 2);
    if (has_output(node_, 3))
      node_.set_output(as_output_qk(node_.integer("qk_output") == 1 ? scores : weights), 3);
  }

 private:
  enum InputPosition : uint8_t {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kLastPositions,
    kTotal,
    kCosines,
    kSines,
    kPositions,
    kBias,
    kSink,
    kKeyScale,
    kValueScale,
    kQueryNorm,
    kKeyNorm,
    kQueryLengths,
  };

  static Expr sequence_length(const NodeContext& node) {
    require_rank(node.input(kQuery), 3, 3);
    return node.input(kQuery).shape()[1];
  }

  /// A layer that shares the cache of another gets that layer's present as its past, and adds nothing.
  bool has_no_new_keys() {
    if (!node_.has_input(kKey)) return false;
    require_rank(node_.input(kKey), 3, 3);
    const Expr& keys = node_.input(kKey).shape()[1];
    return !node_.decide(equal(keys, length_)) && node_.decide(equal(keys, 0));
  }

  void check_settings() {
    node_.require(equal(node_.input(kLastPositions).size(), batch_),
                  "its input seqlens_k needs one element for each sequence");
    if (node_.has_input(kPastKey) != node_.has_input(kPastValue))
      fail<ModelError>("its inputs past_key and past_value must be given together");
    if (node_.has_input(kSink))
      require_shape(node_, node_.input(kSink), {node_.count("num_heads")}, "the input head_sink");
    if (!is_causal() && window_ >= 0) fail<ModelError>("its local_window_size must be -1 when causal is 0");
    if (is_windowed_cache_ && window_ <= 0)
      fail<ModelError>("its sliding_window_cache needs a positive local_window_size");
    if (is_windowed_cache_ && (shares_cache_ || has_output(node_, 3)))
      fail<UnsupportedError>("its sliding_window_cache needs new keys, and cannot give the output output_qk");
    if (has_output(node_, 3) && node_.integer("qk_output") == 0)
      fail<ModelError>("its output output_qk needs a qk_output of 1 or 2");
    if (!node_.has_input(kQueryLengths)) return;
    require_shape(node_, node_.input(kQueryLengths), {batch_}, "the input query_seqlens");
    if (!is_causal() || shares_cache_ || !node_.has_input(kPastKey))
      fail<ModelError>("its input query_seqlens needs causal attention, new keys and a past");
  }

  // ---- Positions ----

  [[nodiscard]] bool is_causal() const { return node_.flag("causal", true); }
  [[nodiscard]] Expr is_first_prompt() const {
    return node_.has_input(kQueryLengths) ? expr::boolean(false) : equal(length_, total_);
  }
  /// For one sequence of the batch, `end` is its total number of tokens, and `start` is the position of its
  /// first query.
  [[nodiscard]] Expr end(const Expr& sequence) const {
    return to_index(flattened(node_.input(kLastPositions))({sequence})) + 1;
  }
  [[nodiscard]] Expr start(const Expr& sequence) const {
    if (node_.has_input(kQueryLengths))
      return end(sequence) - to_index(node_.input(kQueryLengths)({sequence}));
    return select(is_first_prompt(), 0, end(sequence) - length_);
  }

  void check_lengths(const Tensor& present) {
    const Expr past = is_windowed_cache_          ? total_
                      : node_.has_input(kPastKey) ? node_.input(kPastKey).shape()[2]
                                                  : 0;
    check_all(
        node_, {batch_},
        [&](const Indices& at) {
          return in_range(start(at[0]), past + 1) && in_range(end(at[0]), total_ + 1);
        },
        "its input seqlens_k does not fit the past and the total length");
    if (!node_.has_input(kQueryLengths)) return;
    check_all(
        node_, {batch_},
        [&](const Indices& at) {
          return in_range(end(at[0]) - start(at[0]), length_ + 1) &&
                 (expr::boolean(is_windowed_cache_) ||
                  less_equal(start(at[0]) + length_, present.shape()[2]));
        },
        "its input query_seqlens does not fit the query, or the padded query does not fit the cache");
  }

  Tensor rotary_positions() {
    const std::optional<Tensor> given = optional_input(node_, kPositions);
    if (given) require_shape(node_, *given, {batch_, length_}, "the input position_ids");
    return ir::map({batch_, length_}, [&](const Indices& at) {
      const Expr counted = start(at[0]) + at[1];
      // For the first prompt of a sequence, the operator's schema says that only the first position id
      // counts. The other positions follow consecutively from that id.
      const Expr position =
          given ? select(is_first_prompt(), (*given)({0, 0}) + cast(int64, at[1]), (*given)(at)) : counted;
      // The padding of a query may lie beyond the tables of cosines and sines.
      return node_.has_input(kQueryLengths) ? select(less(counted, end(at[0])), position, 0) : position;
    });
  }

  // ---- Queries, keys and values ----

  /// The queries, keys and values, each as [batch, head, position, feature]. If the node has no separate key
  /// input, its first input holds all three, concatenated along the last axis.
  std::vector<Tensor> operands() {
    const std::array counts{node_.count("num_heads"), node_.count("kv_num_heads"),
                            node_.count("kv_num_heads")};
    const Tensor& first = node_.input(kQuery);
    const Expr size = first.shape()[2] / (counts[0] + counts[1] + counts[2]);
    std::vector<Tensor> heads;
    Expr used = 0;
    for (const int64_t count : counts) {
      const Tensor x =
          node_.has_input(kKey) ? node_.input(heads.size()) : features(first, used, size * count);
      const Expr length = shares_cache_ && !heads.empty() ? 0 : length_;
      heads.push_back(split_heads(node_, x, count));
      require_shape(node_, heads.back(), {batch_, count, length, heads.front().shape()[3]},
                    "by heads, the key or value");
      used = used + (size * count);
    }
    if (!node_.has_input(kKey))
      node_.require(equal(used, first.shape()[2]), "its packed input does not divide into heads");
    return heads;
  }

  Tensor normalised(const Tensor& x, size_t weight, std::string_view own_epsilon) {
    require_shape(node_, node_.input(weight), {x.shape()[3]}, text("the input {}", node_.input_name(weight)));
    const auto epsilon =
        node_.attribute<float>(own_epsilon, node_.attribute<float>("qk_norm_epsilon", 1e-6F));
    return node_.apply("RMSNormalization", {x, node_.input(weight)}, {{"epsilon", epsilon}});
  }

  std::vector<Tensor> normalised_and_rotated(std::vector<Tensor> heads) {
    if (node_.has_input(kQueryNorm) || node_.has_input(kKeyNorm)) {
      heads[0] = normalised(heads[0], kQueryNorm, "q_norm_epsilon");
      heads[1] = normalised(heads[1], kKeyNorm, "k_norm_epsilon");
    }
    if (node_.flag("do_rotary")) {
      const Rotation rotation =
          rotation_at(node_, kCosines, rotary_positions(), node_.flag("rotary_interleaved"));
      for (Tensor& x : std::span(heads).first(shares_cache_ ? 1 : 2)) x = rotated(node_, x, rotation);
    }
    return heads;
  }

  CacheRows cache_with(const Tensor& added, size_t past_input) {
    const auto from_zero = [](const Expr&) { return Expr(0); };
    const auto start_of = [this](const Expr& sequence) { return start(sequence); };
    if (is_windowed_cache_) {
      return updated_window_cache(node_, node_.input(past_input), added, window_, start_of,
                                  [this](const Expr& sequence) { return end(sequence); });
    }
    if (!shares_cache_) {
      const Tensor present =
          updated_cache(node_, optional_input(node_, past_input), added, {length_, total_, start_of});
      return {present, slices_in_use(present, optional_input(node_, past_input), total_), from_zero};
    }
    const Tensor& past = node_.input(past_input);
    require_rank(past, 4, 4);
    require_shape(node_, past, replaced(added.shape(), 2, past.shape()[2]), "the past");
    node_.require(less_equal(length_, total_) && less_equal(total_, past.shape()[2]),
                  "it has no new keys, so its past must hold the total length, which includes its query");
    return {past, ir::map(replaced(past.shape(), 2, total_), past), from_zero};
  }

  // ---- Scores ----

  /// A sink adds a term to the denominator of the softmax. That is the same as one more key, whose score is
  /// given and whose value is zero, so attention keeps the form that is fused into one kernel. The sink comes
  /// first, where the causal mask never hides it.
  [[nodiscard]] Tensor after_sink(const Tensor& rows) const {
    if (sinks_ == 0) return rows;
    return ir::map(replaced(rows.shape(), 2, rows.shape()[2] + 1), [&](const Indices& at) {
      return select(less(at[2], 1), 0, rows(replaced(at, 2, at[2] - 1)));
    });
  }

  Tensor biased(const Tensor& scores, const PositionOfSequence& first_key) {
    const double cap = node_.real("softcap");
    return ir::map(scores.shape(), [&](const Indices& at) {
      const Expr key = first_key(at[0]) + at[3] - sinks_;
      Expr score = cap > 0 ? tanh(scores(at) / cap) * cap : scores(at);
      if (node_.has_input(kBias)) {
        score = score + cast(score.type(),
                             ir::load_broadcast(node_.guards(), node_.input(kBias),
                                                replaced(scores.shape(), 3, total_), replaced(at, 3, key)));
      }
      const Expr age = start(at[0]) + at[2] - key;
      const Expr is_near = window_ < 0 ? expr::boolean(true) : less(age, window_);
      const Expr exists = (is_causal() ? less_equal(0, age) : expr::boolean(true)) && less(key, end(at[0]));
      if (sinks_ == 0) return masked(score, is_near && exists);
      const Expr sink = node_.has_input(kSink) ? cast(score.type(), node_.input(kSink)({at[1]})) : 0;
      return masked(select(less(at[3], 1), sink, masked(score, is_near)), exists);
    });
  }

  /// As in ONNX Runtime, a masked score is given as 0.
  [[nodiscard]] Tensor as_output_qk(const Tensor& by_keys) const {
    return map_elements(features(by_keys, sinks_, total_), [&](const Expr& x) {
      return cast(node_.input(kQuery).type(), select(equal(x, expr::lowest(x.type())), 0, x));
    });
  }

  NodeContext& node_;
  Expr length_;
  Expr batch_;
  Expr total_;
  /// How many keys a query sees, its own included. A negative number sets no limit.
  int64_t window_;
  bool is_windowed_cache_;
  bool shares_cache_;
  /// 1 if the softmax has a sink, and otherwise 0.
  int sinks_;
};

}  // namespace

void add_group_query_attention(Registry& registry) {
  constexpr Types kCache = (kFloats | Types{int8, uint8, float8e4m3fn}).as('C');
  constexpr std::string_view kGranularities = "NONE|PER_TENSOR|PER_CHANNEL";
  add_contrib(registry, "GroupQueryAttention",
              {{{"query", kFloatT},
                {"key", kFloatT, optional},
                {"value", kFloatT, optional},
                {"past_key", kCache, optional},
                {"past_value", kCache, optional},
                {"seqlens_k", {int32}},
                {"total_sequence_length", {int32}},
                {"cos_cache", kFloatT, optional},
                {"sin_cache", kFloatT, optional},
                {"position_ids", kInt64, optional},
                {"attention_bias", kFloatT, optional},
                {"head_sink", kFloatT, optional},
                {"k_scale", {float32}, optional},
                {"v_scale", {float32}, optional},
                {"q_norm_weight", kFloatT, optional},
                {"k_norm_weight", kFloatT, optional},
                {"query_seqlens", {int32}, optional}},
               {{"output", kFloatT},
                {"present_key", kCache, optional},
                {"present_value", kCache, optional},
                {"output_qk", kFloatT, optional}},
               {{"num_heads", Kind::integer, "", required},
                {"kv_num_heads", Kind::integer, "", required},
                {"scale", Kind::real},
                {"softcap", Kind::real},
                {"local_window_size", Kind::integer},
                {"do_rotary", Kind::integer},
                {"rotary_interleaved", Kind::integer},
                {"causal", Kind::integer, "0|1"},
                {"k_quant_type", Kind::string, kGranularities},
                {"v_quant_type", Kind::string, kGranularities},
                {"kv_cache_bit_width", Kind::integer, "0|4|8"},
                {"qk_norm_epsilon", Kind::real},
                {"q_norm_epsilon", Kind::real},
                {"k_norm_epsilon", Kind::real},
                {"qk_output", Kind::integer, "0|1|2"},
                {"sliding_window_cache", Kind::integer, "0|1"},
                {"smooth_softmax", Kind::integer, "-1|0|1"}}},
              [](NodeContext& node) { GroupQueryAttention(node).lower(); });
}

}  // namespace pumice::onnx::ops
