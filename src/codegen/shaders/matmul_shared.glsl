// A tiled matmul for any matrix unit without a lane layout. With other hooks it is a convolution (implicit GEMM).
//
// A workgroup computes one tile of the result. In each step along K it copies a tile of A and a tile of B to shared
// memory, and prefetches the next two tiles into registers while it multiplies.
//
// Operands move as uvec4 vectors. In a K-major operand a vector's elements are neighbours along K; otherwise they
// are neighbours along M (for A) or N (for B). Besides the macros of tile.glsl, the compiler defines K_STEPS,
// A_IS_K_MAJOR and B_IS_K_MAJOR, and prints these hooks:
//   uvec4 load_a(int batch, int m, int k)    The index along which the vector lies counts vectors, not elements.
//   uvec4 load_b(int batch, int n, int k)    Elements beyond the end of K are zero.

// A tile in shared memory is a list of lines of vectors. One unused vector after each line avoids bank conflicts.
#define LINES(size, is_k_major) ((is_k_major) ? (size) : TILE_K)
#define WIDTH(size, is_k_major) (((is_k_major) ? TILE_K : (size)) / VECTOR_WIDTH)
const int a_lines = LINES(TILE_M, A_IS_K_MAJOR), a_width = WIDTH(TILE_M, A_IS_K_MAJOR);
const int b_lines = LINES(TILE_N, B_IS_K_MAJOR), b_width = WIDTH(TILE_N, B_IS_K_MAJOR);
const int a_start = 0, b_start = a_lines * (a_width + 1);
const int stage_size = b_start + b_lines * (b_width + 1);

// After the K loop, the same shared memory takes the accumulators on their way to the store. It holds one band at a
// time: one row of fragments from every worker.
const int band_rows = WORKERS_M * FRAGMENT_M, band_pitch = TILE_N / 4 + 1;

shared uvec4 staged[max(PIPELINE_STAGES * stage_size, WORKERS_K * band_rows * band_pitch)];

#define FRAGMENT_AT(m_or_n, k, width, is_k_major) \
  ((is_k_major) ? (m_or_n) * ((width) + 1) + (k) / VECTOR_WIDTH : (k) * ((width) + 1) + (m_or_n) / VECTOR_WIDTH)

// ---- From device memory to shared memory ----

uvec4 a_prefetched[CEIL_DIV(a_lines * a_width, WORKGROUP_SIZE)];
uvec4 b_prefetched[CEIL_DIV(b_lines * b_width, WORKGROUP_SIZE)];

// Runs the statement that follows for each vector of the operand's tile that this invocation copies.
#define EACH_COPIED(operand)                                                                      \
  EACH(i, operand##_prefetched.length())                                                          \
  if ((i + 1) * WORKGROUP_SIZE <= operand##_lines * operand##_width ||                            \
      i * WORKGROUP_SIZE + invocation < operand##_lines * operand##_width)
#define LINE(operand) int(uint(i * WORKGROUP_SIZE + invocation) / uint(operand##_width))
#define PLACE(operand) int(uint(i * WORKGROUP_SIZE + invocation) % uint(operand##_width))

// Where a tile reaches beyond the edge of the matrix, it loads the last row or column again. That needs no branch,
// and the results for those rows and columns are never stored.
#define PREFETCH(operand, first, count, is_k_major)                                                             \
  EACH_COPIED(operand) operand##_prefetched[i] = (is_k_major)                                                   \
      ? load_##operand(batch, min(first + LINE(operand), count - 1), step * operand##_width + PLACE(operand))   \
      : load_##operand(batch, min(first / VECTOR_WIDTH + PLACE(operand), (count - 1) / VECTOR_WIDTH), step * TILE_K + LINE(operand))
#define WRITE_SHARED(operand) \
  EACH_COPIED(operand) staged[stage + operand##_start + LINE(operand) * (operand##_width + 1) + PLACE(operand)] = operand##_prefetched[i]

void prefetch(int step) {
  PREFETCH(a, first_row, SIZE_M, A_IS_K_MAJOR);
  PREFETCH(b, first_column, SIZE_N, B_IS_K_MAJOR);
}

void write_shared(int stage) {
  WRITE_SHARED(a);
  WRITE_SHARED(b);
}

int stage_of(int step) { return (step & (PIPELINE_STAGES - 1)) * stage_size; }

// ---- The multiplication ----

FragmentC accumulators[FRAGMENTS_M][FRAGMENTS_N];

int row_of(int fragment) { return (fragment * WORKERS_M + worker_m) * FRAGMENT_M; }
int column_of(int fragment) { return (fragment * WORKERS_N + worker_n) * FRAGMENT_N; }

void multiply(int stage) {
  EACH(d, FRAGMENTS_K) {
    int first_k = (worker_k * FRAGMENTS_K + d) * FRAGMENT_K;
    FragmentA a[FRAGMENTS_M];
    EACH(i, FRAGMENTS_M) {
      int at = stage + a_start + FRAGMENT_AT(row_of(i), first_k, a_width, A_IS_K_MAJOR);
      LOAD_FRAGMENT(a[i], at, a_width + 1, A_IS_K_MAJOR);
    }
    EACH(j, FRAGMENTS_N) {
      int at = stage + b_start + FRAGMENT_AT(column_of(j), first_k, b_width, B_IS_K_MAJOR);
      FragmentB b;
      LOAD_FRAGMENT(b, at, b_width + 1, !B_IS_K_MAJOR);
      EACH(i, FRAGMENTS_M) MULTIPLY_ADD(a[i], b, accumulators[i][j]);
    }
  }
}

// Adds up the partial sums that the workers along K have put into shared memory for one band, and stores the totals.
void store_band(int band) {
  const int width = TILE_N / (4 * STORE_VEC4S);
  for (int vector = invocation; vector < band_rows * width; vector += WORKGROUP_SIZE) {
    int line = int(uint(vector) / uint(width)), place = int(uint(vector) % uint(width));
    Acc4 total[STORE_VEC4S];
    EACH(q, STORE_VEC4S) {
      total[q] = Acc4(0);
      EACH(worker, WORKERS_K) {
        total[q] += ACC4_FROM_BITS(staged[(worker * band_rows + line) * band_pitch + place * STORE_VEC4S + q]);
      }
    }
    store_if_inside(first_row + band * band_rows + line, first_column / (4 * STORE_VEC4S) + place, total);
  }
}

void main() {
  if (!locate_tile(WORKER, SIZE_N)) return;
  EACH(i, FRAGMENTS_M) EACH(j, FRAGMENTS_N) accumulators[i][j] = ZERO_FRAGMENT;
  prefetch(0);
  write_shared(0);
  barrier();
  [[dont_unroll]] for (int step = 0; step < K_STEPS; ++step) {
    if (step + 1 < K_STEPS) prefetch(step + 1);
    multiply(stage_of(step));
    if (PIPELINE_STAGES == 1) barrier();
    if (step + 1 < K_STEPS) write_shared(stage_of(step + 1));
    barrier();
  }

  EACH(i, FRAGMENTS_M) {
    if (i > 0) barrier();
    EACH(j, FRAGMENTS_N) {
      int at = (worker_k * band_rows + worker_m * FRAGMENT_M) * band_pitch + column_of(j) / 4;
      STORE_FRAGMENT(accumulators[i][j], at, band_pitch);
    }
    barrier();
    store_band(i);
  }
}
