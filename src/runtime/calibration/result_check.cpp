#include "runtime/calibration/result_check.hpp"

#include <algorithm>
#include <cmath>

#include "eval/evaluate.hpp"
#include "support/element_type.hpp"
#include "support/format.hpp"

namespace pumice::runtime {
namespace {

/// A prime, so that a kernel which confuses two rows of a tile is unlikely to find equal ones.
constexpr int64_t kPeriod = 7;

Value repeated(const Value& period, std::vector<int64_t> shape) {
  const std::span<const std::byte> source = period.bytes();
  std::vector<std::byte> bytes(byte_count(period.type(), element_count(shape)));
  for (size_t at = 0; at < bytes.size(); at += source.size())
    std::copy_n(source.begin(), std::min(source.size(), bytes.size() - at), &bytes[at]);
  return adopt_bytes(period.type(), std::move(shape), std::move(bytes));
}

}  // namespace

ResultCheck::ResultCheck(const Problem& problem) {
  std::vector<int64_t> evaluated_at = problem.checked_at;
  evaluated_at.front() = std::min(evaluated_at.front(), kPeriod);
  std::vector<Value> periods;
  for (const ir::Tensor& input : problem.graph.inputs) {
    periods.push_back(
        random_operand(input.type(), ir::evaluate(input.shape(), evaluated_at), 10 + periods.size()));
    inputs_.push_back(repeated(periods.back(), ir::evaluate(input.shape(), problem.checked_at)));
  }
  const Value expected = eval::evaluate(problem.graph.outputs, periods, evaluated_at).front();
  double largest = 0;
  for (int64_t i = 0; i < expected.size(); ++i)
    largest = std::max(largest, std::abs(expected_.emplace_back(element_as_double(expected, i))));
  // A quantised result may round to the neighbouring integer.
  tolerance_ = is_byte(expected.type()) ? 1 : largest * (problem.type == ElementType::float16 ? 5e-3 : 2e-5);
}

std::vector<const Value*> ResultCheck::inputs() const {
  std::vector<const Value*> pointers;
  for (const Value& input : inputs_) pointers.push_back(&input);
  return pointers;
}

std::string ResultCheck::fault_of(const Value& result) const {
  for (int64_t i = 0, size = result.size(); i < size; ++i) {
    const double actual = element_as_double(result, i);
    const double expected = expected_[i % std::ssize(expected_)];
    if (!(std::abs(actual - expected) <= tolerance_))
      return text("element {} of the result is {:.6g} and should be {:.6g}", i, actual, expected);
  }
  return {};
}

}  // namespace pumice::runtime
