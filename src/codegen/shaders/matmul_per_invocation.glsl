// A tiled matmul for a per-invocation unit. With other hooks it is a convolution (implicit GEMM).
//
// Each invocation computes FRAGMENTS_M rows by FRAGMENTS_N columns, and stores them straight from its registers. With
// PIPELINE_STAGES at 0 it loads its own operands too, which suits GPUs whose shared memory is only their cache.
//
// A vector that is not K-major holds one word of each of four rows or columns. pipeline.glsl has the main loop.

#define STEPS K_STEPS
const int k_vectors = WORKERS_K * FRAGMENTS_K, groups = FRAGMENTS_N / 4, stores_per_row = groups / STORE_VEC4S;

// ---- Which rows and columns an invocation has ----

// A line is a row or a column of a K-major operand, and four of them otherwise. Lines are dealt out to the workers in
// runs: a run of B is as wide as a store. This returns the line that is number `index` of `worker`.
int line_of(int index, int worker, int workers, int run) {
  return (quotient(index, run) * workers + worker) * run + remainder(index, run);
}
const int a_span = A_IS_K_MAJOR ? 1 : 4, a_lines = TILE_M / a_span, a_workers = WORKERS_M, a_run = 1;
const int b_span = B_IS_K_MAJOR ? 1 : 4, b_lines = TILE_N / b_span, b_workers = WORKERS_N, b_run = 4 * STORE_VEC4S / b_span;

// Where a tile reaches beyond the edge of the matrix, it loads the last line again. That needs no branch, and the
// results for those lines are never stored. `k` counts the operand's vectors within the step.
uvec4 a_at(int step, int index, int worker, int k) {
  int line = min(quotient(first_row, a_span) + line_of(index, worker, a_workers, a_run), quotient(SIZE_M - 1, a_span));
  return load_a(batch, line, step * k_vectors * a_span + k);
}
ivec2 place_in_b(int step, int index, int worker, int k) {
  int line = min(quotient(first_column, b_span) + line_of(index, worker, b_workers, b_run), quotient(SIZE_N - 1, b_span));
  return ivec2(line, step * k_vectors * b_span + k);
}
#if !UNPACKS_B
uvec4 b_at(int step, int index, int worker, int k) {
  ivec2 place = place_in_b(step, index, worker, k);
  return load_b(batch, place.x, place.y);
}
#endif

// ---- From device memory to shared memory ----

// In shared memory the lines are ordered by their index and then by worker, so that neighbouring invocations read
// neighbouring vectors.
const int a_pitch = a_lines + (A_IS_K_MAJOR ? PADDING(k_vectors) : 0), a_start = 0;
const int b_pitch = b_lines + (B_IS_K_MAJOR ? PADDING(k_vectors) : 0), b_start = k_vectors * a_span * a_pitch;
const int stage_size = b_start + k_vectors * b_span * b_pitch;
shared uvec4 staged[max(max(PIPELINE_STAGES * stage_size, WORKERS_K > 1 ? FRAGMENTS_M * groups * WORKGROUP_SIZE : 0), 1)];

// Without stages nothing is copied, but the check of partial sums still looks at each operand once.
const int copies = PIPELINE_STAGES > 0 || HAS_PARTIAL_SUMS == 1 ? 1 : 0;
const int a_vectors = copies * TILE_M * k_vectors, b_vectors = copies * TILE_N * k_vectors;

// Neighbouring invocations copy vectors that are neighbours in device memory.
#define COPIED_LINE(x) (x##_span == 1 ? quotient(vector, k_vectors) : remainder(vector, x##_lines))
#define COPIED_K(x) (x##_span == 1 ? remainder(vector, k_vectors) : quotient(vector, x##_lines))
#define COPIED(x) step, quotient(COPIED_LINE(x), x##_workers), remainder(COPIED_LINE(x), x##_workers), COPIED_K(x)
#define SLOT(x) (x##_start + COPIED_K(x) * x##_pitch + COPIED_LINE(x))
uvec4 fetch_a(int step, int vector) { return a_at(COPIED(a)); }
#if UNPACKS_B
ivec2 b_place(int step, int vector) { return place_in_b(COPIED(b)); }
#else
uvec4 fetch_b(int step, int vector) { return b_at(COPIED(b)); }
#endif
int slot_of_a(int vector) { return SLOT(a); }
int slot_of_b(int vector) { return SLOT(b); }

