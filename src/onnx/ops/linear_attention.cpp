// The layers of language models that carry a state of fixed size instead of a KV cache: linear attention, and
// the causal convolution that precedes it in such models.
#include "onnx/ops/activations.hpp"
#include "onnx/ops/attention.hpp"

namespace pumice::onnx::ops {
namespace {

void lower_causal_conv(NodeContext& node) {
  const Tensor& x = node.input(0);
  const Tensor& weights = node.input(1);
  require_rank(x, 3, 3);
  require_rank(weights, 3, 3);
  const Expr& channels = x.shape()[1];
  const Expr& taps = weights.shape()[2];
  require_shape(node, weights, {channels, 1, taps}, "the input weight");
  node.require(less(0, taps), "its kernel is empty");
  if (node.has_input(2)) require_shape(node, node.input(2), {channels}, "the input bias");
  const int64_t dilation = node.count("dilation");
  const Shape state_shape = replaced(x.shape(), 2, max(taps - 1, 0) * dilation);
  const Tensor past = optional_input(node, 3).value_or(zeros_tensor(x.type(), state_shape));
  require_shape(node, past, state_shape, "the input past_state");

  const Tensor samples = after_past(node, past, x);
  const Tensor sums = ir::reduce(Reducer::sum, x.shape(), {taps}, [&](const Indices& at, const Indices& tap) {
    return widened(samples(replaced(at, 2, at[2] + (tap[0] * dilation)))) *
           widened(weights({at[1], 0, tap[0]}));
  });
  node.set_output(ir::map(x.shape(), [&](const Indices& at) {
    const Expr sum = node.has_input(2) ? sums(at) + widened(node.input(2)({at[1]})) : sums(at);
    return cast(x.type(), node.string("activation", "none") == "none" ? sum : sum * sigmoid(sum));
  }));
  node.set_output(features(samples, x.shape()[2], state_shape[2]), 1);
}

/// Lowers LinearAttention as a recurrence that handles one token in each step, in float32. The state has the
/// shape [batch, head, key feature, value feature].
class LinearAttention {
 public:
  explicit LinearAttention(NodeContext& node)
      : node_(node),
        key_heads_(node.count("kv_num_heads")),
        state_heads_(node.integer("v_num_heads") != 0 ? node.count("v_num_heads") : key_heads_),
        queries_(by_heads(0, node.count("q_num_heads"))),
        keys_(by_heads(1, key_heads_)),
        values_(by_heads(2, state_heads_)),
        state_shape_{queries_.shape()[0], state_heads_, queries_.shape()[3], values_.shape()[3]} {
    const int64_t query_heads = node.count("q_num_heads");
    if (query_heads % key_heads_ != 0 || state_heads_ % key_heads_ != 0 ||
        (node.integer("v_num_heads") != 0 && query_heads != key_heads_)) {
      fail<ModelError>("{} heads of queries, {} of keys and {} of values do not go together", query_heads,
                       key_heads_, state_heads_);
    }
    require_shape(node, keys_, replaced(queries_.shape(), 1, key_heads_), "by heads, the key");
    require_shape(node, values_, {state_shape_[0], state_heads_, tokens(), state_shape_[3]},
                  "by heads, the value");
    if (node.has_input(3)) require_shape(node, node.input(3), state_shape_, "the input past_state");
    const std::string rule = node.string("update_rule", "gated_delta");
    decays_ = gate(4, rule.starts_with("gated"), state_heads_ * state_shape_[2]);
    rates_ = gate(5, rule.ends_with("delta"), 1);
  }

  void lower() {
    const Tensor initial =
        optional_input(node_, 3).value_or(zeros_tensor(node_.input(0).type(), state_shape_));
    const bool gives_all_states = has_output(node_, 2);
    const auto take_token = [&](const std::vector<Tensor>& states, const Expr& token) {
      const Tensor state = next(states.front(), token);
      ir::StepResults results{{state}, {output_of(state, token)}};
      if (gives_all_states) results.collected.push_back(state);
      return results;
    };
    const auto [last, by_token] = ir::recur({converted(initial, float32)}, tokens(), take_token);
    node_.set_output(
        converted(merged_heads(transposed(by_token.front(), {1, 2, 0, 3})), node_.input(0).type()));
    node_.set_output(converted(last.front(), initial.type()), 1);
    if (gives_all_states)
      node_.set_output(converted(transposed(by_token.back(), {1, 0, 2, 3, 4}), initial.type()), 2);
  }

 private:
  [[nodiscard]] const Expr& tokens() const { return queries_.shape()[2]; }

  Tensor by_heads(size_t position, int64_t heads) {
    return split_heads(node_, converted(node_.input(position), float32), heads);
  }

