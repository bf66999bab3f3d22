// Shared by the attention templates for cooperative matrices of unknown layout: where operands lie in shared memory, and
// the phases of a step that do not depend on the number format.
//
// Each worker has its own queries, and all share the keys and values through shared memory. The scores of one
// fragment of queries at a time pass through a private area of shared memory, where a few lanes for each query turn
// them into weights. Workers along N compute the same weights, but different columns of the result.
//
// pipeline.glsl has the main loop. Its operands are the keys and the values.

// In split float32 an operand has a high and a low part, and a sum a large and a small one.
const int parts = 1 + SPLITS_FLOAT32;
const int keys_per_step = FRAGMENTS_N * FRAGMENT_N, key_fragments = keys_per_step / FRAGMENT_K;
const int head_fragments = CEIL_DIV(HEAD_SIZE, FRAGMENT_K), column_fragments = CEIL_DIV(SIZE_N, WORKERS_N * FRAGMENT_N);
const int head_vectors = head_fragments * FRAGMENT_K / VECTOR_WIDTH, value_vectors = WORKERS_N * column_fragments * FRAGMENT_N / VECTOR_WIDTH;
const int weight_vectors = keys_per_step / VECTOR_WIDTH;
const int lanes_per_row = WORKER_SIZE / FRAGMENT_M, own_groups = keys_per_step / 4 / lanes_per_row, own_vectors = own_groups / 2;
#define STEPS CEIL_DIV(end_key - begin_key, keys_per_step)
#define PEELS_LAST_STEP false

// ---- Shared memory. A line has one part after the other. An odd pitch avoids bank conflicts. ----

const int head_pitch = parts * head_vectors + 1, value_pitch = parts * value_vectors + 1, values_start = keys_per_step * head_pitch;
const int stage_size = values_start + keys_per_step * value_pitch;
// A lean tile keeps its queries here. Any other only passes them through, before the first keys arrive.
const int queries_start = IS_LEAN == 1 ? PIPELINE_STAGES * stage_size : 0, queries_size = TILE_M * head_pitch;
const int areas_start = PIPELINE_STAGES * stage_size + IS_LEAN * queries_size;
// A row of a worker's area holds a query's scores, and later its weights.
const int area_pitch = keys_per_step / 4 | 1;
shared uvec4 staged[max(areas_start + WORKERS_M * WORKERS_N * FRAGMENT_M * area_pitch, queries_size)];
// The factor by which each query's results are rescaled, for each worker.
shared float row_scales[WORKERS_M * WORKERS_N * FRAGMENT_M];

#if SPLITS_FLOAT32
#define LoadedVector mat2x4
void write_vector(int at, int line_vectors, mat2x4 elements) {
  Parts both = split(elements);
  staged[at] = both.high;
  staged[at + line_vectors] = both.low;
}
#define MULTIPLY_PARTS(a, b, sums) { MULTIPLY_ADD(a[1], b[0], sums[1]); MULTIPLY_ADD(a[0], b[0], sums[0]); MULTIPLY_ADD(a[0], b[1], sums[1]); }
// Leaves the whole sum in the first part.
#define JOIN_PARTS(sums) { SCALE_ALL(sums[1], 1.0 / low_scale); ADD(sums[0], sums[1]); }
#define SCALED_QUERY(elements) ((elements) * query_scale)
#define UNSCALED_DOTS(dots) ((dots) * (1.0 / query_scale))
#else
#define LoadedVector uvec4
void write_vector(int at, int line_vectors, uvec4 elements) { staged[at] = elements; }
#define MULTIPLY_PARTS(a, b, sums) MULTIPLY_ADD(a[0], b[0], sums[0])
#define JOIN_PARTS(sums)
#define SCALED_QUERY(elements) elements
#define UNSCALED_DOTS(dots) dots
#endif

const int a_vectors = keys_per_step * head_vectors, b_vectors = keys_per_step * value_vectors;
LoadedVector fetch_a(int step, int vector) {
  return load_key(batch, min(begin_key + step * keys_per_step + quotient(vector, head_vectors), KEYS - 1), remainder(vector, head_vectors));
}
LoadedVector fetch_b(int step, int vector) {
  return load_value(batch, begin_key + step * keys_per_step + quotient(vector, value_vectors), remainder(vector, value_vectors));
}
int slot_of_a(int vector) { return vector + quotient(vector, head_vectors) * (head_pitch - head_vectors); }
int slot_of_b(int vector) { return values_start + vector + quotient(vector, value_vectors) * (value_pitch - value_vectors); }

#define AREA (areas_start + WORKER * FRAGMENT_M * area_pitch)
#define OWN_LINE (AREA + remainder(LANE, FRAGMENT_M) * area_pitch)
#define LANE_IN_ROW quotient(LANE, FRAGMENT_M)
int row_of(int fragment) { return first_row + (worker_m * FRAGMENTS_M + fragment) * FRAGMENT_M + remainder(LANE, FRAGMENT_M); }

// `d` counts fragments along a head or along the keys, and `j` along the columns of the product.
#define ALONG_K(d) (d * FRAGMENT_K / VECTOR_WIDTH)
#define LOAD_QUERIES(to, i, d) EACH(part, parts) \
  LOAD_A(to[part], staged, queries_start + (worker_m * FRAGMENTS_M + i) * FRAGMENT_M * head_pitch + part * head_vectors + ALONG_K(d), head_pitch, true)
#define LOAD_KEYS(to, d, j) EACH(part, parts) \
  LOAD_B(to[part], staged, stage + j * FRAGMENT_N * head_pitch + part * head_vectors + ALONG_K(d), head_pitch, true)
