// A tiled matmul for a matrix unit with a known lane layout. B is packed in the order of its fragments, so each lane
// loads its part straight from device memory into registers. The accumulators are stored straight from registers.
//
// With PIPELINE_STAGES at 2, the workers share the tile of A through shared memory. With 0, each worker loads its own
// part of A, and the K loop has no barrier. A layout with OPERANDS_THROUGH_SHARED needs 2, and each worker then also
// passes its fragments of B through a private area of shared memory.
//
// The tile is counted in blocks of 2 x 2 instructions: 16 rows, 32 columns, and four vectors along K. The macros and
// hooks are those of tile.glsl, except for these:
//   load_b    `line` counts the B_FRAGMENTS fragments of one instruction along N, and `k` is 32 * fragment + lane.
//             With UNPACKS_B, it loads a worker's whole step, and `k` is 32 * (step * WORKERS_K + worker_k) + lane.
//   void prologue()    computes A, if the kernel has a prologue; it runs while the first loads of B are in flight

// The fragments of one instruction that a worker has along N and K, and the vectors in one row of the tile of A.
const int n_fragments = FRAGMENTS_N * 2, k_fragments = FRAGMENTS_K * 2, k_vectors = TILE_K / VECTOR_WIDTH;

#if OPERANDS_THROUGH_SHARED
// A lies in shared memory row by row. One unused vector after each row avoids bank conflicts.
const int staged_pitch = k_vectors + 1, stage_size = TILE_M * staged_pitch;
const int b_pitch = 3, b_size = WORKGROUP_SIZE / 2 * b_pitch;
#else
// A lies in shared memory in blocks of two fragments, each in the order of its 32 lanes. Four unused vectors after
// each block avoid bank conflicts.
const int staged_pitch = 68, stage_size = (TILE_M / 16) * (k_vectors / 4) * staged_pitch, b_size = 0;
#endif
const int accumulators_size = FRAGMENTS_M * 2 * n_fragments * WORKGROUP_SIZE;
shared uvec4 staged[max(max(PIPELINE_STAGES * stage_size + b_size, WORKERS_K > 1 ? accumulators_size : 0), 1)];

FragmentC accumulators[FRAGMENTS_M][n_fragments];

uvec4 a_at(int row, int k_vector) { return load_a(batch, min(first_row + row, SIZE_M - 1), k_vector); }

// A fragment beyond the end of N is replaced by the last one, since the results for its columns are never stored.
int b_line(int j) { return min(first_column / 16 + worker_n * n_fragments + j, B_FRAGMENTS - 1); }

#if UNPACKS_B
// A lane takes consecutive vectors along K for the blocks of its step, so one wide load brings all their weights.
const int run = FRAGMENTS_K;
LoadedB b_loaded[n_fragments], b_next[n_fragments];
// With the mask, the driver sees that the lane's part of an address is the same in every step.
#define B_AT(step, j) batch, b_line(j), ((step) * WORKERS_K + worker_k) << 5 | LANE & 31
#else
const int run = 1;
uvec4 b_words[k_fragments][n_fragments];
uvec4 b_at(int step, int d, int j) { return load_b(batch, b_line(j), ((step * WORKERS_K + worker_k) * k_fragments + d) * 32 + LANE); }
#endif

#if PIPELINE_STAGES == 0
uvec4 a_words[FRAGMENTS_K][FRAGMENTS_M][2];

void load_own_a(int step, int d, int i) {
  EACH(r, 2) a_words[d][i][r] = a_at((worker_m * FRAGMENTS_M + i) * 16 + r * 8 + QUAD,
                                     step * k_vectors + worker_k * FRAGMENTS_K * 4 + (d / run * 4 + LANE_IN_QUAD) * run + d % run);
}
#else
// An invocation copies pairs of vectors: the same place in two rows that are 8 apart, as a lane of a fragment has them.
const int pairs = TILE_M / 2 * k_vectors;
uvec4 prefetched[CEIL_DIV(pairs, WORKGROUP_SIZE)][2];
#define EACH_COPIED EACH(i, prefetched.length()) if ((i + 1) * WORKGROUP_SIZE <= pairs || i * WORKGROUP_SIZE + invocation < pairs)
#define LINE int(uint(i * WORKGROUP_SIZE + invocation) / uint(k_vectors))
#define PLACE int(uint(i * WORKGROUP_SIZE + invocation) % uint(k_vectors))
#define COPIED_ROW ((LINE >> 3) * 16 + r * 8 + (LINE & 7))

