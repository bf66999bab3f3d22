// Flash attention in split float32, for cooperative matrices of unknown layout. attention_cooperative_tile.glsl says how
// operands move, and split_attention.glsl has the scales and the repair.

// The smallest values that this invocation has copied. If all its vectors lie in the same columns, they share an entry.
const int minima_entries = WORKGROUP_SIZE % value_vectors == 0 ? 1 : CEIL_DIV(b_vectors, WORKGROUP_SIZE);
uvec4 value_minima[minima_entries][2];

bool start() {
  EACH(i, minima_entries) EACH(q, 2) value_minima[i][q] = uvec4(only_zeros);
  return start_tile();
}

void write_split_a(int at, mat2x4 key) { write_vector(at, head_vectors, key); }

void write_split_b(int at, int i, mat2x4 values) {
  EACH(q, 2) value_minima[i % minima_entries][q] = min(value_minima[i % minima_entries][q], ranks_of(values[q]));
  write_vector(at, value_vectors, values * value_scale);
}

// Leaves the weights and the rescaling factors of a fragment of queries in the worker's area.
void compute_weights(int step, int i) {
  vec4 scores[own_groups], added = vec4(0.0);
  float top = compute_scores(step, i, scores), scale = exp(largest[i] - top);
  EACH(v, own_vectors) {
    mat2x4 weights = mat2x4(exp(scores[v * 2] - top), exp(scores[v * 2 + 1] - top));
    added += weights[0] + weights[1];
    write_weights(v, weights * weight_scale);
  }
  largest[i] = top;
  totals[i] = totals[i] * scale + ((added.x + added.y) + (added.z + added.w));
  write_scale(scale);
  worker_barrier();
}

// The results keep the scales of the weights and the values until they are stored.
void multiply(int step, int stage) {
  multiply_by_keys(stage);
  FragmentA weights[FRAGMENTS_M][key_fragments][parts];
  FragmentC scales[FRAGMENTS_M];
  EACH(i, FRAGMENTS_M) {
    compute_weights(step, i);
    EACH(d, key_fragments) LOAD_WEIGHTS(weights[i][d], d);
    LOAD_SCALES(scales[i]);
  }
  EACH(j, column_fragments) {
    FragmentC sums[FRAGMENTS_M][parts];
    EACH(i, FRAGMENTS_M) EACH(part, parts) sums[i][part] = ZERO_FRAGMENT;
    EACH(d, key_fragments) {
      FragmentB values[parts];
      LOAD_VALUES(values, d, j);
      EACH(i, FRAGMENTS_M) MULTIPLY_PARTS(weights[i][d], values, sums[i]);
    }
    EACH(i, FRAGMENTS_M) {
      JOIN_PARTS(sums[i]);
      ADD_SCALED(sums[i][0], results[i][j], scales[i]);
      results[i][j] = sums[i][0];
    }
  }
}

// The lanes of a query take the worker's columns in turn, eight at a time.
const int worker_eights = column_fragments * FRAGMENT_N / 8;
int eight_of(int turn) { return worker_n * worker_eights + turn * lanes_per_row + LANE_IN_ROW; }
bool has_eight(int turn) { return turn * lanes_per_row + LANE_IN_ROW < worker_eights; }

// For each fragment of queries: the largest of this lane's sums, and a bit that is set if one of them is not finite.
float row_sizes[FRAGMENTS_M];
uint rows_not_finite = 0u;
// A bit for each turn and fragment that has a doubtful sum. Where several share a bit, `redo` tells them apart.
uint doubtful = 0u;
uint bit_of(int i, int turn) { return 1u << (turn * FRAGMENTS_M + i & 31); }

void store_sums(int i, int turn, vec4 sums[2]) {
  EACH(q, 2) {
    sums[q] *= 1.0 / (value_scale * weight_scale);
    row_sizes[i] = max(row_sizes[i], largest_of(sums[q]));
  }
  bool are_sums_finite = are_finite(sums, totals[i]);
  rows_not_finite |= uint(!are_sums_finite) << i;
  doubtful |= any(bvec2(!are_sums_finite, has_doubtful_sum(eight_of(turn), sums, totals[i]))) ? bit_of(i, turn) : 0u;
  STORE_EIGHT(row_of(i), eight_of(turn), sums, totals[i]);
}

void store_results() {
  EACH(i, FRAGMENTS_M) {
    SUM_TOTALS(i);
    EACH(band, bands) {
      WRITE_BAND(i, band);
      EACH(v, own_vectors) {
        vec4 sums[2];
        EACH(q, 2) sums[q] = uintBitsToFloat(staged[OWN_LINE + (v * lanes_per_row + LANE_IN_ROW) * 2 + q]);
        if (has_eight(band * own_vectors + v)) store_sums(i, band * own_vectors + v, sums);
      }
    }
  }
}

mat2x4 load_eight_values(int key, int first_column_over_8) { return load_value(batch, key, first_column_over_8); }

void finish() {
  clear_column_minima();
  barrier();
  EACH(i, minima_entries) EACH(q, 2) report_column_minima(remainder(SHARE, value_vectors) * 2 + q, value_minima[i][q]);
  barrier();
  EACH(i, FRAGMENTS_M) row_sizes[i] = 0.0;
  store_results();

  uint tiny_rows = 0u;
  EACH(i, FRAGMENTS_M) {
    EACH(bit, LOG2(lanes_per_row)) row_sizes[i] = max(row_sizes[i], shuffle_xor(row_sizes[i], FRAGMENT_M << bit));
    tiny_rows |= uint(is_tiny_row(row_sizes[i], totals[i])) << i;
  }
  // This loop is not unrolled, so it indexes no array: that array would go to memory.
  [[dont_unroll]] for (int index = 0; index < FRAGMENTS_M * CEIL_DIV(worker_eights, lanes_per_row); ++index) {
    int i = remainder(index, FRAGMENTS_M), turn = quotient(index, FRAGMENTS_M);
    bool is_tiny = (tiny_rows >> i & 1u) != 0u;
    if (!has_eight(turn) || !(is_tiny || (doubtful & bit_of(i, turn)) != 0u)) continue;
    vec2 softmax = vec2(0.0);
    EACH(each, FRAGMENTS_M) softmax = mix(softmax, vec2(largest[each], totals[each]), bvec2(each == i));
    redo(row_of(i), eight_of(turn), softmax.x, (rows_not_finite >> i & 1u) != 0u ? INFINITY : threshold_factor(is_tiny, softmax.y));
  }
}
