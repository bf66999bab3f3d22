#include "support/float_format.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "support/fail.hpp"

namespace pumice {
namespace {

constexpr uint32_t kSign = 0x80000000U;
constexpr uint32_t kInfinity = 0x7f800000U;
constexpr uint32_t kMantissa = 0x007fffffU;
constexpr uint32_t kQuiet = 0x00400000U;
constexpr int kMantissaBits = 23;
constexpr int kBias = 127;
/// How many more bits the mantissa of a double has.
constexpr int kExtraBits = 29;

// The processor's conversions would change a signalling NaN, which BitCast must not.

double to_double(uint32_t single) {
  if ((single & ~kSign) <= kInfinity) return std::bit_cast<float>(single);
  return std::bit_cast<double>((uint64_t{single & kSign} << 32U) | (uint64_t{0x7ff} << 52U) |
                               (uint64_t{single & kMantissa} << kExtraBits));
}

uint32_t to_single(double value) {
  if (!std::isnan(value)) return std::bit_cast<uint32_t>(static_cast<float>(value));
  const auto bits = std::bit_cast<uint64_t>(value);
  const uint32_t payload = (bits >> kExtraBits) & kMantissa;
  return ((bits >> 32U) & kSign) | kInfinity | (payload != 0 ? payload : kQuiet);
}

uint32_t to_odd_single(double value) {
  const uint32_t nearest = to_single(value);
  const double size = std::abs(std::bit_cast<float>(nearest));
  if (size == std::abs(value) || std::isnan(value)) return nearest;
  return (nearest - (size > std::abs(value) ? 1 : 0)) | 1U;
}

// shaders/prelude.glsl has the same two functions.

uint32_t decode_small(const FloatFormat& format, uint32_t code) {
  const uint32_t sign_bit = 1U << (format.bits - 1);
  if (format.specials == Specials::nan_at_bottom && code == sign_bit) return kInfinity | kQuiet;
  const uint32_t sign = (code & sign_bit) != 0 ? kSign : 0;
  const uint32_t size = code & (sign_bit - 1);
  const uint32_t aligned = size << (kMantissaBits - format.mantissa_bits);
  if (size > format.largest) return sign | kInfinity | aligned;
  if (aligned > kMantissa) return sign | (aligned + ((kBias - format.bias) << kMantissaBits));
  const float subnormal = std::ldexp(static_cast<float>(size), 1 - format.bias - format.mantissa_bits);
  return sign | std::bit_cast<uint32_t>(subnormal);
}

uint32_t encode_small(const FloatFormat& format, uint32_t single) {
  const uint32_t sign = (single & kSign) >> (32 - format.bits);
  const uint32_t size = single & ~kSign;
  const int dropped = kMantissaBits - format.mantissa_bits;
  if (size > kInfinity) {
    const uint32_t payload = format.specials == Specials::ieee ? (size & kMantissa) >> dropped : 0;
    return sign | (payload != 0 ? format.overflow | payload : format.nan);
  }
  const int exponent = std::max(static_cast<int>(size >> kMantissaBits), 1);
  const uint32_t digits = size - ((exponent - 1) << kMantissaBits);
  const int above_subnormal = exponent - kBias + format.bias - 1;
  const int shift = std::min(dropped - std::min(above_subnormal, 0), 25);
  const uint32_t rounded = (digits + (1U << (shift - 1)) - 1 + ((digits >> shift) & 1U)) >> shift;
  const uint32_t code = (std::max(above_subnormal, 0) << format.mantissa_bits) + rounded;
  if (code == 0 && format.specials == Specials::nan_at_bottom) return 0;
  return sign | (code > format.largest ? format.overflow : code);
}

}  // namespace

const FloatFormat& format_of(ElementType type) {
  using enum Specials;
  static constexpr FloatFormat kHalf{16, 10, 15, ieee, 0x7bff, 0x7c00, 0x7e00};
  static constexpr FloatFormat kBrain{16, 7, 127, ieee, 0x7f7f, 0x7f80, 0x7fc0};
  static constexpr FloatFormat kE4m3fn{8, 3, 7, nan_at_top, 0x7e, 0x7f, 0x7f};
  static constexpr FloatFormat kE4m3fnuz{8, 3, 8, nan_at_bottom, 0x7f, 0x80, 0x80};
  static constexpr FloatFormat kE5m2{8, 2, 15, ieee, 0x7b, 0x7c, 0x7e};
  static constexpr FloatFormat kE5m2fnuz{8, 2, 16, nan_at_bottom, 0x7f, 0x80, 0x80};
  static constexpr FloatFormat kE2m3{6, 3, 1, none, 0x1f, 0x1f, 0x20};
  static constexpr FloatFormat kE3m2{6, 2, 3, none, 0x1f, 0x1f, 0x20};
  static constexpr FloatFormat kE2m1{4, 1, 1, none, 0x7, 0x7, 0x8};
  switch (type) {
    case ElementType::float16: return kHalf;
    case ElementType::bfloat16: return kBrain;
    case ElementType::float8e4m3fn: return kE4m3fn;
    case ElementType::float8e4m3fnuz: return kE4m3fnuz;
    case ElementType::float8e5m2: return kE5m2;
    case ElementType::float8e5m2fnuz: return kE5m2fnuz;
    case ElementType::float6e2m3: return kE2m3;
    case ElementType::float6e3m2: return kE3m2;
    case ElementType::float4e2m1: return kE2m1;
    default: fail<InternalError>("internal error, please report it: {} is not a small float", type);
  }
}

bool has_infinity(ElementType type) {
  if (type == ElementType::float32 || type == ElementType::float64) return true;
  return type != ElementType::float8e8m0 && format_of(type).specials == Specials::ieee;
}

double largest_finite(ElementType type) {
  switch (type) {
    case ElementType::float64: return std::numeric_limits<double>::max();
    case ElementType::float32: return std::numeric_limits<float>::max();
    case ElementType::float8e8m0: return 0x1p127;
    default: return decode_float(type, format_of(type).largest);
  }
}

double decode_float(ElementType type, uint64_t bits) {
  const auto word = static_cast<uint32_t>(bits);
  switch (type) {
    case ElementType::float64: return std::bit_cast<double>(bits);
    case ElementType::float32: return to_double(word);
    case ElementType::float8e8m0:
      return to_double((word << kMantissaBits) | (word == 0 || word == 0xff ? kQuiet : 0));
    default: return to_double(decode_small(format_of(type), word));
  }
}

double to_odd_float(double value) { return to_double(to_odd_single(value)); }

uint64_t encode_float(ElementType type, double value) {
  switch (type) {
    case ElementType::float64: return std::bit_cast<uint64_t>(value);
    case ElementType::float32: return to_single(value);
    case ElementType::float8e8m0: return (to_odd_single(value) & kInfinity) >> kMantissaBits;
    default: return encode_small(format_of(type), to_odd_single(value));
  }
}

}  // namespace pumice
