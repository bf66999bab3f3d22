#include "passes/float16_range.hpp"

#include <cmath>
#include <limits>

#include "support/element_type.hpp"
#include "support/float_format.hpp"

namespace pumice::passes {
namespace {

using expr::Op;

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

/// Finds an upper bound on the absolute value of an expression. Infinities and NaNs are ignored.
class MagnitudeBound {
 public:
  explicit MagnitudeBound(const StorageMap& storage) : storage_(storage) {}

  double of(const Expr& value) {
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    return known_[value] = compute(value);
  }

 private:
  double compute(const Expr& value) {
    if (!is_float(value.type())) {
      const auto [low, high] = value.bounds();
      return std::max(std::abs(static_cast<double>(low)), std::abs(static_cast<double>(high)));
    }
    if (bit_size(value.type().element) < 16) return largest_finite(value.type().element);
    switch (value.op()) {
      case Op::literal: return std::isfinite(value.payload().real) ? std::abs(value.payload().real) : 0;
      case Op::load: return of_elements(Tensor::read_by(value));
      case Op::cast:
      case Op::negate:
      case Op::abs: return of(value[0]);
      case Op::round_to_type:
      case Op::bit_cast: return value.type() == ElementType::float16 ? kLargestHalf : kUnbounded;
      case Op::select: return combined(value[1], value[2], [](double a, double b) { return std::max(a, b); });
      case Op::min:
      case Op::max: return combined(value[0], value[1], [](double a, double b) { return std::max(a, b); });
      case Op::add:
      case Op::subtract: return combined(value[0], value[1], std::plus());
      case Op::multiply: return combined(value[0], value[1], std::multiplies());
      case Op::sin:
      case Op::cos:
      case Op::tanh:
      case Op::erf: return 1;
      default: return kUnbounded;
    }
  }

  /// If `a` has no bound, this does not compute that of `b`, which could mean scanning a large constant for
  /// nothing.
  template <class Combine>
  double combined(const Expr& a, const Expr& b, Combine combine) {
    return of(a) == kUnbounded || of(b) == kUnbounded ? kUnbounded : combine(of(a), of(b));
  }

  [[nodiscard]] double of_elements(const Tensor& tensor) const {
    if (const auto* constant = tensor.as<ir::Constant>()) return constant->value.range().largest_finite;
    return storage_.of(tensor).type == ElementType::float16 ? kLargestHalf : kUnbounded;
  }

  const StorageMap& storage_;
  std::unordered_map<Expr, double> known_;
};

/// Whether `value` only copies or converts an element that is stored as float16, and so must fit float16.
/// This check is quicker than computing a bound, which scans constants.
bool copies_float16(const Expr& value, const StorageMap& storage) {
  if (value.op() == Op::cast) return copies_float16(value[0], storage);
  if (value.op() == Op::select && value[2].as_float() == 0.0) return copies_float16(value[1], storage);
  return value.op() == Op::load && storage.of(Tensor::read_by(value)).type == ElementType::float16;
}

}  // namespace

bool may_overflow_float16(const Expr& value, const StorageMap& storage) {
  return !copies_float16(value, storage) && MagnitudeBound(storage).of(value) > kLargestHalf;
}

}  // namespace pumice::passes
