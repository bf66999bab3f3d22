// What every shader may call. Each function gives the result that expr/op.hpp defines, where GLSL's own
// is undefined or promises too little. The compiler drops those that a shader does not use.

#define EACH(i, count) [[unroll]] for (int i = 0; i < (count); ++i)

int group_number() { return int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x); }

// ---- Floats ----

#define INFINITY uintBitsToFloat(0x7f800000u)
#define NOT_A_NUMBER uintBitsToFloat(0x7fc00000u)

// The same value, which the compiler cannot know, since every grid is one workgroup deep.
float opaque(float x) { return uintBitsToFloat(floatBitsToUint(x) | (gl_NumWorkGroups.z - 1u)); }

// A driver may assume that there are no NaNs, but not that there are no such bit patterns.
bool is_nan_float(float x) { return (floatBitsToUint(x) & 0x7fffffffu) > 0x7f800000u; }
bool is_finite(float x) { return (floatBitsToUint(x) & 0x7fffffffu) < 0x7f800000u; }
float with_sign_of(float x, float magnitude) {
  return uintBitsToFloat(floatBitsToUint(magnitude) | (floatBitsToUint(x) & 0x80000000u));
}

float min_float(float a, float b) { return a < b || is_nan_float(a) ? a : b; }
float max_float(float a, float b) { return a > b || is_nan_float(a) ? a : b; }
float sqrt_float(float x) { return x < 0.0 ? NOT_A_NUMBER : sqrt(x); }

// Rounds to even by hand, since packHalf2x16 may round either way.
float round_to_half(float x) {
  float size = abs(x);
  uint bits = floatBitsToUint(size);
  float normal = uintBitsToFloat((bits + 0xfffu + ((bits >> 13) & 1u)) & ~0x1fffu);
  float rounded = size < 6.103515625e-5 ? roundEven(size * 16777216.0) / 16777216.0 : normal;
  return is_nan_float(x) ? x : with_sign_of(x, size >= 65520.0 ? INFINITY : rounded);
}

// Near 1, GLSL's log has only an absolute bound, so use 2 atanh((x - 1) / (x + 1)) there.
float log_float(float x) {
  float s = (x - 1.0) / (x + 1.0), q = s * s;
  float near_one = 2.0 * s * (1.0 + q * (1.0 / 3.0 + q * (0.2 + q * (1.0 / 7.0 + q / 9.0))));
  return x < 0.0 ? NOT_A_NUMBER : x == 0.0 ? -INFINITY : abs(x - 1.0) < 0.25 ? near_one : log(x);
}

float power_float(float base, float exponent) {
  if (exponent == 0.0 || base == 1.0 || (base == -1.0 && abs(exponent) == INFINITY)) return 1.0;
  float size = base == 0.0 ? (exponent > 0.0 ? 0.0 : INFINITY) : exp2(exponent * log2(abs(base)));
  // A small whole exponent is multiplied out, so that exact results are exact.
  bool is_whole = exponent == floor(exponent);
  if (is_whole && abs(exponent) <= 64.0) {
    float square = abs(base);
    size = 1.0;
    for (int rest = int(abs(exponent)); rest != 0; rest >>= 1, square *= square) {
      if ((rest & 1) != 0) size *= square;
    }
    if (exponent < 0.0) size = 1.0 / size;
  }
  if (is_nan_float(exponent) || (base < 0.0 && !is_whole && is_finite(base))) return NOT_A_NUMBER;
  return is_whole && fract(exponent * 0.5) == 0.5 ? with_sign_of(base, size) : size;
}

// Long division in base 2. Every subtraction is exact, so the result is too.
float remainder_float(float a, float b) {
  if (!is_finite(a) || is_nan_float(b) || b == 0.0) return NOT_A_NUMBER;
  float rest = abs(a), unit = abs(b), part = unit;
  if (rest < unit) return a;
  int doublings = 0;
  for (; part <= rest * 0.5 && doublings < 280; ++doublings) part *= 2.0;
  for (; doublings >= 0; --doublings, part *= 0.5) {
    if (rest >= part) rest -= part;
  }
  return with_sign_of(a, rest);
}

float tanh_float(float x) {
  float q = x * x;
  float series = x * (1.0 + q * (-1.0 / 3.0 + q * (2.0 / 15.0 + q * (-17.0 / 315.0 + q * (62.0 / 2835.0)))));
  float far = with_sign_of(x, 1.0 - 2.0 / (exp(2.0 * min_float(abs(x), 15.0)) + 1.0));
  return abs(x) < 0.25 ? series : far;
}

// Taylor's series near 0, and formula 7.1.26 of Abramowitz and Stegun beyond, which is within 1.5e-7.
float erf_float(float x) {
  float q = x * x;
  float series = 1.12837917 * x * (1.0 + q * (-1.0 / 3.0 + q * (0.1 + q * (-1.0 / 42.0 + q / 216.0))));
  float t = 1.0 / (1.0 + 0.3275911 * min(abs(x), 10.0));
  float tail = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
  return abs(x) < 0.375 ? series : with_sign_of(x, 1.0 - tail * exp(-q));
}

// sin(x + quarters * pi / 2). The parts of pi / 2 are short enough that their products with the count of
// quarter turns are exact up to 2^16 turns.
float sine_of_turned(float x, int quarters) {
  float turns = roundEven(x * 0.636619772);
  precise float r = (((x - turns * 1.5703125) - turns * 4.825592041015625e-4) - turns * 1.26659870147705078125e-6) -
                    turns * 9.920935796805404e-10;
  float q = r * r;
  int quadrant = int(turns - 4.0 * floor(turns * 0.25)) + quarters;
  float sine = r * (1.0 + q * (-1.0 / 6.0 + q * (1.0 / 120.0 + q * (-1.0 / 5040.0 + q / 362880.0))));
  float cosine = 1.0 + q * (-0.5 + q * (1.0 / 24.0 + q * (-1.0 / 720.0 + q / 40320.0)));
  float size = clamp((quadrant & 1) == 0 ? sine : cosine, -1.0, 1.0);
  return !is_finite(x) ? NOT_A_NUMBER : (quadrant & 2) == 0 ? size : -size;
}
float sin_float(float x) { return sine_of_turned(x, 0); }
float cos_float(float x) { return sine_of_turned(x, 1); }

// ---- Integers of one word. GLSL leaves % undefined on negative numbers. ----

int float_to_int(float x) { return is_nan_float(x) ? 0 : x >= 2147483648.0 ? 0x7fffffff : int(max(x, -2147483648.0)); }
uint float_to_uint(float x) { return is_nan_float(x) ? 0u : x >= 4294967296.0 ? 0xffffffffu : uint(max(x, 0.0)); }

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

// ---- Integers of two words: x is the low one. ----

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
float uint64_to_float(uvec2 a) { return float(a.y) * 4294967296.0 + float(a.x); }
float int64_to_float(uvec2 a) { return is_negative(a) ? -uint64_to_float(negate_int64(a)) : uint64_to_float(a); }
uvec2 float_to_uint64(float x) {
  uint high = float_to_uint(x * (1.0 / 4294967296.0));
  return x >= 18446744073709551616.0 ? uvec2(0xffffffffu) : uvec2(float_to_uint(x - float(high) * 4294967296.0), high);
}
uvec2 float_to_int64(float x) {
  uvec2 size = float_to_uint64(abs(x));
  if (is_negative(size)) return x < 0.0 ? uvec2(0u, 0x80000000u) : uvec2(0xffffffffu, 0x7fffffffu);
  return x < 0.0 ? negate_int64(size) : size;
}
