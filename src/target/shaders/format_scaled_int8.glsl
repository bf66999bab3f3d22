// Signed int8 operands with a scale for each block along K, and float32 accumulators. format_float32.glsl explains the
// macros.

#define Operand int8_t
#define Acc float
#define Acc4 vec4
#define ACC4_FROM_BITS(bits) uintBitsToFloat(bits)
#define ACC4_TO_BITS(values) floatBitsToUint(values)
