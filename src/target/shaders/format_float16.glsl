// Float16 operands with float32 accumulators. format_float32.glsl explains the macros.

#define Operand float16_t
#define Acc float
#define Acc4 vec4
#define ACC4_FROM_BITS(bits) uintBitsToFloat(bits)
#define ACC4_TO_BITS(values) floatBitsToUint(values)
#define PACK_PAIR pack_halves
#define PACK_OPERANDS(vector, group, values) \
  EACH(pair, 2) vector[(group) * 2 + pair] = pack_halves(vec2(values[pair * 2], values[pair * 2 + 1]))

// The self-check of a lane layout uses this to put small integers into one word of operands.
#define WORD_OF_INTEGERS(values) packHalf2x16(vec2(values.xy))
