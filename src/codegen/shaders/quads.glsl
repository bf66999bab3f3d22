// 16x16 fragments whose spread over a subgroup of 32 is known, so that they move straight between registers
// and buffers. The subgroup is eight quads of four members. Member m of quad q holds, two halves to a word:
//
//   of a left fragment   x: row q, low    y: row q + 8, low    z: row q, high         w: row q + 8, high
//   of a right one       x: column q, low y: column q, high    z: column q + 8, low   w: column q + 8, high
//   of sums              rows q and q + 8, at the columns 2m, 2m + 1, 2m + 8 and 2m + 9
//
// "Low" is the depths 2m and 2m + 1, and "high" those 8 further on. Any other depths do as well, if both
// factors agree. Vulkan promises no layout, so quad_probe.glsl checks each device for this one.

#if EMULATED
// The same through shared memory, so that tests reach the templates on any device.
#define WORKER int(gl_LocalInvocationIndex >> 5)
#define LANE int(gl_LocalInvocationIndex & 31u)
#define Sums mat2x4
shared uvec4 lefts[INVOCATIONS], rights[INVOCATIONS];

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
      EACH(r, 2) sums[r][c] += dot(unpackHalf2x16(rows[high * 2 + r]), unpackHalf2x16(column));
    }
  }
}

vec4 row_in(Sums sums, int r) { return sums[r]; }
void scale_row(inout Sums sums, int r, float factor) { sums[r] *= factor; }

float from_member(float value, int flipped_bits) {
  exchange(uvec4(floatBitsToUint(value)), uvec4(0u));
  return uintBitsToFloat(lefts[int(gl_LocalInvocationIndex) ^ flipped_bits].x);
}
#else
#define WORKER int(gl_SubgroupID)
#define LANE int(gl_SubgroupInvocationID)
#define Sums coopmat<float, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator>
#define PUT_PAIR(matrix, at, word) { f16vec2 pair = unpackFloat2x16(word); matrix[at] = pair.x; matrix[at + 1] = pair.y; }

void multiply_add(uvec4 left, uvec4 right, inout Sums sums) {
  coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA> a;
  coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseB> b;
  EACH(i, 4) PUT_PAIR(a, (i & 1) * 4 + (i & 2), left[i])
  EACH(i, 4) PUT_PAIR(b, i * 2, right[i])
  sums = coopMatMulAdd(a, b, sums);
}

vec4 row_in(Sums sums, int r) { return vec4(sums[r * 4], sums[r * 4 + 1], sums[r * 4 + 2], sums[r * 4 + 3]); }
void scale_row(inout Sums sums, int r, float factor) { EACH(c, 4) sums[r * 4 + c] *= factor; }
float from_member(float value, int flipped_bits) { return subgroupShuffleXor(value, uint(flipped_bits)); }
#endif

#define QUAD (LANE >> 2)
#define MEMBER (LANE & 3)

// A member's eight depths of two rows make two left fragments, of which this is one.
uvec4 left_fragment(uvec4 upper, uvec4 lower, int which) {
  return uvec4(upper[which * 2], lower[which * 2], upper[which * 2 + 1], lower[which * 2 + 1]);
}
