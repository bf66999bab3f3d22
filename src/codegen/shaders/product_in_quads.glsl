// A product with weights, on the fragments of quads.glsl. The weights are packed as right fragments, and go
// from memory straight to registers, as the sums do the other way. With STAGES at 2 the workers share the
// left factor through shared memory; with 0 each loads its own, and the loop has no barrier. Bytes
// need 2, and each worker passes its weights through a place of its own in shared memory.
//
// A fragment of the tile is 16 rows by 32 columns by 4 vectors: four of the hardware's. The hooks are those of
// matrix_product.glsl, except for
//   uvec4 load_right(int batch, int column_fragment, int depth_fragment, int lane)    in the hardware's fragments
//   void prologue()    what must precede load_left; it runs while the first weights arrive

const int own_columns = COLUMN_FRAGMENTS * 2, own_depths = DEPTH_FRAGMENTS * 2, depth_vectors = TILE_DEPTH / VECTOR;

#if VECTOR == 16
// Row by row. A spare vector spreads the next over the banks.
const int staged_pitch = depth_vectors + 1, stage_size = TILE_ROWS * staged_pitch;
const int passing_pitch = 3, passing_size = INVOCATIONS / 2 * passing_pitch;
#else
// A staged fragment is two left fragments, lane by lane. Four spare vectors spread the next over the banks.
const int staged_pitch = 68, stage_size = (TILE_ROWS / 16) * (depth_vectors / 4) * staged_pitch, passing_size = 0;
#endif
const int sums_size = ROW_FRAGMENTS * 2 * own_columns * INVOCATIONS;
shared uvec4 staged[max(max(STAGES * stage_size + passing_size, WORKER_DEPTH > 1 ? sums_size : 0), 1)];

Sums sums[ROW_FRAGMENTS][own_columns];
uvec4 right[own_depths][own_columns];

uvec4 left_at(int row, int depth_vector) { return load_left(batch, min(first_row + row, ROWS - 1), depth_vector); }

uvec4 right_at(int step, int d, int j) {
  return load_right(batch, first_column / 16 + worker_column * own_columns + j,
                    (step * WORKER_DEPTH + worker_depth) * own_depths + d, LANE);
}

#if STAGES == 0
uvec4 own_left[DEPTH_FRAGMENTS][ROW_FRAGMENTS][2];

void fetch_own(int step, int d, int i) {
  EACH(r, 2) own_left[d][i][r] = left_at((worker_row * ROW_FRAGMENTS + i) * 16 + r * 8 + QUAD,
                                         step * depth_vectors + (worker_depth * DEPTH_FRAGMENTS + d) * 4 + MEMBER);
}
#else
// An invocation carries the same vector of two rows that lie 8 apart.
const int pairs = TILE_ROWS / 2 * depth_vectors;
uvec4 fetched[CEIL_DIV(pairs, INVOCATIONS)][2];
#define EACH_CARRIED EACH(i, fetched.length()) if ((i + 1) * INVOCATIONS <= pairs || i * INVOCATIONS + invocation < pairs)
#define LINE int(uint(i * INVOCATIONS + invocation) / uint(depth_vectors))
#define PLACE int(uint(i * INVOCATIONS + invocation) % uint(depth_vectors))
#define CARRIED_ROW ((LINE >> 3) * 16 + r * 8 + (LINE & 7))

void fetch(int step) {
  EACH_CARRIED EACH(r, 2) fetched[i][r] = left_at(CARRIED_ROW, step * depth_vectors + PLACE);
}

void put(int step) {
#if VECTOR == 16
  EACH_CARRIED EACH(r, 2) staged[(step & 1) * stage_size + CARRIED_ROW * staged_pitch + PLACE] = fetched[i][r];
#else
  EACH_CARRIED EACH(which, 2) {
    int fragment = (LINE >> 3) * (depth_vectors / 4) + (PLACE >> 2), lane = (LINE & 7) * 4 + (PLACE & 3);
    staged[(step & 1) * stage_size + fragment * staged_pitch + which * 32 + lane] = left_fragment(fetched[i][0], fetched[i][1], which);
  }
#endif
}
#endif

Right right_fragment(uvec4 words) {
#if VECTOR == 16
  int first = STAGES * stage_size + WORKER * 16 * passing_pitch;
  worker_barrier();
  staged[first + (LANE & 15) * passing_pitch + (LANE >> 4)] = words;
  worker_barrier();
  Right fragment;
  LOAD_RIGHT(fragment, staged, first, passing_pitch);
  return fragment;
#else
  return words;
#endif
}

