// RNN, GRU and LSTM. The inputs of all time steps are multiplied by W in one matmul before the recurrence,
// and the two directions of a bidirectional layer advance together in each step.
#include "onnx/ops/activations.hpp"
#include "onnx/ops/quantization.hpp"

namespace pumice::onnx::ops {
namespace {

enum Input : uint8_t {
  kX,
  kW,
  kR,
  kBias,
  kLengths,
  kInitialHidden,
  kInitialCell,
  kPeepholes,
  kScaleOfW,
  kScaleOfR = 10
};

// `weights_of` and `as_multiplied` handle DynamicQuantizeLSTM, and change nothing for the other operators.
// That operator stores its weights quantised and transposed, and also quantises the input and the hidden
// state before it multiplies them by the weights.
Tensor weights_of(NodeContext& node, Input input) {
  require_rank(node.input(input), 3, 3);
  if (!node.has_input(kScaleOfW)) return node.input(input);
  const size_t scale = input == kW ? kScaleOfW : kScaleOfR;
  const Tensor integers = transposed(node.input(input), {0, 2, 1});
  return dequantized(node, {integers, with_trailing_axes(node.input(scale), 3),
                            with_trailing_axes(node.input(scale + 1), 3)});
}

Tensor as_multiplied(NodeContext& node, const Tensor& x, size_t first_axis) {
  return node.has_input(kScaleOfW) ? dequantized(node, quantized_by_range(node, x, first_axis)) : x;
}

/// The node's activation functions: all those of the first direction, then all those of the second. Each
/// activation that has parameters takes the next unused entries of activation_alpha and activation_beta.
std::vector<Activation> activations_of(const NodeContext& node, const std::vector<std::string>& usual,
                                       size_t directions) {
  auto names = node.attribute<std::vector<std::string>>("activations");
  if (names.empty()) {
    while (names.size() < usual.size() * directions) names.push_back(usual[names.size() % usual.size()]);
  }
  // Only too few names are an error. Extra names are allowed, because RNN's default value for the attribute
  // lists two activations even when there is only one direction.
  if (names.size() < usual.size() * directions)
    require_count(names.size(), usual.size() * directions, "activations");
  const auto alphas = node.attribute<std::vector<float>>("activation_alpha");
  const auto betas = node.attribute<std::vector<float>>("activation_beta");
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  std::vector<Activation> activations;
  for (const std::string& name : names) {
    Activation& activation = activations.emplace_back(activation_named(name));
    if (activation.parameter_count > 0 && alpha != alphas.end()) activation.alpha = *alpha++;
    if (activation.parameter_count > 1 && beta != betas.end()) activation.beta = *beta++;
  }
  return activations;
}

/// The lowering that RNN, GRU and LSTM share. The state has the shape [part, direction, batch, unit], where
/// part 0 is the hidden state and part 1 is LSTM's cell state. In this class, a parameter named `at` holds
/// the indices [direction, batch, unit].
class RecurrentLayer {
 public:
  using Element = std::function<Expr(const Indices& at)>;
  using GateValues = std::function<Expr(const Expr& gate, const Indices& at)>;
  /// Given the previous state and the step number, returns a function that computes the element of the next
  /// state at [part, direction, batch, unit].
  using Step = std::function<Element(const Tensor& previous, const Expr& step)>;

  RecurrentLayer(NodeContext& node, int64_t gates, const std::vector<std::string>& usual_activations)
      : node_(node),
        direction_(node.string("direction", "forward")),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        gates_(gates),
        x_(as_multiplied(node, time_first(node, kX), 0)),
        input_weights_(weights_of(node, kW)),
        hidden_weights_(weights_of(node, kR)),
        units_(checked_units()),
        activations_(activations_of(node, usual_activations, directions_)),
        activations_each_(usual_activations.size()),
        inputs_(ir::contract({x_.shape()[0], batch(), directions_, units_ * gates}, {x_.shape()[2]},
                             [&](const Indices& at, const Indices& over) {
                               return ir::Factors{x_({at[0], at[1], over[0]}),
                                                  widened(input_weights_({at[2], at[3], over[0]}))};
                             })) {}

  [[nodiscard]] const Expr& units() const { return units_; }
  [[nodiscard]] Shape shape(int64_t gate_count) const { return {directions_, batch(), units_ * gate_count}; }
  [[nodiscard]] Indices in_gate(const Expr& gate, const Indices& at) const {
    return replaced(at, 2, at[2] + (units_ * gate));
  }
  [[nodiscard]] Expr real(Input input, const Indices& at) const {
    return cast(x_.type(), node_.input(input)(at));
  }

