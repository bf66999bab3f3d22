// Flash attention for a float16 matrix unit with a known lane layout. Scores and weights stay in registers, since the
// accumulators of the first matmul lie in the same lanes as the A operand of the second.
//
// The tile is counted in blocks of 16 queries and 32 keys. With PIPELINE_STAGES at 2, each worker has its own queries,
// and all share the keys and values through shared memory. With 0, the workers have the same queries and different
// keys, and merge their results at the end.
//
// The macros and hooks are those of tile.glsl, except that a value is loaded four columns at a time:
//   uvec2 load_value(int batch, int key, int first_column_over_4)

const int head_blocks = CEIL_DIV(HEAD_SIZE, 32), column_blocks = CEIL_DIV(SIZE_N, 32), key_fragments = FRAGMENTS_N * 2;
// A lane has two rows of each fragment, so it works on this many queries.
const int lines = FRAGMENTS_M * 2;

uvec4 queries[FRAGMENTS_M][head_blocks][2];
FragmentC results[FRAGMENTS_M][column_blocks][2];
float largest[lines], totals[lines];

int row_of(int line) { return first_row + worker_m * FRAGMENTS_M * 16 + line * 8 + QUAD; }

// Keys and values are loaded in pairs of B fragments. A pair covers 16 keys, and 32 elements of each key or value.
const int key_pairs = key_fragments * head_blocks, value_pairs = key_fragments * column_blocks;

// The keys are permuted within a fragment, so that the four scores which a lane gets belong to four consecutive keys.
uvec4[2] load_key_pair(int first_key, int pair) {
  int key = first_key + pair / head_blocks * 16 + (QUAD >> 1) * 4 + (QUAD & 1), vector = pair % head_blocks * 4 + LANE_IN_QUAD;
  return uvec4[2](load_key(batch, min(key, KEYS - 1), vector), load_key(batch, min(key + 2, KEYS - 1), vector));
}

uvec4 key_fragment(uvec4 keys[2], int which) { return which == 0 ? uvec4(keys[0].xy, keys[1].xy) : uvec4(keys[0].zw, keys[1].zw); }

// A lane loads four columns from each of its four values. value_fragment then transposes that 4x4 block.
uvec2[4] load_value_pair(int first_key, int pair) {
  uvec2 values[4];
  EACH(key, 4) values[key] = load_value(batch, first_key + pair / column_blocks * 16 + LANE_IN_QUAD * 4 + key, pair % column_blocks * 8 + QUAD);
  return values;
}

uvec4 value_fragment(uvec2 values[4], int which) {
  uvec2 even = uvec2(values[0][which], values[2][which]), odd = uvec2(values[1][which], values[3][which]);
  return uvec4((even & 0xffffu) | (odd << 16), (even >> 16) | (odd & 0xffff0000u));
}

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
#define PAIR (i * WORKERS_M + worker_m)
#define EACH_COPIED(pairs) EACH(i, CEIL_DIV(pairs, WORKERS_M)) if ((i + 1) * WORKERS_M <= pairs || PAIR < pairs)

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

// The online softmax keeps its sums relative to the largest score so far. When a query finds a larger score, this
// scales that query's sums down to match.
void rescale(int line, float new_largest) {
  float scale = exp(largest[line] - new_largest);
  largest[line] = new_largest;
  totals[line] *= scale;
  EACH(block, column_blocks) EACH(f, 2) scale_row(results[line / 2][block][f], line & 1, scale);
}

void compute_weights(int first_key, FragmentC dots[FRAGMENTS_M][key_fragments], out uvec4 weights[FRAGMENTS_M][key_fragments]) {
  EACH(line, lines) {
    vec4 scores[key_fragments];
    float top = largest[line];
    EACH(j, key_fragments) {
      scores[j] = score(batch, min(row_of(line), SIZE_M - 1), first_key / 4 + j * 4 + LANE_IN_QUAD, accumulator_row(dots[line / 2][j], line & 1));
      EACH(c, 4) top = max(top, scores[j][c]);
    }
    EACH(bit, 2) top = max(top, shuffle_xor(top, 1 << bit));
    rescale(line, top);
    EACH(j, key_fragments) {
      vec4 powers = exp(scores[j] - top);
      totals[line] += (powers.x + powers.y) + (powers.z + powers.w);
      weights[line / 2][j][line & 1] = pack_halves(powers.xy);
      weights[line / 2][j][(line & 1) + 2] = pack_halves(powers.zw);
    }
  }
}

void multiply_by_values(int first_key, uvec4 weights[FRAGMENTS_M][key_fragments]) {
  EACH(j, key_fragments) EACH(block, column_blocks) EACH(which, 2) {
    uvec4 b = VALUE_FRAGMENT(j * column_blocks + block, which);
    EACH(i, FRAGMENTS_M) multiply_add(weights[i][j], b, results[i][block][which]);
  }
}

// A lane has eight consecutive columns in each block of 32. This returns the first four of them, or the last four.
vec4 four_results(int line, int block, int which) {
  vec4 first = accumulator_row(results[line / 2][block][0], line & 1), second = accumulator_row(results[line / 2][block][1], line & 1);
  return vec4(first[which], first[which + 2], second[which], second[which + 2]);
}

void store_block(int line, int block, vec4 sums[2], float total) {
  EACH(vector, 2 / STORE_VEC4S) {
    vec4 means[STORE_VEC4S];
    EACH(q, STORE_VEC4S) means[q] = normalised(sums[vector + q], total);
    store_if_inside(row_of(line), (block * 4 + LANE_IN_QUAD) * (2 / STORE_VEC4S) + vector, means);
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
  EACH(i, FRAGMENTS_M) {
    EACH(d, head_blocks) {
      uvec4 upper = load_query(batch, min(row_of(i * 2), SIZE_M - 1), d * 4 + LANE_IN_QUAD);
      uvec4 lower = load_query(batch, min(row_of(i * 2 + 1), SIZE_M - 1), d * 4 + LANE_IN_QUAD);
      EACH(which, 2) queries[i][d][which] = a_fragment(upper, lower, which);
    }
    EACH(block, column_blocks) EACH(f, 2) results[i][block][f] = ZERO_FRAGMENT;
  }
  EACH(line, lines) {
    largest[line] = -3.40282347e38;
    totals[line] = 0.0;
  }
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
