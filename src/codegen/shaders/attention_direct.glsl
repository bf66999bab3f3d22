// Flash attention for a 16-bit matrix unit with a known lane layout. Scores and weights stay in registers, since the
// accumulators of the first matmul lie in the same lanes as the A operand of the second.
//
// With PIPELINE_STAGES at 2, each worker has its own queries, and all share the keys and values through shared memory.
// With 0, the workers have the same queries and different keys, and merge their results at the end.

uvec4 queries[FRAGMENTS_M][head_blocks][2];

uvec4[2] load_key_pair(int first_key, int pair) { return uvec4[2](KEY_OF(pair, 0), KEY_OF(pair, 1)); }
uvec2[4] load_value_pair(int first_key, int pair) { return uvec2[4](VALUE_OF(pair, 0), VALUE_OF(pair, 1), VALUE_OF(pair, 2), VALUE_OF(pair, 3)); }

#if PIPELINE_STAGES == 0
#define KEY_FRAGMENT(pair, which) key_fragment(load_key_pair(first_key, pair), which)
#define VALUE_FRAGMENT(pair, which) value_fragment(load_value_pair(first_key, pair), which)
#else
shared uvec4 staged[2][key_pairs + value_pairs][2][32];
uvec4 prefetched_keys[CEIL_DIV(key_pairs, WORKERS_M)][2];
uvec2 prefetched_values[CEIL_DIV(value_pairs, WORKERS_M)][4];
#define STAGE (first_key / TILE_N & 1)
#define KEY_FRAGMENT(pair, which) staged[STAGE][pair][which][LANE]
#define VALUE_FRAGMENT(pair, which) staged[STAGE][key_pairs + pair][which][LANE]

void prefetch(int first_key) {
  EACH_COPIED(key_pairs) prefetched_keys[i] = load_key_pair(first_key, PAIR);
  EACH_COPIED(value_pairs) prefetched_values[i] = load_value_pair(first_key, PAIR);
}

void write_shared(int first_key) {
  EACH_COPIED(key_pairs) EACH(which, 2) KEY_FRAGMENT(PAIR, which) = key_fragment(prefetched_keys[i], which);
  EACH_COPIED(value_pairs) EACH(which, 2) VALUE_FRAGMENT(PAIR, which) = value_fragment(prefetched_values[i], which);
  barrier();
}
#endif

void multiply_by_keys(int first_key, out FragmentC dots[FRAGMENTS_M][key_fragments]) {
  EACH(j, key_fragments) {
    EACH(i, FRAGMENTS_M) dots[i][j] = ZERO_FRAGMENT;
    EACH(d, head_blocks) EACH(which, 2) {
      uvec4 b = KEY_FRAGMENT(j * head_blocks + d, which);
      EACH(i, FRAGMENTS_M) multiply_add(queries[i][d][which], b, dots[i][j]);
    }
  }
}

// The base-2 logarithm of a score's weight, relative to `top`, in one multiply-add. The rounding error of the product
// top * log2(e) is common to all the weights, and so cancels. From 2^24 on that error could overflow a weight. Such
// scores are uncertain by 1 or more themselves, so base 2 serves as well as e, and needs no rounding.
float log_weight(float score, float top) {
  float factor = abs(top) < 16777216.0 ? 1.44269504 : 1.0;
  precise float offset = top * factor;
  return fma(score, factor, -offset);
}

void scale_sums(int line, float scale) {
  totals[line] *= scale;
  EACH(block, column_blocks) EACH(f, 2) scale_row(results[line / 2][block][f], line & 1, scale);
}

// The online softmax keeps its sums relative to a query's `largest` score. They are scaled down only once some score
// exceeds that by this much, which after the first keys seldom happens. A weight then still fits float16.
const float slack = 8.0;

