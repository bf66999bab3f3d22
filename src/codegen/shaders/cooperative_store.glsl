// Shared by the matmul templates for cooperative matrices of unknown layout: stores the accumulators.

// The workers along K add up each other's bands. A worker that is alone along K need not wait for any other.
void band_barrier() {
  if (WORKERS_K > 1) barrier();
  else worker_barrier();
}

// The vectors in a row of a band and in the whole band, and the invocations that store them.
const int width = FRAGMENTS_N * FRAGMENT_N / (4 * STORE_VEC4S), stores = FRAGMENT_M * width, lanes = WORKERS_K * WORKER_SIZE;
const int own_stores = CEIL_DIV(stores, lanes);

#if SPLITS_FLOAT32
ivec2 place_of_vector(int index) {
  int vector = remainder(index, own_stores) * lanes + worker_k * WORKER_SIZE + LANE;
  return ivec2(first_row + row_of(quotient(index, own_stores)) + min(quotient(vector, width), FRAGMENT_M - 1),
               quotient(first_column + column_of(0), 4 * STORE_VEC4S) + remainder(vector, width));
}
#endif

void store_band(int band) {
  // The epilogues of several vectors come before their stores, so that their loads are in flight together.
  const int together = IS_LEAN == 1 ? 1 : own_stores;
  for (int first = 0; first < stores; first += together * lanes) {
    Acc4 values[together][STORE_VEC4S];
    EACH(pass, 2) EACH(i, together) {
      int vector = first + i * lanes + worker_k * WORKER_SIZE + LANE;
      int line = stores % lanes == 0 ? quotient(vector, width) : min(quotient(vector, width), FRAGMENT_M - 1), place = remainder(vector, width);
      int row = first_row + row_of(band) + line, column_vector = quotient(first_column + column_of(0), 4 * STORE_VEC4S) + place;
      int last_column_vector = SIZE_N % TILE_N == 0 ? column_vector : quotient(SIZE_N - 1, 4 * STORE_VEC4S);
      if (pass == 0) {
        int at = (worker_m * WORKERS_N + worker_n) * band_size + line * band_pitch + place * STORE_VEC4S;
        EACH(q, STORE_VEC4S) {
          values[i][q] = ACC4_FROM_BITS(staged[at + q]);
          EACH(other, WORKERS_K - 1) values[i][q] += ACC4_FROM_BITS(staged[at + q + (other + 1) * WORKERS_M * WORKERS_N * band_size]);
        }
        if (stores % lanes == 0 || vector < stores) finish_sums(band * own_stores + first / lanes + i, row, column_vector, values[i]);
        epilogue(batch, min(row, SIZE_M - 1), min(column_vector, last_column_vector), values[i]);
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
