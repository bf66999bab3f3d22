// Flash attention for cooperative matrices of unknown layout: one pass over the keys with an online softmax, so that
// no score reaches device memory.
//
// Each worker has its own queries, and all share the keys and values through shared memory. The scores of one
// fragment of queries at a time pass through a private area of shared memory, where a few lanes for each query turn
// them into weights. Workers along N compute the same weights, but different columns of the result.
//
// pipeline.glsl has the main loop. Its operands are the keys and the values.

const int keys_per_step = FRAGMENTS_N * FRAGMENT_N, key_fragments = keys_per_step / FRAGMENT_K;
const int head_fragments = CEIL_DIV(HEAD_SIZE, FRAGMENT_K), column_fragments = CEIL_DIV(SIZE_N, WORKERS_N * FRAGMENT_N);
const int head_vectors = head_fragments * FRAGMENT_K / VECTOR_WIDTH, value_vectors = WORKERS_N * column_fragments * FRAGMENT_N / VECTOR_WIDTH;
const int lanes_per_row = WORKER_SIZE / FRAGMENT_M, own_groups = keys_per_step / 4 / lanes_per_row, groups_per_vector = VECTOR_WIDTH / 4;
#define STEPS CEIL_DIV(end_key - begin_key, keys_per_step)
#define PEELS_LAST_STEP false

// ---- Shared memory. An odd pitch avoids bank conflicts. ----

const int head_pitch = head_vectors + 1, value_pitch = value_vectors + 1, values_start = keys_per_step * head_pitch;
const int stage_size = values_start + keys_per_step * value_pitch;
// A lean tile keeps its queries here. Any other only passes them through, before the first keys arrive.
const int queries_start = IS_LEAN == 1 ? PIPELINE_STAGES * stage_size : 0;
const int areas_start = max(PIPELINE_STAGES * stage_size, queries_start + TILE_M * head_pitch);
// A row of a worker's area holds a query's scores. Later it holds the weights, and then copies of the factor by which
// the query's results are rescaled.
const int scales_start = keys_per_step / VECTOR_WIDTH, area_pitch = max(keys_per_step / 4, scales_start + FRAGMENT_N / 4) | 1;
shared uvec4 staged[areas_start + WORKERS_M * WORKERS_N * FRAGMENT_M * area_pitch];

const int a_vectors = keys_per_step * head_vectors, b_vectors = keys_per_step * value_vectors;
uvec4 fetch_a(int step, int vector) {
  return load_key(batch, min(begin_key + step * keys_per_step + quotient(vector, head_vectors), KEYS - 1), remainder(vector, head_vectors));
}
uvec4 fetch_b(int step, int vector) {
  return load_value(batch, begin_key + step * keys_per_step + quotient(vector, value_vectors), remainder(vector, value_vectors));
}
int slot_of_a(int vector) { return vector + quotient(vector, head_vectors); }
int slot_of_b(int vector) { return values_start + vector + quotient(vector, value_vectors); }

#define AREA (areas_start + WORKER * FRAGMENT_M * area_pitch)
#define OWN_LINE (AREA + remainder(LANE, FRAGMENT_M) * area_pitch)
#define PART quotient(LANE, FRAGMENT_M)
int row_of(int fragment) { return first_row + (worker_m * FRAGMENTS_M + fragment) * FRAGMENT_M + remainder(LANE, FRAGMENT_M); }

// ---- One step ----

FragmentC results[FRAGMENTS_M][column_fragments];
float largest[FRAGMENTS_M], totals[FRAGMENTS_M];

#define LOAD_QUERIES(to, i, d) \
  LOAD_A(to, staged, queries_start + (worker_m * FRAGMENTS_M + i) * FRAGMENT_M * head_pitch + d * FRAGMENT_K / VECTOR_WIDTH, head_pitch, true)
#if !IS_LEAN
FragmentA queries[head_fragments][FRAGMENTS_M];
#endif

bool start() {
  if (!locate_tile(WORKER, 1)) return false;
  locate_keys(keys_per_step);
  EACH_IN_STEP(i, CEIL_DIV(TILE_M * head_vectors, WORKGROUP_SIZE)) if (IS_SHARE(TILE_M * head_vectors)) {
    int row = min(first_row + quotient(SHARE, head_vectors), SIZE_M - 1);
    staged[queries_start + slot_of_a(SHARE)] = load_query(batch, row, remainder(SHARE, head_vectors));
  }
#if !IS_LEAN
  barrier();
  EACH(d, head_fragments) EACH(i, FRAGMENTS_M) LOAD_QUERIES(queries[d][i], i, d);
  barrier();
#endif
  EACH(i, FRAGMENTS_M) {
    EACH(j, column_fragments) results[i][j] = ZERO_FRAGMENT;
    largest[i] = -3.40282347e38;
    totals[i] = 0.0;
  }
  return true;
}

