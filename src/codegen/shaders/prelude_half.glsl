// Conversions between float32 and float16, two to a word. They round to nearest even, keep subnormals, and have
// no branch, since a kernel may hold hundreds of them.
//
// GLSL's packHalf2x16 will not do: it may round toward zero, as it does on AMD and Adreno, whatever the
// execution mode says. Both it and unpackHalf2x16 may flush subnormals, unless the device promises otherwise.

#ifdef NATIVE_FLOAT16
uint pack_halves(vec2 pair) { return packFloat2x16(f16vec2(pair)); }
vec2 unpack_halves(uint word) { return vec2(unpackFloat2x16(word)); }

// For unpacking two quantised weights at a time. `doubled_half` copies the word's low or high half into both.
uint doubled_half(uint word, int which) { return which == 0 ? word & 0xffffu | word << 16 : word >> 16 | word & 0xffff0000u; }
uint exact_half_differences(uint a, uint b) {
  precise f16vec2 differences = unpackFloat2x16(a) - unpackFloat2x16(b);
  return packFloat2x16(differences);
}
uint half_products(uint a, uint b) { return packFloat2x16(unpackFloat2x16(a) * unpackFloat2x16(b)); }
#else
uint pack_halves(vec2 pair) {
  uvec2 bits = floatBitsToUint(pair), size = bits & 0x7fffffffu;
  // Adding just under half a unit, and the lowest kept bit, rounds to even.
  uvec2 normal = min((size - 0x38000000u + 0xfffu + ((size >> 13) & 1u)) >> 13, 0x7c00u);
  uvec2 subnormal = uvec2(roundEven(uintBitsToFloat(min(size, 0x38800000u)) * 16777216.0));
  uvec2 halves = mix(normal, subnormal, lessThan(size, uvec2(0x38800000u)));
  halves = mix(halves, uvec2(0x7e00u), greaterThan(size, uvec2(0x7f800000u))) | ((bits >> 16) & 0x8000u);
  return halves.x | halves.y << 16;
}

vec2 unpack_halves(uint word) {
  uvec2 halves = uvec2(word, word >> 16);
  uvec2 subnormal = floatBitsToUint(vec2(halves & 0x3ffu) * (1.0 / 16777216.0)) | (halves & 0x8000u) << 16;
  return mix(unpackHalf2x16(word), uintBitsToFloat(subnormal), equal(halves & 0x7c00u, uvec2(0u)));
}
#endif

// Mesa's optimiser removes a conversion to float16 that is followed by one back to float32. `opaque` hides the pair from it.
float round_to_half(float x) { return unpack_halves(opaque(pack_halves(vec2(x, 0.0)))).x; }

// To detect an overflow, each invocation tracks the largest finite magnitude that it narrows, as an integer. The shift drops
// the sign bit. The addition makes infinities and NaNs wrap around to small numbers, since narrowing them is no overflow.
uint largest_narrowed = 0u;
uint overflow_order(float x) { return (floatBitsToUint(x) << 1) + 0x01000000u; }
void note_narrowed(float x) { largest_narrowed = max(largest_narrowed, overflow_order(x)); }
// 65,520 is the first value that rounds to infinity.
bool has_overflowed() { return largest_narrowed >= overflow_order(65520.0); }
