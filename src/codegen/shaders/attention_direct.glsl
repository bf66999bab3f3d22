// Flash attention for a 16-bit matrix unit with a known lane layout. Scores and weights stay in registers, since the
// accumulators of the first matmul lie in the same lanes as the A operand of the second.
//
// The workers along M have different queries, and share keys and values through shared memory, unless PIPELINE_STAGES
// is 0. The workers along K have different keys, and merge their results at the end.

FragmentA queries[FRAGMENTS_M][head_blocks][2];

uvec4[2] load_key_pair(int first_key, int pair) { return uvec4[2](KEY_OF(pair, 0), KEY_OF(pair, 1)); }
uvec2[4] load_value_pair(int first_key, int pair) { return uvec2[4](VALUE_OF(pair, 0), VALUE_OF(pair, 1), VALUE_OF(pair, 2), VALUE_OF(pair, 3)); }

const int k_worker_size = (key_pairs + value_pairs) * 64, stage_size = WORKERS_K * k_worker_size;
const int merged_size = WORKERS_K == 1 ? 1 : lines * column_blocks * 2 * WORKGROUP_SIZE;
shared uvec4 staged[max(PIPELINE_STAGES * stage_size, merged_size)];

#if PIPELINE_STAGES == 0
#define KEY_FRAGMENT(pair, which) key_fragment(load_key_pair(first_key, pair), which)
#define VALUE_FRAGMENT(pair, which) value_fragment(load_value_pair(first_key, pair), which)
#else
uvec4 prefetched_keys[CEIL_DIV(key_pairs, WORKERS_M)][2];
uvec2 prefetched_values[CEIL_DIV(value_pairs, WORKERS_M)][4];
#define STAGE (PIPELINE_STAGES == 2 ? quotient(first_key, WORKERS_K * TILE_N) & 1 : 0)
#define KEY_FRAGMENT(pair, which) staged[STAGE * stage_size + worker_k * k_worker_size + (pair) * 64 + (which) * 32 + LANE]
#define VALUE_FRAGMENT(pair, which) KEY_FRAGMENT(key_pairs + pair, which)

void prefetch(int first_key) {
  EACH(i, prefetched_keys.length()) prefetched_keys[i] = load_key_pair(first_key, LOADED_PAIR(key_pairs));
  EACH(i, prefetched_values.length()) prefetched_values[i] = load_value_pair(first_key, LOADED_PAIR(value_pairs));
}

void write_shared(int first_key) {
  if (PIPELINE_STAGES == 1) barrier();
  EACH_COPIED(key_pairs) EACH(which, 2) KEY_FRAGMENT(PAIR, which) = key_fragment(prefetched_keys[i], which);
  EACH_COPIED(value_pairs) EACH(which, 2) VALUE_FRAGMENT(PAIR, which) = value_fragment(prefetched_values[i], which);
  barrier();
}
#endif

void multiply_by_keys(int first_key, out FragmentC dots[FRAGMENTS_M][key_fragments]) {
  EACH(j, key_fragments) {
    FragmentC start = ZERO_FRAGMENT;
#ifdef DOT_SCALE
    if (MAY_PASS_LAST_KEY) EACH(r, 2) set_row(start, r, within_keys(first_key + j * 16 + LANE_IN_QUAD * 4, vec4(0.0)));
#endif
    EACH(i, FRAGMENTS_M) dots[i][j] = start;
    EACH(d, head_blocks) EACH(which, 2) {
      FragmentB b;
      SET_B(b, KEY_FRAGMENT(j * head_blocks + d, which));
      EACH(i, FRAGMENTS_M) MULTIPLY_ADD(queries[i][d][which], b, dots[i][j]);
    }
  }
}

float top_log_weights[lines];

void scale_sums(int line, float scale) {
  totals[line] *= scale;
  EACH(block, column_blocks) EACH(f, 2) scale_row(results[line / 2][block][f], line & 1, scale);
}

// The online softmax keeps its sums relative to the largest score so far, so they are scaled down when a query finds a
// larger one. Skipping that where it is not needed costs more than it saves: a branch makes the driver copy all sums.
void compute_weights(int first_key, FragmentC dots[FRAGMENTS_M][key_fragments], out uvec4 weights[FRAGMENTS_M][key_fragments]) {
  vec4 scores[lines][key_fragments];
#ifdef DOT_SCALE
  EACH(line, lines) EACH(j, key_fragments) scores[line][j] = accumulator_row(dots[line / 2][j], line & 1);
#else
  compute_scores(first_key, dots, scores);
#endif
  EACH(line, lines) {
    float top = largest[line];
    EACH(j, key_fragments) top = max(top, max(max(scores[line][j].x, scores[line][j].y), max(scores[line][j].z, scores[line][j].w)));
    EACH(bit, 2) top = max(top, shuffle_xor(top, 1 << bit));
    scale_sums(line, raise_largest(largest[line], top_log_weights[line], top));
    EACH(j, key_fragments) {
      vec4 powers = weights_of(scores[line][j], top);
      totals[line] += (powers.x + powers.y) + (powers.z + powers.w);
      weights[line / 2][j][line & 1] = PACK_PAIR(powers.xy);
      weights[line / 2][j][(line & 1) + 2] = PACK_PAIR(powers.zw);
    }
  }
}

