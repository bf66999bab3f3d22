// Shared by the matmul templates for a known lane layout: stores the accumulators straight from registers.

#if WORKERS_K == 1
Acc4 totals[lines][stores_per_row][STORE_VEC4S];

// Stores `totals` from one index up to another. Its index 0 stands for `first_line`.
//
// A bounds check for each row would stop the driver from issuing the epilogue's loads together. Rows beyond the edge
// have computed a copy of the last row instead, so they can safely store the same values to that row again.
void store_lines(int first_line, const int from, const int to) {
  EACH(vector, stores_per_row) {
    int column_vector = column_vector_of(vector);
    if (SIZE_N % TILE_N != 0 && column_vector * 4 * STORE_VEC4S >= SIZE_N) break;
    EACH(pass, 2) EACH(line, to) if (line >= from) {
      int row = row_of(first_line + line);
      if (pass == 0) {
        finish_sums((first_line + line) * stores_per_row + vector, row, column_vector, totals[line][vector]);
        // `first_line` is 0 unless the loads are the same for every row.
        epilogue(loaded_for(line * stores_per_row + vector), batch, min(row, SIZE_M - 1), column_vector, totals[line][vector]);
      } else {
        store(batch, min(row, SIZE_M - 1), column_vector, totals[line][vector]);
      }
    }
  }
}

void store_accumulators() {
  // NVIDIA's driver keeps a cooperative matrix in memory, ten times slower, if a divergent branch reads it. So the
  // accumulators are copied to plain vectors before any branch.
  EACH(line, lines) EACH(j, n_fragments) totals[line][j / STORE_VEC4S][j % STORE_VEC4S] = accumulator_row(accumulators[line / 2][j], line & 1);
#if EPILOGUE_ROW_WORDS > 0 || FRAGMENTS_M <= 2
  store_lines(0, 0, lines);
#else
  // Fetching thousands of instructions that each run once takes longer than running them, so an epilogue that loads the
  // same for all rows is a loop. Registers cannot be indexed there, so each iteration moves the remaining lines up.
  [[dont_unroll]] for (int first_line = 0; first_line < lines; first_line += 4) {
    store_lines(first_line, 0, lines % 4 == 0 ? 4 : 2);
    if (lines % 4 != 0 && first_line + 2 < lines) store_lines(first_line, 2, 4);
    EACH(line, lines - 4) totals[line] = totals[line + 4];
  }
#endif
}
#else
// Each worker along K has partial sums for the same elements. All write theirs to shared memory, and then each adds up
// and stores a share of the elements.
void store_accumulators() {
  const int per_k_worker = WORKGROUP_SIZE / WORKERS_K;
  int in_k_worker = (worker_m * WORKERS_N + worker_n) * 32 + LANE;
  if (PIPELINE_STAGES > 0) barrier();
  EACH(line, lines) EACH(j, n_fragments) {
    staged[(line * n_fragments + j) * WORKGROUP_SIZE + worker_k * per_k_worker + in_k_worker] = ACC4_TO_BITS(accumulator_row(accumulators[line / 2][j], line & 1));
  }
  barrier();
  EACH(index, own_vectors) {
    int vector = index * WORKERS_K + worker_k;
    if (lines * stores_per_row % WORKERS_K != 0 && vector >= lines * stores_per_row) break;
    Acc4 total[STORE_VEC4S];
    EACH(q, STORE_VEC4S) {
      total[q] = Acc4(0);
      EACH(worker, WORKERS_K) total[q] += ACC4_FROM_BITS(staged[(vector * STORE_VEC4S + q) * WORKGROUP_SIZE + worker * per_k_worker + in_k_worker]);
    }
    ivec2 place = place_of_vector(index);
    finish_sums(index, place.x, place.y, total);
    if (place.x >= SIZE_M || place.y * 4 * STORE_VEC4S >= SIZE_N) continue;
    epilogue(loaded_for(index), batch, place.x, place.y, total);
    store(batch, place.x, place.y, total);
  }
}
#endif
