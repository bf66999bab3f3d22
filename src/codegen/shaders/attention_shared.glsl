// Flash attention for any matrix unit without a lane layout: one pass over the keys with an online softmax, so that
// no score reaches device memory.
//
// A workgroup has TILE_M queries, and takes TILE_N keys in each iteration. The scores go through shared memory, where
// several invocations for each query turn them into weights. SIZE_N is the width of a value.
//
// Besides the macros of tile.glsl, the compiler defines HEAD_SIZE and KEYS, and prints these hooks. Each load gives
// zeros beyond the last element.
//   uvec4 load_query(int batch, int row, int head_vector)
//   uvec4 load_key(int batch, int key, int head_vector)
//   uvec4 load_value(int batch, int key, int column_vector)
//   vec4 score(int batch, int row, int first_key_over_4, vec4 dots)    gives minus infinity beyond the last key
//   vec4 normalised(vec4 sums, float total)    divides by the total of the weights, or gives zeros for a masked row

const int head_vectors = CEIL_DIV(HEAD_SIZE, FRAGMENT_K) * FRAGMENT_K / VECTOR_WIDTH;
// The columns of the result are taken in bands, each of which has one fragment from every worker along N.
const int band_columns = WORKERS_N * FRAGMENT_N, bands = CEIL_DIV(SIZE_N, band_columns);
const int value_vectors = bands * band_columns / VECTOR_WIDTH, key_vectors = TILE_N / VECTOR_WIDTH;
const int invocations_per_row = WORKGROUP_SIZE / TILE_M, own_vectors = CEIL_DIV(key_vectors, invocations_per_row);
const int vec4s_per_vector = VECTOR_WIDTH / 4;

// Shared memory holds the queries, the keys, the scores and the rescaling factors. The values later overwrite the
// keys, and the weights overwrite the scores. One unused vector after each line avoids bank conflicts.
const int head_pitch = head_vectors + 1, value_pitch = value_vectors + 1, score_pitch = TILE_N / 4 + 1;
const int scale_pitch = FRAGMENT_N / 4;
const int keys_start = TILE_M * head_pitch, scores_start = keys_start + TILE_N * max(head_pitch, value_pitch);
const int scales_start = scores_start + TILE_M * score_pitch;
shared uvec4 staged[scales_start + TILE_M * scale_pitch];
shared float row_partials[WORKGROUP_SIZE];

// Copies a tile to shared memory. The first pass only loads and the second only writes, so that all the loads of an
// invocation are in flight together.
#define COPY_TO_SHARED(start, lines, vectors, staged_line, element) {                                       \
    uvec4 fetched[CEIL_DIV(lines * vectors, WORKGROUP_SIZE)];                                               \
    EACH(pass, 2) EACH(i, fetched.length()) {                                                               \
      uint at = uint(i * WORKGROUP_SIZE + invocation);                                                      \
      int line = min(int(at / uint(vectors)), lines - 1), place = int(at % uint(vectors));                  \
      if (pass == 0) fetched[i] = element;                                                                  \
      else if (at < uint(lines * vectors)) staged[start + (staged_line) * (vectors + 1) + place] = fetched[i]; \
    }                                                                                                       \
  }

// Where a worker is a single invocation, each has four consecutive keys. The keys are then interleaved in shared
// memory, so that neighbouring invocations read neighbouring lines and cause no bank conflicts.
const int key_stride = WORKER_SIZE > 1 ? 1 : TILE_N / 4;
int line_of_key(int key) { return WORKER_SIZE > 1 ? key : (key & 3) * key_stride + (key >> 2); }

int own_row, index_in_row;
float largest = -3.40282347e38, total = 0.0;
vec4 scores[own_vectors][vec4s_per_vector];
FragmentC results[bands];

int line_of_worker(int pitch) { return worker_m * FRAGMENT_M * pitch; }
int column_of(int fragment) { return (fragment * WORKERS_N + worker_n) * FRAGMENT_N; }

void multiply_by_keys() {
  FragmentC dots[FRAGMENTS_N];
  EACH(j, FRAGMENTS_N) dots[j] = ZERO_FRAGMENT;
  for (int at = 0; at < head_vectors; at += FRAGMENT_K / VECTOR_WIDTH) {
    FragmentA a;
    LOAD_FRAGMENT(a, line_of_worker(head_pitch) + at, head_pitch, true);
    EACH(j, FRAGMENTS_N) {
      FragmentB b;
      LOAD_FRAGMENT(b, keys_start + line_of_key(column_of(j)) * head_pitch + at, key_stride * head_pitch, false);
      MULTIPLY_ADD(a, b, dots[j]);
    }
  }
  EACH(j, FRAGMENTS_N) STORE_FRAGMENT(dots[j], scores_start + line_of_worker(score_pitch) + column_of(j) / 4, score_pitch);
}

