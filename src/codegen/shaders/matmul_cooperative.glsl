// A tiled matmul for cooperative matrices of unknown layout. With other hooks it is a convolution (implicit GEMM).
//
// A passes through shared memory, and so does B unless STREAMS_B is set. B_IS_IN_BLOCKS is then true, and each worker
// loads its fragments straight from device memory. In place of `load_b`, the compiler then prints:
//   PACKED_B                                                     the array that holds the blocks
//   int start_of_b(int batch, int n_fragment, int k_fragment)    the index of a fragment's first vector there
//
// cooperative_tile.glsl comes before this. After it, cooperative_store.glsl has the stores, and pipeline.glsl the main loop.

#define STEPS K_STEPS
#define BEFORE_LAST_STEP before_last_step

// A tile in shared memory is a list of lines of vectors. One unused vector after each line avoids bank conflicts.
#define LINES(size, is_k_major) ((is_k_major) ? (size) : TILE_K)
#define WIDTH(size, is_k_major) (((is_k_major) ? TILE_K : (size)) / VECTOR_WIDTH)
const int a_lines = LINES(TILE_M, A_IS_K_MAJOR), a_width = WIDTH(TILE_M, A_IS_K_MAJOR), a_vectors = a_lines * a_width;
const int b_lines = STREAMS_B == 1 ? 0 : LINES(TILE_N, B_IS_K_MAJOR), b_width = WIDTH(TILE_N, B_IS_K_MAJOR), b_vectors = b_lines * b_width;
const int a_start = 0, b_start = a_lines * (a_width + 1), stage_size = b_start + b_lines * (b_width + 1);

shared uvec4 staged[max(PIPELINE_STAGES * stage_size, bands_size)];

// ---- From device memory to shared memory ----

// Neighbouring invocations copy a run of vectors that are neighbours in device memory: a whole line, or one row of a
// block. Eight invocations write at a time. If they have several runs, they take lines as far apart as a run is long,
// which avoids bank conflicts.
const int a_run = a_width, b_run = B_IS_IN_BLOCKS ? FRAGMENT_K / VECTOR_WIDTH : b_width;
int spread(int line, int run) { return run == 2 || run == 4 ? (line & ~7) + remainder(line, 8 / run) * run + quotient(line & 7, 8 / run) : line; }
#define LINE(x) spread(x##_run == x##_width ? quotient(vector, x##_run) : remainder(quotient(vector, x##_run), x##_lines), x##_run)
#define PLACE(x) (remainder(vector, x##_run) + (x##_run == x##_width ? 0 : quotient(vector, x##_run * x##_lines) * x##_run))

// Where a tile reaches beyond the edge of the matrix, it loads the last row or column again. That needs no branch,
// and the results for those rows and columns are never stored.
#define FETCH(x, first, count, is_k_major)                                                        \
  ((is_k_major) ? load_##x(batch, min(first + LINE(x), count - 1), step * x##_width + PLACE(x))   \
                : load_##x(batch, min(first / VECTOR_WIDTH + PLACE(x), (count - 1) / VECTOR_WIDTH), step * TILE_K + LINE(x)))
#define SLOT(x) (x##_start + LINE(x) * (x##_width + 1) + PLACE(x))

uvec4 fetch_a(int step, int vector) { return FETCH(a, first_row, SIZE_M, A_IS_K_MAJOR); }
#if STREAMS_B
uvec4 fetch_b(int step, int vector) { return uvec4(0u); }
#elif UNPACKS_B
ivec2 b_place(int step, int vector) { return ivec2(min(first_column + LINE(b), SIZE_N - 1), step * b_width + PLACE(b)); }
#else
uvec4 fetch_b(int step, int vector) { return FETCH(b, first_column, SIZE_N, B_IS_K_MAJOR); }
#endif
int slot_of_a(int vector) { return SLOT(a); }
int slot_of_b(int vector) { return SLOT(b); }

// ---- The multiplication ----

#define FRAGMENT_AT(x, m_or_n, k, is_k_major) \
  (x##_start + ((is_k_major) ? (m_or_n) * (x##_width + 1) + quotient(k, VECTOR_WIDTH) : (k) * (x##_width + 1) + quotient(m_or_n, VECTOR_WIDTH)))
#define STREAM_B(to, step, d, j)                                                                                   \
  LOAD_B(to, PACKED_B, start_of_b(batch, quotient(first_column + column_of(j), FRAGMENT_N),                        \
                                  ((step) * WORKERS_K + worker_k) * FRAGMENTS_K + d), FRAGMENT_K / VECTOR_WIDTH, true)

// As soon as a prefetched fragment of B has been used, the load of the next step's into the same registers starts.
#define PREFETCHES_B (STREAMS_B && !IS_LEAN)
#if PREFETCHES_B
FragmentB b_fragments[FRAGMENTS_K][FRAGMENTS_N];
#endif

bool start() {
  if (!locate_tile(WORKER, SIZE_N)) return false;
  EACH(i, FRAGMENTS_M) EACH(j, FRAGMENTS_N) accumulators[i][j] = ZERO_FRAGMENT;
#if PREFETCHES_B
  EACH(d, FRAGMENTS_K) EACH(j, FRAGMENTS_N) STREAM_B(b_fragments[d][j], 0, d, j);
#endif
  before_first_step();
  return true;
}

void multiply(int step, int stage) {
  EACH_IN_STEP(d, FRAGMENTS_K) {
    int first_k = (worker_k * FRAGMENTS_K + d) * FRAGMENT_K;
    FragmentA a[FRAGMENTS_M];
    EACH(i, FRAGMENTS_M) LOAD_A(a[i], staged, stage + FRAGMENT_AT(a, row_of(i), first_k, A_IS_K_MAJOR), a_width + 1, A_IS_K_MAJOR);
    EACH(j, FRAGMENTS_N) {
#if PREFETCHES_B
      EACH(i, FRAGMENTS_M) MULTIPLY_ADD(a[i], b_fragments[d][j], accumulators[i][j]);
      STREAM_B(b_fragments[d][j], min(step + 1, STEPS - 1), d, j);
#else
      FragmentB b;
#if STREAMS_B
      STREAM_B(b, step, d, j);
#else
      LOAD_B(b, staged, stage + FRAGMENT_AT(b, column_of(j), first_k, B_IS_K_MAJOR), b_width + 1, B_IS_K_MAJOR);
#endif
      EACH(i, FRAGMENTS_M) MULTIPLY_ADD(a[i], b, accumulators[i][j]);
#endif
    }
  }
}
