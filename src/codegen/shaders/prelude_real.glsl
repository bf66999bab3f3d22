// Maths on the type `real`. This text is compiled for float, and again for double in a shader that has one.
// FOR_TYPE picks the first of two values for float and the second for double.

real min_float(real a, real b) { return a < b || is_nan_float(a) ? a : b; }
real max_float(real a, real b) { return a > b || is_nan_float(a) ? a : b; }

int float_to_int(real x) { return is_nan_float(x) ? 0 : x >= 2147483648.0 ? 0x7fffffff : int(max(x, -2147483648.0)); }
uint float_to_uint(real x) { return is_nan_float(x) ? 0u : x >= 4294967296.0 ? 0xffffffffu : uint(max(x, 0.0)); }
uvec2 float_to_uint64(real x) {
  uint high = float_to_uint(x * (1.0 / 4294967296.0));
  return x >= 18446744073709551616.0 ? uvec2(0xffffffffu) : uvec2(float_to_uint(x - real(high) * 4294967296.0), high);
}
uvec2 float_to_int64(real x) {
  uvec2 size = float_to_uint64(abs(x));
  if (is_negative(size)) return x < 0.0 ? uvec2(0u, 0x80000000u) : uvec2(0xffffffffu, 0x7fffffffu);
  return x < 0.0 ? negate_int64(size) : size;
}

// Long division in base 2. Every subtraction is exact, so the result is too.
real remainder_float(real a, real b) {
  if (!is_finite(a) || is_nan_float(b) || b == 0.0) return NOT_A_NUMBER;
  real rest = abs(a), unit = abs(b), part = unit;
  if (rest < unit) return a;
  int doublings = 0;
  for (; part <= rest * 0.5 && doublings < FOR_TYPE(280, 2100); ++doublings) part *= 2.0;
  for (; doublings >= 0; --doublings, part *= 0.5) {
    if (rest >= part) rest -= part;
  }
  return with_sign_of(a, rest);
}

// ---- Logarithms and powers. Near 1, GLSL's log has only an absolute bound, and its pow inherits that. ----

// q / 3 + q^2 / 5 + ..., which is atanh(s) / s - 1 for q = s^2, and atan(s) / s - 1 for q = -s^2.
real odd_series(real q, int terms) {
  real sum = 0.0;
  EACH(i, terms) sum = q * (sum + 1.0 / real(2 * (terms - i) + 1));
  return sum;
}

// Returns log((1 + s) / (1 - s)). That quotient must lie between sqrt(1/2) and sqrt(2).
real log_of_quotient(real s) { return 2.0 * (s + s * odd_series(s * s, FOR_TYPE(4, 10))); }

real log_float(real x) {
  int exponent;
  real fraction = fraction_of(x, exponent);
  real result = real(exponent) * LN_2 + log_of_quotient((fraction - 1.0) / (fraction + 1.0));
  return is_zero(x) ? -INFINITY : has_sign(x) ? NOT_A_NUMBER : is_finite(x) ? result : x;
}

real log1p_float(real x) {
  if (abs(x) < 1e-17) return x;
  return x > -0.29 && x < 0.41 ? log_of_quotient(x / (x + 2.0)) : log_float(x + 1.0);
}

// The Taylor series of exp(x) - 1, which is accurate for abs(x) up to 0.35.
real expm1_series(real x) {
  const int last = FOR_TYPE(7, 14);
  real sum = 1.0;
  EACH(i, last - 1) sum = 1.0 + sum * x * (1.0 / real(last - i));
  return sum * x;
}

real expm1_float(real x) { return abs(x) < 0.35 ? expm1_series(x) : exp_float(x) - 1.0; }

// Multiplies by two powers of two in turn, so that 2^exponent itself need not fit the type `real`.
real times_power_of_two(real x, int exponent) {
  precise real result = x * POWER_OF_TWO(exponent >> 1) * POWER_OF_TWO(exponent - (exponent >> 1));
  return result;
}

// Computes exp2(exponent * log2(base)). The multiplication magnifies any error in the logarithm, so the logarithm is kept
// as the sum of a high and a low float. upper_half keeps half of a mantissa, so the product of two such values is exact.
real power_of_positive(real base, real exponent) {
  const real log2_e_high = real(FOR_TYPE(1.4423828125lf, 1.44269502162933349609375lf));
  const real log2_e_low = real(FOR_TYPE(3.1222838896340733e-4lf, 1.9259629911266175e-8lf));
  const real beyond_range = FOR_TYPE(250.0, 2040.0);
  int whole;
  real fraction = fraction_of(base, whole);
  precise real sum = fraction + 1.0, s = (fraction - 1.0) / sum;
  real sum_high = upper_half(sum), s_high = upper_half(s);
  precise real s_low = (((fraction - 1.0) - s_high * sum_high) - s_high * (fraction - (sum_high - 1.0))) / sum;
  precise real head = 2.0 * s_high * log2_e_high;
  precise real tail = 2.0 * (s_high * log2_e_low + (s_low + s * odd_series(s * s, FOR_TYPE(5, 11))) * LOG2_E);
  real log_high = upper_half(real(whole) + head + tail);
  precise real log_low = tail - ((log_high - real(whole)) - head);

  real factor = clamp(exponent, -1e21, 1e21), factor_high = upper_half(factor);
  precise real high = factor_high * log_high, low = (factor - factor_high) * log_high + factor * log_low;
  real doublings = roundEven(clamp(high + low, -beyond_range, beyond_range));
  precise real rest = (high - doublings) + low;
  return times_power_of_two(1.0 + expm1_series(clamp(rest, -1.0, 1.0) * LN_2), int(doublings));
}

