// Cooperative matrices of any shape, number format and lane layout. Every unit of this kind defines:
//
//   WORKER, LANE                        the number of this invocation's worker, and its index within that worker
//   FragmentA, FragmentB, FragmentC     the types of the operands and of the accumulators
//   ZERO_FRAGMENT                       a FragmentC of zeros
//   LOAD_A, LOAD_B (to, array, at, pitch, is_k_major)
//   LOAD_C(to, array, at, pitch), STORE_C(from, array, at, pitch)    both row by row
//   LOAD_COLUMN(to, floats, at)         fills each column of a FragmentC with the same FRAGMENT_M elements of a float array
//   MULTIPLY_ADD(a, b, c)               c += a * b
//   SCALE(c, scales)                    multiplies two FragmentC element by element
//   SCALE_ALL(c, scale)                 multiplies a FragmentC by one number
//   ADD(total, c)                       total += c, element by element
//   ADD_SCALED(total, c, scales)        total += c * scales, element by element
//   worker_barrier()                    orders one worker's accesses to shared memory
//   shuffle_xor(value, mask)            the value that lane `LANE ^ mask` of this worker passes
//
// `array` is an array of uvec4. `at` is the index of a fragment's first vector there, and `pitch` is the distance
// from one line of vectors to the next.

#pragma use_vulkan_memory_model
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_EXT_shader_explicit_arithmetic_types : require

#define WORKER int(gl_SubgroupID)
#define LANE int(gl_SubgroupInvocationID)
#define FragmentC coopmat<Acc, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>
#define ZERO_FRAGMENT FragmentC(Acc(0))
#define ORDER(is_row_major) ((is_row_major) ? gl_CooperativeMatrixLayoutRowMajor : gl_CooperativeMatrixLayoutColumnMajor)

#ifdef BFLOAT16
const int fragment_m = FRAGMENT_M, fragment_n = FRAGMENT_N, fragment_k = FRAGMENT_K;
#define FragmentA BFLOAT16_MATRIX(gl_ScopeSubgroup, fragment_m, fragment_k, gl_MatrixUseA)
#define FragmentB BFLOAT16_MATRIX(gl_ScopeSubgroup, fragment_k, fragment_n, gl_MatrixUseB)
// OpCooperativeMatrixLoadKHR and OpCooperativeMatrixMulAddKHR. The operand 32 is NonPrivatePointer.
spirv_instruction(id = 4457) FragmentA loaded_a(spirv_by_reference uvec4 first, int order, int pitch, spirv_literal int access);
spirv_instruction(id = 4457) FragmentB loaded_b(spirv_by_reference uvec4 first, int order, int pitch, spirv_literal int access);
spirv_instruction(id = 4459) FragmentC multiplied(FragmentA a, FragmentB b, FragmentC c);
#define LOAD_A(to, array, at, pitch, is_k_major) to = loaded_a(array[at], ORDER(is_k_major), pitch, 32)
#define LOAD_B(to, array, at, pitch, is_k_major) to = loaded_b(array[at], ORDER(!(is_k_major)), pitch, 32)
#define MULTIPLY_ADD(a, b, c) c = multiplied(a, b, c)
#else
#define FragmentA coopmat<Operand, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA>
#define FragmentB coopmat<Operand, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB>
#define LOAD_A(to, array, at, pitch, is_k_major) coopMatLoad(to, array, at, pitch, ORDER(is_k_major))
#define LOAD_B(to, array, at, pitch, is_k_major) coopMatLoad(to, array, at, pitch, ORDER(!(is_k_major)))
#define MULTIPLY_ADD(a, b, c) c = coopMatMulAdd(a, b, c)
#endif

#define LOAD_C(to, array, at, pitch) coopMatLoad(to, array, at, pitch, ORDER(true))
#define LOAD_COLUMN(to, floats, at) coopMatLoad(to, floats, at, 0, ORDER(false))
#define STORE_C(from, array, at, pitch) coopMatStore(from, array, at, pitch, ORDER(true))
#define SCALE(c, scales) c = c * scales
#define SCALE_ALL(c, scale) c = c * (scale)
#define ADD(total, c) total = total + c
#define ADD_SCALED(total, c, scales) total = total + c * scales
#define worker_barrier subgroupBarrier

float shuffle_xor(float value, int mask) { return subgroupShuffleXor(value, uint(mask)); }