void prefetch(int step) {
  EACH_COPIED EACH(r, 2) prefetched[i][r] = a_at(COPIED_ROW, step * k_vectors + PLACE);
}

void write_shared(int step) {
#if OPERANDS_THROUGH_SHARED
  EACH_COPIED EACH(r, 2) staged[(step & 1) * stage_size + COPIED_ROW * staged_pitch + PLACE] = prefetched[i][r];
#else
  EACH_COPIED EACH(which, 2) {
    int block = (LINE >> 3) * (k_vectors / 4) + quotient(PLACE, 4 * run) * run + remainder(PLACE, run);
    int lane = (LINE & 7) * 4 + (quotient(PLACE, run) & 3);
    staged[(step & 1) * stage_size + block * staged_pitch + which * 32 + lane] = a_fragment(prefetched[i][0], prefetched[i][1], which);
  }
#endif
}
#endif

FragmentB b_fragment(uvec4 words) {
#if OPERANDS_THROUGH_SHARED
  int first = PIPELINE_STAGES * stage_size + WORKER * 16 * b_pitch;
  worker_barrier();
  staged[first + (LANE & 15) * b_pitch + (LANE >> 4)] = words;
  worker_barrier();
  FragmentB fragment;
  LOAD_B(fragment, staged, first, b_pitch);
  return fragment;
#else
  return words;
#endif
}

// Multiplies one step along K. As soon as a register's operand has been used, the load of the next step's operand
// into that register starts, so prefetching needs no extra registers.
void multiply(int step, bool has_next) {
#if UNPACKS_B
  if (has_next) EACH(j, n_fragments) b_next[j] = load_b(B_AT(step + 1, j));
#endif
  EACH(d, k_fragments) {
    FragmentA a[FRAGMENTS_M];
    EACH(i, FRAGMENTS_M) {
#if PIPELINE_STAGES == 0
      a[i] = a_fragment(a_words[d / 2][i][0], a_words[d / 2][i][1], d & 1);
      if (has_next && (d & 1) == 1) load_own_a(step + 1, d / 2, i);
#elif OPERANDS_THROUGH_SHARED
      int row = (worker_m * FRAGMENTS_M + i) * 16, place = (worker_k * k_fragments + d) * 2;
      LOAD_A(a[i], staged, (step & 1) * stage_size + row * staged_pitch + place, staged_pitch);
#else
      int block = (worker_m * FRAGMENTS_M + i) * (k_vectors / 4) + worker_k * FRAGMENTS_K + d / 2;
      a[i] = staged[(step & 1) * stage_size + block * staged_pitch + (d & 1) * 32 + LANE];
#endif
    }
    EACH(j, n_fragments) {
#if UNPACKS_B
      FragmentB b = b_fragment(unpack_b(b_loaded[j], B_AT(step, j), d));
      EACH(i, FRAGMENTS_M) multiply_add(a[i], b, accumulators[i][j]);
#else
      FragmentB b = b_fragment(b_words[d][j]);
      EACH(i, FRAGMENTS_M) multiply_add(a[i], b, accumulators[i][j]);
      if (has_next) b_words[d][j] = b_at(step + 1, d, j);
#endif
    }
  }
#if UNPACKS_B
  if (has_next) b_loaded = b_next;
#endif
}

// The columns of B were permuted when it was packed. As a result, the accumulators that one lane has in a row of
// STORE_VEC4S neighbouring fragments are consecutive columns of the result, and one store writes them all.
const int stores_per_row = n_fragments / STORE_VEC4S;