void multiply_by_values(int first_key, uvec4 weights[FRAGMENTS_M][key_fragments]) {
  EACH(j, key_fragments) {
    FragmentA a[FRAGMENTS_M];
    EACH(i, FRAGMENTS_M) SET_A(a[i], weights[i][j]);
    EACH(block, column_blocks) EACH(which, 2) {
      FragmentB b;
      SET_B(b, VALUE_FRAGMENT(j * column_blocks + block, which));
      EACH(i, FRAGMENTS_M) MULTIPLY_ADD(a[i], b, results[i][block][which]);
    }
  }
}

#if WORKERS_K == 1
void store_results() {
  EACH(line, lines) EACH(block, column_blocks) {
    store_block(line, block, vec4[2](four_results(line, block, 0), four_results(line, block, 1)), totals[line]);
  }
}
#else
shared vec2 shared_softmax[lines][WORKGROUP_SIZE];
#define OF_K_WORKER(worker) ((worker) * (WORKGROUP_SIZE / WORKERS_K) + worker_m * 32 + LANE)
#define SHARED_RESULTS(line, block, q, worker) staged[(((line) * column_blocks + block) * 2 + q) * WORKGROUP_SIZE + OF_K_WORKER(worker)]

// With stages, the last step has ended with a barrier, so `staged` is free. All lines are merged at once, although a
// loop over them would need less shared memory: NVIDIA's driver does not unroll it, and keeps the results in memory.
void store_results() {
  EACH(line, lines) {
    // Each worker's weights have their own rounding error.
    scale_sums(line, exp2(-top_log_weights[line]));
    shared_softmax[line][OF_K_WORKER(worker_k)] = vec2(largest[line], totals[line]);
    EACH(block, column_blocks) EACH(q, 2) SHARED_RESULTS(line, block, q, worker_k) = floatBitsToUint(four_results(line, block, q));
  }
  barrier();
  for (int index = worker_k; index < lines * column_blocks; index += WORKERS_K) {
    int line = quotient(index, column_blocks), block = remainder(index, column_blocks);
    float top = shared_softmax[line][OF_K_WORKER(0)].x, total = 0.0;
    EACH(worker, WORKERS_K) top = max(top, shared_softmax[line][OF_K_WORKER(worker)].x);
    vec4 sums[2] = vec4[2](vec4(0.0), vec4(0.0));
    EACH(worker, WORKERS_K) {
      vec2 softmax = shared_softmax[line][OF_K_WORKER(worker)];
      float scale = exp((softmax.x - top) * score_scale);
      total += softmax.y * scale;
      EACH(q, 2) sums[q] += uintBitsToFloat(SHARED_RESULTS(line, block, q, worker)) * scale;
    }
    store_block(line, block, sums, total);
  }
}
#endif

void main() {
  if (!locate_tile(WORKER, 1)) return;
  locate_keys(WORKERS_K * TILE_N);
  EACH(i, FRAGMENTS_M) EACH(d, head_blocks) {
    uvec4 upper = QUERY_OF(i * 2, d), lower = QUERY_OF(i * 2 + 1, d);
    EACH(which, 2) SET_A(queries[i][d][which], a_fragment(upper, lower, which));
  }
  start_sums();
  EACH(line, lines) top_log_weights[line] = 0.0;
#if PIPELINE_STAGES > 0
  if (begin_key < end_key) {
    prefetch(begin_key + worker_k * TILE_N);
    write_shared(begin_key);
  }
#endif
  [[dont_unroll]] for (int keys_done = begin_key; keys_done < end_key; keys_done += WORKERS_K * TILE_N) {
    int first_key = keys_done + worker_k * TILE_N;
#if PIPELINE_STAGES > 0
    // The driver waits for loads at the end of a branch around them, so the last step loads its own keys again.
    prefetch(keys_done + WORKERS_K * TILE_N < end_key ? first_key + WORKERS_K * TILE_N : first_key);
#endif
    FragmentC dots[FRAGMENTS_M][key_fragments];
    uvec4 weights[FRAGMENTS_M][key_fragments];
    multiply_by_keys(first_key, dots);
    compute_weights(first_key, dots, weights);
    multiply_by_values(first_key, weights);
#if PIPELINE_STAGES > 0
    write_shared(first_key + WORKERS_K * TILE_N);
#endif
  }
  EACH(line, lines) EACH(bit, 2) totals[line] += shuffle_xor(totals[line], 1 << bit);
  store_results();
}
