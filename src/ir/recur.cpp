// Implements `recur` from builder.hpp. It calls the step function once on placeholders, and turns the result
// into a self-contained graph: tensors that the step reads from outside become arguments of that graph.
#include <algorithm>
#include <unordered_set>
#include <utility>

#include "ir/builder.hpp"
#include "ir/graph.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::ir {
namespace {

/// Placeholders are inputs whose positions lie far beyond those of any graph.
constexpr size_t kFirstPlaceholder = SIZE_MAX / 2;

/// States and arguments are stored in their own types, where a 16-bit float would be rounded and could
/// overflow. So those are stored as float32.
Tensor as_stored(const Tensor& tensor) {
  return is_16_bit_float(tensor.type()) ? converted(tensor, ElementType::float32) : tensor;
}

Tensor slice_at(const Tensor& tensor, const Expr& index) {
  return map({tensor.shape().begin() + 1, tensor.shape().end()},
             [&](const Indices& at) { return tensor(joined({{index}, at})); });
}

/// Calls the step function. An inner recurrence could not tell its placeholders and its step from the
/// outer's.
StepResults trace(const StepFunction& take_step, const std::vector<Tensor>& placeholders) {
  static thread_local bool is_tracing = false;
  if (std::exchange(is_tracing, true)) fail<UnsupportedError>("a recurrence cannot lie within another");
  try {
    StepResults results = take_step(placeholders, expr::symbol(kStep, 0));
    is_tracing = false;
    return results;
  } catch (...) {
    is_tracing = false;
    throw;
  }
}

/// Builds a Recur from the tensors that the step function has defined.
class RecurBuilder {
 public:
  RecurBuilder(const Expr& steps, std::span<const Tensor> traced) : recur_{steps, {}, {}} {
    for (const Tensor& tensor : topological_order(traced)) {
      const bool is_varying =
          is_placeholder(tensor) || uses_step(expressions_in(tensor.definition())) ||
          std::ranges::any_of(tensor.operands(), [&](const Tensor& operand) { return varies(operand); });
      if (is_varying) varying_.insert(tensor);
    }
  }

  [[nodiscard]] bool varies(const Tensor& tensor) const { return varying_.contains(tensor); }

  /// Returns the state's position. The step reads it through `placeholder`, if at all.
  size_t add_state(const Tensor& initial, const Tensor& next, const std::optional<Tensor>& placeholder) {
    if (placeholder) state_of_placeholder_.emplace(*placeholder, recur_.states.size());
    recur_.states.push_back({as_stored(initial), as_stored(next), false});
    if (varies(next)) varying_.insert(recur_.states.back().next);
    return recur_.states.size() - 1;
  }

  /// Returns the position of a state that keeps the value of `tensor` after each step.
  size_t keep_history_of(const Tensor& tensor) {
    const auto found = std::ranges::find(recur_.states, as_stored(tensor), &Recur::State::next);
    size_t position = found - recur_.states.begin();
    if (found == recur_.states.end()) {
      const auto zero = [&](const Indices&) { return expr::literal(tensor.type(), 0); };
      position = add_state(map(tensor.shape(), zero), tensor, std::nullopt);
    }
    recur_.states[position].keeps_history = true;
    return position;
  }

  /// Moves what does not vary out of the step, and makes the placeholders read the states.
  Recur finish() && {
    const std::vector<Tensor> states = inputs_of_step(recur_);
    std::vector<Tensor> roots;
    for (const Recur::State& state : recur_.states) roots.push_back(state.next);
    for (const Tensor& tensor : topological_order(roots)) {
      if (!varies(tensor)) continue;
      if (is_placeholder(tensor)) {
        const size_t position = state_of_placeholder_.at(tensor);
        const Expr slot = slot_of(recur_.states[position], expr::symbol(kStep, 0));
        inside_.emplace(tensor, converted(slice_at(states[position], slot), tensor.type()));
        continue;
      }
      for (const Tensor& operand : tensor.operands()) pass_in(operand);
      inside_.emplace(tensor, rebuilt(tensor, inside_));
    }
    for (Recur::State& state : recur_.states) state.next = pass_in(state.next);
    return std::move(recur_);
  }

 private:
  /// Returns what stands for `tensor` in the step graph. If nothing does yet, it becomes an argument.
  const Tensor& pass_in(const Tensor& tensor) {
    if (const auto found = inside_.find(tensor); found != inside_.end()) return found->second;
    // A constant stays inside the step, so that a matmul there can pack it as weights.
    if (tensor.is_constant()) return inside_.emplace(tensor, tensor).first->second;
    const size_t position = recur_.states.size() + recur_.arguments.size();
    const ElementType stored = recur_.arguments.emplace_back(as_stored(tensor)).type();
    return inside_.emplace(tensor, converted(input(position, stored, tensor.shape()), tensor.type()))
        .first->second;
  }

  Recur recur_;
  std::unordered_set<Tensor> varying_;
  std::unordered_map<Tensor, size_t> state_of_placeholder_;
  Replacements inside_;
};

}  // namespace

bool is_placeholder(const Tensor& tensor) {
  const auto* given = tensor.as<Input>();
  return given != nullptr && given->position >= kFirstPlaceholder;
}

Recurrence recur(const std::vector<Tensor>& initial, const Expr& steps, const StepFunction& take_step) {
  std::vector<Tensor> placeholders;
  for (const Tensor& state : initial)
    placeholders.push_back(input(kFirstPlaceholder + placeholders.size(), state.type(), state.shape()));
  const auto [next, collected] = trace(take_step, placeholders);
  ensure(next.size() == initial.size(), "a step gives each state");

  // A state that the step only passes on is no state, so what follows from it is computed just once.
  std::vector<Tensor> traced = next;
  traced.insert(traced.end(), collected.begin(), collected.end());
  traced = transform(traced, [&](const Tensor& tensor) {
    const size_t state = is_placeholder(tensor) ? tensor.as<Input>()->position - kFirstPlaceholder : 0;
    return is_placeholder(tensor) && next[state] == tensor ? initial[state] : tensor;
  });

  RecurBuilder builder(steps, traced);
  std::vector<std::optional<size_t>> positions(traced.size());
  for (size_t i = 0; i < traced.size(); ++i) {
    if (i >= next.size()) {
      if (builder.varies(traced[i])) positions[i] = builder.keep_history_of(traced[i]);
    } else if (next[i] != placeholders[i]) {
      ensure(next[i].type() == initial[i].type() &&
                 example_shape(next[i].shape()) == example_shape(initial[i].shape()),
             "a step keeps a state's type and shape");
      positions[i] = builder.add_state(initial[i], traced[i], placeholders[i]);
    }
  }
  const Recur closed = std::move(builder).finish();
  const std::vector<Tensor> states = states_of(closed);

  Recurrence result;
  for (size_t i = 0; i < traced.size(); ++i) {
    const std::optional<size_t> position = positions[i];
    const Tensor& each = traced[i];
    if (i < next.size()) {
      result.last.push_back(
          position
              ? converted(slice_at(states[*position], slot_of(closed.states[*position], steps)), each.type())
              : each);
      continue;
    }
    result.collected.push_back(map(joined({{steps}, each.shape()}), [&](const Indices& at) {
      const Indices within(at.begin() + 1, at.end());
      return position ? expr::cast(each.type(), states[*position](joined({{at[0] + 1}, within})))
                      : each(within);
    }));
  }
  return result;
}

}  // namespace pumice::ir
