// Flash attention in split float32, for a matrix unit with a known lane layout. Operands move as in
// attention_direct.glsl, always through shared memory. split_attention.glsl has the scales and the repair.

// The high parts of each pair of fragments, and then the low parts.
shared uvec4 staged[PIPELINE_STAGES][key_pairs + value_pairs][4][32];

PartsOfA queries[FRAGMENTS_M][head_blocks][2];
mat2x4 prefetched_keys[CEIL_DIV(key_pairs, WORKERS_M)][2];
vec4 prefetched_values[CEIL_DIV(value_pairs, WORKERS_M)][4];
uvec4 value_minima[CEIL_DIV(value_pairs, WORKERS_M)];
#define STAGE (PIPELINE_STAGES == 2 ? quotient(first_key, TILE_N) & 1 : 0)
#define STAGED(pair, which) Parts(staged[STAGE][pair][which][LANE], staged[STAGE][pair][2 + (which)][LANE])

void prefetch(int first_key) {
  EACH(i, prefetched_keys.length()) EACH(second, 2) prefetched_keys[i][second] = KEY_OF(LOADED_PAIR(key_pairs), second);
  EACH(i, prefetched_values.length()) EACH(key, 4) prefetched_values[i][key] = VALUE_OF(LOADED_PAIR(value_pairs), key);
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
    EACH(key, 4) value_minima[i] = min(value_minima[i], ranks_of(prefetched_values[i][key]));
    mat4 columns = transpose(mat4(prefetched_values[i][0], prefetched_values[i][1], prefetched_values[i][2], prefetched_values[i][3]));
    EACH(which, 2) write_fragment(first_key, key_pairs + PAIR, which, mat2x4(columns[which * 2], columns[which * 2 + 1]) * value_scale);
  }
  barrier();
}

void multiply_by_keys(int first_key, out FragmentC dots[FRAGMENTS_M][key_fragments]) {
  EACH(j, key_fragments) {
    Sums sums[FRAGMENTS_M];
    EACH(i, FRAGMENTS_M) sums[i] = Sums(ZERO_FRAGMENT, ZERO_FRAGMENT);
    EACH(d, head_blocks) EACH(which, 2) {
      Parts b = STAGED(j * head_blocks + d, which);
      EACH(i, FRAGMENTS_M) multiply_parts(queries[i][d][which], b, sums[i]);
    }
    EACH(i, FRAGMENTS_M) {
      dots[i][j] = sums[i].large;
      EACH(r, 2) add_to_row(dots[i][j], r, 1.0 / low_scale, accumulator_row(sums[i].small, r));
      EACH(r, 2) scale_row(dots[i][j], r, 1.0 / query_scale);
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
      EACH(i, FRAGMENTS_M) multiply_parts(as_fragments(weights[i][j]), b, sums[i]);
    }
    EACH(i, FRAGMENTS_M) EACH(r, 2) add_to_row(results[i][block][which], r, 1.0 / (value_scale * weight_scale), joined_row(sums[i], r));
  }
}

// For each line, the last two arguments of `redo`.
vec2 repair_bounds[lines];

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
    float factor = threshold_factor(is_tiny_row(row_size, totals[line]), totals[line]);
    repair_bounds[line] = vec2(largest[line], factor);
    EACH(block, column_blocks) {
      bool are_sums_finite = are_finite(sums[block], totals[line]);
      if (!are_sums_finite) repair_bounds[line].y = INFINITY;
      bool must_redo = any(bvec2(!are_sums_finite, has_doubtful_sum(EIGHT_OF(block), sums[block], factor)));
      doubtful |= uint(must_redo) << (line * column_blocks + block);
      store_block(line, block, sums[block], totals[line]);
    }
  }
  return doubtful;
}

mat2x4 load_eight_values(int key, int first_column_over_8) {
  return mat2x4(load_value(batch, key, first_column_over_8 * 2), load_value(batch, key, first_column_over_8 * 2 + 1));
}

void main() {
  if (!locate_tile(WORKER, 1)) return;
  locate_keys(TILE_N);
  clear_column_minima();
  EACH(i, value_minima.length()) value_minima[i] = uvec4(only_zeros);
  if (begin_key < end_key) {
    prefetch(begin_key);
    write_shared(begin_key);
  }
  EACH(i, FRAGMENTS_M) EACH(d, head_blocks) {
    Parts upper = split(QUERY_OF(i * 2, d) * query_scale), lower = split(QUERY_OF(i * 2 + 1, d) * query_scale);
    EACH(which, 2) queries[i][d][which] = as_fragments(Parts(a_fragment(upper.high, lower.high, which), a_fragment(upper.low, lower.low, which)));
  }
  start_sums();
  [[dont_unroll]] for (int first_key = begin_key; first_key < end_key; first_key += TILE_N) {
    prefetch(first_key + TILE_N < end_key ? first_key + TILE_N : first_key);
    FragmentC dots[FRAGMENTS_M][key_fragments];
    Parts weights[FRAGMENTS_M][key_fragments];
    multiply_by_keys(first_key, dots);
    compute_weights(first_key, dots, weights);
    multiply_by_values(first_key, weights);
    write_shared(first_key + TILE_N);
  }
  // Without keys, no barrier has followed the clearing of `column_minima`.
  if (begin_key < end_key) EACH_COPIED(value_pairs) report_column_minima(COLUMN_GROUP_OF(PAIR), value_minima[i]);
  barrier();
  EACH(line, lines) EACH(bit, 2) totals[line] += shuffle_xor(totals[line], 1 << bit);
  [[dont_unroll]] for (uint doubtful = store_results(); doubtful != 0u; doubtful &= doubtful - 1u) {
    int line = quotient(findLSB(doubtful), column_blocks);
    // An array with a variable index would go to memory.
    vec2 bounds = repair_bounds[0];
    EACH(each, lines) bounds = mix(bounds, repair_bounds[each], bvec2(each == line));
    redo(row_of(line), EIGHT_OF(remainder(findLSB(doubtful), column_blocks)), bounds.x, bounds.y);
  }
}
