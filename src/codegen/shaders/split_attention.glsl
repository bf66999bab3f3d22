// Shared by the attention templates that split float32: brings the operands into float16's range, and computes again,
// with plain float32 arithmetic, the results that come from tiny values and those that are not finite.
//
// Queries and keys are split without scaling. A tiny element is then off by 2^-36, which changes no score by more than
// float32's own rounding changes its weight, since the scheduler has made sure that a score does not amplify its dot
// product.
//
// The load hooks give floats: eight as a mat2x4, or four as a vec4.

// These scales leave the values from 2^-17 to 4,094 accurate, and weights from 2^-29 on.
const float value_scale = 16.0, weight_scale = 16384.0, smallest_accurate = 1.0 / 131072.0;

// The largest value in each column. Positive floats are ordered as their bits are.
shared uint column_sizes[PADDED_COLUMNS];

// A barrier must come between this and `report_column_sizes`, and another between that and `is_doubtful`.
void clear_column_sizes() { EACH_SHARE(PADDED_COLUMNS) column_sizes[SHARE] = 0u; }
void report_column_sizes(int first_column_over_4, vec4 sizes) {
  EACH(c, 4) atomicMax(column_sizes[first_column_over_4 * 4 + c], floatBitsToUint(sizes[c]));
}

// `row_size` is the size of the row's largest sum. Leaving out some columns only makes more rows count as tiny.
bool is_tiny_row(float row_size, float total) { return row_size < smallest_accurate * total; }

bool are_finite(vec4 sums[2], float total) {
  vec4 sizes = abs(sums[0]) + abs(sums[1]);
  return is_finite((sizes.x + sizes.y) + (sizes.z + sizes.w) + total);
}

// Whether eight results must be computed again. A column of zeros is exact even in a tiny row.
bool is_doubtful(int first_column_over_8, bool are_sums_finite, bool is_in_tiny_row) {
  bool doubtful = !are_sums_finite;
  EACH(c, 8) {
    float column_size = uintBitsToFloat(column_sizes[first_column_over_8 * 8 + c]);
    doubtful = any(bvec2(doubtful, column_size > 0.0 && (is_in_tiny_row || column_size < smallest_accurate)));
  }
  return doubtful;
}

// The template defines this.
mat2x4 load_eight_values(int key, int first_column_over_8);

// Overwrites eight results. Only the invocation that stored them may call it, so that the two stores stay in order.
void redo(int row, int first_column_over_8) {
  if (row >= SIZE_M) return;
  float top = -3.40282347e38, total = 0.0;
  vec4 sums[2] = vec4[2](vec4(0.0), vec4(0.0));
  [[dont_unroll]] for (int first_key = begin_key; first_key < end_key; first_key += 4) {
    vec4 dots = vec4(0.0);
    [[dont_unroll]] for (int vector = 0; vector < CEIL_DIV(HEAD_SIZE, 8); ++vector) {
      mat2x4 query = load_query(batch, row, vector);
      EACH(c, 4) {
        mat2x4 key = load_key(batch, min(first_key + c, KEYS - 1), vector);
        dots[c] += dot(query[0], key[0]) + dot(query[1], key[1]);
      }
    }
    vec4 scores = checked_score(batch, row, first_key / 4, dots);
    float new_top = max(top, max(max(scores.x, scores.y), max(scores.z, scores.w))), scale = exp(top - new_top);
    vec4 weights = exp(scores - new_top);
    top = new_top;
    total = total * scale + ((weights.x + weights.y) + (weights.z + weights.w));
    mat2x4 added = mat2x4(0.0);
    EACH(c, 4) added += weights[c] * load_eight_values(first_key + c, first_column_over_8);
    EACH(q, 2) sums[q] = sums[q] * scale + added[q];
  }
  STORE_EIGHT(row, first_column_over_8, sums, total);
}
