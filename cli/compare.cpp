#include "compare.hpp"

#include <algorithm>
#include <cmath>

#include "onnx/type_proto.hpp"
#include "support/element_type.hpp"
#include "support/format.hpp"

namespace pumice::cli {
namespace {

std::string element_text(const Value& value, int64_t index) {
  if (value.type() == ElementType::string) return quote(value.strings()[index]);
  if (is_float(value.type())) return text("{:.8g}", element_as_double(value, index));
  const int64_t number = element_as_int(value, index);
  return is_signed(value.type()) ? text("{}", number) : text("{}", static_cast<uint64_t>(number));
}

std::vector<int64_t> position_of(int64_t index, std::vector<int64_t> shape) {
  for (int64_t& size : std::views::reverse(shape)) {
    const int64_t coordinate = index % size;
    index /= size;
    size = coordinate;
  }
  return shape;
}

double allowed_error(const Value& expected, Tolerance tolerance) {
  if (!is_float(expected.type())) return 0;
  const Summary summary = summarize(expected);
  const double top = tolerance.relative * std::max(summary.largest, 0.0);
  return top - (tolerance.relative * std::min(summary.smallest, 0.0)) + tolerance.absolute;
}

/// NaN if either element is.
double difference(const Value& actual, const Value& expected, int64_t index) {
  if (expected.type() == ElementType::string)
    return actual.strings()[index] == expected.strings()[index] ? 0 : 1;
  const double got = element_as_double(actual, index);
  const double wanted = element_as_double(expected, index);
  if (is_float(expected.type())) return got == wanted ? 0 : std::abs(got - wanted);
  // Large integers that differ may round to the same double.
  if (element_as_int(actual, index) == element_as_int(expected, index)) return 0;
  return std::max(std::abs(got - wanted), 1.0);
}

/// Gives the first fault, or else the largest error.
Comparison compare_parts(const std::vector<Value>& actual, const std::vector<Value>& expected,
                         Tolerance tolerance) {
  Comparison worst;
  for (size_t i = 0; i < expected.size() && worst.fault.empty(); ++i) {
    const Comparison one = compare(actual[i], expected[i], tolerance);
    if (one.error >= worst.error || !one.fault.empty()) worst = one;
    if (!one.fault.empty()) worst.fault = text("in part {}, {}", i, one.fault);
  }
  return worst;
}

}  // namespace

std::string describe_form(const Value& value) {
  const std::string type = onnx::describe_type(onnx::type_of(value));
  if (value.kind() == ValueKind::tensor) return text("{} {}", type, value.shape());
  return value.kind() == ValueKind::sequence ? text("{} of length {}", type, value.items().size()) : type;
}

Summary summarize(const Value& value) {
  Summary summary;
  if (!is_numeric_tensor(value)) return summary;
  for (int64_t i = 0, count = value.size(); i < count; ++i) {
    const double element = element_as_double(value, i);
    if (std::isfinite(element)) {
      summary.smallest = std::min(summary.smallest, element);
      summary.largest = std::max(summary.largest, element);
    } else {
      ++summary.not_finite;
    }
  }
  return summary;
}

Comparison compare(const Value& actual, const Value& expected, Tolerance tolerance) {
  if (describe_form(actual) != describe_form(expected)) {
    return {.fault = text("it is {}, but {} was expected", describe_form(actual), describe_form(expected))};
  }
  if (expected.kind() != ValueKind::tensor)
    return compare_parts(parts_of(actual), parts_of(expected), tolerance);
  Comparison result{.allowed = allowed_error(expected, tolerance)};
  int64_t wrong = 0;
  int64_t first_wrong = 0;
  for (int64_t i = 0, count = expected.size(); i < count; ++i) {
    const double error = difference(actual, expected, i);
    if (std::isfinite(error)) result.error = std::max(result.error, error);
    if (std::isfinite(error) && error <= result.allowed) continue;
    if (tolerance.allows_nan && std::isnan(error) && std::isnan(element_as_double(actual, i)) &&
        std::isnan(element_as_double(expected, i)))
      continue;
    if (wrong++ == 0) first_wrong = i;
  }
  if (wrong > 0) {
    result.fault = text("{} of {} elements are wrong; the first, at {}, is {} where {} was expected", wrong,
                        expected.size(), position_of(first_wrong, expected.shape()),
                        element_text(actual, first_wrong), element_text(expected, first_wrong));
  }
  return result;
}

}  // namespace pumice::cli