  /// One element of the matmul of this step's input with the weights W, plus W's bias if there is one.
  [[nodiscard]] Expr input_term(const Expr& gate, const Indices& at, const Expr& step) const {
    const Expr column = in_gate(gate, at)[2];
    const Expr product = inputs_({mirrored(at, step), at[1], at[0], column});
    return node_.has_input(kBias) ? product + real(kBias, {at[0], column}) : product;
  }

  /// The matmul of the hidden state `state` with the recurrent weights R, plus R's bias if there is one, for
  /// `gate_count` gates beginning at `first_gate`.
  ///
  /// Three or four gates take four neighbouring columns of the matmul for each unit. The kernel that combines
  /// them can then become the matmul's epilogue; see schedule/column_groups.hpp.
  [[nodiscard]] GateValues hidden_terms(const Tensor& state, int64_t first_gate, int64_t gate_count) const {
    const int64_t columns = gate_count > 2 ? 4 : gate_count;
    const Tensor hidden = as_multiplied(node_, state, 1);
    const Tensor sums = ir::contract(shape(columns), {units_}, [&](const Indices& at, const Indices& over) {
      const Expr gate = first_gate + min(at[2] % columns, gate_count - 1);
      return ir::Factors{hidden({at[0], at[1], over[0]}),
                         widened(hidden_weights_({at[0], (gate * units_) + (at[2] / columns), over[0]}))};
    });
    return [=, this](const Expr& gate, const Indices& at) {
      const Expr sum = sums(replaced(at, 2, (at[2] * columns) + gate - first_gate));
      return node_.has_input(kBias) ? sum + real(kBias, {at[0], in_gate(gates_ + gate, at)[2]}) : sum;
    };
  }

  [[nodiscard]] Tensor hidden_state(const Tensor& state) const {
    return ir::map(shape(1), [&](const Indices& at) { return state(joined({{0}, at})); });
  }

  [[nodiscard]] Expr activate(size_t which, const Indices& at, const Expr& x) const {
    return select(equal(at[0], 0), activations_[which](x),
                  activations_[which + (activations_each_ * (directions_ - 1))](x));
  }

  [[nodiscard]] Expr gate(size_t activation, const Indices& at, const Expr& sum) const {
    const double limit = node_.real("clip");
    return activate(activation, at, node_.has_attribute("clip") ? clamp(sum, -limit, limit) : sum);
  }

  /// Builds the recurrence from the step function `next`, and sets the node's outputs. Once a sequence of the
  /// batch has reached its own length, its state stays unchanged in the remaining steps.
  void run(int64_t parts, const Step& next) const {
    const Tensor start = initial_state(parts);
    const auto take_step = [&](const std::vector<Tensor>& states, const Expr& step) {
      const Element element = next(states.front(), step);
      const Tensor state = ir::map(start.shape(), [&](const Indices& at) {
        return select(is_within(part(at, 1), step), element(at), states.front()(at));
      });
      return has_output(node_, 0) ? ir::StepResults{{state}, {state}} : ir::StepResults{{state}};
    };
    set_outputs(ir::recur({start}, x_.shape()[0], take_step), parts);
  }

 private:
  static Tensor time_first(const NodeContext& node, Input input) {
    require_rank(node.input(input), 3, 3);
    const Tensor x = converted(node.input(input), real_type(node.input(kX).type()));
    return node.flag("layout") ? transposed(x, {1, 0, 2}) : x;
  }

  [[nodiscard]] Expr checked_units() const {
    Expr units = node_.has_attribute("hidden_size") ? node_.count("hidden_size") : hidden_weights_.shape()[2];
    require_shape(node_, input_weights_, {directions_, units * gates_, x_.shape()[2]}, "W");
    require_shape(node_, hidden_weights_, {directions_, units * gates_, units}, "R");
    if (node_.has_input(kBias))
      require_shape(node_, node_.input(kBias), {directions_, units * gates_ * 2}, "B");
    if (node_.has_input(kPeepholes))
      require_shape(node_, node_.input(kPeepholes), {directions_, units * 3}, "P");
    if (node_.has_input(kLengths)) {
      const Tensor& lengths = node_.input(kLengths);
      require_shape(node_, lengths, {batch()}, "sequence_lens");
      check_all(
          node_, lengths.shape(),
          [&](const Indices& at) { return in_range(to_index(lengths(at)), x_.shape()[0] + 1); },
          "a sequence length is out of range");
    }
    return units;
  }