#define LOAD_WEIGHTS(to, d) EACH(part, parts) LOAD_A(to[part], staged, AREA + part * weight_vectors + ALONG_K(d), area_pitch, true)
#define LOAD_VALUES(to, d, j) EACH(part, parts) LOAD_B(to[part], staged, \
  stage + values_start + d * FRAGMENT_K * value_pitch + part * value_vectors + (worker_n * column_fragments + j) * (FRAGMENT_N / VECTOR_WIDTH), value_pitch, false)
#define LOAD_SCALES(to) LOAD_COLUMN(to, row_scales, WORKER * FRAGMENT_M)

// ---- One step ----

FragmentC dots[FRAGMENTS_M][FRAGMENTS_N][parts], results[FRAGMENTS_M][column_fragments];
float largest[FRAGMENTS_M], totals[FRAGMENTS_M];
#if !IS_LEAN
FragmentA queries[head_fragments][FRAGMENTS_M][parts];
#endif

// Returns false if the workgroup has nothing to do.
bool start_tile() {
  if (!locate_tile(WORKER, 1)) return false;
  locate_keys(keys_per_step);
  EACH_IN_STEP(i, CEIL_DIV(TILE_M * head_vectors, WORKGROUP_SIZE)) if (IS_SHARE(TILE_M * head_vectors)) {
    int row = min(first_row + quotient(SHARE, head_vectors), SIZE_M - 1);
    write_vector(queries_start + slot_of_a(SHARE), head_vectors, SCALED_QUERY(load_query(batch, row, remainder(SHARE, head_vectors))));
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

void multiply_by_keys(int stage) {
  EACH(i, FRAGMENTS_M) EACH(j, FRAGMENTS_N) EACH(part, parts) dots[i][j][part] = ZERO_FRAGMENT;
  EACH_IN_STEP(d, head_fragments) {
#if IS_LEAN
    FragmentA a[FRAGMENTS_M][parts];
    EACH(i, FRAGMENTS_M) LOAD_QUERIES(a[i], i, d);
#define QUERIES a
#else
#define QUERIES queries[d]
#endif
    EACH(j, FRAGMENTS_N) {
      FragmentB keys[parts];
      LOAD_KEYS(keys, d, j);
      EACH(i, FRAGMENTS_M) MULTIPLY_PARTS(QUERIES[i], keys, dots[i][j]);
    }
  }
  EACH(i, FRAGMENTS_M) EACH(j, FRAGMENTS_N) JOIN_PARTS(dots[i][j]);
}

// Gives this lane its scores of a fragment of queries, and returns its query's largest score so far. Afterwards the
// worker's area is free for the weights. With DOT_SCALE the scores are the dot products: see attention_weights.glsl.
float compute_scores(int step, int i, out vec4 scores[own_groups]) {
  // The first fragment needs no barrier here, as the one in `write_shared` has just freed the area.
  if (i > 0) worker_barrier();
  EACH(j, FRAGMENTS_N) STORE_C(dots[i][j][0], staged, AREA + j * FRAGMENT_N / 4, area_pitch);
  worker_barrier();
  int first_key = begin_key + step * keys_per_step, first_group = quotient(first_key, 4) + LANE_IN_ROW * own_groups;
  EACH(g, own_groups) {
    scores[g] = UNSCALED_DOTS(uintBitsToFloat(staged[OWN_LINE + LANE_IN_ROW * own_groups + g]));
#ifndef DOT_SCALE
    int group = MAY_PASS_LAST_KEY ? min(first_group + g, CEIL_DIV(KEYS, 4) - 1) : first_group + g;
    scores[g] = score(batch, min(row_of(i), SIZE_M - 1), group, scores[g]);
#endif
  }
  // Only the last step takes this branch, which has neither loads nor matrices in it.
  if (MAY_PASS_LAST_KEY && first_key + keys_per_step > KEYS) EACH(g, own_groups) scores[g] = within_keys((first_group + g) * 4, scores[g]);
  float top = largest[i];
  EACH(g, own_groups) EACH(c, 4) top = max(top, scores[g][c]);
  EACH(bit, LOG2(lanes_per_row)) top = max(top, shuffle_xor(top, FRAGMENT_M << bit));
  worker_barrier();
  return top;
}

void write_weights(int own_vector, LoadedVector weights) { write_vector(OWN_LINE + LANE_IN_ROW * own_vectors + own_vector, weight_vectors, weights); }

// The online softmax keeps its sums relative to the largest score so far, so they are scaled down when a query finds a
// larger one. Only shared memory can bring a query's factor to the lanes that have its results.
void write_scale(float scale) {
  if (LANE < FRAGMENT_M) row_scales[WORKER * FRAGMENT_M + LANE] = scale;
}

// ---- The results ----

// The results pass through the worker's area too, in bands of as many fragments as it holds. NVIDIA's driver unrolls a
// loop only if those inside it have a fixed length, and it keeps the results in memory if it does not.
const int bands = CEIL_DIV(column_fragments, FRAGMENTS_N);
#define SUM_TOTALS(i) EACH(bit, LOG2(lanes_per_row)) totals[i] += shuffle_xor(totals[i], FRAGMENT_M << bit)
#define WRITE_BAND(i, band) { \
  worker_barrier(); \
  EACH(j, FRAGMENTS_N) if (j < column_fragments - band * FRAGMENTS_N) STORE_C(results[i][band * FRAGMENTS_N + j], staged, AREA + j * FRAGMENT_N / 4, area_pitch); \
  worker_barrier(); \
}
