// Float32 multiply-adds.
//
// Every per-invocation unit defines `multiply_add`. It takes one word of A and one word of B, whose elements are
// neighbours along K, and adds their products to a sum. The sum is an Acc, unless the unit has partial sums; see
// unit_float16_packed.glsl.

float multiply_add(uint a, uint b, float sum) { return fma(uintBitsToFloat(a), uintBitsToFloat(b), sum); }
