#include "ir/guards.hpp"

#include <algorithm>

#include "expr/walk.hpp"

namespace pumice::ir {
namespace {

/// `values` has the value of every symbol but the step.
bool holds_in_all_steps(const expr::Expr& condition, const expr::Expr& steps, std::vector<int64_t> values) {
  const int64_t count = expr::evaluate(steps, values);
  for (int64_t& step = values.emplace_back(0); step < count; ++step) {
    if (expr::evaluate(condition, values) == 0) return false;
  }
  return true;
}

}  // namespace

bool Guards::decide(const expr::Expr& condition) {
  const bool holds = expr::example_value(condition) != 0;
  const expr::Expr assumed = holds ? condition : !condition;
  if (!expr::proven(assumed) && std::ranges::find(conditions_, assumed) == conditions_.end()) {
    conditions_.push_back(assumed);
  }
  return holds;
}

bool Guards::decide_for_all_steps(const expr::Expr& condition, const expr::Expr& steps) {
  if (expr::proven(condition)) return true;
  std::vector<int64_t> examples;
  for (const expr::Expr& node : expr::nodes_of(std::vector{condition, steps})) {
    if (node.op() != expr::Op::symbol || node.payload().integer < 0) continue;
    const auto number = static_cast<size_t>(node.payload().integer);
    examples.resize(std::max(examples.size(), number + 1));
    examples[number] = expr::example_value(node);
  }
  step_guards_.push_back({condition, steps, holds_in_all_steps(condition, steps, std::move(examples))});
  return step_guards_.back().holds_in_all_steps;
}

int64_t Guards::freeze(const expr::Expr& dimension) {
  const int64_t value = expr::example_value(dimension);
  decide(expr::equal(dimension, value));
  return value;
}

bool Guards::hold_for(std::span<const int64_t> symbol_values) const {
  expr::DimensionValues value(symbol_values);
  return std::ranges::all_of(conditions_,
                             [&](const expr::Expr& condition) { return value(condition) != 0; }) &&
         std::ranges::all_of(step_guards_, [&](const StepGuard& guard) {
           return guard.holds_in_all_steps ==
                  holds_in_all_steps(guard.condition, guard.steps,
                                     {symbol_values.begin(), symbol_values.end()});
         });
}

}  // namespace pumice::ir
