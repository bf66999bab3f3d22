// Shared by the attention templates that split float32: brings the operands into float16's range, and computes again,
// with plain float32 arithmetic, the results that come from tiny values or weights, and those that are not finite.
//
// The load hooks give floats: eight as a mat2x4, or four as a vec4.

// An operand that its scale takes beyond 65,504 gives NaN, and so is repaired. One that is tiny is off by 2^-36 over its
// scale. So a product of a query and a key is off by at most 2^-24, which is float32's own rounding of a weight, since
// the scheduler has made sure that a score does not amplify its dot product.
const float query_scale = 16.0, value_scale = 16.0, weight_scale = 16384.0;

// A tiny value is off by up to 2^-40, and a tiny weight by up to 2^-50. So a result is doubtful if it is below
// `smallest_weight`, or if both it and some value in its column are below `smallest_value`.
const float smallest_value = exp2(-20.0), smallest_weight = exp2(-29.0);

// Each column's smallest value other than zero, as `ranks_of` gives it.
shared uint column_minima[PADDED_COLUMNS];

// A barrier must come between this and `report_column_minima`, and another between that and `thresholds_of`.
void clear_column_minima() { EACH_SHARE(PADDED_COLUMNS) column_minima[SHARE] = only_zeros; }
void report_column_minima(int first_column_over_4, uvec4 minima) {
  EACH(c, 4) atomicMin(column_minima[first_column_over_4 * 4 + c], minima[c]);
}

// For each of four columns, the size below which a result is doubtful.
vec4 thresholds_of(int first_column_over_4) {
  vec4 thresholds;
  EACH(c, 4) {
    uint minimum = column_minima[first_column_over_4 * 4 + c];
    thresholds[c] = minimum == only_zeros ? 0.0 : minimum < ranks_of(vec4(smallest_value)).x ? smallest_value : smallest_weight;
  }
  return thresholds;
}

// The factor that turns the thresholds of results into those of a row's sums. In a row whose sums are all tiny, many
// tiny weights may add up to a result, so the factor is raised. `row_size` is the size of the row's largest sum.
// Leaving out some columns only makes more rows count as tiny.
const float tiny_row_factor = 4096.0;
bool is_tiny_row(float row_size, float total) { return row_size < smallest_weight * tiny_row_factor * total; }
float threshold_factor(bool is_tiny, float total) { return is_tiny ? tiny_row_factor * total : total; }

bool are_finite(vec4 sums[2], float total) {
  vec4 sizes = abs(sums[0]) + abs(sums[1]);
  return is_finite((sizes.x + sizes.y) + (sizes.z + sizes.w) + total);
}

bool has_doubtful_sum(int first_column_over_8, vec4 sums[2], float factor) {
  bvec2 halves;
  EACH(q, 2) halves[q] = any(lessThan(abs(sums[q]), thresholds_of(first_column_over_8 * 2 + q) * factor));
  return any(halves);
}

// The template defines this.
mat2x4 load_eight_values(int key, int first_column_over_8);

// Overwrites eight results. Only the invocation that stored them may call it, so that the two stores stay in order.
// `largest_score` is the row's. `factor` is its `threshold_factor`, or infinity if a sum is not finite.
//
// A sum that is small only because its terms cancel is as accurate as in plain float32. So this gives up as soon as the
// sizes of the terms reach the thresholds.
void redo(int row, int first_column_over_8, float largest_score, float factor) {
  if (row >= SIZE_M) return;
  float top = -3.40282347e38, total = 0.0;
  vec4 sums[2] = vec4[2](vec4(0.0), vec4(0.0)), term_sizes[2] = sums;
  [[dont_unroll]] for (int first_key = begin_key; first_key < end_key; first_key += 4) {
    if (is_finite(factor) && !has_doubtful_sum(first_column_over_8, term_sizes, factor)) return;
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
    EACH(c, 4) {
      mat2x4 terms = weights[c] * load_eight_values(first_key + c, first_column_over_8);
      added += terms;
      EACH(q, 2) term_sizes[q] += abs(terms[q]) * exp(top - largest_score);
    }
    EACH(q, 2) sums[q] = sums[q] * scale + added[q];
  }
  STORE_EIGHT(row, first_column_over_8, sums, total);
}
