#include "ir/guards.hpp"

#include <algorithm>

#include "expr/walk.hpp"

namespace pumice::ir {

bool Guards::decide(const expr::Expr& condition) {
  const bool holds = expr::example_value(condition) != 0;
  const expr::Expr assumed = holds ? condition : !condition;
  if (!expr::proven(assumed) && std::ranges::find(conditions_, assumed) == conditions_.end()) {
    conditions_.push_back(assumed);
  }
  return holds;
}

int64_t Guards::freeze(const expr::Expr& dimension) {
  const int64_t value = expr::example_value(dimension);
  decide(expr::equal(dimension, value));
  return value;
}

bool Guards::hold_for(std::span<const int64_t> symbol_values) const {
  expr::DimensionValues value(symbol_values);
  return std::ranges::all_of(conditions_, [&](const expr::Expr& condition) { return value(condition) != 0; });
}

}  // namespace pumice::ir
