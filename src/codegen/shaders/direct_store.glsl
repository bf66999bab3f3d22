// Shared by the matmul templates for a known lane layout: stores the accumulators straight from registers.

// The columns of B were permuted when it was packed. As a result, the accumulators that one lane has in a row of
// STORE_VEC4S neighbouring fragments are consecutive columns of the result, and one store writes them all.
const int stores_per_row = n_fragments / STORE_VEC4S;

// A lane has two rows of each fragment, so `line` counts from 0 to 2 * FRAGMENTS_M - 1.
int row_of(int line) { return first_row + worker_m * FRAGMENTS_M * 16 + line * 8 + QUAD; }
int column_vector_of(int vector) { return first_column / (4 * STORE_VEC4S) + (worker_n * stores_per_row + vector) * 4 + LANE_IN_QUAD; }

#if SPLITS_FLOAT32
ivec2 place_of_vector(int index) { return ivec2(row_of(quotient(index, stores_per_row)), column_vector_of(remainder(index, stores_per_row))); }
#endif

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
    EACH(line, FRAGMENTS_M * 2) finish_sums(line * stores_per_row + vector, row_of(line), column_vector, totals[line][vector]);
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
    finish_sums(index, row_of(line), column_vector_of(vector), total);
    store_if_inside(row_of(line), column_vector_of(vector), total);
  }
#endif
}
