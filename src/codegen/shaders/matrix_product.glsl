// A matrix product, and with other hooks a convolution. A workgroup computes one tile of the result: it
// stages tiles of both factors in shared memory, fetching the next into registers while it multiplies.
//
// A vector is a uvec4 of VECTOR elements, which lie along the depth or along the factor's own axis.
// The generator supplies the upper-case names, and these hooks:
//   uvec4 load_left(int batch, int own, int depth)    the index along the vector counts vectors,
//   uvec4 load_right(int batch, int own, int depth)   and elements beyond the depth are zero
//   void finish(int batch, int row, int column_vector, inout FourSums sums[STORE_QUADS])    the epilogue, and then
//   void store(int batch, int row, int column_vector, FourSums sums[STORE_QUADS])

// A staged tile is lines of vectors. One spare vector after each line spreads them over the banks.
#define LINES(size, along_depth) ((along_depth) ? (size) : TILE_DEPTH)
#define WIDTH(size, along_depth) (((along_depth) ? TILE_DEPTH : (size)) / VECTOR)
const int left_lines = LINES(TILE_ROWS, LEFT_ALONG_DEPTH), left_width = WIDTH(TILE_ROWS, LEFT_ALONG_DEPTH);
const int right_lines = LINES(TILE_COLUMNS, RIGHT_ALONG_DEPTH), right_width = WIDTH(TILE_COLUMNS, RIGHT_ALONG_DEPTH);
const int left_start = 0, right_start = left_lines * (left_width + 1);
const int stage_size = right_start + right_lines * (right_width + 1);

// The same memory later carries one band of fragments at a time to the store.
const int band_rows = WORKER_ROWS * FRAGMENT_ROWS, band_pitch = TILE_COLUMNS / 4 + 1;

shared uvec4 staged[max(STAGES * stage_size, WORKER_DEPTH * band_rows * band_pitch)];

#define FRAGMENT_AT(own, depth, width, along_depth) \
  ((along_depth) ? (own) * ((width) + 1) + (depth) / VECTOR : (depth) * ((width) + 1) + (own) / VECTOR)

// ---- Staging ----

uvec4 left_fetched[CEIL_DIV(left_lines * left_width, INVOCATIONS)];
uvec4 right_fetched[CEIL_DIV(right_lines * right_width, INVOCATIONS)];

// Runs the statement that follows for each vector of a tile that this invocation carries.
#define EACH_CARRIED(side)                                                                        \
  EACH(i, side##_fetched.length())                                                                \
  if ((i + 1) * INVOCATIONS <= side##_lines * side##_width ||                                     \
      i * INVOCATIONS + invocation < side##_lines * side##_width)
#define LINE(side) int(uint(i * INVOCATIONS + invocation) / uint(side##_width))
#define PLACE(side) int(uint(i * INVOCATIONS + invocation) % uint(side##_width))

// Rows and columns beyond the edge repeat the last one; their sums are never stored.
#define FETCH(side, first, count, along_depth)                                                              \
  EACH_CARRIED(side) side##_fetched[i] = (along_depth)                                                      \
      ? load_##side(batch, min(first + LINE(side), count - 1), step * side##_width + PLACE(side))           \
      : load_##side(batch, min(first / VECTOR + PLACE(side), (count - 1) / VECTOR), step * TILE_DEPTH + LINE(side))
#define PUT(side) \
  EACH_CARRIED(side) staged[stage + side##_start + LINE(side) * (side##_width + 1) + PLACE(side)] = side##_fetched[i]

void fetch(int step) {
  FETCH(left, first_row, ROWS, LEFT_ALONG_DEPTH);
  FETCH(right, first_column, COLUMNS, RIGHT_ALONG_DEPTH);
}

void put(int stage) {
  PUT(left);
  PUT(right);
}

int stage_of(int step) { return (step & (STAGES - 1)) * stage_size; }

// ---- The product ----

Sums sums[ROW_FRAGMENTS][COLUMN_FRAGMENTS];

int row_of(int fragment) { return (fragment * WORKER_ROWS + worker_row) * FRAGMENT_ROWS; }
int column_of(int fragment) { return (fragment * WORKER_COLUMNS + worker_column) * FRAGMENT_COLUMNS; }

void multiply(int stage) {
  EACH(d, DEPTH_FRAGMENTS) {
    int depth = (worker_depth * DEPTH_FRAGMENTS + d) * FRAGMENT_DEPTH;
    Left left[ROW_FRAGMENTS];
    EACH(i, ROW_FRAGMENTS) {
      int at = stage + left_start + FRAGMENT_AT(row_of(i), depth, left_width, LEFT_ALONG_DEPTH);
      LOAD_FRAGMENT(left[i], at, left_width + 1, LEFT_ALONG_DEPTH);
    }
    EACH(j, COLUMN_FRAGMENTS) {
      int at = stage + right_start + FRAGMENT_AT(column_of(j), depth, right_width, RIGHT_ALONG_DEPTH);
      Right right;
      LOAD_FRAGMENT(right, at, right_width + 1, !RIGHT_ALONG_DEPTH);
      EACH(i, ROW_FRAGMENTS) MULTIPLY_ADD(left[i], right, sums[i][j]);
    }
  }
}

// Adds up what the workers along the depth found for a band, and stores it.
void store_band(int band) {
  const int width = TILE_COLUMNS / (4 * STORE_QUADS);
  for (int vector = invocation; vector < band_rows * width; vector += INVOCATIONS) {
    int line = int(uint(vector) / uint(width)), place = int(uint(vector) % uint(width));
    FourSums total[STORE_QUADS];
    EACH(q, STORE_QUADS) {
      total[q] = FourSums(0);
      EACH(part, WORKER_DEPTH) {
        total[q] += SUMS_OF(staged[(part * band_rows + line) * band_pitch + place * STORE_QUADS + q]);
      }
    }
    finish_and_store(first_row + band * band_rows + line, first_column / (4 * STORE_QUADS) + place, total);
  }
}

void main() {
  if (!find_place(WORKER, COLUMNS)) return;
  EACH(i, ROW_FRAGMENTS) EACH(j, COLUMN_FRAGMENTS) sums[i][j] = NO_SUMS;
  fetch(0);
  put(0);
  barrier();
  [[dont_unroll]] for (int step = 0; step < STEPS; ++step) {
    if (step + 1 < STEPS) fetch(step + 1);
    multiply(stage_of(step));
    if (STAGES == 1) barrier();
    if (step + 1 < STEPS) put(stage_of(step + 1));
    barrier();
  }

  EACH(i, ROW_FRAGMENTS) {
    if (i > 0) barrier();
    EACH(j, COLUMN_FRAGMENTS) {
      int at = (worker_depth * band_rows + worker_row * FRAGMENT_ROWS) * band_pitch + column_of(j) / 4;
      STORE_FRAGMENT(sums[i][j], at, band_pitch);
    }
    barrier();
    store_band(i);
  }
}