// A lane has two rows of each fragment, so `line` counts from 0 to 2 * FRAGMENTS_M - 1.
int row_of(int line) { return first_row + worker_m * FRAGMENTS_M * 16 + line * 8 + QUAD; }
int column_vector_of(int vector) { return first_column / (4 * STORE_VEC4S) + (worker_n * stores_per_row + vector) * 4 + LANE_IN_QUAD; }

void store_accumulators() {
#if WORKERS_K == 1
  // NVIDIA's driver keeps a cooperative matrix in memory, ten times slower, if a divergent branch reads it. So the
  // accumulators are copied to plain vectors before any branch.
  Acc4 totals[FRAGMENTS_M * 2][stores_per_row][STORE_VEC4S];
  EACH(line, FRAGMENTS_M * 2) EACH(j, n_fragments) totals[line][j / STORE_VEC4S][j % STORE_VEC4S] = accumulator_row(accumulators[line / 2][j], line & 1);
  // A bounds check for each row would stop the driver from issuing the epilogue's loads together. Rows beyond the edge
  // have computed a copy of the last row instead, so they can safely store the same values to that row again.
  EACH(vector, stores_per_row) {
    int column_vector = column_vector_of(vector);
    if (SIZE_N % TILE_N != 0 && column_vector * 4 * STORE_VEC4S >= SIZE_N) break;
    EACH(line, FRAGMENTS_M * 2) epilogue(batch, min(row_of(line), SIZE_M - 1), column_vector, totals[line][vector]);
    EACH(line, FRAGMENTS_M * 2) store(batch, min(row_of(line), SIZE_M - 1), column_vector, totals[line][vector]);
  }
#else
  // Each worker along K has partial sums for the same elements. All write theirs to shared memory, and then each
  // adds up and stores a share of the elements.
  const int per_k_worker = WORKGROUP_SIZE / WORKERS_K, stores = FRAGMENTS_M * 2 * stores_per_row;
  int place = (worker_m * WORKERS_N + worker_n) * 32 + LANE;
  if (PIPELINE_STAGES > 0) barrier();
  EACH(line, FRAGMENTS_M * 2) EACH(j, n_fragments) {
    staged[(line * n_fragments + j) * WORKGROUP_SIZE + worker_k * per_k_worker + place] = ACC4_TO_BITS(accumulator_row(accumulators[line / 2][j], line & 1));
  }
  barrier();
  EACH(iteration, CEIL_DIV(stores, WORKERS_K)) {
    int index = iteration * WORKERS_K + worker_k;
    if (stores % WORKERS_K != 0 && index >= stores) break;
    Acc4 total[STORE_VEC4S];
    EACH(q, STORE_VEC4S) {
      total[q] = Acc4(0);
      EACH(worker, WORKERS_K) total[q] += ACC4_FROM_BITS(staged[(index * STORE_VEC4S + q) * WORKGROUP_SIZE + worker * per_k_worker + place]);
    }
    int line = int(uint(index) / uint(stores_per_row)), vector = int(uint(index) % uint(stores_per_row));
    store_if_inside(row_of(line), column_vector_of(vector), total);
  }
#endif
}

void main() {
  if (!locate_tile(WORKER, SIZE_N)) return;
  EACH(i, FRAGMENTS_M) EACH(j, n_fragments) accumulators[i][j] = ZERO_FRAGMENT;
#if UNPACKS_B
  EACH(j, n_fragments) b_loaded[j] = load_b(B_AT(0, j));
#else
  EACH(d, k_fragments) EACH(j, n_fragments) b_words[d][j] = b_at(0, d, j);
#endif
  prologue();
#if PIPELINE_STAGES == 0
  EACH(d, FRAGMENTS_K) EACH(i, FRAGMENTS_M) load_own_a(0, d, i);
  [[dont_unroll]] for (int step = 0; step < K_STEPS - 1; ++step) multiply(step, true);
#else
  prefetch(0);
  write_shared(0);
  barrier();
  [[dont_unroll]] for (int step = 0; step < K_STEPS - 1; ++step) {
    prefetch(step + 1);
    multiply(step, true);
    write_shared(step + 1);
    barrier();
  }
#endif
  multiply(K_STEPS - 1, false);
  store_accumulators();
}
