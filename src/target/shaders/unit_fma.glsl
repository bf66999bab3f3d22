// 4x4 float32 fragments in the registers of one invocation, multiplied with fused multiply-adds.
//
// Every matrix unit without a lane layout defines the macros below. Fragments move to and from the template's shared
// array of uvec4, `staged`. `at` is the index of a fragment's first vector there, and `pitch` is the distance from
// one line of vectors to the next.
//
//   WORKER                              the number of this invocation's worker within the workgroup
//   FragmentA, FragmentB, FragmentC     the types of the operands and of the accumulators
//   ZERO_FRAGMENT                       a FragmentC of zeros
//   LOAD_FRAGMENT(to, at, pitch, is_row_major), STORE_FRAGMENT(from, at, pitch)
//   MULTIPLY_ADD(a, b, c)               c += a * b
//   SCALE(c, scales)                    multiplies two FragmentC element by element; only attention uses it

// Element i of each matrix is row i of the fragment.
#define WORKER int(gl_LocalInvocationIndex)
#define FragmentA mat4
#define FragmentB mat4
#define FragmentC mat4
#define ZERO_FRAGMENT FragmentC(0.0)
#define LOAD_FRAGMENT(to, at, pitch, is_row_major) \
  { EACH(line, 4) to[line] = uintBitsToFloat(staged[(at) + line * (pitch)]); if (!(is_row_major)) to = transpose(to); }
#define STORE_FRAGMENT(from, at, pitch) EACH(line, 4) staged[(at) + line * (pitch)] = floatBitsToUint(from[line])
#define MULTIPLY_ADD(a, b, c) EACH(k, 4) EACH(r, 4) c[r] = fma(vec4(a[r][k]), b[k], c[r])
#define SCALE(c, scales) c = matrixCompMult(c, scales)
