// Shared by the tiled templates: finds the workgroup's tile of the result, and each worker's part of that tile.
//
// The compiler defines these macros for every tiled template:
//   BATCHES, SIZE_M, SIZE_N                  the size of the result
//   FRAGMENT_M, FRAGMENT_N, FRAGMENT_K       the matrix unit's fragment
//   FRAGMENTS_M, FRAGMENTS_N, FRAGMENTS_K    how many fragments each worker has along each axis
//   WORKERS_M, WORKERS_N, WORKERS_K          how many workers the workgroup has along each axis
//   WORKGROUP_SIZE, WORKER_SIZE              the invocations in a workgroup, and in one worker
//   PIPELINE_STAGES                          as `Tile::stages`
//   VECTOR_WIDTH                             how many operand elements a uvec4 holds
//   STORE_VEC4S                              how many groups of four columns one store writes: 1 or 2
//
// It also prints two hooks. `column_vector` counts columns in units of 4 * STORE_VEC4S.
//   void epilogue(int batch, int row, int column_vector, inout Acc4 values[STORE_VEC4S])
//   void store(int batch, int row, int column_vector, Acc4 values[STORE_VEC4S])

#define TILE_M (WORKERS_M * FRAGMENT_M * FRAGMENTS_M)
#define TILE_N (WORKERS_N * FRAGMENT_N * FRAGMENTS_N)
#define TILE_K (WORKERS_K * FRAGMENT_K * FRAGMENTS_K)
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))

int invocation, batch, first_row, first_column, worker_m, worker_n, worker_k;

// Sets the variables above. Returns false for a workgroup beyond the last tile, which must then do nothing.
bool locate_tile(int worker, int columns) {
  uint group = uint(group_number()), across = uint(CEIL_DIV(columns, TILE_N)), down = uint(CEIL_DIV(SIZE_M, TILE_M));
  batch = int(group / across / down);
  first_row = int(group / across % down) * TILE_M;
  first_column = int(group % across) * TILE_N;
  invocation = int(gl_LocalInvocationIndex);
  worker_n = int(uint(worker) % uint(WORKERS_N));
  worker_m = int(uint(worker) / uint(WORKERS_N) % uint(WORKERS_M));
  worker_k = int(uint(worker) / uint(WORKERS_N * WORKERS_M) % uint(WORKERS_K));
  return batch < BATCHES;
}

void store_if_inside(int row, int column_vector, Acc4 values[STORE_VEC4S]) {
  if (row >= SIZE_M || column_vector * 4 * STORE_VEC4S >= SIZE_N) return;
  epilogue(batch, row, column_vector, values);
  store(batch, row, column_vector, values);
}
