// Shared by the matmul templates for cooperative matrices of unknown layout: a worker's part of the result.

FragmentC accumulators[FRAGMENTS_M][FRAGMENTS_N];

int row_of(int fragment) { return (worker_m * FRAGMENTS_M + fragment) * FRAGMENT_M; }
int column_of(int fragment) { return (worker_n * FRAGMENTS_N + fragment) * FRAGMENT_N; }

// Is in cooperative_store.glsl. It passes the accumulators through the template's shared array `staged`, where each
// worker has room for one band: a row of its fragments.
void finish();
const int band_pitch = FRAGMENTS_N * FRAGMENT_N / 4 + 1, band_size = FRAGMENT_M * band_pitch;
const int bands_size = WORKERS_M * WORKERS_N * WORKERS_K * band_size;
