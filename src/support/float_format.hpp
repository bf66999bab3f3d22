// The bits of floats of every width.
#pragma once

#include <pumice/value.hpp>

namespace pumice {

/// What a format does with the codes that are not plain numbers.
enum class Specials : uint8_t {
  ieee,           // The highest exponent holds the infinities and NaNs.
  nan_at_top,     // No infinity; the highest magnitude is NaN.
  nan_at_bottom,  // No infinity; what would be -0 is NaN.
  none,           // Every code is a number.
};

/// A float of up to 16 bits with a sign, subnormals and a mantissa: all but float8e8m0.
struct FloatFormat {
  int bits;
  int mantissa_bits;
  int bias;
  Specials specials;
  /// The code of the largest finite value.
  uint32_t largest;
  /// The codes that anything larger and a NaN become.
  uint32_t overflow;
  uint32_t nan;
};

const FloatFormat& format_of(ElementType type);
bool has_infinity(ElementType type);
double largest_finite(ElementType type);

/// Exact for every float type. A NaN keeps its sign and payload, so encoding gives the same bits again.
double decode_float(ElementType type, uint64_t bits);
/// Rounds once, to nearest with ties to even. An overflow gives infinity, else NaN, else the largest value.
/// float8e8m0 takes the exponent of the float32, which is exact for its own values.
uint64_t encode_float(ElementType type, double value);

inline double rounded_to(ElementType type, double value) {
  return decode_float(type, encode_float(type, value));
}
/// As a float32 that is odd if it is inexact, so that rounding it further is as good as rounding `value`
/// once.
double to_odd_float(double value);

}  // namespace pumice
