// Matrix units that exist only in the tests. Each is made as CONTRIBUTING.md says: a row, and its shader
// helpers.
#pragma once

#include "devices.hpp"

namespace pumice::testing {

/// Emulates NVIDIA's mma instructions through shared memory, so that the templates for a lane layout run on
/// any device.
inline constexpr std::string_view kEmulatedMma = R"(
#define WORKER int(gl_LocalInvocationIndex >> 5)
#define LANE int(gl_LocalInvocationIndex & 31u)
#define FragmentA uvec4
#define FragmentB uvec4
#define FragmentC Acc4[2]
#define ZERO_FRAGMENT FragmentC(Acc4(0), Acc4(0))
#define LOAD_A(a, rows, first, pitch) EACH(w, 4) a[w] = rows[(first) + (QUAD + (w & 1) * 8) * (pitch) + (w >> 1)][LANE_IN_QUAD]
#define LOAD_B(b, columns, first, pitch) EACH(w, 4) b[w] = columns[(first) + (QUAD + (w >> 1) * 8) * (pitch) + (w & 1)][LANE_IN_QUAD]
#define worker_barrier barrier
shared uvec4 all_a[gl_WorkGroupSize.x], all_b[gl_WorkGroupSize.x];

Acc dot_words(uint a, uint b) {
#if VECTOR_WIDTH == 16
  ivec4 products = (ivec4(a << 24, a << 16, a << 8, a) >> 24) * (ivec4(b << 24, b << 16, b << 8, b) >> 24);
  return products.x + products.y + products.z + products.w;
#else
  return dot(unpack_halves(a), unpack_halves(b));
#endif
}

void exchange(uvec4 a, uvec4 b) {
  barrier();
  all_a[gl_LocalInvocationIndex] = a;
  all_b[gl_LocalInvocationIndex] = b;
  barrier();
}

void multiply_add(uvec4 a, uvec4 b, inout FragmentC c) {
  exchange(a, b);
  [[dont_unroll]] for (int word = 0; word < 8; ++word) {
    int source = word >> 1, high = word & 1;
    uvec4 rows = all_a[WORKER * 32 + (LANE & ~3) + source];
    EACH(n, 4) {
      uint column = all_b[WORKER * 32 + ((LANE & 3) * 2 + (n & 1)) * 4 + source][(n & 2) + high];
      EACH(r, 2) c[r][n] += dot_words(rows[high * 2 + r], column);
    }
  }
}

Acc4 accumulator_row(FragmentC c, int r) { return c[r]; }
void scale_row(inout FragmentC c, int r, Acc scale) { c[r] *= scale; }

float shuffle_xor(float value, int mask) {
  exchange(uvec4(floatBitsToUint(value)), uvec4(0u));
  return uintBitsToFloat(all_a[int(gl_LocalInvocationIndex) ^ mask].x);
}
)";

/// `name` is that of a unit with NVIDIA's lane layout.
inline target::MatrixUnit emulated(std::string_view name) {
  target::MatrixUnit unit = unit_named(name);
  unit.helpers = kEmulatedMma;
  unit.needs_full_subgroups = false;
  return unit;
}

inline constexpr target::NumberFormat kBfloat16{ElementType::bfloat16, ElementType::float32, R"(
#define Acc float
#define Acc4 vec4
#define ACC4_FROM_BITS(bits) uintBitsToFloat(bits)
float operand_in(uvec4 vector, int i) { return uintBitsToFloat((vector[i / 2] >> (i % 2 * 16)) << 16); }
)"};

/// A number format and a fragment shape that the compiler has never seen.
inline constexpr target::MatrixUnit kBfloat16Unit{.name = "bfloat16 multiply-adds",
                                                  .kind = target::UnitKind::per_invocation,
                                                  .format = kBfloat16,
                                                  .shape = {8, 8, 8},
                                                  .helpers = R"(
#define WORKER int(gl_LocalInvocationIndex)
struct Fragment { float cells[8][8]; };
#define FragmentA Fragment
#define FragmentB Fragment
#define FragmentC Fragment
Fragment zero_fragment() { Fragment zero; EACH(r, 8) EACH(n, 8) zero.cells[r][n] = 0.0; return zero; }
#define ZERO_FRAGMENT zero_fragment()
#define LOAD_FRAGMENT(to, at, pitch, is_row_major) \
  EACH(line, 8) EACH(e, 8) to.cells[(is_row_major) ? line : e][(is_row_major) ? e : line] = operand_in(staged[(at) + line * (pitch)], e)
#define STORE_FRAGMENT(from, at, pitch) \
  EACH(line, 8) EACH(e, 8) staged[(at) + line * (pitch) + e / 4][e % 4] = floatBitsToUint(from.cells[line][e])
#define MULTIPLY_ADD(a, b, c) for (int k = 0; k < 8; ++k) EACH(r, 8) EACH(n, 8) c.cells[r][n] += a.cells[r][k] * b.cells[k][n]
)"};

}  // namespace pumice::testing
