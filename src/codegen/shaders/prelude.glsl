// Functions that every shader may call. Each gives the result that expr/op.hpp defines for an operation, where GLSL's own
// is undefined or less accurate. The shader compiler drops the functions that a shader does not use.

#define EACH(i, count) [[unroll]] for (int i = 0; i < (count); ++i)

int group_number() { return int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x); }

// ---- Integers of 32 bits. GLSL leaves % undefined on negative numbers. ----

uint shift_left_uint(uint a, uint b) { return b < 32u ? a << b : 0u; }
uint shift_right_uint(uint a, uint b) { return b < 32u ? a >> b : 0u; }
uint divide_uint(uint a, uint b) { return b == 0u ? 0u : a / b; }
uint remainder_uint(uint a, uint b) { return b == 0u ? 0u : a % b; }
uint power_uint(uint base, uint exponent) {
  uint result = 1u;
  for (; exponent != 0u; exponent >>= 1, base *= base) {
    if ((exponent & 1u) != 0u) result *= base;
  }
  return result;
}
#define floor_divide_uint divide_uint
#define floor_modulo_uint remainder_uint

uint magnitude(int x) { return x < 0 ? 0u - uint(x) : uint(x); }
int divide_int(int a, int b) {
  uint size = divide_uint(magnitude(a), magnitude(b));
  return int((a < 0) != (b < 0) ? 0u - size : size);
}
int remainder_int(int a, int b) { return b == 0 ? 0 : a - divide_int(a, b) * b; }
bool truncation_rounds_up(int a, int b) { return remainder_int(a, b) != 0 && (a < 0) != (b < 0); }
int floor_divide_int(int a, int b) { return divide_int(a, b) - int(truncation_rounds_up(a, b)); }
int floor_modulo_int(int a, int b) { return remainder_int(a, b) + (truncation_rounds_up(a, b) ? b : 0); }
int power_int(int base, int exponent) {
  return exponent < 0 && base != 1 && base != -1 ? 0 : int(power_uint(uint(base), uint(exponent)));
}

// ---- Integers of 64 bits, as a uvec2 with the low word in x ----

uvec2 widen(uint x) { return uvec2(x, 0u); }
uvec2 widen(int x) { return uvec2(x, x >> 31); }

bool equal_uint64(uvec2 a, uvec2 b) { return a == b; }
bool less_uint64(uvec2 a, uvec2 b) { return a.y != b.y ? a.y < b.y : a.x < b.x; }
bool less_equal_uint64(uvec2 a, uvec2 b) { return !less_uint64(b, a); }
uvec2 min_uint64(uvec2 a, uvec2 b) { return less_uint64(a, b) ? a : b; }
uvec2 max_uint64(uvec2 a, uvec2 b) { return less_uint64(a, b) ? b : a; }
uvec2 abs_uint64(uvec2 a) { return a; }
uvec2 add_uint64(uvec2 a, uvec2 b) { return uvec2(a.x + b.x, a.y + b.y + uint(a.x + b.x < a.x)); }
uvec2 subtract_uint64(uvec2 a, uvec2 b) { return uvec2(a.x - b.x, a.y - b.y - uint(a.x < b.x)); }
uvec2 negate_uint64(uvec2 a) { return subtract_uint64(uvec2(0u), a); }
uvec2 shift_left_uint64(uvec2 a, uvec2 b) {
  uint high = shift_left_uint(a.y, b.x) | shift_right_uint(a.x, 32u - b.x) | shift_left_uint(a.x, b.x - 32u);
  return b.y != 0u || b.x > 63u ? uvec2(0u) : uvec2(shift_left_uint(a.x, b.x), high);
}
uvec2 shift_right_uint64(uvec2 a, uvec2 b) {
  uint low = shift_right_uint(a.x, b.x) | shift_left_uint(a.y, 32u - b.x) | shift_right_uint(a.y, b.x - 32u);
  return b.y != 0u || b.x > 63u ? uvec2(0u) : uvec2(low, shift_right_uint(a.y, b.x));
}
uvec2 multiply_uint64(uvec2 a, uvec2 b) {
  uint high, low;
  umulExtended(a.x, b.x, high, low);
  return uvec2(low, high + a.x * b.y + a.y * b.x);
}
uvec2 power_uint64(uvec2 base, uvec2 exponent) {
  uvec2 result = uvec2(1u, 0u);
  for (; exponent != uvec2(0u); exponent = uvec2(exponent.x >> 1 | exponent.y << 31, exponent.y >> 1)) {
    if ((exponent.x & 1u) != 0u) result = multiply_uint64(result, base);
    base = multiply_uint64(base, base);
  }
  return result;
}
uvec2 divide_uint64(uvec2 a, uvec2 b) {
  if ((a.y | b.y) == 0u || b == uvec2(0u)) return widen(divide_uint(a.x, b.x));
  uvec2 quotient = uvec2(0u), rest = uvec2(0u);
  for (int bit = 0; bit < 64; ++bit) {
    bool overflows = rest.y >> 31 != 0u;
    rest = add_uint64(add_uint64(rest, rest), widen(a.y >> 31));
    a = add_uint64(a, a);
    bool fits = overflows || !less_uint64(rest, b);
    if (fits) rest = subtract_uint64(rest, b);
    quotient = add_uint64(add_uint64(quotient, quotient), widen(uint(fits)));
  }
  return quotient;
}
uvec2 remainder_uint64(uvec2 a, uvec2 b) {
  return b == uvec2(0u) ? b : subtract_uint64(a, multiply_uint64(divide_uint64(a, b), b));
}
#define floor_divide_uint64 divide_uint64
#define floor_modulo_uint64 remainder_uint64

