// Flash attention for a per-invocation unit: one pass over the keys with an online softmax, so that no score reaches
// device memory.
//
// A workgroup has TILE_M queries, and takes TILE_N keys at a time. An invocation computes the scores of FRAGMENTS_M
// queries and FRAGMENTS_N keys, and then a share of those queries' columns. Both matmuls go in steps of FRAGMENTS_K
// vectors, so shared memory holds only a part of a head or of the weights. With PIPELINE_STAGES at 0, only the weights
// pass through it.
//
// The macros and hooks are those of tile.glsl, except that `load_value` gives four columns whatever their type.

const int rows = FRAGMENTS_M, key_groups = FRAGMENTS_N / 4, column_groups = CEIL_DIV(SIZE_N, 4 * WORKERS_N);
const int head_steps = CEIL_DIV(HEAD_SIZE, TILE_K), key_steps = TILE_N / TILE_K, own_weight_vectors = FRAGMENTS_N / VECTOR_WIDTH;

// The first part of shared memory holds queries or weights, and the second keys or values.
const int a_pitch = TILE_M + PADDING(FRAGMENTS_K), b_start = FRAGMENTS_K * a_pitch;
const int key_pitch = TILE_N + PADDING(FRAGMENTS_K), value_pitch = column_groups * WORKERS_N;
shared uvec4 staged[max(b_start + PIPELINE_STAGES * FRAGMENTS_K * max(key_pitch, 4 * value_pitch), CEIL_DIV(rows, 4) * WORKGROUP_SIZE)];
// Each query's largest score so far, as an integer that has the same order.
shared int largest_scores[TILE_M];

int ordered(int bits) { return bits ^ (bits >> 31 & 0x7fffffff); }
int line_of(int r) { return r * WORKERS_M + worker_m; }

// ---- Operands ----

uvec4 query_at(int line, int vector) { return load_query(batch, min(first_row + line, SIZE_M - 1), vector); }
uvec4 key_at(int key, int vector) { return load_key(batch, min(key, KEYS - 1), vector); }

// One word for each of four columns. A word holds that column of as many consecutive keys as fit.
uvec4 values_at(int first_key, int word, int group) {
#if VECTOR_WIDTH == 4
  return load_value(batch, first_key + word, group);
#else
  uvec2 even = load_value(batch, first_key + 2 * word, group), odd = load_value(batch, first_key + 2 * word + 1, group);
  return uvec4((even & 0xffffu) | (odd << 16), (even >> 16) | (odd & 0xffff0000u)).xzyw;
#endif
}

// Loads this invocation's share of `count` vectors, and then runs `use` on each as `fetched`. A lean tile takes them
// one by one. Any other has all its loads in flight together.
#define FOR_FETCHED(count, vector, use) {                                                             \
    const int together = IS_LEAN == 1 ? 1 : CEIL_DIV(count, WORKGROUP_SIZE);                          \
    EACH_IN_STEP(first, CEIL_DIV(count, together * WORKGROUP_SIZE)) {                                 \
      uvec4 loaded[together];                                                                         \
      EACH(pass, 2) EACH(j, together) {                                                               \
        int i = first + j;                                                                            \
        if (!IS_SHARE(count)) continue;                                                               \
        if (pass == 0) loaded[j] = vector;                                                            \
        else { uvec4 fetched = loaded[j]; use; }                                                      \
      }                                                                                               \
    }                                                                                                 \
  }
#define LINE quotient(SHARE, FRAGMENTS_K)
#define PLACE remainder(SHARE, FRAGMENTS_K)

#if PIPELINE_STAGES == 0
#define STAGE(at)
#define QUERY query_at(line_of(r), step * FRAGMENTS_K + d)
#define KEY key_at(first_key + worker_n * FRAGMENTS_N + c, step * FRAGMENTS_K + d)
#define VALUE values_at(first_key + step * TILE_K, d * 4 + c % 4, c / 4 * WORKERS_N + worker_n)
#else
#define STAGE(at) staged[at] = fetched
#define QUERY staged[d * a_pitch + line_of(r)]
#define KEY staged[b_start + d * key_pitch + c * WORKERS_N + worker_n]
#define VALUE staged[b_start + (d * 4 + c % 4) * value_pitch + c / 4 * WORKERS_N + worker_n]
#endif

// ---- One tile of keys ----

vec4 scores[rows][key_groups], results[rows][column_groups];
uvec4 weights[rows][own_weight_vectors];
float largest[rows], totals[rows];