real power_float(real base, real exponent) {
  if (is_zero(exponent) || base == 1.0 || (base == -1.0 && abs(exponent) == INFINITY)) return 1.0;
  bool is_whole = exponent == floor(exponent);
  if (is_nan_float(base) || is_nan_float(exponent) || (base < 0.0 && !is_whole && is_finite(base))) return NOT_A_NUMBER;
  real size = 1.0;
  if (is_zero(base) || !is_finite(base)) {
    size = is_zero(base) == (exponent > 0.0) ? 0.0 : INFINITY;
  } else if (exponent == 0.5) {
    size = sqrt_float(base);
  } else if (is_whole && abs(exponent) <= FOR_TYPE(16.0, 34.0)) {
    // A small integer exponent uses repeated multiplication, so that a result like 3^5 is exact. With a larger exponent, only
    // a base that is a power of two has an exact result.
    real square = abs(base);
    for (int rest = int(abs(exponent)); rest != 0; rest >>= 1, square *= square) {
      if ((rest & 1) != 0) size *= square;
    }
    if (exponent < 0.0) size = divide_exactly_float(real(1.0), size);
  } else {
    size = power_of_positive(abs(base), exponent);
  }
  return is_whole && fract(exponent * 0.5) == 0.5 ? with_sign_of(base, size) : size;
}

// ---- Angles ----

real atan_float(real x) {
  real size = min(abs(x), 1e30);
  int eighths = int(size > 0.4142) + int(size > 2.4142);
  real rest = eighths == 0 ? size : eighths == 1 ? (size - 1.0) / (size + 1.0) : -1.0 / size;
  real angle = real(eighths) * (0.5 * HALF_PI) + (rest + rest * odd_series(-rest * rest, FOR_TYPE(9, 21)));
  return is_nan_float(x) ? x : with_sign_of(x, angle);
}

// Payne-Hanek range reduction: subtracts the nearest multiple of pi / 2 from an angle of any size, and sets `quarters` to
// that multiple. It multiplies the mantissa, in integers, by a window of the bits of 2 / pi. Bits before the window would
// only add whole turns, and bits after it are too small to matter.
real without_quarter_turns(real size, out int quarters) {
  const int words = FOR_TYPE(3, 6);
  int exponent;
  uvec2 digits = digits_of(size, exponent);
  int first = (exponent + 62) >> 5, shift = (exponent + 62) & 31;
  uint window[words], product[words];
  EACH(i, words) {
    window[i] = two_over_pi[first + i] << shift | two_over_pi[first + i + 1] >> 1 >> (31 - shift);
    product[i] = 0u;
  }
  EACH(digit, FOR_TYPE(1, 2)) {
    uint carry = 0u, high, low, first_carry, second_carry;
    EACH(i, words - digit) {
      umulExtended(window[words - 1 - i], digits[digit], high, low);
      int at = words - 1 - i - digit;
      product[at] = uaddCarry(product[at], uaddCarry(low, carry, first_carry), second_carry);
      carry = high + first_carry + second_carry;
    }
  }
  // The top two bits count quarter turns. Adding a half rounds that count to the nearest, so the rest may be negative.
  quarters = int((product[0] + 0x20000000u) >> 30);
  uint flip = uint(int(product[0] << 2) >> 31);
  real fraction = 0.0;
  EACH(i, words - 1) fraction = (fraction + real(product[words - 1 - i] ^ flip)) * (1.0 / 4294967296.0);
  fraction += real((product[0] ^ flip) & 0x3fffffffu);
  return (flip != 0u ? -fraction : fraction) * (HALF_PI / 1073741824.0);
}

// sin(size + added * pi / 2)
real sine_of_turned(real size, int added) {
  const int terms = FOR_TYPE(5, 9);
  int quarters = 0;
  real rest = size;
  if (size > 0.78) rest = without_quarter_turns(size, quarters);
  quarters += added;
  real sine = 1.0, cosine = 1.0;
  EACH(i, terms) {
    int n = 2 * (terms - i);
    sine = 1.0 - sine * (rest * rest) * (1.0 / real(n * (n + 1)));
    cosine = 1.0 - cosine * (rest * rest) * (1.0 / real(n * (n - 1)));
  }
  real result = (quarters & 1) == 0 ? sine * rest : cosine;
  return !is_finite(size) ? NOT_A_NUMBER : (quarters & 2) == 0 ? result : -result;
}
real sin_float(real x) { return sine_of_turned(abs(x), has_sign(x) ? 2 : 0); }
real cos_float(real x) { return sine_of_turned(abs(x), 1); }

#undef real
#undef FOR_TYPE
#undef POWER_OF_TWO
