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
// NVIDIA's compiler fills such a fragment from words byte by byte, which takes longer than the product. So
// LOAD_LEFT and LOAD_RIGHT read them from shared memory, where each row or column is two vectors, in order.

#if EMULATED
// The same through shared memory, so that tests reach the templates on any device.
#define WORKER int(gl_LocalInvocationIndex >> 5)
#define LANE int(gl_LocalInvocationIndex & 31u)
#define Sums FourSums[2]
#define NO_SUMS Sums(FourSums(0), FourSums(0))
#define Left uvec4
#define Right uvec4
#define LOAD_LEFT(left, rows, first, pitch) EACH(w, 4) left[w] = rows[(first) + (QUAD + (w & 1) * 8) * (pitch) + (w >> 1)][MEMBER]
#define LOAD_RIGHT(right, columns, first, pitch) EACH(w, 4) right[w] = columns[(first) + (QUAD + (w >> 1) * 8) * (pitch) + (w & 1)][MEMBER]
#define worker_barrier barrier
shared uvec4 lefts[INVOCATIONS], rights[INVOCATIONS];

Sum dot_words(uint a, uint b) {
#if VECTOR == 16
  return dot_bytes_plainly(int(a), int(b));
#else
  return dot(unpack_halves(a), unpack_halves(b));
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
#define worker_barrier subgroupBarrier
#if VECTOR == 16
#define Left coopmat<int8_t, gl_ScopeSubgroup, 16, 32, gl_MatrixUseA>
#define Right coopmat<int8_t, gl_ScopeSubgroup, 32, 16, gl_MatrixUseB>
#define LOAD_LEFT(left, rows, first, pitch) coopMatLoad(left, rows, first, pitch, gl_CooperativeMatrixLayoutRowMajor)
#define LOAD_RIGHT(right, columns, first, pitch) coopMatLoad(right, columns, first, pitch, gl_CooperativeMatrixLayoutColumnMajor)

void multiply_add(Left left, Right right, inout Sums sums) { sums = coopMatMulAdd(left, right, sums); }
#else
#define Left uvec4
#define Right uvec4

void multiply_add(Left left, Right right, inout Sums sums) {
  coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA> a;
  coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseB> b;
  EACH(i, 4) EACH(e, 2) a[((i & 1) * 2 + (i >> 1)) * 2 + e] = unpackFloat2x16(left[i])[e];
  EACH(i, 4) EACH(e, 2) b[i * 2 + e] = unpackFloat2x16(right[i])[e];
  sums = coopMatMulAdd(a, b, sums);
}
#endif

FourSums row_in(Sums sums, int r) { return FourSums(sums[r * 4], sums[r * 4 + 1], sums[r * 4 + 2], sums[r * 4 + 3]); }
void scale_row(inout Sums sums, int r, Sum factor) { EACH(c, 4) sums[r * 4 + c] *= factor; }
float from_member(float value, int flipped_bits) { return subgroupShuffleXor(value, uint(flipped_bits)); }
#endif

#define QUAD (LANE >> 2)
#define MEMBER (LANE & 3)

// For halves: a member's vectors of two rows make two left fragments, of which this is one.
uvec4 left_fragment(uvec4 upper, uvec4 lower, int which) {
  return uvec4(upper[which * 2], lower[which * 2], upper[which * 2 + 1], lower[which * 2 + 1]);
}