#define equal_int64 equal_uint64
#define add_int64 add_uint64
#define subtract_int64 subtract_uint64
#define negate_int64 negate_uint64
#define multiply_int64 multiply_uint64
bool is_negative(uvec2 a) { return int(a.y) < 0; }
bool less_int64(uvec2 a, uvec2 b) { return a.y != b.y ? int(a.y) < int(b.y) : a.x < b.x; }
bool less_equal_int64(uvec2 a, uvec2 b) { return !less_int64(b, a); }
uvec2 min_int64(uvec2 a, uvec2 b) { return less_int64(a, b) ? a : b; }
uvec2 max_int64(uvec2 a, uvec2 b) { return less_int64(a, b) ? b : a; }
uvec2 abs_int64(uvec2 a) { return is_negative(a) ? negate_int64(a) : a; }
uvec2 divide_int64(uvec2 a, uvec2 b) {
  uvec2 size = divide_uint64(abs_int64(a), abs_int64(b));
  return is_negative(a) != is_negative(b) ? negate_int64(size) : size;
}
uvec2 remainder_int64(uvec2 a, uvec2 b) {
  uvec2 size = remainder_uint64(abs_int64(a), abs_int64(b));
  return is_negative(a) ? negate_int64(size) : size;
}
bool truncation_rounds_up(uvec2 a, uvec2 b) {
  return remainder_int64(a, b) != uvec2(0u) && is_negative(a) != is_negative(b);
}
uvec2 floor_divide_int64(uvec2 a, uvec2 b) {
  return subtract_int64(divide_int64(a, b), widen(uint(truncation_rounds_up(a, b))));
}
uvec2 floor_modulo_int64(uvec2 a, uvec2 b) {
  return add_int64(remainder_int64(a, b), truncation_rounds_up(a, b) ? b : uvec2(0u));
}
uvec2 power_int64(uvec2 base, uvec2 exponent) {
  return is_negative(exponent) && abs_int64(base) != uvec2(1u, 0u) ? uvec2(0u) : power_uint64(base, exponent);
}

int uint64_to_index(uvec2 a) { return a.y != 0u ? 0x7fffffff : int(min(a.x, 0x7fffffffu)); }
int int64_to_index(uvec2 a) {
  return a == widen(int(a.x)) ? int(a.x) : is_negative(a) ? int(0x80000000u) : 0x7fffffff;
}
// Keeps the top 32 bits, and sets the lowest of them if any dropped bit was set (a sticky bit). Converting that to float
// then rounds as converting all 64 bits would.
float uint64_to_float(uvec2 a) {
  int cut = findMSB(a.y) + 1;
  uint top = shift_right_uint64(a, widen(cut)).x | uint(shift_left_uint(a.x, uint(32 - cut)) != 0u);
  return ldexp(float(top), cut);
}
float int64_to_float(uvec2 a) { return is_negative(a) ? -uint64_to_float(negate_int64(a)) : uint64_to_float(a); }

// ---- Floats. prelude_real.glsl follows, with the maths that floats and doubles share. ----

#define real float
#define FOR_TYPE(for_float, for_double) for_float
#define POWER_OF_TWO(exponent) intBitsToFloat(((exponent) + 127) << 23)

#define INFINITY uintBitsToFloat(0x7f800000u)
#define NOT_A_NUMBER uintBitsToFloat(0x7fc00000u)
#define HALF_PI real(1.5707963267948966lf)
#define LN_2 real(0.6931471805599453lf)
#define LOG2_E real(1.4426950408889634lf)

