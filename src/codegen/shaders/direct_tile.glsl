// Shared by the matmul templates for a known lane layout: which part of A and B an invocation loads, and which
// results it stores.
//
// The tile is counted in blocks of 2 x 2 instructions: 16 rows, 32 columns, and four vectors along K.

// The fragments of one instruction that a worker has along N and K, and the vectors in one row of the tile of A.
const int n_fragments = FRAGMENTS_N * 2, k_fragments = FRAGMENTS_K * 2, k_vectors = TILE_K / VECTOR_WIDTH;

FragmentC accumulators[FRAGMENTS_M][n_fragments];

// Is in direct_steps.glsl.
void multiply_all_steps();
// Is in direct_store.glsl. It needs this many vectors of the template's shared array `staged`.
void store_accumulators();
const int merged_size = WORKERS_K > 1 ? FRAGMENTS_M * 2 * n_fragments * WORKGROUP_SIZE : 0;

#define a_at(row, k_vector) load_a(batch, min(first_row + (row), SIZE_M - 1), k_vector)

// A fragment beyond the end of N is replaced by the last one, since the results for its columns are never stored.
int b_line(int j) { return min(first_column / 16 + worker_n * n_fragments + j, B_FRAGMENTS - 1); }

// To shared memory, an invocation copies pairs of vectors: the same place in two rows that are 8 apart, as a lane of a
// fragment has them.
const int pairs = TILE_M / 2 * k_vectors, copies = CEIL_DIV(pairs, WORKGROUP_SIZE);
#define IS_COPIED ((i + 1) * WORKGROUP_SIZE <= pairs || i * WORKGROUP_SIZE + invocation < pairs)
#define EACH_COPIED EACH(i, copies) if (IS_COPIED)
#define LINE int(uint(i * WORKGROUP_SIZE + invocation) / uint(k_vectors))
#define PLACE int(uint(i * WORKGROUP_SIZE + invocation) % uint(k_vectors))
#define COPIED_ROW ((LINE >> 3) * 16 + r * 8 + (LINE & 7))

// The columns of B were permuted when it was packed. As a result, the accumulators that one lane has in a row of
// STORE_VEC4S neighbouring fragments are consecutive columns of the result, and one store writes them all. A lane has
// two rows of each fragment, which are called its lines.
const int stores_per_row = n_fragments / STORE_VEC4S, lines = FRAGMENTS_M * 2;
int row_of(int line) { return first_row + worker_m * FRAGMENTS_M * 16 + line * 8 + QUAD; }
int column_vector_of(int vector) { return first_column / (4 * STORE_VEC4S) + (worker_n * stores_per_row + vector) * 4 + LANE_IN_QUAD; }

// The workers along K take those vectors in turn.
const int own_vectors = CEIL_DIV(lines * stores_per_row, WORKERS_K), own_columns = min(own_vectors, stores_per_row);
ivec2 place_of_vector(int index) {
  int vector = index * WORKERS_K + worker_k;
  return ivec2(row_of(quotient(vector, stores_per_row)), column_vector_of(remainder(vector, stores_per_row)));
}
