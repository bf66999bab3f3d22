// Attention in one pass over the keys, with a running softmax, so that no score reaches memory. A workgroup
// has a tile of queries; the columns of its tile are keys. Scores go through shared memory, where a team of
// invocations turns each row into weights.
//
// The generator supplies the upper-case names, and these hooks. Each load gives zeros beyond the last element.
//   uvec4 load_query(int batch, int row, int depth_vector)
//   uvec4 load_key(int batch, int key, int depth_vector)
//   uvec4 load_value(int batch, int key, int column_vector)
//   vec4 score(int batch, int row, int key_quad, vec4 products)    minus infinity beyond the last key
//   vec4 mean_of(vec4 sums, float total)    zeros for a row that is to have them
//   void finish(int batch, int row, int column_vector, inout vec4 sums[STORE_QUADS])    the epilogue, and then
//   void store(int batch, int row, int column_vector, vec4 sums[STORE_QUADS])

const int depth_vectors = CEIL_DIV(DEPTH, FRAGMENT_DEPTH) * FRAGMENT_DEPTH / VECTOR;
const int band_columns = WORKER_COLUMNS * FRAGMENT_COLUMNS, bands = CEIL_DIV(COLUMNS, band_columns);
const int value_vectors = bands * band_columns / VECTOR, key_vectors = TILE_COLUMNS / VECTOR;
const int team = INVOCATIONS / TILE_ROWS, own_vectors = CEIL_DIV(key_vectors, team), quads = VECTOR / 4;

// Values take the place of keys, and weights that of scores. Each line ends in a spare vector.
const int depth_pitch = depth_vectors + 1, value_pitch = value_vectors + 1, score_pitch = TILE_COLUMNS / 4 + 1;
const int scale_pitch = FRAGMENT_COLUMNS / 4;
const int keys_start = TILE_ROWS * depth_pitch, scores_start = keys_start + TILE_COLUMNS * max(depth_pitch, value_pitch);
const int scales_start = scores_start + TILE_ROWS * score_pitch;
shared uvec4 staged[scales_start + TILE_ROWS * scale_pitch];
shared float of_members[INVOCATIONS];

// All of an invocation's loads are in flight together.
#define STAGE(start, lines, vectors, staged_line, element) {                                                \
    uvec4 fetched[CEIL_DIV(lines * vectors, INVOCATIONS)];                                                  \
    EACH(pass, 2) EACH(i, fetched.length()) {                                                               \
      uint at = uint(i * INVOCATIONS + invocation);                                                         \
      int line = min(int(at / uint(vectors)), lines - 1), place = int(at % uint(vectors));                  \
      if (pass == 0) fetched[i] = element;                                                                  \
      else if (at < uint(lines * vectors)) staged[start + (staged_line) * (vectors + 1) + place] = fetched[i]; \
    }                                                                                                       \
  }

// Where a worker is one invocation, neighbours must find their keys in neighbouring lines, or banks conflict.
const int key_stride = COOPERATIVE == 1 ? 1 : TILE_COLUMNS / 4;
int line_of_key(int key) { return COOPERATIVE == 1 ? key : (key & 3) * key_stride + (key >> 2); }

int own_row, member;
float largest = -3.40282347e38, total = 0.0;
vec4 scores[own_vectors][quads];
Sums results[bands];

int line_of_worker(int pitch) { return worker_row * FRAGMENT_ROWS * pitch; }
int column_of(int fragment) { return (fragment * WORKER_COLUMNS + worker_column) * FRAGMENT_COLUMNS; }

void multiply_by_keys() {
  Sums products[COLUMN_FRAGMENTS];
  EACH(j, COLUMN_FRAGMENTS) products[j] = Sums(0.0);
  for (int at = 0; at < depth_vectors; at += FRAGMENT_DEPTH / VECTOR) {
    Left left;
    LOAD_FRAGMENT(left, line_of_worker(depth_pitch) + at, depth_pitch, true);
    EACH(j, COLUMN_FRAGMENTS) {
      Right right;
      LOAD_FRAGMENT(right, keys_start + line_of_key(column_of(j)) * depth_pitch + at, key_stride * depth_pitch, false);
      MULTIPLY_ADD(left, right, products[j]);
    }
  }
  EACH(j, COLUMN_FRAGMENTS) STORE_FRAGMENT(products[j], scores_start + line_of_worker(score_pitch) + column_of(j) / 4, score_pitch);
}

