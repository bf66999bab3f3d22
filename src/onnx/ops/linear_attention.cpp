// LinearAttention, in the default domain and in com.microsoft, and GatedDeltaNet. They differ in how they lay
// out the operands of one recurrence.
#include "onnx/ops/activations.hpp"
#include "onnx/ops/attention.hpp"
#include "onnx/ops/linear_recurrence.hpp"
#include "onnx/ops/state_window.hpp"

namespace pumice::onnx::ops {
namespace {

/// The decay (input 4) or the update rate (input 5) as float32, if the node's update_rule has that term.
std::optional<Tensor> gate_input(const NodeContext& node, size_t position) {
  const std::string rule = node.string("update_rule", "gated_delta");
  const bool is_needed = position == 4 ? rule.starts_with("gated") : rule.ends_with("delta");
  if (node.has_input(position) != is_needed) {
    fail<ModelError>("its update_rule {} the input {}", is_needed ? "needs" : "does not take",
                     node.input_name(position));
  }
  return is_needed ? std::optional(converted(node.input(position), float32)) : std::nullopt;
}

/// Applies the attribute `scale`, and gives [batch, token, head, value feature] in the type of the queries.
Tensor scaled_outputs(const NodeContext& node, const LinearOperands& operands, const Tensor& outputs) {
  const double scale = node.real("scale");
  return map_elements(transposed(outputs, {0, 2, 1, 3}), [&](const Expr& sum) {
    return cast(node.input(0).type(),
                scale != 0 ? sum * scale : sum / sqrt(cast(float32, operands.keys.shape()[3])));
  });
}

[[noreturn]] void refuse_heads(int64_t queries, int64_t keys, int64_t values) {
  fail<ModelError>("{} heads of queries, {} of keys and {} of values do not go together", queries, keys,
                   values);
}

// ---- LinearAttention, whose inputs are [batch, token, heads * features] ----

void lower_linear_attention(NodeContext& node, int64_t key_heads, int64_t state_heads) {
  const int64_t query_heads = node.count("q_num_heads");
  if (state_heads % key_heads != 0 || (query_heads % state_heads != 0 && state_heads % query_heads != 0))
    refuse_heads(query_heads, key_heads, state_heads);
  const auto by_heads = [&](const Tensor& x, int64_t heads) {
    return split_heads(node, converted(x, float32), heads);
  };
  const Tensor queries = by_heads(node.input(0), query_heads);
  const Tensor values = by_heads(node.input(2), state_heads);
  const Shape gate_shape = replaced(part(queries.shape(), 0, 3), 1, state_heads);
  const Shape state_shape{gate_shape[0], state_heads, queries.shape()[3], values.shape()[3]};
  const Tensor initial = past_state(node, 3, state_shape);
  LinearOperands operands{
      queries, by_heads(node.input(1), key_heads), values, converted(initial, float32), {}, {}};
  require_shape(node, operands.keys, replaced(queries.shape(), 1, key_heads), "by heads, the key");
  require_shape(node, values, joined({gate_shape, {state_shape[3]}}), "by heads, the value");

  // A gate's last axis has either one element for each head, or `other_width` elements.
  const auto width_of = [&](const Tensor& gate, size_t position, const Expr& other_width) {
    require_rank(gate, 3, 3);
    Expr width = node.decide(equal(gate.shape()[2], state_heads)) ? state_heads : other_width;
    require_shape(node, gate, {gate_shape[0], gate_shape[2], width},
                  text("the input {}", node.input_name(position)));
    return width;
  };
  const auto per_head = [&](const Tensor& gate, const Expr& width) {
    return ir::map(gate_shape, [&](const Indices& at) { return gate({at[0], at[2], at[1] % width}); });
  };
  if (const std::optional<Tensor> decays = gate_input(node, 4)) {
    const Expr width = width_of(*decays, 4, state_shape[2] * state_heads);
    operands.decays =
        width.as_int() == state_heads ? per_head(*decays, width) : by_heads(*decays, state_heads);
  }
  if (const std::optional<Tensor> rates = gate_input(node, 5))
    operands.rates = per_head(*rates, width_of(*rates, 5, 1));

  const bool has_window = node.flag("state_window");
  const LinearResults results = linear_recurrence(node, operands, has_window || has_output(node, 2));
  const Tensor outputs = scaled_outputs(node, operands, results.outputs);
  const Shape& shape = outputs.shape();
  node.set_output(ir::reshape(outputs, {shape[0], shape[1], shape[2] * shape[3]}));
  const auto state_after = [&](const Expr& token, const Indices& at) {
    return results.all_states.value()(joined({{token}, at}));
  };
  node.set_output(converted(has_window ? window_of_states(node, state_shape, operands.tokens(), state_after)
                                       : results.last_state,
                            initial.type()),
                  1);
  if (has_output(node, 2))
    node.set_output(converted(transposed(results.all_states.value(), {1, 0, 2, 3, 4}), initial.type()), 2);
}

void lower_standard_linear_attention(NodeContext& node) {
  const int64_t query_heads = node.count("q_num_heads");
  const int64_t key_heads = node.count("kv_num_heads");
  const bool has_value_heads = node.integer("v_num_heads") != 0;
  const int64_t state_heads = has_value_heads ? node.count("v_num_heads") : key_heads;
  if (query_heads % key_heads != 0 || (has_value_heads && query_heads != key_heads))
    refuse_heads(query_heads, key_heads, state_heads);
  lower_linear_attention(node, key_heads, state_heads);
}

/// In com.microsoft, kv_num_heads counts the heads of the values. The keys may have fewer.
void lower_contrib_linear_attention(NodeContext& node) {
  require_rank(node.input(0), 3, 3);
  require_rank(node.input(1), 3, 3);
  const Expr depth = max(node.input(0).shape()[2] / node.count("q_num_heads"), 1);
  lower_linear_attention(node, node.freeze({max(node.input(1).shape()[2] / depth, 1)})[0],
                         node.count("kv_num_heads"));
}

// ---- GatedDeltaNet, whose inputs are [tokens..., head, feature] and whose state is transposed ----

class GatedDeltaNet {
 public:
  explicit GatedDeltaNet(NodeContext& node)
      : node_(node), token_axes_(token_axes_of(node)), tokens_(batch_and_length()) {}

