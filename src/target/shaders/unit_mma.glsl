// Cooperative matrices with the lane layout of layout_mma.glsl. Every matrix unit with a lane layout defines:
//
//   WORKER, LANE                        the number of this invocation's worker, and its index within that worker
//   FragmentA, FragmentB, FragmentC, ZERO_FRAGMENT
//   multiply_add(a, b, c)               c += a * b
//   accumulator_row(c, r)               this lane's four accumulators in its row r, which is 0 or 1
//   scale_row(c, r, scale)              multiplies those four accumulators
//   add_to_row(c, r, scale, values)     adds scale * values to them
//   shuffle_xor(value, mask)            the value that lane `LANE ^ mask` of this worker passes
//   worker_any(condition)               whether any lane of this worker passes true
//
// If the layout loads operands through shared memory, the unit also defines LOAD_A and LOAD_B, which read a fragment
// whose every row of A or column of B is two vectors, and worker_barrier(). Otherwise a FragmentA or FragmentB is
// the lane's four words.

#pragma use_vulkan_memory_model
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require
#extension GL_EXT_shader_explicit_arithmetic_types : require

#define WORKER int(gl_SubgroupID)
#define LANE int(gl_SubgroupInvocationID)
#define MatrixA coopmat<Operand, gl_ScopeSubgroup, 16, INSTRUCTION_K, gl_MatrixUseA>
#define MatrixB coopmat<Operand, gl_ScopeSubgroup, INSTRUCTION_K, 16, gl_MatrixUseB>
#define FragmentC coopmat<Acc, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator>
#define ZERO_FRAGMENT FragmentC(Acc(0))

#if OPERANDS_THROUGH_SHARED
#define FragmentA MatrixA
#define FragmentB MatrixB
#define LOAD_A(a, rows, first, pitch) coopMatLoad(a, rows, first, pitch, gl_CooperativeMatrixLayoutRowMajor)
#define LOAD_B(b, columns, first, pitch) coopMatLoad(b, columns, first, pitch, gl_CooperativeMatrixLayoutColumnMajor)
#define worker_barrier subgroupBarrier

void multiply_add(FragmentA a, FragmentB b, inout FragmentC c) { c = coopMatMulAdd(a, b, c); }
#elif defined(BFLOAT16)
#define FragmentA uvec4
#define FragmentB uvec4
const int side = 16;
#define BfloatsA BFLOAT16_MATRIX(gl_ScopeSubgroup, side, side, gl_MatrixUseA)
#define BfloatsB BFLOAT16_MATRIX(gl_ScopeSubgroup, side, side, gl_MatrixUseB)
// OpBitcast, OpCompositeInsert and OpCooperativeMatrixMulAddKHR.
spirv_instruction(id = 124) BFLOAT16 as_bfloat(float16_t bits);
spirv_instruction(id = 82) BfloatsA inserted_a(BFLOAT16 element, BfloatsA matrix, spirv_literal int index);
spirv_instruction(id = 82) BfloatsB inserted_b(BFLOAT16 element, BfloatsB matrix, spirv_literal int index);
spirv_instruction(id = 4459) FragmentC multiplied(BfloatsA a, BfloatsB b, FragmentC c);
#define INSERT(to, word, first, second)                                \
  to = inserted_##to(as_bfloat(unpackFloat2x16(word).x), to, first);   \
  to = inserted_##to(as_bfloat(unpackFloat2x16(word).y), to, second)

void multiply_add(FragmentA a_words, FragmentB b_words, inout FragmentC c) {
  BfloatsA a;
  BfloatsB b;
  INSERT(a, a_words.x, 0, 1); INSERT(a, a_words.z, 2, 3); INSERT(a, a_words.y, 4, 5); INSERT(a, a_words.w, 6, 7);
  INSERT(b, b_words.x, 0, 1); INSERT(b, b_words.y, 2, 3); INSERT(b, b_words.z, 4, 5); INSERT(b, b_words.w, 6, 7);
  c = multiplied(a, b, c);
}
#else
#define FragmentA uvec4
#define FragmentB uvec4

void multiply_add(FragmentA a_words, FragmentB b_words, inout FragmentC c) {
  MatrixA a;
  MatrixB b;
  EACH(i, 4) EACH(e, 2) a[((i & 1) * 2 + (i >> 1)) * 2 + e] = unpackFloat2x16(a_words[i])[e];
  EACH(i, 4) EACH(e, 2) b[i * 2 + e] = unpackFloat2x16(b_words[i])[e];
  c = coopMatMulAdd(a, b, c);
}
#endif

Acc4 accumulator_row(FragmentC c, int r) { return Acc4(c[r * 4], c[r * 4 + 1], c[r * 4 + 2], c[r * 4 + 3]); }
void scale_row(inout FragmentC c, int r, Acc scale) { EACH(n, 4) c[r * 4 + n] *= scale; }
void add_to_row(inout FragmentC c, int r, Acc scale, Acc4 values) { EACH(n, 4) c[r * 4 + n] += scale * values[n]; }
float shuffle_xor(float value, int mask) { return subgroupShuffleXor(value, uint(mask)); }
#define worker_any subgroupAny
