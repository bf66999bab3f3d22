// Matrix units that exist only in the tests. Each is made as CONTRIBUTING.md says: a row, and its shader
// helpers.
#pragma once

#include "devices.hpp"

namespace pumice::testing {

inline constexpr std::string_view kDotWords = R"(
Acc dot_words(uint a, uint b) {
#if VECTOR_WIDTH == 16
  ivec4 products = (ivec4(a << 24, a << 16, a << 8, a) >> 24) * (ivec4(b << 24, b << 16, b << 8, b) >> 24);
  return products.x + products.y + products.z + products.w;
#elif defined(BFLOAT16)
  return dot(uintBitsToFloat(uvec2(a << 16, a & 0xffff0000u)), uintBitsToFloat(uvec2(b << 16, b & 0xffff0000u)));
#else
  return dot(unpack_halves(a), unpack_halves(b));
#endif
}
)";

/// Emulates NVIDIA's mma instructions through shared memory, so that the templates for a lane layout run on
/// any device.
inline const std::string kEmulatedMma = std::string(kDotWords) + R"(
#define WORKER int(gl_LocalInvocationIndex >> 5)
#define LANE int(gl_LocalInvocationIndex & 31u)
#define FragmentA uvec4
#define FragmentB uvec4
#define FragmentC Acc4[2]
#define ZERO_FRAGMENT FragmentC(Acc4(0), Acc4(0))
#define LOAD_A(a, rows, first, pitch) EACH(w, 4) a[w] = rows[(first) + (QUAD + (w & 1) * 8) * (pitch) + (w >> 1)][LANE_IN_QUAD]
#define LOAD_B(b, columns, first, pitch) EACH(w, 4) b[w] = columns[(first) + (QUAD + (w >> 1) * 8) * (pitch) + (w & 1)][LANE_IN_QUAD]
#if !OPERANDS_THROUGH_SHARED
#define SET_A(a, words) a = words
#define SET_B(b, words) b = words
#endif
#define MULTIPLY_ADD multiply_add
#define worker_barrier barrier
shared uvec4 all_a[gl_WorkGroupSize.x], all_b[gl_WorkGroupSize.x];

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
void set_row(inout FragmentC c, int r, Acc4 values) { c[r] = values; }
void add_to_row(inout FragmentC c, int r, Acc scale, Acc4 values) { c[r] += scale * values; }

float shuffle_xor(float value, int mask) {
  exchange(uvec4(floatBitsToUint(value)), uvec4(0u));
  return uintBitsToFloat(all_a[int(gl_LocalInvocationIndex) ^ mask].x);
}
)";

/// Emulates cooperative matrices of any shape and subgroup size. A lane holds one column of B, and of A and C
/// every few rows. Unlike a device's own matrices, its barriers are those of the whole workgroup.
inline const std::string kEmulatedCooperative = std::string(kDotWords) + R"(
#define WORKER (int(gl_LocalInvocationIndex) / WORKER_SIZE)
#define LANE (int(gl_LocalInvocationIndex) % WORKER_SIZE)
const int own_cells = FRAGMENT_M * FRAGMENT_N / WORKER_SIZE, line_words = FRAGMENT_K * 4 / VECTOR_WIDTH;
#define OWN_ROW(cell) (cell * (WORKER_SIZE / FRAGMENT_N) + LANE / FRAGMENT_N)
#define OWN_COLUMN (LANE % FRAGMENT_N)
struct FragmentA { uint words[own_cells][line_words]; };
struct FragmentB { uint words[line_words]; };
struct FragmentC { Acc cells[own_cells]; };
FragmentC zero_fragment() { FragmentC zero; EACH(cell, own_cells) zero.cells[cell] = Acc(0); return zero; }
#define ZERO_FRAGMENT zero_fragment()
#define LOOP(i, count) [[dont_unroll]] for (int i = 0; i < (count); ++i)