  void lower() {
    for (const size_t position : {3, 9, 10}) {
      if (node_.has_input(position))
        fail<UnsupportedError>("its input {} is not supported", node_.input_name(position));
    }
    const std::vector<Tensor> heads = node_.has_input(1) ? separate_operands() : packed_operands();
    const Shape& values = heads[2].shape();
    const Shape state_shape{values[0], values[1], values[3], heads[0].shape()[3]};
    const Tensor initial = transposed(converted(past_state(node_, 6, state_shape), float32), {0, 1, 3, 2});
    const LinearOperands operands{normalised(heads[0]),    normalised(heads[1]), heads[2], initial,
                                  decays(initial.shape()), rates(values[1])};
    const LinearResults results = linear_recurrence(node_, operands, false);
    node_.set_output(ir::reshape(scaled_outputs(node_, operands, results.outputs),
                                 joined({token_axes_, {values[1], values[3]}})));
    node_.set_output(transposed(results.last_state, {0, 1, 3, 2}), 1);
  }

 private:
  /// Either [batch, length], or one axis for both.
  static Shape token_axes_of(const NodeContext& node) {
    const size_t others = node.has_input(1) ? 2 : 1;
    require_rank(node.input(0), others + 1, others + 2);
    return part(node.input(0).shape(), 0, node.input(0).rank() - others);
  }

