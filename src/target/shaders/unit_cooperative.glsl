// Cooperative matrices of any shape, number format and lane layout. unit_fma.glsl explains the macros.

#pragma use_vulkan_memory_model
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types : require

#define WORKER int(gl_SubgroupID)
#define FragmentA coopmat<Operand, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA>
#define FragmentB coopmat<Operand, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB>
#define FragmentC coopmat<Acc, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>
#define ZERO_FRAGMENT FragmentC(Acc(0))
#define ORDER(is_row_major) ((is_row_major) ? gl_CooperativeMatrixLayoutRowMajor : gl_CooperativeMatrixLayoutColumnMajor)
#define LOAD_FRAGMENT(to, at, pitch, is_row_major) coopMatLoad(to, staged, at, pitch, ORDER(is_row_major))
#define STORE_FRAGMENT(from, at, pitch) coopMatStore(from, staged, at, pitch, ORDER(true))
#define MULTIPLY_ADD(a, b, c) c = coopMatMulAdd(a, b, c)
#define SCALE(c, scales) c = c * scales