// The binary digits of 2 / pi, for reducing large angles: two words before the binary point, and enough after it for the
// largest double.
const uint two_over_pi[] = {
    0x00000000u, 0x00000000u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u,
    0xfe5163abu, 0xdebbc561u, 0xb7246e3au, 0x424dd2e0u, 0x06492eeau, 0x09d1921cu, 0xfe1deb1cu, 0xb129a73eu,
    0xe88235f5u, 0x2ebb4484u, 0xe99c7026u, 0xb45f7e41u, 0x3991d639u, 0x835339f4u, 0x9c845f8bu, 0xbdf9283bu,
    0x1ff897ffu, 0xde05980fu, 0xef2f118bu, 0x5a0a6d1fu, 0x6d367ecfu, 0x27cb09b7u, 0x4f463f66u, 0x9e5fea2du,
    0x7527bac7u, 0xebe5f17bu, 0x3d0739f7u, 0x8a5292eau, 0x6bfb5fb1u, 0x1f8d5d08u, 0x56033046u};

// Returns x unchanged, in a way that hides its value from the driver's optimiser. Pumice always dispatches with a z size
// of 1, so the term is 0, but the driver cannot know that.
uint opaque(uint x) { return x | (gl_NumWorkGroups.z - 1u); }
float opaque(float x) { return uintBitsToFloat(opaque(floatBitsToUint(x))); }

// Rounds two floats to bfloat16, to nearest even. Rounding could turn a NaN into another value, so it is replaced.
uint pack_bfloats(vec2 pair) {
  uvec2 bits = floatBitsToUint(pair);
  bits = mix(bits + 0x7fffu + (bits >> 16 & 1u), uvec2(0x7fc00000u), greaterThan(bits << 1, uvec2(0xff000000u)));
  return bits.x >> 16 | bits.y & 0xffff0000u;
}

// GPUs have one instruction for this, but it takes only one literal. `opaque` makes the driver keep the other in a register.
uint and_or(uint word, uint mask, uint bits) { return word & opaque(mask) | bits; }

// For unpacking quantised weights, where `a` and `b` are large and close. `precise` stops the driver from multiplying
// each of them by the scale that follows.
float exact_difference(float a, float b) {
  precise float difference = a - b;
  return difference;
}

// These test the bits as integers, because a driver may optimise float comparisons as if there were no NaNs or subnormals.
// size_bits gives the bits of the absolute value.
uint size_bits(float x) { return floatBitsToUint(x) & 0x7fffffffu; }
bool is_nan_float(float x) { return size_bits(x) > 0x7f800000u; }
bool is_finite(float x) { return size_bits(x) < 0x7f800000u; }
bool is_zero(float x) { return size_bits(x) == 0u; }
bool is_normal(uint bits) { return bits - 0x00800000u < 0x7f000000u; }
bool has_sign(float x) { return floatBitsToInt(x) < 0; }
float with_sign_of(float x, float size) {
  return uintBitsToFloat(floatBitsToUint(size) | (floatBitsToUint(x) & 0x80000000u));
}
float upper_half(float x) { return uintBitsToFloat(floatBitsToUint(x) & 0xfffff000u); }

// Writes the absolute value of a normal number as digits * 2^exponent, and returns the integer `digits`.
uvec2 digits_of(float x, out int exponent) {
  exponent = int(size_bits(x) >> 23) - 150;
  return uvec2((size_bits(x) & 0x7fffffu) | 0x800000u, 0u);
}

// Writes the absolute value as fraction * 2^exponent, and returns the fraction, which lies between sqrt(1/2) and sqrt(2).
float fraction_of(float x, out int exponent) {
  bool is_subnormal = size_bits(x) < 0x800000u;
  uint bits = size_bits(is_subnormal ? float(size_bits(x)) : x);
  int doublings = int(bits - 0x3f3504f3u) >> 23;
  exponent = doublings - (is_subnormal ? 149 : 0);
  return uintBitsToFloat(bits - uint(doublings << 23));
}

float round_float(float x) { return roundEven(x); }

// Vulkan defines a quotient only for divisors up to 2^126. AMD and Intel multiply by the reciprocal, which is
// flushed to zero beyond that.
float divide_float(float a, float b) {
  float scale = mix(1.0, 0.25, size_bits(b) > 0x7e800000u);
  return (a * scale) / (b * scale);
}

// GLSL's division and square root may be wrong by a few units in the last place. That matters if the result is then rounded
// to an integer, as in quantisation. The next two functions round correctly: they take the GPU's estimate, compute its
// remainder exactly in wrapping integer arithmetic, and correct the estimate by it.
float divide_exactly_float(float a, float b) {
  int a_exponent, b_exponent;
  int top = int(digits_of(a, a_exponent).x), bottom = int(digits_of(b, b_exponent).x);
  int doubling = int(top < bottom), exponent = a_exponent - b_exponent + 126 - doubling;
  top <<= doubling;
  float inverse = 1.0 / float(bottom);
  int quotient = int(float(top) * 8388608.0 * inverse);
  quotient += int(floor(float((top << 23) - quotient * bottom) * inverse));
  quotient += int(2 * ((top << 23) - quotient * bottom) > bottom);
  if (!is_normal(size_bits(a)) || !is_normal(size_bits(b)) || uint(exponent) > 253u) return divide_float(a, b);
  return uintBitsToFloat(uint((exponent << 23) + quotient) | ((floatBitsToUint(a) ^ floatBitsToUint(b)) & 0x80000000u));
}

