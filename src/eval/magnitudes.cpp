#include "eval/magnitudes.hpp"

#include <algorithm>
#include <bit>

#include "eval/sweep.hpp"

namespace pumice::eval {
namespace {

constexpr int32_t kSmallestNormalBits = 0x00800000;
constexpr int32_t kInfinityBits = 0x7f800000;

/// The bits of positive floats are ordered as their values are, with NaN last. Compilers vectorise the search
/// for the largest of some integers, but not for that of floats.
void widen_to_hold(const expr::Scalar& value, int32_t& largest, int32_t& smallest) {
  const int32_t size = std::bit_cast<int32_t>(static_cast<float>(value.real)) & INT32_MAX;
  const int32_t size_if_normal = size < kSmallestNormalBits ? kInfinityBits : size;
  largest = size > largest ? size : largest;
  smallest = size_if_normal < smallest ? size_if_normal : smallest;
}

void take_across_lines(std::span<const expr::Scalar> values, int32_t* largest, int32_t* smallest) {
  for (size_t i = 0; i < values.size(); ++i) widen_to_hold(values[i], largest[i], smallest[i]);
}

void take_along_line(std::span<const expr::Scalar> values, int32_t& largest, int32_t& smallest) {
  int32_t high = largest;
  int32_t low = smallest;
  for (const expr::Scalar& value : values) widen_to_hold(value, high, low);
  largest = high;
  smallest = low;
}

std::vector<float> floats_of(const std::vector<int32_t>& bits) {
  std::vector<float> floats;
  for (const int32_t each : bits) floats.push_back(std::bit_cast<float>(each));
  return floats;
}

}  // namespace

Magnitudes magnitudes_of(const ir::Tensor& matrix, size_t line_rank, bool lines_are_adjacent) {
  const Bindings bindings = bindings_of_constants(matrix.operands());
  const std::vector<int64_t> shape = ir::example_shape(matrix.shape());
  const Loops across = loops_over(std::span(shape).first(line_rank));
  const Loops along = loops_over(std::span(shape).subspan(line_rank), line_rank);
  std::vector<int32_t> largest(point_count(across));
  std::vector<int32_t> smallest(largest.size(), kInfinityBits);
  const int64_t run_length = point_count(lines_are_adjacent ? across : along);
  const auto take = [&](int64_t start, std::span<const expr::Scalar> values) {
    while (!values.empty()) {
      const int64_t in_run = start % run_length;
      const auto run = values.first(std::min<int64_t>(std::ssize(values), run_length - in_run));
      if (lines_are_adjacent) {
        take_across_lines(run, &largest[in_run], &smallest[in_run]);
      } else {
        take_along_line(run, largest[start / run_length], smallest[start / run_length]);
      }
      start += std::ssize(run);
      values = values.subspan(run.size());
    }
  };
  sweep(ir::element_of(matrix), lines_are_adjacent ? along + across : across + along, bindings, take);
  return {floats_of(largest), floats_of(smallest)};
}

}  // namespace pumice::eval
