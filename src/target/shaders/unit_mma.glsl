// Cooperative matrices with the lane layout of layout_mma.glsl. Every matrix unit with a lane layout defines:
//
//   WORKER, LANE                        the number of this invocation's worker, and its index within that worker
//   FragmentA, FragmentB, FragmentC, ZERO_FRAGMENT
//   MULTIPLY_ADD(a, b, c)               c += a * b
//   accumulator_row(c, r)               this lane's four accumulators in its row r, which is 0 or 1
//   scale_row(c, r, scale)              multiplies those four accumulators
//   set_row(c, r, values)               replaces them
//   add_to_row(c, r, scale, values)     adds scale * values to them
//   shuffle_xor(value, mask)            the value that lane `LANE ^ mask` of this worker passes
//
// If the layout loads operands through shared memory, the unit also defines LOAD_A and LOAD_B, which read a fragment
// whose every row of A or column of B is two vectors, and worker_barrier(). Otherwise it defines SET_A(a, words) and
// SET_B(b, words), which make a fragment of the lane's four words. NVIDIA's driver may copy the words for that, so
// an operand that does not change in a loop should be kept as a fragment.

#pragma use_vulkan_memory_model
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_EXT_shader_explicit_arithmetic_types : require

#define WORKER int(gl_SubgroupID)
#define LANE int(gl_SubgroupInvocationID)
#define FragmentC coopmat<Acc, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator>
#define ZERO_FRAGMENT FragmentC(Acc(0))

#ifdef BFLOAT16
const int side = 16;
#define FragmentA BFLOAT16_MATRIX(gl_ScopeSubgroup, side, side, gl_MatrixUseA)
#define FragmentB BFLOAT16_MATRIX(gl_ScopeSubgroup, side, side, gl_MatrixUseB)
// OpBitcast, OpUndef, OpCompositeInsert and OpCooperativeMatrixMulAddKHR.
spirv_instruction(id = 124) BFLOAT16 as_bfloat(float16_t bits);
spirv_instruction(id = 1) FragmentA undefined_a();
spirv_instruction(id = 1) FragmentB undefined_b();
spirv_instruction(id = 82) FragmentA inserted_a(BFLOAT16 element, FragmentA matrix, spirv_literal int index);
spirv_instruction(id = 82) FragmentB inserted_b(BFLOAT16 element, FragmentB matrix, spirv_literal int index);
spirv_instruction(id = 4459) FragmentC multiplied(FragmentA a, FragmentB b, FragmentC c);
#define WITH_WORD(use, matrix, word, first, second) \
  inserted_##use(as_bfloat(unpackFloat2x16(word).y), inserted_##use(as_bfloat(unpackFloat2x16(word).x), matrix, first), second)
#define SET_WORDS(use, to, words) \
  { uvec4 four = words; to = WITH_WORD(use, WITH_WORD(use, WITH_WORD(use, WITH_WORD(use, undefined_##use(), four.x, 0, 1), four.y, 2, 3), four.z, 4, 5), four.w, 6, 7); }
#define MULTIPLY_ADD(a, b, c) c = multiplied(a, b, c)
#else
#define FragmentA coopmat<Operand, gl_ScopeSubgroup, 16, INSTRUCTION_K, gl_MatrixUseA>
#define FragmentB coopmat<Operand, gl_ScopeSubgroup, INSTRUCTION_K, 16, gl_MatrixUseB>
#define SET_WORDS(use, to, words) \
  { uvec4 four = words; TYPE_##use made; EACH(half_word, 8) made[half_word] = unpackFloat2x16(four[half_word / 2])[half_word % 2]; to = made; }
#define TYPE_a FragmentA
#define TYPE_b FragmentB
#define MULTIPLY_ADD(a, b, c) c = coopMatMulAdd(a, b, c)
#endif

#if OPERANDS_THROUGH_SHARED
#define LOAD_A(a, rows, first, pitch) coopMatLoad(a, rows, first, pitch, gl_CooperativeMatrixLayoutRowMajor)
#define LOAD_B(b, columns, first, pitch) coopMatLoad(b, columns, first, pitch, gl_CooperativeMatrixLayoutColumnMajor)
#define worker_barrier subgroupBarrier
#else
#define SET_A(to, words) SET_WORDS(a, to, (words).xzyw)
#define SET_B(to, words) SET_WORDS(b, to, words)
#endif

Acc4 accumulator_row(FragmentC c, int r) { return Acc4(c[r * 4], c[r * 4 + 1], c[r * 4 + 2], c[r * 4 + 3]); }
void scale_row(inout FragmentC c, int r, Acc scale) { EACH(n, 4) c[r * 4 + n] *= scale; }
void set_row(inout FragmentC c, int r, Acc4 values) { EACH(n, 4) c[r * 4 + n] = values[n]; }
void add_to_row(inout FragmentC c, int r, Acc scale, Acc4 values) { EACH(n, 4) c[r * 4 + n] += scale * values[n]; }
float shuffle_xor(float value, int mask) { return subgroupShuffleXor(value, uint(mask)); }
