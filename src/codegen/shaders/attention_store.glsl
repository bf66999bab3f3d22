// Shared by the attention templates for matrix units, in which a lane has eight consecutive results of a row at a time.

// This must stay a macro. As a function, with or without its loop, it makes NVIDIA's driver keep the caller's matrices
// in memory when the results have 16 bits, and attention takes four times as long.
#define STORE_EIGHT(row, first_column_over_8, sums, total) \
  EACH(vector, 2 / STORE_VEC4S) { \
    vec4 means[STORE_VEC4S]; \
    EACH(q, STORE_VEC4S) means[q] = normalised(sums[vector + q], total); \
    store_if_inside(row, (first_column_over_8) * (2 / STORE_VEC4S) + vector, means); \
  }