  [[nodiscard]] const Expr& batch() const { return x_.shape()[1]; }
  [[nodiscard]] Expr length(const Indices& at) const {
    return node_.has_input(kLengths) ? to_index(node_.input(kLengths)({at[1]})) : x_.shape()[0];
  }
  [[nodiscard]] Expr is_within(const Indices& at, const Expr& time) const {
    return node_.has_input(kLengths) ? less(time, length(at)) : expr::boolean(true);
  }

  /// Converts a step number to the time index that the step reads, or the other way round. The two are equal
  /// in the forward direction, and mirrored within the sequence's length in the reverse direction.
  [[nodiscard]] Expr mirrored(const Indices& at, const Expr& index) const {
    return select(expr::boolean(direction_ == "reverse") || equal(at[0], 1), length(at) - 1 - index, index);
  }

  [[nodiscard]] Tensor initial_state(int64_t parts) const {
    const auto given = [&](Input input) {
      Tensor state = node_.has_input(input) ? time_first(node_, input) : zeros_tensor(x_.type(), shape(1));
      require_shape(node_, state, shape(1), "an initial state");
      return state;
    };
    const Tensor hidden = given(kInitialHidden);
    const Tensor cell = given(kInitialCell);
    return ir::map(joined({{parts}, shape(1)}), [&](const Indices& at) {
      return select(equal(at[0], 0), hidden(part(at, 1)), cell(part(at, 1)));
    });
  }

  void set_outputs(const ir::Recurrence& states, int64_t parts) const {
    const ElementType type = node_.input(kX).type();
    const bool is_batch_first = node_.flag("layout");
    for (const Tensor& by_step : states.collected) {
      const Tensor all = ir::map(joined({{x_.shape()[0]}, shape(1)}), [&](const Indices& whole) {
        const Indices at = part(whole, 1);
        return cast(type,
                    select(is_within(at, whole[0]), by_step(joined({{mirrored(at, whole[0]), 0}, at})), 0));
      });
      node_.set_output(is_batch_first ? transposed(all, {2, 0, 1, 3}) : all);
    }
    for (int64_t which = 0; which < parts; ++which) {
      const Tensor last = ir::map(shape(1), [&](const Indices& at) {
        return cast(type, select(less(0, length(at)), states.last.front()(joined({{which}, at})), 0));
      });
      node_.set_output(is_batch_first ? transposed(last, {1, 0, 2}) : last, which + 1);
    }
  }

