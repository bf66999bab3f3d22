// Doubles, for the shaders that have any: the counterparts of prelude.glsl's functions of floats, which
// prelude_real.glsl then builds on. GLSL has no transcendental function of a double.

#define real double
#define FOR_TYPE(for_float, for_double) for_double
#define POWER_OF_TWO(exponent) packDouble2x32(uvec2(0u, ((exponent) + 1023) << 20))

uvec2 size_bits(double x) { return unpackDouble2x32(x) & uvec2(0xffffffffu, 0x7fffffffu); }
double opaque(double x) { return packDouble2x32(unpackDouble2x32(x) | (gl_NumWorkGroups.z - 1u)); }
bool is_nan_float(double x) { return less_uint64(uvec2(0u, 0x7ff00000u), size_bits(x)); }
bool is_finite(double x) { return size_bits(x).y < 0x7ff00000u; }
bool is_zero(double x) { return size_bits(x) == uvec2(0u); }
bool has_sign(double x) { return is_negative(unpackDouble2x32(x)); }
double with_sign_of(double x, double size) {
  return packDouble2x32(unpackDouble2x32(size) | uvec2(0u, unpackDouble2x32(x).y & 0x80000000u));
}
double upper_half(double x) { return packDouble2x32(unpackDouble2x32(x) & uvec2(0xf8000000u, 0xffffffffu)); }

double uint64_to_double(uvec2 a) { return double(a.y) * 4294967296.0 + double(a.x); }
double int64_to_double(uvec2 a) { return double(int(a.y)) * 4294967296.0 + double(a.x); }

// Converts to float with round-to-odd: an inexact result has its lowest bit set. Rounding that to a narrower type then gives
// the same as rounding `x` to it directly.
float to_odd_float(double x) {
  float nearest = float(x);
  double size = abs(double(nearest));
  if (size == abs(x) || is_nan_float(x)) return nearest;
  return uintBitsToFloat((floatBitsToUint(nearest) - uint(size > abs(x))) | 1u);
}

uvec2 digits_of(double x, out int exponent) {
  uvec2 bits = size_bits(x);
  exponent = int(bits.y >> 20) - 1075;
  return uvec2(bits.x, (bits.y & 0xfffffu) | 0x100000u);
}

double fraction_of(double x, out int exponent) {
  uvec2 bits = size_bits(x);
  bool is_subnormal = bits.y < 0x100000u;
  if (is_subnormal) bits = unpackDouble2x32(uint64_to_double(bits));
  int doublings = int(bits.y - 0x3fe6a09eu) >> 20;
  exponent = doublings - (is_subnormal ? 1074 : 0);
  return packDouble2x32(bits - uvec2(0u, doublings << 20));
}

// On some processors lavapipe's roundEven takes a double's ties towards zero.
double round_float(double x) {
  precise double below = floor(abs(x)), excess = abs(x) - below;
  bool is_odd = floor(below * 0.5) * 2.0 != below;
  return with_sign_of(x, excess > 0.5 || (excess == 0.5 && is_odd) ? below + 1.0 : below);
}

double divide_exactly_float(double a, double b) { return a / b; }
double sqrt_float(double x) { return x < 0.0 ? NOT_A_NUMBER : sqrt(x); }

double expm1_series(double x);
double expm1_float(double x);
double times_power_of_two(double x, int exponent);

double exp_float(double x) {
  double bounded = clamp(x, -1100.0, 1100.0), doublings = roundEven(bounded * LOG2_E);
  precise double rest = (bounded - doublings * 0.69314716756343841552734375lf) - doublings * 1.2996506893889889e-8lf;
  return is_nan_float(x) ? x : times_power_of_two(1.0 + expm1_series(rest), int(doublings));
}

double tanh_float(double x) {
  double excess = expm1_float(2.0 * min(abs(x), 25.0));
  return is_nan_float(x) ? x : with_sign_of(x, excess / (excess + 2.0));
}

// Near 0 this sums a series whose terms are all positive, so nothing cancels. Elsewhere it uses the continued fraction of erfc.
double erf_float(double x) {
  double size = min(abs(x), 10.0), bell = exp_float(-size * size) * 0.5641895835477563lf;
  double series = 1.0, fraction = size;
  if (size < 2.0) {
    for (int n = 32; n > 0; --n) series = 1.0 + series * (2.0 * size * size) / double(2 * n + 1);
  } else {
    for (int n = 48; n > 0; --n) fraction = size + 0.5 * double(n) / fraction;
  }
  return is_nan_float(x) ? x : with_sign_of(x, size < 2.0 ? 2.0 * bell * size * series : 1.0 - bell / fraction);
}
