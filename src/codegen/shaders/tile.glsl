// Where a workgroup's tile lies in the result, and where a worker's part lies in the tile.

#define TILE_ROWS (WORKER_ROWS * FRAGMENT_ROWS * ROW_FRAGMENTS)
#define TILE_COLUMNS (WORKER_COLUMNS * FRAGMENT_COLUMNS * COLUMN_FRAGMENTS)
#define TILE_DEPTH (WORKER_DEPTH * FRAGMENT_DEPTH * DEPTH_FRAGMENTS)
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))

int invocation, batch, first_row, first_column, worker_row, worker_column, worker_depth;

// False for a workgroup beyond the last tile.
bool find_place(int worker, int columns) {
  uint group = uint(group_number()), across = uint(CEIL_DIV(columns, TILE_COLUMNS)), down = uint(CEIL_DIV(ROWS, TILE_ROWS));
  batch = int(group / across / down);
  first_row = int(group / across % down) * TILE_ROWS;
  first_column = int(group % across) * TILE_COLUMNS;
  invocation = int(gl_LocalInvocationIndex);
  worker_column = int(uint(worker) % uint(WORKER_COLUMNS));
  worker_row = int(uint(worker) / uint(WORKER_COLUMNS) % uint(WORKER_ROWS));
  worker_depth = int(uint(worker) / uint(WORKER_COLUMNS * WORKER_ROWS) % uint(WORKER_DEPTH));
  return batch < BATCHES;
}

void finish_and_store(int row, int column_vector, FourSums sums[STORE_QUADS]) {
  if (row >= ROWS || column_vector * 4 * STORE_QUADS >= COLUMNS) return;
  finish(batch, row, column_vector, sums);
  store(batch, row, column_vector, sums);
}
