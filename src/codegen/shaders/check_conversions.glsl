// Rounds each float32 in `operands` to float16, and widens it again.

void main() {
  uint i = gl_LocalInvocationIndex;
  results[i] = floatBitsToUint(round_to_half(uintBitsToFloat(operands[i / 4][i % 4])));
}