  Shape batch_and_length() {
    if (token_axes_.size() == 2) return token_axes_;
    require_rank(node_.input(6), 4, 4);
    const Expr batch = max(node_.input(6).shape()[0], 1);
    node_.require(equal(token_axes_[0] % batch, 0),
                  "its tokens do not divide among the sequences of initial_state");
    return {batch, token_axes_[0] / batch};
  }

  /// Turns [tokens..., head, ...] into [batch, head, token, ...], as float32. `rest` are the axes after the
  /// tokens.
  Tensor heads_first(const Tensor& x, const Shape& rest, size_t position) {
    require_shape(node_, x, joined({token_axes_, rest}), text("the input {}", node_.input_name(position)));
    std::vector<size_t> order = axis_range(0, 2 + rest.size());
    std::swap(order[1], order[2]);
    return transposed(ir::reshape(converted(x, float32), joined({tokens_, rest})), order);
  }

  /// `sizes` are the heads of the keys, those of the values, and the features of each of the two.
  std::vector<Tensor> by_heads(const std::vector<Tensor>& given, const Shape& sizes) {
    const std::vector<int64_t> heads = node_.freeze(part(sizes, 0, 2));
    if (heads[0] <= 0 || heads[1] <= 0 || heads[1] % heads[0] != 0)
      refuse_heads(heads[0], heads[0], heads[1]);
    return {heads_first(given[0], {heads[0], sizes[2]}, 0), heads_first(given[1], {heads[0], sizes[2]}, 1),
            heads_first(given[2], {heads[1], sizes[3]}, 2)};
  }

  std::vector<Tensor> separate_operands() {
    const size_t axis = token_axes_.size();
    require_rank(node_.input(2), axis + 2, axis + 2);
    const Shape& queries = node_.input(0).shape();
    const Shape& values = node_.input(2).shape();
    return by_heads({node_.input(0), node_.input(1), node_.input(2)},
                    {queries[axis], values[axis], queries.back(), values.back()});
  }

  /// The first input holds the queries, keys and values along its last axis, and the state gives their sizes.
  std::vector<Tensor> packed_operands() {
    const Tensor& packed = node_.input(0);
    require_rank(node_.input(6), 4, 4);
    const Shape& state = node_.input(6).shape();
    const Expr key_heads = (packed.shape().back() - (state[1] * state[2])) / max(state[3] * 2, 1);
    const Expr key_width = key_heads * state[3];
    node_.require(less(0, key_heads) && equal(packed.shape().back(), (key_width * 2) + (state[1] * state[2])),
                  "its packed input does not divide into the heads of initial_state");
    const auto take = [&](const Expr& first, const Expr& heads, const Expr& size) {
      return ir::reshape(features(packed, first, heads * size), joined({token_axes_, {heads, size}}));
    };
    return by_heads({take(0, key_heads, state[3]), take(key_width, key_heads, state[3]),
                     take(key_width * 2, state[1], state[2])},
                    {key_heads, state[1], state[3], state[2]});
  }

  [[nodiscard]] Tensor normalised(const Tensor& x) const {
    if (!node_.flag("qk_l2_norm")) return x;
    const Rows rows(x.shape(), {3});
    const Tensor squares = rows.reduce(Reducer::sum, [&](const Indices& at) { return x(at) * x(at); });
    return ir::map(x.shape(),
                   [&](const Indices& at) { return x(at) / sqrt(squares(rows.row_of(at)) + 1e-12); });
  }

