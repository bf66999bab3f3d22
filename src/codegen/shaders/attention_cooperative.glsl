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

void store_sums(int i, int first_column_over_8, vec4 sums[2]) { STORE_EIGHT(row_of(i), first_column_over_8, sums, totals[i]); }

void finish() { store_results(); }
