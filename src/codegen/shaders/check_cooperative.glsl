// Uses a cooperative unit in every way that the templates do. `operands` has one fragment of A and one of B, both
// K-major. For floats, the same two follow transposed, and then a fragment of scales. The result is A * B for
// integers, and otherwise (A * B + A * B) * scales.

const int pitch = FRAGMENT_K / VECTOR_WIDTH, b_start = FRAGMENT_M * pitch, transposed_start = b_start + FRAGMENT_N * pitch;
const int c_pitch = FRAGMENT_N / 4, c_start = 2 * transposed_start, c_size = FRAGMENT_M * c_pitch;
shared uvec4 staged[c_start + c_size];
// Each row of floats is scaled by its own power of two, which is undone at the end.
shared float row_scales[FRAGMENT_M];
float power_of_two(int exponent) { return intBitsToFloat((127 + exponent) << 23); }

void main() {
  for (int i = LANE; i < (IS_FLOAT == 1 ? c_start + c_size : b_start); i += WORKER_SIZE) staged[i] = operands[i];
  for (int i = LANE; i < FRAGMENT_M; i += WORKER_SIZE) row_scales[i] = power_of_two(i);
  worker_barrier();
  FragmentA a;
  FragmentB b;
  FragmentC c = ZERO_FRAGMENT;
  LOAD_A(a, staged, 0, pitch, true);
  LOAD_B(b, operands, b_start, pitch, true);
  MULTIPLY_ADD(a, b, c);
#if IS_FLOAT
  LOAD_A(a, staged, transposed_start, FRAGMENT_M / VECTOR_WIDTH, false);
  LOAD_B(b, staged, transposed_start + b_start, FRAGMENT_N / VECTOR_WIDTH, false);
  MULTIPLY_ADD(a, b, c);
  FragmentC scales;
  LOAD_C(scales, staged, c_start, c_pitch);
  SCALE_ALL(c, 0.25);
  ADD(c, c);
  FragmentC half_of_c = c;
  SCALE(c, scales);
  ADD_SCALED(c, half_of_c, scales);
  LOAD_COLUMN(scales, row_scales, 0);
  SCALE(c, scales);
#endif
  worker_barrier();
  STORE_C(c, staged, c_start, c_pitch);
  worker_barrier();
  for (int i = LANE; i < 4 * c_size; i += WORKER_SIZE) {
    uint bits = staged[c_start + i / 4][i % 4];
    results[i] = IS_FLOAT == 1 ? floatBitsToUint(uintBitsToFloat(bits) * power_of_two(-(i / FRAGMENT_N))) : bits;
  }
}
