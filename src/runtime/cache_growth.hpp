// Predicts the values that a program's symbols will have once its KV caches are full, so that one recording
// can serve all the steps until then. A wrong prediction only costs a recording, since each run checks its
// plan.
#pragma once

#include <mutex>
#include <set>

#include "passes/append.hpp"

namespace pumice::runtime {

/// A cache's own length grows until it fills the capacity. Other symbols grow with it, such as the length of
/// an attention mask, and are rounded up in the same way. Those are the symbols that a guard relates to a
/// cache's length, and any that a run finds to have risen by its number of new slices. Safe to use from
/// several threads.
class CacheGrowth {
 public:
  /// `graph` is the one before `passes::with_appends`.
  CacheGrowth(const ir::Graph& graph, std::span<const passes::Continuation> continuations,
              int64_t capacity_unit);

  /// To be called once for each run. See `Keeping::plans_for_more_slices`.
  std::vector<int64_t> when_full(std::span<const int64_t> symbol_values, bool plans_for_more_slices);

 private:
  void learn_from(std::span<const int64_t> symbol_values);

  int64_t unit_;
  /// The symbols that are the lengths of growing caches, each with the number of slices that a run adds.
  std::vector<std::pair<size_t, ir::Expr>> lengths_;
  /// The distinct numbers of slices that a run writes, to caches of any kind.
  ir::Shape counts_;
  /// The symbols that give the shape of the new slices, or the length of a cache that does not grow.
  std::set<size_t> steady_;

  /// Protects the members below.
  std::mutex mutex_;
  std::set<size_t> following_;
  std::vector<int64_t> last_values_;
};

}  // namespace pumice::runtime