float sqrt_float(float x) {
  int exponent;
  int digits = int(digits_of(x, exponent).x);
  digits <<= (exponent + 1) & 1;
  float inverse = inversesqrt(float(digits) * 8388608.0);
  int root = int(float(digits) * 8388608.0 * inverse);
  root += int(floor(float((digits << 23) - root * root) * 0.5 * inverse));
  root += int((digits << 23) - root * root > root);
  if (!is_normal(floatBitsToUint(x))) return x < 0.0 ? NOT_A_NUMBER : sqrt(x);
  return intBitsToFloat(((((exponent + 23) >> 1) + 126) << 23) + root);
}

float exp_float(float x) { return exp(x); }

float tanh_float(float x) {
  float q = x * x;
  float series = x * (1.0 + q * (-1.0 / 3.0 + q * (2.0 / 15.0 + q * (-17.0 / 315.0 + q * (62.0 / 2835.0)))));
  float far = with_sign_of(x, 1.0 - 2.0 / (exp(2.0 * min(abs(x), 15.0)) + 1.0));
  return abs(x) < 0.25 || is_nan_float(x) ? series : far;
}

#ifdef STORES_FLOAT16
// The result will be rounded to float16, so a polynomial fit with an error of 6e-7 is enough. It takes a third of the work,
// which speeds up a matmul with a GELU epilogue.
float erf_float(float x) {
  float size = abs(x);
  float slope = -1.62788901 + size * (-0.91850936 + size * (-0.148665642 + size * (0.0295900536 - size * 0.00294416113)));
  return with_sign_of(x, 1.0 - exp2(size * slope));
}
#else
// Taylor's series near 0, and formula 7.1.26 of Abramowitz and Stegun beyond, which is within 1.5e-7.
float erf_float(float x) {
  float q = x * x, size = min(abs(x), 10.0);
  float series = 1.12837917 * x * (1.0 + q * (-1.0 / 3.0 + q * (0.1 + q * (-1.0 / 42.0 + q * (1.0 / 216.0)))));
  float t = 1.0 / (1.0 + 0.3275911 * size);
  float tail = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
  return abs(x) < 0.375 || is_nan_float(x) ? series : with_sign_of(x, 1.0 - tail * exp(-size * size));
}
#endif

// ---- Floats of up to 16 bits, as in support/float_format.cpp ----

const int specials_ieee = 0, specials_nan_at_bottom = 2;
struct FloatFormat {
  int bits, mantissa_bits, bias, specials;
  uint largest, overflow, nan;
};

float decode_small(FloatFormat format, uint code) {
  uint sign_bit = 1u << (format.bits - 1), size = code & (sign_bit - 1u);
  uint aligned = size << (23 - format.mantissa_bits);
  uint single = size > format.largest ? 0x7f800000u | aligned
                : aligned > 0x7fffffu ? aligned + uint((127 - format.bias) << 23)
                                      : floatBitsToUint(float(size) * POWER_OF_TWO(1 - format.bias - format.mantissa_bits));
  if (format.specials == specials_nan_at_bottom && code == sign_bit) return NOT_A_NUMBER;
  return uintBitsToFloat(single | (code & sign_bit) << (32 - format.bits));
}

uint encode_small(FloatFormat format, float x) {
  uint size = size_bits(x), sign_bit = uint(has_sign(x)) << (format.bits - 1);
  int dropped = 23 - format.mantissa_bits, exponent = max(int(size >> 23), 1);
  uint payload = format.specials == specials_ieee ? (size & 0x7fffffu) >> dropped : 0u;
  uint digits = size - uint((exponent - 1) << 23);
  int above_subnormal = exponent - 128 + format.bias, shift = min(dropped - min(above_subnormal, 0), 25);
  uint rounded = (digits + (1u << (shift - 1)) - 1u + ((digits >> shift) & 1u)) >> shift;
  uint code = uint(max(above_subnormal, 0) << format.mantissa_bits) + rounded;
  uint number = sign_bit | mix(code, format.overflow, code > format.largest);
  if (format.specials == specials_nan_at_bottom) number = mix(number, 0u, code == 0u);
  return mix(number, sign_bit | mix(format.nan, format.overflow | payload, payload != 0u), is_nan_float(x));
}

float decode_e8m0(uint code) { return uintBitsToFloat(code << 23 | (code == 0u || code == 255u ? 0x400000u : 0u)); }
