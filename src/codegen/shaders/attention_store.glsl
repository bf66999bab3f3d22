// Shared by the attention templates for matrix units, in which a lane has eight consecutive results of a row at a time.

void store_eight(int row, int first_column_over_8, vec4 sums[2], float total) {
  EACH(vector, 2 / STORE_VEC4S) {
    vec4 means[STORE_VEC4S];
    EACH(q, STORE_VEC4S) means[q] = normalised(sums[vector + q], total);
    store_if_inside(row, first_column_over_8 * (2 / STORE_VEC4S) + vector, means);
  }
}
