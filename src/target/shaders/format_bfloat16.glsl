// Bfloat16 operands with float32 accumulators. format_float32.glsl explains the macros.

#define Acc float
#define Acc4 vec4
#define ACC4_FROM_BITS(bits) uintBitsToFloat(bits)
#define ACC4_TO_BITS(values) floatBitsToUint(values)
#define PACK_PAIR pack_bfloats
#define PACK_OPERANDS(vector, group, values) \
  EACH(pair, 2) vector[(group) * 2 + pair] = pack_bfloats(vec2(values[pair * 2], values[pair * 2 + 1]))
#define WORD_OF_INTEGERS(values) pack_bfloats(vec2(values.xy))

// glslang has the type only from release 15.3 on, so the units declare their matrices in SPIR-V. This is OpTypeFloat
// with the encoding BFloat16KHR, and OpTypeCooperativeMatrixKHR. The last four arguments must name constants.
#extension GL_EXT_spirv_intrinsics : require
#define BFLOAT16 spirv_type(extensions = ["SPV_KHR_bfloat16"], capabilities = [5116], id = 22, 16, 0)
#define BFLOAT16_MATRIX(scope, rows, columns, use) spirv_type(capabilities = [5118], id = 4456, BFLOAT16, scope, rows, columns, use)

// glslang takes the first 16-bit float type that it has made for float16_t. This makes sure that it is the right one.
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
float16_t first_of_16_bits = float16_t(0.0);
