// 16x16 fragments whose spread over a subgroup of 32 is known, so that they move straight between registers
// and buffers. The subgroup is eight quads of four members. Member m of quad q holds, two halves to a word:
//
//   of a left fragment   x: row q, low    y: row q + 8, low    z: row q, high         w: row q + 8, high
//   of a right one       x: column q, low y: column q, high    z: column q + 8, low   w: column q + 8, high
//   of sums              rows q and q + 8, at the columns 2m, 2m + 1, 2m + 8 and 2m + 9
//
// "Low" is the depths 2m and 2m + 1, and "high" those 8 further on. Any other depths do as well, if both
// factors agree. Vulkan promises no layout, so quad_probe.glsl checks each device for this one.
//
// With VECTOR at 16 a word is four signed bytes, so the fragments are 32 deep, and the sums are integers.

#if EMULATED
// The same through shared memory, so that tests reach the templates on any device.
#define WORKER int(gl_LocalInvocationIndex >> 5)
#define LANE int(gl_LocalInvocationIndex & 31u)
#define Sums FourSums[2]
#define NO_SUMS Sums(FourSums(0), FourSums(0))
shared uvec4 lefts[INVOCATIONS], rights[INVOCATIONS];

Sum dot_words(uint a, uint b) {
#if VECTOR == 16
  return dot_bytes_plainly(int(a), int(b));
#else
  return dot(unpackHalf2x16(a), unpackHalf2x16(b));
#endif
}

void exchange(uvec4 left, uvec4 right) {
  barrier();
  lefts[gl_LocalInvocationIndex] = left;
  rights[gl_LocalInvocationIndex] = right;
  barrier();
}

void multiply_add(uvec4 left, uvec4 right, inout Sums sums) {
  exchange(left, right);
  [[dont_unroll]] for (int word = 0; word < 8; ++word) {
    int member = word >> 1, high = word & 1;
    uvec4 rows = lefts[WORKER * 32 + (LANE & ~3) + member];
    EACH(c, 4) {
      uint column = rights[WORKER * 32 + ((LANE & 3) * 2 + (c & 1)) * 4 + member][(c & 2) + high];
      EACH(r, 2) sums[r][c] += dot_words(rows[high * 2 + r], column);
    }
  }
}

FourSums row_in(Sums sums, int r) { return sums[r]; }
void scale_row(inout Sums sums, int r, Sum factor) { sums[r] *= factor; }

float from_member(float value, int flipped_bits) {
  exchange(uvec4(floatBitsToUint(value)), uvec4(0u));
  return uintBitsToFloat(lefts[int(gl_LocalInvocationIndex) ^ flipped_bits].x);
}
#else
#define WORKER int(gl_SubgroupID)
#define LANE int(gl_SubgroupInvocationID)
#define Sums coopmat<Sum, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator>
#define NO_SUMS Sums(Sum(0))
#if VECTOR == 16
#define Factor int8_t
#define UNPACK(word) unpack8(int(word))
#else
#define Factor float16_t
#define UNPACK unpackFloat2x16
#endif
#define PUT_WORD(matrix, at, word) EACH(e, VECTOR / 4) matrix[(at) * (VECTOR / 4) + e] = UNPACK(word)[e];

void multiply_add(uvec4 left, uvec4 right, inout Sums sums) {
  coopmat<Factor, gl_ScopeSubgroup, 16, (VECTOR * 2), gl_MatrixUseA> a;
  coopmat<Factor, gl_ScopeSubgroup, (VECTOR * 2), 16, gl_MatrixUseB> b;
  EACH(i, 4) PUT_WORD(a, (i & 1) * 2 + (i >> 1), left[i])
  EACH(i, 4) PUT_WORD(b, i, right[i])
  sums = coopMatMulAdd(a, b, sums);
}

FourSums row_in(Sums sums, int r) { return FourSums(sums[r * 4], sums[r * 4 + 1], sums[r * 4 + 2], sums[r * 4 + 3]); }
void scale_row(inout Sums sums, int r, Sum factor) { EACH(c, 4) sums[r * 4 + c] *= factor; }
float from_member(float value, int flipped_bits) { return subgroupShuffleXor(value, uint(flipped_bits)); }
#endif

#define QUAD (LANE >> 2)
#define MEMBER (LANE & 3)

// A member's vectors of two rows make two left fragments, of which this is one.
uvec4 left_fragment(uvec4 upper, uvec4 lower, int which) {
  return uvec4(upper[which * 2], lower[which * 2], upper[which * 2 + 1], lower[which * 2 + 1]);
}
