// Shared by the attention templates for matrix units, in which a lane has eight consecutive results of a row at a time.

// A loop over the vectors would have a single iteration for 16-bit results. NVIDIA's driver then keeps the caller's
// matrices in memory, which makes attention four times as slow.
void store_eight(int row, int first_column_over_8, vec4 sums[2], float total) {
  vec4 first = normalised(sums[0], total), second = normalised(sums[1], total);
#if STORE_VEC4S == 2
  store_if_inside(row, first_column_over_8, vec4[2](first, second));
#else
  store_if_inside(row, first_column_over_8 * 2, vec4[1](first));
  store_if_inside(row, first_column_over_8 * 2 + 1, vec4[1](second));
#endif
}