  std::optional<Tensor> decays(const Shape& state_shape) {
    const std::optional<Tensor> given = gate_input(node_, 4);
    if (!given) return std::nullopt;
    const Expr& heads = state_shape[1];
    const bool is_per_feature = given->rank() == token_axes_.size() + 2;
    Tensor raw = heads_first(*given, part(state_shape, 1, is_per_feature ? 3 : 2), 4);
    const std::string activation = node_.string("gate_activation", "none");
    if (activation == "none") return raw;

    require_shape(node_, node_.input(7), {heads}, "the input a_log");
    const Tensor biases = flattened(node_.input(8));
    const bool is_bias_per_head = node_.decide(equal(biases.size(), heads));
    node_.require(expr::boolean(is_bias_per_head) ||
                      (expr::boolean(is_per_feature) && equal(biases.size(), heads * state_shape[2])),
                  "its input dt_bias does not fit its input decay");
    return ir::map(raw.shape(), [&](const Indices& at) {
      const Expr x = raw(at) + biases({is_bias_per_head ? at[1] : (at[1] * state_shape[2]) + at[3]});
      const Expr factor = exp(node_.input(7)({at[1]}));
      return activation == "softplus" || activation == "qwen"
                 ? -factor * softplus(x)
                 : sigmoid(factor * x) * node_.real("gate_lower_bound", -5);
    });
  }

  std::optional<Tensor> rates(const Expr& heads) {
    const std::optional<Tensor> given = gate_input(node_, 5);
    if (!given) return std::nullopt;
    const Tensor raw = heads_first(*given, {heads}, 5);
    return node_.string("beta_activation", "none") == "none" ? raw : map_elements(raw, sigmoid);
  }

  NodeContext& node_;
  Shape token_axes_;
  /// [batch, length]
  Shape tokens_;
};

}  // namespace

void add_linear_attention(Registry& registry) {
  constexpr Types kActivation = Types{bfloat16, float16, float32}.as('T');
  constexpr Types kState = kActivation.as('S');
  // chunk_size is a hint for ONNX Runtime's kernels, and has no effect on the result.
  const std::vector<AttributeRule> common{{"chunk_size", Kind::integer},
                                          {"scale", Kind::real},
                                          {"update_rule", Kind::string, "linear|gated|delta|gated_delta"}};
  const auto common_and = [&](std::vector<AttributeRule> own) {
    own.insert(own.end(), common.begin(), common.end());
    return own;
  };
  constexpr AttributeRule kKeyHeads{"kv_num_heads", Kind::integer, "", required};
  constexpr AttributeRule kQueryHeads{"q_num_heads", Kind::integer, "", required};
  const std::vector<Parameter> inputs{{"query", kActivation},           {"key", kActivation},
                                      {"value", kActivation},           {"past_state", kState, optional},
                                      {"decay", kActivation, optional}, {"beta", kActivation, optional}};
  registry.add({"LinearAttention",
                27,
                {inputs,
                 {{"output", kActivation}, {"present_state", kState}, {"states", kState, optional}},
                 common_and({kKeyHeads, kQueryHeads, {"v_num_heads", Kind::integer}})},
                lower_standard_linear_attention});
  add_contrib(registry, "LinearAttention",
              {inputs,
               {{"output", kActivation}, {"present_state", kState}},
               common_and({kKeyHeads, kQueryHeads, kStateWindow})},
              lower_contrib_linear_attention);
  constexpr Types kGate = kActivation.as('G');
  add_contrib(registry, "GatedDeltaNet",
              {{{"query", kActivation},
                {"key", kActivation, optional},
                {"value", kActivation, optional},
                {"cu_seqlens", {int32}, optional},
                {"decay", kGate, optional},
                {"beta", kGate, optional},
                {"initial_state", {float32}, optional},
                {"a_log", {float32}, optional},
                {"dt_bias", {float32}, optional},
                {"capture_count", {int32}, optional},
                {"state_update_active", {int32}, optional}},
               {{"output", kActivation}, {"final_state", {float32}, optional}},
               common_and({{"beta_activation", Kind::string, "none|sigmoid"},
                           {"gate_activation", Kind::string, "none|softplus|qwen|sigmoid|kda"},
                           {"gate_lower_bound", Kind::real},
                           {"qk_l2_norm", Kind::integer, "0|1"},
                           {"state_update_capacity", Kind::integer, "0"}})},
              [](NodeContext& node) { GatedDeltaNet(node).lower(); });
}

}  // namespace pumice::onnx::ops