  /// Broadcasts the input at `position`, which is the decay or the update rate, to [batch, token, head, key
  /// feature]. The input's last axis has either one element for each head, or `other_width` elements.
  std::optional<Tensor> gate(size_t position, bool is_needed, const Expr& other_width) {
    if (node_.has_input(position) != is_needed) {
      fail<ModelError>("its update_rule {} the input {}", is_needed ? "needs" : "does not take",
                       node_.input_name(position));
    }
    if (!is_needed) return std::nullopt;
    const Tensor given = converted(node_.input(position), float32);
    require_rank(given, 3, 3);
    const bool is_per_head = node_.decide(equal(given.shape()[2], state_heads_));
    const Expr width = is_per_head ? state_heads_ : other_width;
    require_shape(node_, given, {state_shape_[0], tokens(), width},
                  text("the input {}", node_.input_name(position)));
    return ir::map({state_shape_[0], tokens(), state_heads_, state_shape_[2]}, [&](const Indices& at) {
      return given({at[0], at[1], is_per_head ? at[2] : ((at[2] * state_shape_[2]) + at[3]) % width});
    });
  }

  [[nodiscard]] Tensor next(const Tensor& state, const Expr& token) const {
    const auto key = [&](const Indices& at) {
      return keys_({at[0], at[1] / (state_heads_ / key_heads_), token, at[2]});
    };
    const Tensor decayed = ir::map(state_shape_, [&](const Indices& at) {
      return decays_ ? state(at) * exp((*decays_)({at[0], token, at[1], at[2]})) : state(at);
    });
    // `recalled` is the value that the state already predicts for this token's key. The delta rule adds only
    // the difference between the token's value and that prediction to the state.
    const Rows by_value(state_shape_, {2});
    const Tensor recalled =
        by_value.reduce(Reducer::sum, [&](const Indices& at) { return decayed(at) * key(at); });
    return ir::map(state_shape_, [&](const Indices& at) {
      Expr update = values_({at[0], at[1], token, at[3]});
      if (rates_) update = (update - recalled(by_value.row_of(at))) * (*rates_)({at[0], token, at[1], 0});
      return decayed(at) + (key(at) * update);
    });
  }

  /// Multiplies a token's query by the state after that token, giving [batch, head, value feature]. Several
  /// query heads may share one state head, or several state heads may share one query head.
  [[nodiscard]] Tensor output_of(const Tensor& state, const Expr& token) const {
    const int64_t query_heads = node_.count("q_num_heads");
    const int64_t heads = std::max(query_heads, state_heads_);
    const Expr& depth = state_shape_[2];
    const Tensor sums = ir::reduce(Reducer::sum, {state_shape_[0], heads, state_shape_[3]}, {depth},
                                   [&](const Indices& at, const Indices& over) {
                                     return queries_({at[0], at[1] / (heads / query_heads), token, over[0]}) *
                                            state({at[0], at[1] / (heads / state_heads_), over[0], at[2]});
                                   });
    const double scale = node_.real("scale");
    return map_elements(
        sums, [&](const Expr& sum) { return scale != 0 ? sum * scale : sum / sqrt(cast(float32, depth)); });
  }

  NodeContext& node_;
  int64_t key_heads_;
  int64_t state_heads_;
  Tensor queries_;
  Tensor keys_;
  Tensor values_;
  Shape state_shape_;
  std::optional<Tensor> decays_;
  std::optional<Tensor> rates_;
};

}  // namespace

void add_linear_attention(Registry& registry) {
  constexpr Types kActivation = Types{bfloat16, float16, float32}.as('T');
  constexpr Types kState = kActivation.as('S');
  registry.add({"CausalConvWithState",
                27,
                {{{"input", kActivation},
                  {"weight", kActivation},
                  {"bias", kActivation, optional},
                  {"past_state", kActivation, optional}},
                 {{"output", kActivation}, {"present_state", kActivation}},
                 {{"activation", Kind::string, "none|silu|swish"}, {"dilation", Kind::integer}}},
                lower_causal_conv});
  registry.add({"LinearAttention",
                27,
                {{{"query", kActivation},
                  {"key", kActivation},
                  {"value", kActivation},
                  {"past_state", kState, optional},
                  {"decay", kActivation, optional},
                  {"beta", kActivation, optional}},
                 {{"output", kActivation}, {"present_state", kState}, {"states", kState, optional}},
                 {{"chunk_size", Kind::integer},
                  {"kv_num_heads", Kind::integer, "", required},
                  {"q_num_heads", Kind::integer, "", required},
                  {"scale", Kind::real},
                  {"update_rule", Kind::string, "linear|gated|delta|gated_delta"},
                  {"v_num_heads", Kind::integer}}},
                [](NodeContext& node) { LinearAttention(node).lower(); }});
}

}  // namespace pumice::onnx::ops
