// Float conversions for loops over millions of weights. They are inline and have no branches, so that such a
// loop is vectorised. Each covers only ordinary values; float_format.hpp covers all.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace pumice {

/// Notes whether any value of a loop is NaN or is larger in size than a limit.
class LimitCheck {
 public:
  explicit LimitCheck(double limit) : limit_(std::bit_cast<uint64_t>(limit)) {}

  /// The bits of positive floats are ordered as their values are, with NaN last.
  void take(double value) { borrows_ |= limit_ - std::bit_cast<uint64_t>(std::abs(value)); }
  [[nodiscard]] bool is_exceeded() const { return borrows_ >> 63U != 0; }

 private:
  uint64_t limit_;
  uint64_t borrows_ = 0;
};

/// The float16 that is nearest to a value, with ties to even. The value must be within float16's finite
/// range.
class NearestHalf {
 public:
  explicit NearestHalf(double value)
      : value_(value),
        addend_(std::max(std::bit_cast<double>(std::bit_cast<uint64_t>(value) & kExponent), 0x1p-14) *
                0x1p42),
        sum_(std::abs(value) + addend_) {}

  [[nodiscard]] double value() const { return std::copysign(sum_ - addend_, value_); }
  [[nodiscard]] uint16_t bits() const {
    // The sum ends in the float16's significand, whose leading one raises the exponent by the missing 1.
    const uint64_t exponent = (std::bit_cast<uint64_t>(addend_) - std::bit_cast<uint64_t>(0x1p28)) >> 42U;
    const uint64_t sign = (std::bit_cast<uint64_t>(value_) >> 48U) & 0x8000U;
    return static_cast<uint16_t>(sign | (exponent + std::bit_cast<uint64_t>(sum_)));
  }

 private:
  static constexpr uint64_t kExponent = uint64_t{0x7ff} << 52U;

  double value_;
  /// A power of two whose last place, as a double, is that of the float16. So adding it does the rounding.
  double addend_;
  double sum_;
};

}  // namespace pumice
