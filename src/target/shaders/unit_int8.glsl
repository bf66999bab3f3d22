// Fragments of 4x16 int8 operands in the registers of one invocation. unit_fma.glsl explains the macros.
//
// Both operands are always K-major. Element i of a fragment is row i of A or C, or column i of B.

#define WORKER int(gl_LocalInvocationIndex)
#define FragmentA uvec4[4]
#define FragmentB uvec4[4]
#define FragmentC ivec4[4]
#define ZERO_FRAGMENT FragmentC(ivec4(0), ivec4(0), ivec4(0), ivec4(0))
#define LOAD_FRAGMENT(to, at, pitch, is_row_major) EACH(line, 4) to[line] = staged[(at) + line * (pitch)]
#define STORE_FRAGMENT(from, at, pitch) EACH(line, 4) staged[(at) + line * (pitch)] = uvec4(from[line])
#define MULTIPLY_ADD(a, b, c) EACH(k, 4) EACH(r, 4) EACH(n, 4) c[r][n] += dot_int8(int(a[r][k]), int(b[n][k]))

// dot_int8 gives the dot product of the four int8 values in each of two words.
#if HAS_DOT_PRODUCT
// This declares the SPIR-V instruction OpSDot directly, since glslang has a GLSL function for it only from release
// 15.2 on. The last operand, 0, says that each word packs four 8-bit values.
#extension GL_EXT_spirv_intrinsics : require
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int signed_dot(int a, int b, spirv_literal int packing);

int dot_int8(int a, int b) { return signed_dot(a, b, 0); }
#else
int dot_int8(int a, int b) {
  ivec4 products = (ivec4(a << 24, a << 16, a << 8, a) >> 24) * (ivec4(b << 24, b << 16, b << 8, b) >> 24);
  return products.x + products.y + products.z + products.w;
}
#endif