void multiply_by_keys(int first_key) {
  EACH(r, rows) EACH(g, key_groups) scores[r][g] = vec4(0.0);
  [[dont_unroll]] for (int step = 0; step < head_steps; ++step) {
#if PIPELINE_STAGES > 0 || HAS_PARTIAL_SUMS
    if (PIPELINE_STAGES > 0) barrier();
    FOR_FETCHED(TILE_M * FRAGMENTS_K, query_at(LINE, step * FRAGMENTS_K + PLACE), note_operand(0, fetched); STAGE(PLACE * a_pitch + LINE))
    // The keys lie in the order in which neighbouring invocations read them.
    FOR_FETCHED(TILE_N * FRAGMENTS_K,
                key_at(first_key + remainder(LINE, WORKERS_N) * FRAGMENTS_N + quotient(LINE, WORKERS_N), step * FRAGMENTS_K + PLACE),
                note_operand(1, fetched); STAGE(b_start + PLACE * key_pitch + LINE))
    if (PIPELINE_STAGES > 0) barrier();
#endif
    MULTIPLY_STEP(scores, rows, key_groups, QUERY, true, KEY, true)
  }
}

// The online softmax keeps its sums relative to the largest score so far, so they are scaled down when a query finds a
// larger one.
void compute_weights(int first_key) {
  EACH(r, rows) {
    float top = largest[r];
    EACH(g, key_groups) {
      check_for_overflow(scores[r][g]);
      scores[r][g] = checked_score(batch, min(first_row + line_of(r), SIZE_M - 1), first_key / 4 + worker_n * key_groups + g, scores[r][g]);
      EACH(c, 4) top = max(top, scores[r][g][c]);
    }
    if (top > largest[r]) atomicMax(largest_scores[line_of(r)], ordered(floatBitsToInt(top)));
  }
  barrier();
  EACH(r, rows) {
    float top = intBitsToFloat(ordered(largest_scores[line_of(r)])), scale = exp(largest[r] - top);
    largest[r] = top;
    totals[r] *= scale;
    EACH(g, column_groups) results[r][g] *= scale;
    EACH(g, key_groups) {
      vec4 powers = exp(scores[r][g] - top);
      totals[r] += (powers.x + powers.y) + (powers.z + powers.w);
      PACK_OPERANDS(weights[r][g * 4 / VECTOR_WIDTH], g % (VECTOR_WIDTH / 4), powers);
    }
  }
}

void multiply_by_values(int first_key) {
  [[dont_unroll]] for (int step = 0; step < key_steps; ++step) {
    if (step > 0) barrier();
    EACH(v, own_weight_vectors) {
      int vector = worker_n * own_weight_vectors + v;
      if (quotient(vector, FRAGMENTS_K) == step) EACH(r, rows) staged[remainder(vector, FRAGMENTS_K) * a_pitch + line_of(r)] = weights[r][v];
    }
#if PIPELINE_STAGES > 0
    FOR_FETCHED(FRAGMENTS_K * 4 * value_pitch, values_at(first_key + step * TILE_K, quotient(SHARE, value_pitch), remainder(SHARE, value_pitch)),
                STAGE(b_start + SHARE))
#endif
    barrier();
    MULTIPLY_STEP(results, rows, column_groups, staged[d * a_pitch + line_of(r)], true, VALUE, false)
  }
}

// Each invocation has added up only its own weights, so those of a query first exchange their totals.
void store_results() {
  barrier();
  EACH(four, CEIL_DIV(rows, 4)) {
    vec4 own;
    EACH(r, 4) own[r] = totals[min(four * 4 + r, rows - 1)];
    staged[four * WORKGROUP_SIZE + invocation] = floatBitsToUint(own);
  }
  barrier();
  EACH(four, CEIL_DIV(rows, 4)) {
    vec4 sums = vec4(0.0);
    EACH_IN_STEP(other, WORKERS_N) sums += uintBitsToFloat(staged[four * WORKGROUP_SIZE + worker_m * WORKERS_N + other]);
    EACH(r, 4) if (four * 4 + r < rows) totals[min(four * 4 + r, rows - 1)] = sums[r];
  }
  EACH(r, rows) EACH(g, column_groups) {
    // Masked rows and NaN scores make the total NaN or zero too, and are no overflow.
    if (totals[r] > 0.0) { check_for_overflow(results[r][g]); }
    store_if_inside(first_row + line_of(r), g * WORKERS_N + worker_n, vec4[1](normalised(results[r][g], totals[r])));
  }
  check_for_underflow();
}

void main() {
  if (!locate_tile(int(gl_LocalInvocationIndex), 1)) return;
  locate_keys(TILE_N);
  const float lowest = -3.40282347e38;
  EACH_SHARE(TILE_M) largest_scores[SHARE] = ordered(floatBitsToInt(lowest));
  EACH(r, rows) {
    EACH(g, column_groups) results[r][g] = vec4(0.0);
    largest[r] = lowest;
    totals[r] = 0.0;
  }
  barrier();
  [[dont_unroll]] for (int first_key = begin_key; first_key < end_key; first_key += TILE_N) {
    multiply_by_keys(first_key);
    compute_weights(first_key);
    multiply_by_values(first_key);
  }
  store_results();
}