#define EACH_OWN EACH(i, own_vectors) if (member + i * team < key_vectors)

void take_scores(int first_key) {
  float own_largest = largest;
  EACH_OWN EACH(q, quads) {
    int quad = (member + i * team) * quads + q;
    vec4 products = uintBitsToFloat(staged[scores_start + own_row * score_pitch + quad]);
    scores[i][q] = score(batch, min(first_row + own_row, ROWS - 1), first_key / 4 + quad, products);
    EACH(c, 4) own_largest = max(own_largest, scores[i][q][c]);
  }
  of_members[invocation] = own_largest;
}

void put_weights() {
  float before = largest;
  EACH(other, team) largest = max(largest, of_members[own_row * team + other]);
  float scale = exp(before - largest);
  total *= scale;
  if (member == 0) EACH(q, scale_pitch) staged[scales_start + own_row * scale_pitch + q] = uvec4(floatBitsToUint(scale));
  EACH_OWN {
    uvec4 vector;
    EACH(q, quads) {
      vec4 weights = exp(scores[i][q] - largest);
      total += dot(weights, vec4(1.0));
#if VECTOR == 4
      vector = floatBitsToUint(weights);
#else
      EACH(pair, 2) vector[q * 2 + pair] = pack_halves(vec2(weights[pair * 2], weights[pair * 2 + 1]));
#endif
    }
    staged[scores_start + own_row * score_pitch + member + i * team] = vector;
  }
}

void multiply_by_values() {
  Sums scales;
  LOAD_FRAGMENT(scales, scales_start + line_of_worker(scale_pitch), scale_pitch, true);
  EACH(band, bands) SCALE(results[band], scales);
  for (int key = 0; key < TILE_COLUMNS; key += FRAGMENT_DEPTH) {
    Left left;
    LOAD_FRAGMENT(left, scores_start + line_of_worker(score_pitch) + key / VECTOR, score_pitch, true);
    EACH(band, bands) {
      Right right;
      LOAD_FRAGMENT(right, keys_start + key * value_pitch + column_of(band) / VECTOR, value_pitch, true);
      MULTIPLY_ADD(left, right, results[band]);
    }
  }
}

void store_results() {
  of_members[invocation] = total;
  barrier();
  total = 0.0;
  EACH(other, team) total += of_members[own_row * team + other];
  EACH(band, bands) {
    STORE_FRAGMENT(results[band], scores_start + line_of_worker(score_pitch) + column_of(0) / 4, score_pitch);
    barrier();
    const int width = band_columns / (4 * STORE_QUADS);
    for (int place = member; place < width; place += team) {
      vec4 means[STORE_QUADS];
      EACH(q, STORE_QUADS) means[q] = mean_of(uintBitsToFloat(staged[scores_start + own_row * score_pitch + place * STORE_QUADS + q]), total);
      finish_and_store(first_row + own_row, band * width + place, means);
    }
    barrier();
  }
}

void main() {
  if (!find_place(WORKER, 1)) return;
  own_row = invocation / team;
  member = invocation % team;
  EACH(band, bands) results[band] = Sums(0.0);
  STAGE(0, TILE_ROWS, depth_vectors, line, load_query(batch, min(first_row + line, ROWS - 1), place))
  [[dont_unroll]] for (int first_key = 0; first_key < KEYS; first_key += TILE_COLUMNS) {
    STAGE(keys_start, TILE_COLUMNS, depth_vectors, line_of_key(line), load_key(batch, min(first_key + line, KEYS - 1), place))
    barrier();
    multiply_by_keys();
    barrier();
    STAGE(keys_start, TILE_COLUMNS, value_vectors, line, load_value(batch, first_key + line, place))
    take_scores(first_key);
    barrier();
    put_weights();
    barrier();
    multiply_by_values();
    barrier();
  }
  store_results();
}
