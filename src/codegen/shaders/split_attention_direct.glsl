// Flash attention in split float32, for a matrix unit with a known lane layout. Operands move as in
// attention_direct.glsl, always through shared memory. The load hooks give floats: a mat2x4, or for a value a vec4.
//
// Queries and keys are split without scaling. A tiny element is then off by 2^-36, which changes no score by more than
// float32's own rounding changes its weight, since the scheduler has made sure that a score does not amplify its dot
// product. Results that come from tiny values, and those that are not finite, are computed again in plain float32.

// These scales leave the values from 2^-17 to 4,094 accurate, and weights from 2^-29 on.
const float value_scale = 16.0, weight_scale = 16384.0, smallest_accurate = 1.0 / 131072.0;

// The high parts of each pair of fragments, and then the low parts.
shared uvec4 staged[PIPELINE_STAGES][key_pairs + value_pairs][4][32];
// The largest value in each column. Positive floats are ordered as their bits are.
shared uint column_sizes[column_blocks * 32];

Parts queries[FRAGMENTS_M][head_blocks][2];
mat2x4 prefetched_keys[CEIL_DIV(key_pairs, WORKERS_M)][2];
vec4 prefetched_values[CEIL_DIV(value_pairs, WORKERS_M)][4], value_sizes[CEIL_DIV(value_pairs, WORKERS_M)];
#define STAGE (PIPELINE_STAGES == 2 ? first_key / TILE_N & 1 : 0)
#define STAGED(pair, which) Parts(staged[STAGE][pair][which][LANE], staged[STAGE][pair][2 + (which)][LANE])

void prefetch(int first_key) {
  EACH_COPIED(key_pairs) EACH(second, 2) prefetched_keys[i][second] = KEY_OF(PAIR, second);
  EACH_COPIED(value_pairs) EACH(key, 4) prefetched_values[i][key] = VALUE_OF(PAIR, key);
}

void write_fragment(int first_key, int pair, int which, mat2x4 elements) {
  Parts parts = split(elements);
  staged[STAGE][pair][which][LANE] = parts.high;
  staged[STAGE][pair][2 + which][LANE] = parts.low;
}

void write_shared(int first_key) {
  if (PIPELINE_STAGES == 1) barrier();
  EACH_COPIED(key_pairs) EACH(which, 2) write_fragment(first_key, PAIR, which, mat2x4(prefetched_keys[i][0][which], prefetched_keys[i][1][which]));
  EACH_COPIED(value_pairs) {
    EACH(key, 4) value_sizes[i] = max(value_sizes[i], abs(prefetched_values[i][key]));
    mat4 columns = transpose(mat4(prefetched_values[i][0], prefetched_values[i][1], prefetched_values[i][2], prefetched_values[i][3]));
    EACH(which, 2) write_fragment(first_key, key_pairs + PAIR, which, mat2x4(columns[which * 2], columns[which * 2 + 1]) * value_scale);
  }
  barrier();
}

// The sum of the products of high parts, and that of the products with a low part.
struct Sums {
  FragmentC large, small;
};

void multiply_add(Parts a, Parts b, inout Sums sums) {
  multiply_add(a.low, b.high, sums.small);
  multiply_add(a.high, b.high, sums.large);
  multiply_add(a.high, b.low, sums.small);
}

void multiply_by_keys(int first_key, out FragmentC dots[FRAGMENTS_M][key_fragments]) {
  EACH(j, key_fragments) {
    Sums sums[FRAGMENTS_M];
    EACH(i, FRAGMENTS_M) sums[i] = Sums(ZERO_FRAGMENT, ZERO_FRAGMENT);
    EACH(d, head_blocks) EACH(which, 2) {
      Parts b = STAGED(j * head_blocks + d, which);
      EACH(i, FRAGMENTS_M) multiply_add(queries[i][d][which], b, sums[i]);
    }
    EACH(i, FRAGMENTS_M) {
      dots[i][j] = sums[i].large;
      EACH(r, 2) add_to_row(dots[i][j], r, 1.0 / low_scale, accumulator_row(sums[i].small, r));
    }
  }
}

// The online softmax keeps its sums relative to the largest score so far, so they are scaled down when a query finds a
// larger one.
void compute_weights(int first_key, FragmentC dots[FRAGMENTS_M][key_fragments], out Parts weights[FRAGMENTS_M][key_fragments]) {
  vec4 scores[lines][key_fragments];
  compute_scores(first_key, dots, scores);
  EACH(line, lines) {
    float top = largest[line], total = 0.0;
    EACH(j, key_fragments) EACH(c, 4) top = max(top, scores[line][j][c]);
    EACH(bit, 2) top = max(top, shuffle_xor(top, 1 << bit));
    EACH(j, key_fragments) {
      vec4 powers = exp(scores[line][j] - top);
      total += (powers.x + powers.y) + (powers.z + powers.w);
      EACH(pair, 2) {
        uvec2 both = split((pair == 0 ? powers.xy : powers.zw) * weight_scale);
        weights[line / 2][j].high[(line & 1) + pair * 2] = both.x;
        weights[line / 2][j].low[(line & 1) + pair * 2] = both.y;
      }
    }
    float scale = exp(largest[line] - top);
    largest[line] = top;
    totals[line] = totals[line] * scale + total;
    EACH(block, column_blocks) EACH(f, 2) scale_row(results[line / 2][block][f], line & 1, scale);
  }
}