// ---- The multiplication ----

Acc4 totals[FRAGMENTS_M][groups];

bool start() {
  EACH(r, FRAGMENTS_M) EACH(g, groups) totals[r][g] = Acc4(0);
  return locate_tile(int(gl_LocalInvocationIndex), SIZE_N);
}

#define OWN_K(x, i) ((worker_k * FRAGMENTS_K + d) * x##_span + i % x##_span)
#if PIPELINE_STAGES == 0
#define OWN_VECTOR(x, i, worker) x##_at(step, i / x##_span, worker, OWN_K(x, i))
#else
#define OWN_VECTOR(x, i, worker) staged[stage + x##_start + OWN_K(x, i) * x##_pitch + i / x##_span * x##_workers + worker]
#endif

void multiply(int step, int stage) {
  MULTIPLY_STEP(totals, FRAGMENTS_M, groups, OWN_VECTOR(a, r, worker_m), A_IS_K_MAJOR, OWN_VECTOR(b, c, worker_n), B_IS_K_MAJOR)
}

// ---- The stores ----

int row_of(int r) { return first_row + line_of(r, worker_m, WORKERS_M, a_span); }
int column_vector_of(int vector) { return quotient(first_column, 4 * STORE_VEC4S) + vector * WORKERS_N + worker_n; }

void finish() {
  EACH(r, FRAGMENTS_M) EACH(g, groups) { check_for_overflow(totals[r][g]); }
  check_for_underflow();
#if WORKERS_K == 1 && IS_LEAN
  // Registers cannot be indexed in a loop. So each iteration stores the first totals, and then moves the others up.
  [[dont_unroll]] for (int index = 0; index < FRAGMENTS_M * stores_per_row; ++index) {
    Acc4 values[STORE_VEC4S];
    EACH(q, STORE_VEC4S) values[q] = totals[0][q];
    store_if_inside(row_of(quotient(index, stores_per_row)), column_vector_of(remainder(index, stores_per_row)), values);
    EACH(to, FRAGMENTS_M * groups - STORE_VEC4S) totals[to / groups][to % groups] = totals[(to + STORE_VEC4S) / groups][(to + STORE_VEC4S) % groups];
  }
#elif WORKERS_K == 1
  EACH(vector, stores_per_row) {
    int column_vector = column_vector_of(vector);
    if (SIZE_N % TILE_N != 0 && column_vector * 4 * STORE_VEC4S >= SIZE_N) break;
    // The epilogues of all rows come before their stores, so that their loads are in flight together.
    Acc4 values[FRAGMENTS_M][STORE_VEC4S];
    EACH(r, FRAGMENTS_M) {
      EACH(q, STORE_VEC4S) values[r][q] = totals[r][vector * STORE_VEC4S + q];
      int row = min(row_of(r), SIZE_M - 1);
      epilogue(load_for_epilogue(batch, row, column_vector), batch, row, column_vector, values[r]);
    }
    EACH(r, FRAGMENTS_M) if (row_of(r) < SIZE_M) store(batch, row_of(r), column_vector, values[r]);
  }
#else
  // Each worker along K has partial sums for the same elements. All write theirs to shared memory, and then each
  // adds up and stores a share of the elements.
  const int per_k_worker = WORKERS_M * WORKERS_N, stores = FRAGMENTS_M * stores_per_row;
  barrier();
  EACH(r, FRAGMENTS_M) EACH(g, groups) staged[(r * groups + g) * WORKGROUP_SIZE + invocation] = ACC4_TO_BITS(totals[r][g]);
  barrier();
  for (int index = worker_k; index < stores; index += WORKERS_K) {
    Acc4 total[STORE_VEC4S];
    EACH(q, STORE_VEC4S) {
      total[q] = Acc4(0);
      EACH_IN_STEP(worker, WORKERS_K) {
        total[q] += ACC4_FROM_BITS(staged[(index * STORE_VEC4S + q) * WORKGROUP_SIZE + worker * per_k_worker + remainder(invocation, per_k_worker)]);
      }
    }
    store_if_inside(row_of(quotient(index, stores_per_row)), column_vector_of(remainder(index, stores_per_row)), total);
  }
#endif
}
