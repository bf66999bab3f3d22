// Shared by the tiled templates: finds the workgroup's tile of the result, and each worker's part of that tile.
//
// The compiler defines these macros for every tiled template:
//   BATCHES, SIZE_M, SIZE_N                  the size of the result
//   FRAGMENT_M, FRAGMENT_N, FRAGMENT_K       the matrix unit's fragment
//   FRAGMENTS_M, FRAGMENTS_N, FRAGMENTS_K    how many fragments each worker has along each axis
//   WORKERS_M, WORKERS_N, WORKERS_K          how many workers the workgroup has along each axis
//   WORKGROUP_SIZE, WORKER_SIZE              the invocations in a workgroup, and in one worker
//   PIPELINE_STAGES, IS_LEAN                 as `Tile::stages` and `Tile::is_lean`
//   VECTOR_WIDTH                             how many operand elements a uvec4 holds
//   STORE_VEC4S                              how many groups of four columns one store writes: 1 or 2
//
// It also prints three hooks. `column_vector` counts columns in units of 4 * STORE_VEC4S. The first hook loads
// EPILOGUE_WORDS words, of which EPILOGUE_ROW_WORDS differ from row to row.
//   LoadedForEpilogue load_for_epilogue(int batch, int row, int column_vector)
//   void epilogue(LoadedForEpilogue loaded, int batch, int row, int column_vector, inout Acc4 values[STORE_VEC4S])
//   void store(int batch, int row, int column_vector, Acc4 values[STORE_VEC4S])
//
// A matmul also gets K_STEPS, A_IS_K_MAJOR and B_IS_K_MAJOR, and these hooks. In a K-major operand a vector's elements
// are neighbours along K; otherwise it covers neighbouring rows of A or columns of B. Each index counts what one
// vector covers along its axis. Elements beyond the end of K are zero.
//   uvec4 load_a(int batch, int m, int k)
//   uvec4 load_b(int batch, int n, int k)
// If UNPACKS_B is defined, B is K-major, and `load_b` gives its quantised weights as a LoadedB, which a second hook
// turns into operand vectors:
//   uvec4 unpack_b(LoadedB loaded, int batch, int n, int k, int vector)
// If SCALED_BLOCK is defined, both operands are K-major integers with a scale for each so many elements along K. Two
// hooks give the scale of block `k`, or 0 beyond the end of K, and two more do so for B:
//   LoadedScale_a load_scale_a(int batch, int m, int k)
//   float unpack_scale_a(LoadedScale_a loaded, int batch, int m, int k)
//
// Attention gets HEAD_SIZE, KEYS, MAY_PASS_LAST_KEY (false if the keys fill whole steps), and these hooks. Its SIZE_N is
// the width of a value, and PADDED_COLUMNS that width in whole fragments. Each load gives zeros beyond the last element.
//   uvec4 load_query(int batch, int row, int head_vector)
//   uvec4 load_key(int batch, int key, int head_vector)
//   uvec4 load_value(int batch, int key, int column_vector)
//   vec4 score(int batch, int row, int first_key_over_4, vec4 dots)    the first of the four keys must exist.
//       For one that does not, the score is minus infinity, or follows from its dot product and its position alone.
//   vec4 normalised(vec4 sums, float total)    divides by the total of the weights, or gives zeros for a masked row

#define TILE_M (WORKERS_M * FRAGMENT_M * FRAGMENTS_M)
#define TILE_N (WORKERS_N * FRAGMENT_N * FRAGMENTS_N)
#define TILE_K (WORKERS_K * FRAGMENT_K * FRAGMENTS_K)
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))

// Of a power of two up to 64. glslang does not fold findMSB, and NVIDIA's driver does not unroll a loop that it bounds.
#define LOG2(x) (int((x) > 1) + int((x) > 2) + int((x) > 4) + int((x) > 8) + int((x) > 16) + int((x) > 32))

// A loop within one step. Unrolling lets the driver load operands early, which takes registers.
#if IS_LEAN
#define EACH_IN_STEP(i, count) [[dont_unroll]] for (int i = 0; i < (count); ++i)
#else
#define EACH_IN_STEP EACH
#endif

// Shares `count` things among the workgroup's invocations, and runs the statement that follows for those of this
// invocation. SHARE is the number of the thing, and `i` counts this invocation's things.
#define SHARE (i * WORKGROUP_SIZE + invocation)
#define IS_SHARE(count) ((i + 1) * WORKGROUP_SIZE <= (count) || SHARE < (count))
#define EACH_SHARE(count) EACH(i, CEIL_DIV(count, WORKGROUP_SIZE)) if (IS_SHARE(count))

// Unsigned division takes fewer instructions.
int quotient(int a, int b) { return int(uint(a) / uint(b)); }
int remainder(int a, int b) { return int(uint(a) % uint(b)); }

int invocation, batch, first_row, first_column, worker_m, worker_n, worker_k;

// Sets the variables above. Returns false for a workgroup beyond the last tile, which must then do nothing.
bool locate_tile(int worker, int columns) {
  uint group = uint(group_number()), across = uint(CEIL_DIV(columns, TILE_N)), down = uint(CEIL_DIV(SIZE_M, TILE_M));
  batch = int(group / across / down);
  first_row = int(group / across % down) * TILE_M;
  first_column = int(group % across) * TILE_N;
  // Neighbouring invocations that split a row of A exchange values, so they must be neighbouring lanes.
#if SPLITS_FLOAT32
  invocation = worker * WORKER_SIZE + LANE;
#else
  invocation = int(gl_LocalInvocationIndex);
#endif
  worker_n = remainder(worker, WORKERS_N);
  worker_m = remainder(quotient(worker, WORKERS_N), WORKERS_M);
  worker_k = remainder(quotient(worker, WORKERS_N * WORKERS_M), WORKERS_K);
  return batch < BATCHES;
}

// Only split_matmul.glsl has anything to do between the sums and the epilogue.
#if !SPLITS_FLOAT32
#define finish_sums(index, row, column_vector, values)
#endif

void store_if_inside(int row, int column_vector, Acc4 values[STORE_VEC4S]) {
  if (row >= SIZE_M || column_vector * 4 * STORE_VEC4S >= SIZE_N) return;
  epilogue(load_for_epilogue(batch, row, column_vector), batch, row, column_vector, values);
  store(batch, row, column_vector, values);
}