void multiply_by_values(int first_key, Parts weights[FRAGMENTS_M][key_fragments]) {
  EACH(block, column_blocks) EACH(which, 2) {
    Sums sums[FRAGMENTS_M];
    EACH(i, FRAGMENTS_M) sums[i] = Sums(ZERO_FRAGMENT, ZERO_FRAGMENT);
    EACH(j, key_fragments) {
      Parts b = STAGED(key_pairs + j * column_blocks + block, which);
      EACH(i, FRAGMENTS_M) multiply_add(weights[i][j], b, sums[i]);
    }
    EACH(i, FRAGMENTS_M) EACH(r, 2) {
      vec4 joined = fma(accumulator_row(sums[i].small, r), vec4(1.0 / low_scale), accumulator_row(sums[i].large, r));
      add_to_row(results[i][block][which], r, 1.0 / (value_scale * weight_scale), joined);
    }
  }
}

// Stores the results, and returns a bit for each line and block that is doubtful.
uint store_results() {
  uint doubtful = 0u;
  EACH(line, lines) {
    vec4 sums[column_blocks][2];
    float row_size = 0.0;
    EACH(block, column_blocks) EACH(q, 2) {
      sums[block][q] = four_results(line, block, q);
      row_size = max(row_size, largest_of(sums[block][q]));
    }
    EACH(bit, 2) row_size = max(row_size, shuffle_xor(row_size, 1 << bit));
    bool is_row_tiny = row_size < smallest_accurate * totals[line];
    EACH(block, column_blocks) {
      bool is_doubtful = !is_finite(totals[line]);
      EACH(q, 2) EACH(c, 4) {
        float column_size = uintBitsToFloat(column_sizes[block * 32 + LANE_IN_QUAD * 8 + q * 4 + c]);
        bool is_tiny = column_size > 0.0 && (is_row_tiny || column_size < smallest_accurate);
        is_doubtful = any(bvec3(is_doubtful, is_tiny, !is_finite(sums[block][q][c])));
      }
      doubtful |= uint(is_doubtful) << (line * column_blocks + block);
      store_block(line, block, sums[block], totals[line]);
    }
  }
  return doubtful;
}

// Overwrites the eight results that this lane has in one line and block.
void redo(int line, int block) {
  int row = min(row_of(line), SIZE_M - 1);
  float top = -3.40282347e38, total = 0.0;
  vec4 sums[2] = vec4[2](vec4(0.0), vec4(0.0));
  [[dont_unroll]] for (int first_key = begin_key; first_key < end_key; first_key += 4) {
    vec4 dots = vec4(0.0);
    [[dont_unroll]] for (int vector = 0; vector < head_blocks * 4; ++vector) {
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
    EACH(q, 2) {
      vec4 sum = vec4(0.0);
      EACH(c, 4) sum += weights[c] * load_value(batch, first_key + c, block * 8 + LANE_IN_QUAD * 2 + q);
      sums[q] = sums[q] * scale + sum;
    }
  }
  store_block(line, block, sums, total);
}

void main() {
  if (!locate_tile(WORKER, 1)) return;
  locate_keys(TILE_N);
  EACH_SHARE(column_blocks * 32) column_sizes[SHARE] = 0u;
  EACH(i, value_sizes.length()) value_sizes[i] = vec4(0.0);
  if (begin_key < end_key) prefetch(begin_key);
  EACH(i, FRAGMENTS_M) EACH(d, head_blocks) {
    Parts upper = split(QUERY_OF(i * 2, d)), lower = split(QUERY_OF(i * 2 + 1, d));
    EACH(which, 2) queries[i][d][which] = Parts(a_fragment(upper.high, lower.high, which), a_fragment(upper.low, lower.low, which));
  }
  start_sums();
  [[dont_unroll]] for (int first_key = begin_key; first_key < end_key; first_key += TILE_N) {
    write_shared(first_key);
    if (first_key + TILE_N < end_key) prefetch(first_key + TILE_N);
    FragmentC dots[FRAGMENTS_M][key_fragments];
    Parts weights[FRAGMENTS_M][key_fragments];
    multiply_by_keys(first_key, dots);
    compute_weights(first_key, dots, weights);
    multiply_by_values(first_key, weights);
  }
  // Without keys, no barrier has followed the clearing of `column_sizes`.
  if (begin_key < end_key) EACH_COPIED(value_pairs) EACH(c, 4) atomicMax(column_sizes[COLUMN_GROUP_OF(PAIR) * 4 + c], floatBitsToUint(value_sizes[i][c]));
  barrier();
  EACH(line, lines) EACH(bit, 2) totals[line] += shuffle_xor(totals[line], 1 << bit);
  [[dont_unroll]] for (uint doubtful = store_results(); doubtful != 0u; doubtful &= doubtful - 1u) {
    redo(quotient(findLSB(doubtful), column_blocks), remainder(findLSB(doubtful), column_blocks));
  }
}
