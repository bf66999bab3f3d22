// Shared by the matmul templates for cooperative matrices of unknown layout: stores the accumulators.

// The workers along K add up each other's bands. A worker that is alone along K need not wait for any other.
void band_barrier() {
  if (WORKERS_K > 1) barrier();
  else worker_barrier();
}

void store_band(int band) {
  // The epilogues of several vectors come before their stores, so that their loads are in flight together.
  const int together = IS_LEAN == 1 ? 1 : own_stores;
  for (int first = 0; first < own_stores; first += together) {
    Acc4 values[together][STORE_VEC4S];
    EACH(pass, 2) EACH(i, together) {
      int in_band = IS_LEAN == 1 ? first : i, index = band * own_stores + in_band, vector = in_band * lanes + worker_k * WORKER_SIZE + LANE;
      int line = stores % lanes == 0 ? quotient(vector, width) : min(quotient(vector, width), FRAGMENT_M - 1), place = remainder(vector, width);
      int row = first_row + row_of(band) + line, column_vector = quotient(first_column + column_of(0), 4 * STORE_VEC4S) + place;
      int last_column_vector = SIZE_N % TILE_N == 0 ? column_vector : quotient(SIZE_N - 1, 4 * STORE_VEC4S);
      if (pass == 0) {
        int at = (worker_m * WORKERS_N + worker_n) * band_size + line * band_pitch + place * STORE_VEC4S;
        EACH(q, STORE_VEC4S) {
          values[i][q] = ACC4_FROM_BITS(staged[at + q]);
          EACH(other, WORKERS_K - 1) values[i][q] += ACC4_FROM_BITS(staged[at + q + (other + 1) * WORKERS_M * WORKERS_N * band_size]);
        }
        if (stores % lanes == 0 || vector < stores) finish_sums(index, row, column_vector, values[i]);
        epilogue(loaded_for(index), batch, min(row, SIZE_M - 1), min(column_vector, last_column_vector), values[i]);
      } else if ((stores % lanes == 0 || vector < stores) && row < SIZE_M && column_vector <= last_column_vector) {
        store(batch, row, column_vector, values[i]);
      }
    }
  }
}

void finish() {
  barrier();
  EACH(i, FRAGMENTS_M) {
    if (i > 0) band_barrier();
    EACH(j, FRAGMENTS_N) STORE_C(accumulators[i][j], staged, WORKER * band_size + j * FRAGMENT_N / 4, band_pitch);
    band_barrier();
    store_band(i);
  }
}
