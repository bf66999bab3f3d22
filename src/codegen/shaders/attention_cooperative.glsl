// Flash attention for 16-bit cooperative matrices of unknown layout: one pass over the keys with an online softmax, so
// that no score reaches device memory. attention_cooperative_tile.glsl says how operands move.

float top_log_weights[FRAGMENTS_M];

bool start() {
  EACH(i, FRAGMENTS_M) top_log_weights[i] = 0.0;
  return start_tile();
}

// Leaves the weights and the rescaling factors of a fragment of queries in the worker's area.
void compute_weights(int step, int i) {
  vec4 scores[own_groups];
  float top = compute_scores(step, i, scores), scale = raise_largest(largest[i], top_log_weights[i], top);
  totals[i] *= scale;
  EACH(v, own_vectors) {
    uvec4 vector;
    EACH(q, 2) {
      vec4 weights = weights_of(scores[v * 2 + q], top);
      totals[i] += (weights.x + weights.y) + (weights.z + weights.w);
      PACK_OPERANDS(vector, q, weights);
    }
    write_weights(v, vector);
  }
  write_scale(scale);
  worker_barrier();
}

void multiply(int step, int stage) {
  multiply_by_keys(stage);
  FragmentA weights[FRAGMENTS_M][key_fragments][parts];
  EACH(i, FRAGMENTS_M) {
    compute_weights(step, i);
    EACH(d, key_fragments) LOAD_WEIGHTS(weights[i][d], d);
    FragmentC scales;
    LOAD_SCALES(scales);
    EACH(j, column_fragments) SCALE(results[i][j], scales);
  }
  EACH(d, key_fragments) EACH(j, column_fragments) {
    FragmentB values[parts];
    LOAD_VALUES(values, d, j);
    EACH(i, FRAGMENTS_M) MULTIPLY_ADD(weights[i][d][0], values[0], results[i][j]);
  }
}

// The stores stand in this function for the reason that attention_store.glsl gives.
void finish() {
  const int worker_vectors = column_fragments * FRAGMENT_N / (4 * STORE_VEC4S), turns = own_groups / STORE_VEC4S;
  EACH(i, FRAGMENTS_M) {
    SUM_TOTALS(i);
    EACH(band, bands) {
      WRITE_BAND(i, band);
      EACH(turn, turns) {
        int place = turn * lanes_per_row + LANE_IN_ROW, vector = band * turns * lanes_per_row + place;
        vec4 means[STORE_VEC4S];
        EACH(q, STORE_VEC4S) means[q] = normalised(uintBitsToFloat(staged[OWN_LINE + place * STORE_VEC4S + q]), totals[i]);
        if (vector < worker_vectors) store_if_inside(row_of(i), worker_n * worker_vectors + vector, means);
      }
    }
  }
}
