// A tiled matmul for a matrix unit with a known lane layout. B is packed in the order of its fragments, so each lane
// loads its part straight from device memory into registers. The accumulators are stored straight from registers.
//
// With PIPELINE_STAGES at 2, the workers share the tile of A through shared memory. With 0, each worker loads its own
// part of A, and the K loop has no barrier. A layout with OPERANDS_THROUGH_SHARED needs 2, and each worker then also
// passes its fragments of B through a private area of shared memory.
//
// direct_tile.glsl comes before this. After it, direct_steps.glsl has the K loop, and direct_store.glsl the stores. The
// macros and hooks are those of tile.glsl, except for these:
//   load_b    `line` counts the B_FRAGMENTS fragments of one instruction along N, and `k` is 32 * fragment + lane.
//             With UNPACKS_B, it loads a worker's whole step, and `k` is 32 * (step * WORKERS_K + worker_k) + lane.
//   void prologue()    computes A, if the kernel has a prologue; it runs while the first loads of B are in flight

#if OPERANDS_THROUGH_SHARED
// A lies in shared memory row by row. One unused vector after each row avoids bank conflicts.
const int staged_pitch = k_vectors + 1, stage_size = TILE_M * staged_pitch;
const int b_pitch = 3, b_size = WORKGROUP_SIZE / 2 * b_pitch;
#else
// A lies in shared memory in blocks of two fragments, each in the order of its 32 lanes. Four unused vectors after
// each block avoid bank conflicts.
const int staged_pitch = 68, stage_size = (TILE_M / 16) * (k_vectors / 4) * staged_pitch, b_size = 0;
#endif
shared uvec4 staged[max(max(PIPELINE_STAGES * stage_size + b_size, merged_size), 1)];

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

void load_first_a() { EACH(d, FRAGMENTS_K) EACH(i, FRAGMENTS_M) load_own_a(0, d, i); }
#else
uvec4 prefetched[copies][2];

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

#if OPERANDS_THROUGH_SHARED
FragmentB through_shared(uvec4 words) {
  int first = PIPELINE_STAGES * stage_size + WORKER * 16 * b_pitch;
  worker_barrier();
  staged[first + (LANE & 15) * b_pitch + (LANE >> 4)] = words;
  worker_barrier();
  FragmentB fragment;
  LOAD_B(fragment, staged, first, b_pitch);
  return fragment;
}
#define SET_B(b, words) b = through_shared(words)
#endif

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
      SET_A(a[i], a_fragment(a_words[d / 2][i][0], a_words[d / 2][i][1], d & 1));
      if (has_next && (d & 1) == 1) load_own_a(step + 1, d / 2, i);
#elif OPERANDS_THROUGH_SHARED
      int row = (worker_m * FRAGMENTS_M + i) * 16, place = (worker_k * k_fragments + d) * 2;
      LOAD_A(a[i], staged, (step & 1) * stage_size + row * staged_pitch + place, staged_pitch);
#else
      int block = (worker_m * FRAGMENTS_M + i) * (k_vectors / 4) + worker_k * FRAGMENTS_K + d / 2;
      SET_A(a[i], staged[(step & 1) * stage_size + block * staged_pitch + (d & 1) * 32 + LANE]);
#endif
    }
    EACH(j, n_fragments) {
      FragmentB b;
#if UNPACKS_B
      SET_B(b, unpack_b(b_loaded[j], B_AT(step, j), d));
      EACH(i, FRAGMENTS_M) MULTIPLY_ADD(a[i], b, accumulators[i][j]);
#else
      SET_B(b, b_words[d][j]);
      EACH(i, FRAGMENTS_M) MULTIPLY_ADD(a[i], b, accumulators[i][j]);
      if (has_next) b_words[d][j] = b_at(step + 1, d, j);
#endif
    }
  }
#if UNPACKS_B
  if (has_next) b_loaded = b_next;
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
  multiply_all_steps();
  store_accumulators();
}
