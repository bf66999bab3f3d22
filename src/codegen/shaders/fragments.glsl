// Fragments of matrices, on tensor cores or in one invocation's registers. They move to and from the shared
// array of vectors `staged`, since cooperative matrices hide which invocation holds which element.

#if COOPERATIVE
#define WORKER int(gl_SubgroupID)
#define MATRIX(type, rows, columns, use) coopmat<type, gl_ScopeSubgroup, rows, columns, use>
#define Left MATRIX(float16_t, FRAGMENT_ROWS, FRAGMENT_DEPTH, gl_MatrixUseA)
#define Right MATRIX(float16_t, FRAGMENT_DEPTH, FRAGMENT_COLUMNS, gl_MatrixUseB)
#define Sums MATRIX(float, FRAGMENT_ROWS, FRAGMENT_COLUMNS, gl_MatrixUseAccumulator)
#define ORDER(by_rows) ((by_rows) ? gl_CooperativeMatrixLayoutRowMajor : gl_CooperativeMatrixLayoutColumnMajor)
#define LOAD_FRAGMENT(to, at, pitch, by_rows) coopMatLoad(to, staged, at, pitch, ORDER(by_rows))
#define STORE_FRAGMENT(from, at, pitch) coopMatStore(from, staged, at, pitch, ORDER(true))
#define MULTIPLY_ADD(left, right, sums) sums = coopMatMulAdd(left, right, sums)
#define SCALE(sums, factors) sums = sums * factors
#elif VECTOR == 16
// Element i of these is row i, or of Right column i.
#define WORKER int(gl_LocalInvocationIndex)
#define Left uvec4[4]
#define Right uvec4[4]
#define Sums ivec4[4]
#define NO_SUMS Sums(ivec4(0), ivec4(0), ivec4(0), ivec4(0))
#define LOAD_FRAGMENT(to, at, pitch, by_rows) EACH(line, 4) to[line] = staged[(at) + line * (pitch)]
#define STORE_FRAGMENT(from, at, pitch) EACH(line, 4) staged[(at) + line * (pitch)] = uvec4(from[line])
#define MULTIPLY_ADD(left, right, sums) EACH(k, 4) EACH(r, 4) EACH(c, 4) sums[r][c] += dot_bytes(int(left[r][k]), int(right[c][k]))

int dot_bytes(int a, int b) {
#if HAS_DOT_PRODUCT
  return dotPacked4x8EXT(a, b);
#else
  return dot_bytes_plainly(a, b);
#endif
}
#else
// Element i of these is row i.
#define WORKER int(gl_LocalInvocationIndex)
#define Left mat4
#define Right mat4
#define Sums mat4
#define LOAD_FRAGMENT(to, at, pitch, by_rows) \
  { EACH(line, 4) to[line] = uintBitsToFloat(staged[(at) + line * (pitch)]); if (!(by_rows)) to = transpose(to); }
#define STORE_FRAGMENT(from, at, pitch) EACH(line, 4) staged[(at) + line * (pitch)] = floatBitsToUint(from[line])
#define MULTIPLY_ADD(left, right, sums) EACH(k, 4) EACH(r, 4) sums[r] = fma(vec4(left[r][k]), right[k], sums[r])
#define SCALE(sums, factors) sums = matrixCompMult(sums, factors)
#endif

#ifndef NO_SUMS
#define NO_SUMS Sums(0.0)
#endif
