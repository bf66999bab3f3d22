#include "runtime/cache_growth.hpp"

#include <algorithm>
#include <bit>

#include "expr/walk.hpp"
#include "support/rounding.hpp"

namespace pumice::runtime {
namespace {

std::set<size_t> symbol_numbers_in(std::span<const ir::Expr> expressions) {
  std::set<size_t> numbers;
  for (const ir::Expr& symbol : passes::symbols_in(expressions)) {
    if (symbol.payload().integer >= 0) numbers.insert(static_cast<size_t>(symbol.payload().integer));
  }
  return numbers;
}

/// Leaves three significant bits. The result depends on no earlier run, so neither does the choice of
/// kernels, and a seed repeats its text.
int64_t rounded_count(int64_t count, int64_t capacity_unit) {
  const auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(count) / 4);
  return rounded_up(count, std::clamp<int64_t>(step, 1, capacity_unit));
}

}  // namespace

CacheGrowth::CacheGrowth(const ir::Graph& graph, std::span<const passes::Continuation> continuations,
                         int64_t capacity_unit)
    : unit_(capacity_unit) {
  std::set<size_t> all_lengths;
  for (const passes::Continuation& continuation : continuations) {
    const auto& [output, input, axis] = continuation;
    const ir::Shape added = passes::added_shape(graph, continuation);
    if (std::ranges::count(counts_, added[axis]) == 0) counts_.push_back(added[axis]);
    ir::Shape steady_sizes = graph.inputs[input].shape();
    const ir::Expr length = steady_sizes[axis];
    all_lengths.merge(symbol_numbers_in({&length, 1}));
    if (graph.outputs[output].shape()[axis] != length) {
      steady_sizes[axis] = 0;
      const std::pair growing(static_cast<size_t>(length.payload().integer), added[axis]);
      if (std::ranges::count(lengths_, growing) == 0) lengths_.push_back(growing);
    }
    steady_.merge(symbol_numbers_in(ir::joined({steady_sizes, added})));
  }
  for (const ir::Expr& guard : graph.guards.conditions()) {
    std::set<size_t> related = symbol_numbers_in({&guard, 1});
    if (std::ranges::any_of(related, [&](size_t symbol) { return all_lengths.contains(symbol); }))
      following_.merge(related);
  }
}

std::vector<int64_t> CacheGrowth::when_full(std::span<const int64_t> symbol_values,
                                            bool plans_for_more_slices) {
  std::vector<int64_t> planned(symbol_values.begin(), symbol_values.end());
  for (const ir::Expr& count : counts_) {
    if (!plans_for_more_slices || count.op() != expr::Op::symbol) continue;
    int64_t& value = planned[static_cast<size_t>(count.payload().integer)];
    value = rounded_count(value, unit_);
  }
  std::vector<int64_t> raised = planned;
  const std::scoped_lock lock(mutex_);
  learn_from(symbol_values);
  for (const size_t symbol : following_) raised[symbol] = rounded_up(planned[symbol], unit_);
  for (const auto& [symbol, added] : lengths_) {
    const int64_t count = expr::evaluate(added, planned);
    raised[symbol] = rounded_up(planned[symbol] + count, unit_) - count;
  }
  for (const size_t symbol : steady_) raised[symbol] = planned[symbol];
  return raised;
}

void CacheGrowth::learn_from(std::span<const int64_t> symbol_values) {
  for (const int64_t count : ir::evaluate(counts_, symbol_values)) {
    for (size_t symbol = 0; count > 0 && symbol < last_values_.size(); ++symbol) {
      if (symbol_values[symbol] == last_values_[symbol] + count) following_.insert(symbol);
    }
  }
  last_values_.assign(symbol_values.begin(), symbol_values.end());
}

}  // namespace pumice::runtime
