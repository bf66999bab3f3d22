// Float32 operands with float32 accumulators. Every number format defines these macros:
//
//   Operand, Acc       the GLSL types of one operand element and of one accumulator
//   Acc4               a vector of four accumulators
//   ACC4_FROM_BITS, ACC4_TO_BITS    convert between an Acc4 and the uvec4 that holds it in shared memory
//   PACK_OPERANDS(vector, group, values)    rounds a vec4 to operands, and puts them into the uvec4 `vector` as its
//                      elements from 4 * group on. Only attention uses it, so integer formats need not define it.
//   PACK_PAIR(values)  rounds a vec2 to one word of operands. Only formats of 16 bits define it.

#define Operand float
#define Acc float
#define Acc4 vec4
#define ACC4_FROM_BITS(bits) uintBitsToFloat(bits)
#define ACC4_TO_BITS(values) floatBitsToUint(values)
#define PACK_OPERANDS(vector, group, values) vector = floatBitsToUint(values)