#define EACH_OWN_VECTOR EACH(i, own_vectors) if (index_in_row + i * invocations_per_row < key_vectors)

void compute_scores(int first_key) {
  float own_largest = largest;
  EACH_OWN_VECTOR EACH(q, vec4s_per_vector) {
    int group = (index_in_row + i * invocations_per_row) * vec4s_per_vector + q;
    vec4 dots = uintBitsToFloat(staged[scores_start + own_row * score_pitch + group]);
    scores[i][q] = score(batch, min(first_row + own_row, SIZE_M - 1), first_key / 4 + group, dots);
    EACH(c, 4) own_largest = max(own_largest, scores[i][q][c]);
  }
  row_partials[invocation] = own_largest;
}

void write_weights() {
  float before = largest;
  EACH(other, invocations_per_row) largest = max(largest, row_partials[own_row * invocations_per_row + other]);
  float scale = exp(before - largest);
  total *= scale;
  if (index_in_row == 0) EACH(q, scale_pitch) staged[scales_start + own_row * scale_pitch + q] = uvec4(floatBitsToUint(scale));
  EACH_OWN_VECTOR {
    uvec4 vector;
    EACH(q, vec4s_per_vector) {
      vec4 weights = exp(scores[i][q] - largest);
      total += dot(weights, vec4(1.0));
      PACK_OPERANDS(vector, q, weights);
    }
    staged[scores_start + own_row * score_pitch + index_in_row + i * invocations_per_row] = vector;
  }
}

void multiply_by_values() {
  FragmentC scales;
  LOAD_FRAGMENT(scales, scales_start + line_of_worker(scale_pitch), scale_pitch, true);
  EACH(band, bands) SCALE(results[band], scales);
  for (int key = 0; key < TILE_N; key += FRAGMENT_K) {
    FragmentA a;
    LOAD_FRAGMENT(a, scores_start + line_of_worker(score_pitch) + key / VECTOR_WIDTH, score_pitch, true);
    EACH(band, bands) {
      FragmentB b;
      LOAD_FRAGMENT(b, keys_start + key * value_pitch + column_of(band) / VECTOR_WIDTH, value_pitch, true);
      MULTIPLY_ADD(a, b, results[band]);
    }
  }
}

void store_results() {
  row_partials[invocation] = total;
  barrier();
  total = 0.0;
  EACH(other, invocations_per_row) total += row_partials[own_row * invocations_per_row + other];
  EACH(band, bands) {
    STORE_FRAGMENT(results[band], scores_start + line_of_worker(score_pitch) + column_of(0) / 4, score_pitch);
    barrier();
    const int width = band_columns / (4 * STORE_VEC4S);
    for (int place = index_in_row; place < width; place += invocations_per_row) {
      vec4 means[STORE_VEC4S];
      EACH(q, STORE_VEC4S) means[q] = normalised(uintBitsToFloat(staged[scores_start + own_row * score_pitch + place * STORE_VEC4S + q]), total);
      store_if_inside(first_row + own_row, band * width + place, means);
    }
    barrier();
  }
}

void main() {
  if (!locate_tile(WORKER, 1)) return;
  own_row = invocation / invocations_per_row;
  index_in_row = invocation % invocations_per_row;
  EACH(band, bands) results[band] = ZERO_FRAGMENT;
  COPY_TO_SHARED(0, TILE_M, head_vectors, line, load_query(batch, min(first_row + line, SIZE_M - 1), place))
  [[dont_unroll]] for (int first_key = 0; first_key < KEYS; first_key += TILE_N) {
    COPY_TO_SHARED(keys_start, TILE_N, head_vectors, line_of_key(line), load_key(batch, min(first_key + line, KEYS - 1), place))
    barrier();
    multiply_by_keys();
    barrier();
    COPY_TO_SHARED(keys_start, TILE_N, value_vectors, line, load_value(batch, first_key + line, place))
    compute_scores(first_key);
    barrier();
    write_weights();
    barrier();
    multiply_by_values();
    barrier();
  }
  store_results();
}
