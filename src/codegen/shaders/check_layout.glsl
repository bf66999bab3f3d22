// Checks that a matrix unit really has the lane layout that its table row claims. It multiplies two matrices of small
// integers, placed by that layout, and each invocation writes 1 if it finds the expected results in its accumulators.

const int size_k = INSTRUCTION_K;
shared uvec4 rows[32], columns[32];

int a_at(int m, int k) { return (m * size_k + k) * 37 % 251 - 125; }
int b_at(int k, int n) { return (n * size_k + k) * 59 % 241 - 120; }

void main() {
  uvec4 a, b;
  EACH(second_row, 2) EACH(high, 2) {
    int m_or_n = QUAD + second_row * 8, k = LANE_IN_QUAD * (VECTOR_WIDTH / 4) + high * VECTOR_WIDTH;
    ivec4 a_values, b_values;
    EACH(e, 4) {
      a_values[e] = a_at(m_or_n, k + e);
      b_values[e] = b_at(k + e, m_or_n);
    }
    a[high * 2 + second_row] = WORD_OF_INTEGERS(a_values);
    b[second_row * 2 + high] = WORD_OF_INTEGERS(b_values);
  }
  FragmentA loaded_a;
  FragmentB loaded_b;
  FragmentC c = ZERO_FRAGMENT;
#if OPERANDS_THROUGH_SHARED
  EACH(second_row, 2) EACH(high, 2) {
    rows[(QUAD + second_row * 8) * 2 + high][LANE_IN_QUAD] = a[high * 2 + second_row];
    columns[(QUAD + second_row * 8) * 2 + high][LANE_IN_QUAD] = b[second_row * 2 + high];
  }
  barrier();
  LOAD_A(loaded_a, rows, 0, 2);
  LOAD_B(loaded_b, columns, 0, 2);
#else
  SET_A(loaded_a, a);
  SET_B(loaded_b, b);
#endif
  MULTIPLY_ADD(loaded_a, loaded_b, c);
  bool agrees = true;
  EACH(r, 2) EACH(n, 4) {
    int expected = 0;
    for (int k = 0; k < size_k; ++k) expected += a_at(QUAD + r * 8, k) * b_at(k, LANE_IN_QUAD * 2 + (n & 1) + (n & 2) * 4);
    agrees = agrees && accumulator_row(c, r)[n] == Acc(expected);
  }
  results[LANE] = uint(agrees);
}
