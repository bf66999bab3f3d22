// Multiplies float32 values on a float16 matrix unit, after Ootomo and Yokota (arXiv 2203.03341).
//
// A value is the sum of a high part, which is its nearest float16, and a low part, which is the rest. The low part is
// kept times 2^11, so that it is as far from underflow as the high part. Together they hold 23 bits of a value from
// 2^-15 to 65,504, and smaller values to within 2^-36. A product is then
//
//   high * high + (high * low + low * high) / 2^11
//
// since low * low is below float32's precision. Matrix units truncate as they add, so a long sum of one sign would
// drift. The templates therefore let the unit add only a few products, and keep the long sums themselves.

const float low_scale = 2048.0;

struct Parts {
  uvec4 high, low;
};

// Returns the high parts of both values in x, and the low parts in y.
uvec2 split(vec2 pair) {
  uint high = pack_halves(pair);
  return uvec2(high, pack_halves((pair - unpack_halves(opaque(high))) * low_scale));
}

Parts split(mat2x4 values) {
  Parts parts;
  EACH(word, 4) {
    uvec2 both = split(vec2(values[word / 2][word % 2 * 2], values[word / 2][word % 2 * 2 + 1]));
    parts.high[word] = both.x;
    parts.low[word] = both.y;
  }
  return parts;
}

float largest_of(vec4 values) { return max(max(abs(values.x), abs(values.y)), max(abs(values.z), abs(values.w))); }
float largest_of(mat2x4 values) { return max(largest_of(values[0]), largest_of(values[1])); }

// Integers in the order of the values' sizes, except that zeros rank last, since they lose nothing when they are split.
// The shift drops the sign, and the subtraction wraps a zero around.
const uint only_zeros = 0xffffffffu;
uvec4 ranks_of(vec4 values) { return (floatBitsToUint(values) << 1) - 1u; }

// For a unit with a known lane layout.
#ifdef SET_A
struct PartsOfA {
  FragmentA high, low;
};

PartsOfA as_fragments(Parts words) {
  PartsOfA a;
  SET_A(a.high, words.high);
  SET_A(a.low, words.low);
  return a;
}

// The sum of the products of high parts, and that of the products with a low part.
struct Sums {
  FragmentC large, small;
};

void multiply_parts(PartsOfA a, Parts b, inout Sums sums) {
  FragmentB high, low;
  SET_B(high, b.high);
  SET_B(low, b.low);
  MULTIPLY_ADD(a.low, high, sums.small);
  MULTIPLY_ADD(a.high, high, sums.large);
  MULTIPLY_ADD(a.high, low, sums.small);
}

vec4 joined_row(Sums sums, int r) { return fma(accumulator_row(sums.small, r), vec4(1.0 / low_scale), accumulator_row(sums.large, r)); }
#endif
