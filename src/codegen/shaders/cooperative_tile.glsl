// Shared by the matmul templates for cooperative matrices of unknown layout: a worker's part of the result.

FragmentC accumulators[FRAGMENTS_M][FRAGMENTS_N];

int row_of(int fragment) { return (worker_m * FRAGMENTS_M + fragment) * FRAGMENT_M; }
int column_of(int fragment) { return (worker_n * FRAGMENTS_N + fragment) * FRAGMENT_N; }

// Is in cooperative_store.glsl. It passes the accumulators through the template's shared array `staged`, where each
// worker has room for one band: a row of its fragments.
void finish();
const int band_pitch = FRAGMENTS_N * FRAGMENT_N / 4 + 1, band_size = FRAGMENT_M * band_pitch;
const int bands_size = WORKERS_M * WORKERS_N * WORKERS_K * band_size;

// The vectors in a row of a band and in the whole band, and the invocations that store them.
const int width = FRAGMENTS_N * FRAGMENT_N / (4 * STORE_VEC4S), stores = FRAGMENT_M * width, lanes = WORKERS_K * WORKER_SIZE;
const int own_stores = CEIL_DIV(stores, lanes), own_vectors = FRAGMENTS_M * own_stores, own_columns = lanes % width == 0 ? 1 : own_stores;

ivec2 place_of_vector(int index) {
  int vector = remainder(index, own_stores) * lanes + worker_k * WORKER_SIZE + LANE;
  return ivec2(first_row + row_of(quotient(index, own_stores)) + min(quotient(vector, width), FRAGMENT_M - 1),
               quotient(first_column + column_of(0), 4 * STORE_VEC4S) + remainder(vector, width));
}