#define HALF_AT(array, at, pitch, line, k) (array[(at) + (k) * (pitch) + (line) / 8][(line) % 8 / 2] >> (line) % 2 * 16 & 0xffffu)
#define WORD_AT(array, at, pitch, is_k_major, line)                     \
  ((is_k_major) ? array[(at) + (line) * (pitch) + word / 4][word % 4]   \
                : HALF_AT(array, at, pitch, line, 2 * word) | HALF_AT(array, at, pitch, line, 2 * word + 1) << 16)
#define LOAD_A(to, array, at, pitch, is_k_major) \
  LOOP(cell, own_cells) LOOP(word, line_words) to.words[cell][word] = WORD_AT(array, at, pitch, is_k_major, OWN_ROW(cell))
#define LOAD_B(to, array, at, pitch, is_k_major) \
  LOOP(word, line_words) to.words[word] = WORD_AT(array, at, pitch, is_k_major, OWN_COLUMN)
#define CELL_AT(array, at, pitch) array[(at) + OWN_ROW(cell) * (pitch) + OWN_COLUMN / 4][OWN_COLUMN % 4]
#define LOAD_C(to, array, at, pitch) EACH(cell, own_cells) to.cells[cell] = ACC4_FROM_BITS(uvec4(CELL_AT(array, at, pitch))).x
#define LOAD_COLUMN(to, floats, at) EACH(cell, own_cells) to.cells[cell] = floats[(at) + OWN_ROW(cell)]
// A driver may rewrite a whole vector to change one component, so the lanes of a vector use atomics.
#define STORE_C(from, array, at, pitch) EACH(cell, own_cells) atomicExchange(CELL_AT(array, at, pitch), ACC4_TO_BITS(Acc4(from.cells[cell])).x)
#define MULTIPLY_ADD(a, b, c) \
  LOOP(cell, own_cells) LOOP(word, line_words) c.cells[cell] += dot_words(a.words[cell][word], b.words[word])
#define SCALE(c, scales) EACH(cell, own_cells) c.cells[cell] *= scales.cells[cell]
#define SCALE_ALL(c, scale) EACH(cell, own_cells) c.cells[cell] *= scale
#define ADD(total, c) EACH(cell, own_cells) total.cells[cell] += c.cells[cell]
#define ADD_SCALED(total, c, scales) EACH(cell, own_cells) total.cells[cell] += c.cells[cell] * scales.cells[cell]
#define worker_barrier barrier

shared float shuffled[gl_WorkGroupSize.x];
float shuffle_xor(float value, int mask) {
  barrier();
  shuffled[gl_LocalInvocationIndex] = value;
  barrier();
  return shuffled[int(gl_LocalInvocationIndex) ^ mask];
}
)";

/// The same unit, made of what every device has. The dot products keep their templates and their operands,
/// and lose only their one instruction.
inline target::MatrixUnit emulated(target::MatrixUnit unit) {
  unit.needs_full_subgroups = false;
  if (unit.kind == target::UnitKind::known_layout) unit.helpers = kEmulatedMma;
  if (unit.kind == target::UnitKind::cooperative) unit.helpers = kEmulatedCooperative;
  if (unit.requirement == target::Requirement::float16_dot_product)
    unit.helpers = unit_named("float16 widening multiply-adds").helpers;
  if (unit.requirement == target::Requirement::int8_dot_product)
    unit.helpers = unit_named("int8 multiply-adds").helpers;
  return unit;
}

inline constexpr target::NumberFormat kBfloat16{ElementType::bfloat16, ElementType::float32, R"(
#define Acc float
#define Acc4 vec4
#define ACC4_FROM_BITS(bits) uintBitsToFloat(bits)
#define ACC4_TO_BITS(values) floatBitsToUint(values)
vec2 operands_in(uint word) { return uintBitsToFloat(uvec2(word << 16, word & 0xffff0000u)); }
)"};

/// A number format that the compiler has never seen.
inline constexpr target::MatrixUnit kBfloat16Unit{.name = "bfloat16 multiply-adds",
                                                  .kind = target::UnitKind::per_invocation,
                                                  .format = kBfloat16,
                                                  .shape = {1, 1, 8},
                                                  .helpers = R"(
float multiply_add(uint a, uint b, float sum) { return sum + dot(operands_in(a), operands_in(b)); }
)"};

}  // namespace pumice::testing
