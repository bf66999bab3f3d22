// Holds the result of a problem on a device against the evaluator's.
#pragma once

#include "runtime/calibration/problems.hpp"

namespace pumice::runtime {

/// Inputs for a problem at `Problem::checked_at`, and the result that they must give.
///
/// A check must cover the largest tile, and the evaluator would take seconds for a matmul of that size. So if
/// the problem has symbols, symbol 0 must be the first axis of all inputs and of the result, and the slices
/// along that axis must be independent. The inputs then repeat a few slices, and only those are evaluated.
class ResultCheck {
 public:
  explicit ResultCheck(const Problem& problem);

  [[nodiscard]] std::vector<const Value*> inputs() const;
  /// Describes the first wrong element, or returns an empty string.
  [[nodiscard]] std::string fault_of(const Value& result) const;

 private:
  std::vector<Value> inputs_;
  /// One period of the result.
  std::vector<double> expected_;
  double tolerance_ = 0;
};

}  // namespace pumice::runtime