  NodeContext& node_;
  std::string direction_;
  int64_t directions_;
  int64_t gates_;
  Tensor x_;
  Tensor input_weights_;
  Tensor hidden_weights_;
  Expr units_;
  std::vector<Activation> activations_;
  size_t activations_each_;
  /// The matmul of the input with W for all time steps, of shape [time, batch, direction, gates * units].
  Tensor inputs_;
};

void lower_rnn(NodeContext& node) {
  const RecurrentLayer cell(node, 1, {"Tanh"});
  cell.run(1, [&](const Tensor& previous, const Expr& step) {
    return
        [&cell, step, hidden = cell.hidden_terms(cell.hidden_state(previous), 0, 1)](const Indices& whole) {
          const Indices at = part(whole, 1);
          return cell.gate(0, at, hidden(0, at) + cell.input_term(0, at, step));
        };
  });
}

/// A GRU's gates are numbered 0 for update, 1 for reset and 2 for hidden. If the reset gate applies before
/// the hidden gate's matmul, a step has two matmuls in a row.
void lower_gru(NodeContext& node) {
  const RecurrentLayer cell(node, 3, {"Sigmoid", "Tanh"});
  const bool resets_after = node.flag("linear_before_reset");
  cell.run(1, [&](const Tensor& previous, const Expr& step) -> RecurrentLayer::Element {
    const Tensor state = cell.hidden_state(previous);
    const auto hidden = cell.hidden_terms(state, 0, resets_after ? 3 : 2);
    const auto gate = [&cell, step, hidden](const Expr& which, const Indices& at) {
      return cell.gate(0, at, hidden(which, at) + cell.input_term(which, at, step));
    };
    const auto blend = [&cell, step, state](const Indices& at, const Expr& update, const Expr& hidden_term) {
      return ((1 - update) * cell.gate(1, at, cell.input_term(2, at, step) + hidden_term)) +
             (update * state(at));
    };
    if (resets_after) {
      return [=](const Indices& whole) {
        const Indices at = part(whole, 1);
        return blend(at, gate(0, at), hidden(2, at) * gate(1, at));
      };
    }
    // The first matmul's epilogue gives each unit's update gate, and beside it the state times the reset
    // gate.
    const Tensor pairs = ir::map(cell.shape(2), [&](const Indices& column) {
      const Indices at = replaced(column, 2, column[2] / 2);
      return gate(column[2] % 2, at) * select(equal(column[2] % 2, 0), 1, state(at));
    });
    const auto of_pair = [pairs](int which, const Indices& at) {
      return pairs(replaced(at, 2, (at[2] * 2) + which));
    };
    const auto second = cell.hidden_terms(ir::map(state.shape(), std::bind_front(of_pair, 1)), 2, 1);
    return [=](const Indices& whole) {
      const Indices at = part(whole, 1);
      return blend(at, of_pair(0, at), second(2, at));
    };
  });
}

/// An LSTM's gates are numbered 0 for input, 1 for output, 2 for forget and 3 for cell.
void lower_lstm(NodeContext& node) {
  const RecurrentLayer cell(node, 4, {"Sigmoid", "Tanh", "Tanh"});
  cell.run(2, [&](const Tensor& previous, const Expr& step) {
    return [&, hidden = cell.hidden_terms(cell.hidden_state(previous), 0, 4)](const Indices& whole) {
      const Indices at = part(whole, 1);
      const auto sum = [&](int64_t which) { return hidden(which, at) + cell.input_term(which, at, step); };
      const auto gate = [&](int64_t which, const Expr& peeped) {
        if (!node.has_input(kPeepholes)) return cell.gate(0, at, sum(which));
        return cell.gate(0, at,
                         sum(which) + (cell.real(kPeepholes, {at[0], cell.in_gate(which, at)[2]}) * peeped));
      };
      const Expr before = previous(replaced(whole, 0, 1));
      const Expr input = gate(0, before);
      const Expr forget = node.flag("input_forget") ? 1 - input : gate(2, before);
      const Expr after = (forget * before) + (input * cell.gate(1, at, sum(3)));
      return select(equal(whole[0], 0), gate(1, after) * cell.activate(2, at, after), after);
    };
  });
}

}  // namespace

void add_recurrent(Registry& registry) {
  Signature signature{{{"X", kFloatT},
                       {"W", kFloatT},
                       {"R", kFloatT},
                       {"B", kFloatT, optional},
                       {"sequence_lens", {int32}, optional},
                       {"initial_h", kFloatT, optional}},
                      {{"Y", kFloatT, optional}, {"Y_h", kFloatT, optional}},
                      {{"activation_alpha", Kind::reals},
                       {"activation_beta", Kind::reals},
                       {"activations", Kind::strings},
                       {"clip", Kind::real},
                       {"direction", Kind::string, "forward|reverse|bidirectional"},
                       {"hidden_size", Kind::integer},
                       {"layout", Kind::integer, "0|1"},
                       {"output_sequence", Kind::integer}}};
  registry.add({"RNN", 1, signature, lower_rnn});
  signature.attributes.push_back({"linear_before_reset", Kind::integer});
  registry.add({"GRU", 1, signature, lower_gru});
  signature.attributes.back() = {"input_forget", Kind::integer};
  signature.inputs.insert(signature.inputs.end(),
                          {{"initial_c", kFloatT, optional}, {"P", kFloatT, optional}});
  signature.outputs.push_back({"Y_c", kFloatT, optional});
  registry.add({"LSTM", 1, signature, lower_lstm});
  signature.inputs[kX].types = Types{float32}.as('T');
  signature.inputs[kW].types = signature.inputs[kR].types = kInt8s;
  signature.inputs.insert(
      signature.inputs.end(),
      {{"W_scale", kFloatT}, {"W_zero_point", kInt8s}, {"R_scale", kFloatT}, {"R_zero_point", kInt8s}});
  add_contrib(registry, "DynamicQuantizeLSTM", signature, lower_lstm);
}

}  // namespace pumice::onnx::ops