// Replaces the dot products in the worker's area by weights and rescaling factors. The online softmax keeps its sums
// relative to the largest score so far, so they are scaled down when a query finds a larger one.
void compute_weights(int step, int i) {
  vec4 scores[own_groups];
  float top = largest[i];
  EACH(g, own_groups) {
    int group = PART * own_groups + g;
    scores[g] = checked_score(batch, min(row_of(i), SIZE_M - 1), (begin_key + step * keys_per_step) / 4 + group, uintBitsToFloat(staged[OWN_LINE + group]));
    EACH(c, 4) top = max(top, scores[g][c]);
  }
  EACH(bit, findMSB(lanes_per_row)) top = max(top, shuffle_xor(top, FRAGMENT_M << bit));
  float scale = exp(largest[i] - top);
  largest[i] = top;
  totals[i] *= scale;
  worker_barrier();
  EACH(v, own_groups / groups_per_vector) {
    uvec4 vector;
    EACH(q, groups_per_vector) {
      vec4 weights = exp(scores[v * groups_per_vector + q] - top);
      totals[i] += (weights.x + weights.y) + (weights.z + weights.w);
      PACK_OPERANDS(vector, q, weights);
    }
    staged[OWN_LINE + PART * (own_groups / groups_per_vector) + v] = vector;
  }
  EACH(q, CEIL_DIV(FRAGMENT_N / 4, lanes_per_row)) {
    int place = q * lanes_per_row + PART;
    if (FRAGMENT_N / 4 % lanes_per_row == 0 || place < FRAGMENT_N / 4) staged[OWN_LINE + scales_start + place] = uvec4(floatBitsToUint(scale));
  }
}

void multiply(int step, int stage) {
  FragmentC dots[FRAGMENTS_M][FRAGMENTS_N];
  EACH(i, FRAGMENTS_M) EACH(j, FRAGMENTS_N) dots[i][j] = ZERO_FRAGMENT;
  EACH_IN_STEP(d, head_fragments) {
#if IS_LEAN
    FragmentA a[FRAGMENTS_M];
    EACH(i, FRAGMENTS_M) LOAD_QUERIES(a[i], i, d);
#define QUERIES a
#else
#define QUERIES queries[d]
#endif
    EACH(j, FRAGMENTS_N) {
      FragmentB keys;
      LOAD_B(keys, staged, stage + j * FRAGMENT_N * head_pitch + d * FRAGMENT_K / VECTOR_WIDTH, head_pitch, true);
      EACH(i, FRAGMENTS_M) MULTIPLY_ADD(QUERIES[i], keys, dots[i][j]);
    }
  }

  FragmentA weights[FRAGMENTS_M][key_fragments];
  EACH(i, FRAGMENTS_M) {
    if (i > 0) worker_barrier();
    EACH(j, FRAGMENTS_N) STORE_C(dots[i][j], staged, AREA + j * FRAGMENT_N / 4, area_pitch);
    worker_barrier();
    compute_weights(step, i);
    worker_barrier();
    EACH(d, key_fragments) LOAD_A(weights[i][d], staged, AREA + d * FRAGMENT_K / VECTOR_WIDTH, area_pitch, true);
    FragmentC scales;
    LOAD_C(scales, staged, AREA + scales_start, area_pitch);
    EACH(j, column_fragments) SCALE(results[i][j], scales);
  }

  EACH(d, key_fragments) EACH(j, column_fragments) {
    FragmentB values;
    int place = (worker_n * column_fragments + j) * (FRAGMENT_N / VECTOR_WIDTH);
    LOAD_B(values, staged, stage + values_start + d * FRAGMENT_K * value_pitch + place, value_pitch, false);
    EACH(i, FRAGMENTS_M) MULTIPLY_ADD(weights[i][d], values, results[i][j]);
  }
}

// The results pass through the worker's area too, as many fragments at a time as it holds. NVIDIA's driver unrolls a
// loop only if those inside it have a fixed length, and it keeps the results in memory if it does not.
void finish() {
  EACH(i, FRAGMENTS_M) {
    EACH(bit, findMSB(lanes_per_row)) totals[i] += shuffle_xor(totals[i], FRAGMENT_M << bit);
    EACH(band, CEIL_DIV(column_fragments, FRAGMENTS_N)) {
      const int vectors_per_fragment = FRAGMENT_N / (4 * STORE_VEC4S);
      int first = band * FRAGMENTS_N, fragments = min(column_fragments - first, FRAGMENTS_N);
      worker_barrier();
      EACH(j, FRAGMENTS_N) if (j < fragments) STORE_C(results[i][first + j], staged, AREA + j * FRAGMENT_N / 4, area_pitch);
      worker_barrier();
      EACH(v, own_groups / STORE_VEC4S) {
        int place = v * lanes_per_row + PART;
        vec4 means[STORE_VEC4S];
        EACH(q, STORE_VEC4S) means[q] = normalised(uintBitsToFloat(staged[OWN_LINE + place * STORE_VEC4S + q]), totals[i]);
        if (place < fragments * vectors_per_fragment) {
          store_if_inside(row_of(i), (worker_n * column_fragments + first) * vectors_per_fragment + place, means);
        }
      }
    }
  }
}