// Each register is loaded for the next step as soon as this one has used it.
void multiply(int step, bool has_next) {
  EACH(d, own_depths) {
    Left left[ROW_FRAGMENTS];
    EACH(i, ROW_FRAGMENTS) {
#if STAGES == 0
      left[i] = left_fragment(own_left[d / 2][i][0], own_left[d / 2][i][1], d & 1);
      if (has_next && (d & 1) == 1) fetch_own(step + 1, d / 2, i);
#elif VECTOR == 16
      int row = (worker_row * ROW_FRAGMENTS + i) * 16, place = (worker_depth * own_depths + d) * 2;
      LOAD_LEFT(left[i], staged, (step & 1) * stage_size + row * staged_pitch + place, staged_pitch);
#else
      int fragment = (worker_row * ROW_FRAGMENTS + i) * (depth_vectors / 4) + worker_depth * DEPTH_FRAGMENTS + d / 2;
      left[i] = staged[(step & 1) * stage_size + fragment * staged_pitch + (d & 1) * 32 + LANE];
#endif
    }
    EACH(j, own_columns) {
      Right fragment = right_fragment(right[d][j]);
      EACH(i, ROW_FRAGMENTS) multiply_add(left[i], fragment, sums[i][j]);
      if (has_next) right[d][j] = right_at(step + 1, d, j);
    }
  }
}

// The columns are packed in such an order that a member's sums in STORE_QUADS fragments are neighbours.
const int own_vectors = own_columns / STORE_QUADS;

int row_of(int line) { return first_row + worker_row * ROW_FRAGMENTS * 16 + line * 8 + QUAD; }
int column_vector_of(int vector) { return first_column / (4 * STORE_QUADS) + (worker_column * own_vectors + vector) * 4 + MEMBER; }

void store_sums() {
#if WORKER_DEPTH == 1
  // NVIDIA's driver keeps a cooperative matrix in memory, ten times slower, if a divergent branch reads it.
  FourSums totals[ROW_FRAGMENTS * 2][own_vectors][STORE_QUADS];
  EACH(line, ROW_FRAGMENTS * 2) EACH(j, own_columns) totals[line][j / STORE_QUADS][j % STORE_QUADS] = row_in(sums[line / 2][j], line & 1);
  // A test for each row would keep the epilogue's loads apart. So rows beyond the edge, which repeat the last
  // one, store its very bits once more.
  EACH(vector, own_vectors) {
    int column_vector = column_vector_of(vector);
    if (COLUMNS % TILE_COLUMNS != 0 && column_vector * 4 * STORE_QUADS >= COLUMNS) break;
    EACH(line, ROW_FRAGMENTS * 2) finish(batch, min(row_of(line), ROWS - 1), column_vector, totals[line][vector]);
    EACH(line, ROW_FRAGMENTS * 2) store(batch, min(row_of(line), ROWS - 1), column_vector, totals[line][vector]);
  }
#else
  // The workers along the depth share out the adding up.
  const int per_part = INVOCATIONS / WORKER_DEPTH, units = ROW_FRAGMENTS * 2 * own_vectors;
  int place = (worker_row * WORKER_COLUMNS + worker_column) * 32 + LANE;
  if (STAGES > 0) barrier();
  EACH(line, ROW_FRAGMENTS * 2) EACH(j, own_columns) {
    staged[(line * own_columns + j) * INVOCATIONS + worker_depth * per_part + place] = BITS_OF(row_in(sums[line / 2][j], line & 1));
  }
  barrier();
  EACH(turn, CEIL_DIV(units, WORKER_DEPTH)) {
    int unit = turn * WORKER_DEPTH + worker_depth;
    if (units % WORKER_DEPTH != 0 && unit >= units) break;
    FourSums total[STORE_QUADS];
    EACH(q, STORE_QUADS) {
      total[q] = FourSums(0);
      EACH(part, WORKER_DEPTH) total[q] += SUMS_OF(staged[(unit * STORE_QUADS + q) * INVOCATIONS + part * per_part + place]);
    }
    int line = int(uint(unit) / uint(own_vectors)), vector = int(uint(unit) % uint(own_vectors));
    finish_and_store(row_of(line), column_vector_of(vector), total);
  }
#endif
}

void main() {
  if (!find_place(WORKER, COLUMNS)) return;
  EACH(i, ROW_FRAGMENTS) EACH(j, own_columns) sums[i][j] = NO_SUMS;
  EACH(d, own_depths) EACH(j, own_columns) right[d][j] = right_at(0, d, j);
  prologue();
#if STAGES == 0
  EACH(d, DEPTH_FRAGMENTS) EACH(i, ROW_FRAGMENTS) fetch_own(0, d, i);
  [[dont_unroll]] for (int step = 0; step < STEPS - 1; ++step) multiply(step, true);
#else
  fetch(0);
  put(0);
  barrier();
  [[dont_unroll]] for (int step = 0; step < STEPS - 1; ++step) {
    fetch(step + 1);
    multiply(step, true);
    put(step + 1);
    barrier();
  }
#endif
  multiply(STEPS - 1, false);
  store_sums();
}
