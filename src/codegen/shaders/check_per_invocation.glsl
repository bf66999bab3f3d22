// Multiplies SIDE rows of A by SIDE columns of B with a per-invocation unit. Each is one vector of `operands`, and the
// rows come first.

void main() {
  uint cell = gl_LocalInvocationIndex;
  uvec4 a = operands[cell / SIDE], b = operands[SIDE + cell % SIDE];
#if HAS_PARTIAL_SUMS
  Sum sum = Sum(0.0);
#else
#define widened(sum) sum
  Acc sum = Acc(0);
#endif
  EACH(word, 4) sum = multiply_add(a[word], b[word], sum);
  results[cell] = ACC4_TO_BITS(Acc4(widened(sum))).x;
}
