// Two float16 multiply-adds in one instruction. The even and the odd K indices each have a partial sum in float16.
//
// A unit with partial sums defines their type, `Sum`, and `widened`, which turns one into an Acc.

#define Sum f16vec2

Sum multiply_add(uint a, uint b, Sum sum) { return fma(unpackFloat2x16(a), unpackFloat2x16(b), sum); }
float widened(Sum sum) { return float(sum.x + sum.y); }