void compute_weights(int first_key, FragmentC dots[FRAGMENTS_M][key_fragments], out uvec4 weights[FRAGMENTS_M][key_fragments]) {
  vec4 scores[lines][key_fragments];
  compute_scores(first_key, dots, scores);
  float tops[lines], excess = 0.0;
  EACH(line, lines) {
    tops[line] = largest[line];
    EACH(j, key_fragments) EACH(c, 4) tops[line] = max(tops[line], scores[line][j][c]);
    excess = max(excess, tops[line] - largest[line]);
  }
#ifndef XEAGER
  if (worker_any(excess > slack))
#endif
  EACH(line, lines) {
    EACH(bit, 2) tops[line] = max(tops[line], shuffle_xor(tops[line], 1 << bit));
    scale_sums(line, exp2(log_weight(largest[line], tops[line]) - log_weight(largest[line], largest[line])));
    largest[line] = tops[line];
  }
  EACH(line, lines) EACH(j, key_fragments) {
    vec4 powers;
    EACH(c, 4) powers[c] = exp2(log_weight(scores[line][j][c], largest[line]));
    totals[line] += (powers.x + powers.y) + (powers.z + powers.w);
    weights[line / 2][j][line & 1] = PACK_PAIR(powers.xy);
    weights[line / 2][j][(line & 1) + 2] = PACK_PAIR(powers.zw);
  }
}

void multiply_by_values(int first_key, uvec4 weights[FRAGMENTS_M][key_fragments]) {
  EACH(j, key_fragments) EACH(block, column_blocks) EACH(which, 2) {
    uvec4 b = VALUE_FRAGMENT(j * column_blocks + block, which);
    EACH(i, FRAGMENTS_M) multiply_add(weights[i][j], b, results[i][block][which]);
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
shared vec4 shared_results[lines][column_blocks][2][WORKGROUP_SIZE];

void store_results() {
  const int per_k_worker = WORKGROUP_SIZE / WORKERS_K;
  int place = worker_m * 32 + LANE;
  EACH(line, lines) {
    // Each worker's weights have their own rounding error.
    scale_sums(line, exp2(-log_weight(largest[line], largest[line])));
    shared_softmax[line][worker_k * per_k_worker + place] = vec2(largest[line], totals[line]);
    EACH(block, column_blocks) EACH(q, 2) shared_results[line][block][q][worker_k * per_k_worker + place] = four_results(line, block, q);
  }
  barrier();
  for (int index = worker_k; index < lines * column_blocks; index += WORKERS_K) {
    int line = index / column_blocks, block = index % column_blocks;
    float top = shared_softmax[line][place].x, total = 0.0;
    EACH(worker, WORKERS_K) top = max(top, shared_softmax[line][worker * per_k_worker + place].x);
    vec4 sums[2] = vec4[2](vec4(0.0), vec4(0.0));
    EACH(worker, WORKERS_K) {
      vec2 softmax = shared_softmax[line][worker * per_k_worker + place];
      float scale = exp(softmax.x - top);
      total += softmax.y * scale;
      EACH(q, 2) sums[q] += shared_results[line][block][q][worker * per_k_worker + place] * scale;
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
    EACH(which, 2) queries[i][d][which] = a_fragment(upper, lower, which);
  }
  start_sums();
#if PIPELINE_STAGES > 0
  if (begin_key < end_key) prefetch(begin_key);
#endif
  [[dont_unroll]] for (int keys_done = begin_key; keys_done < end_key; keys_done += WORKERS_K * TILE_N) {
    int first_key = keys_done + worker_k * TILE_N;
#if PIPELINE_STAGES > 0
    write_shared(first_key);
    if (first_key + TILE_N < end_key) prefetch(first_key + TILE_N);
#endif
    FragmentC dots[FRAGMENTS_M][key_fragments];
    uvec4 weights[FRAGMENTS_M][key_fragments];
    multiply_by_keys(first_key, dots);
    compute_weights(first_key, dots, weights);
    multiply_by_values(first_key, weights);
  }
  EACH(line, lines) EACH(bit, 2) totals[line] += shuffle_xor(totals[line], 1 << bit);
  store_results();
}
