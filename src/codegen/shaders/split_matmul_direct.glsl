// A tiled matmul of split float32, for a matrix unit with a known lane layout. Operands move as in matmul_direct.glsl,
// and split_matmul.glsl has the arithmetic. A block of A is 32 elements, which one quad of lanes loads.

// A block of 16 rows lies in shared memory as two fragments of high parts and two of low parts, each in the order of
// its 32 lanes. Four unused vectors after each block avoid bank conflicts.
const int staged_pitch = 132, stage_blocks = (TILE_M / 16) * (k_vectors / 4);
shared uvec4 staged[max(max(PIPELINE_STAGES * stage_blocks * staged_pitch, merged_size), 1)];

// One lane's part of such a block, with the scales of its two rows.
struct BlockOfA {
  FragmentA high[2], low[2];
  vec2 scales;
};

BlockOfA split_rows(mat2x4 rows[2], inout float lossy[2]) {
  BlockOfA block;
  Parts parts[2];
  EACH(r, 2) parts[r] = split_block(rows[r], 4, block.scales[r], lossy[r]);
  EACH(which, 2) {
    block.high[which] = a_fragment(parts[0].high, parts[1].high, which);
    block.low[which] = a_fragment(parts[0].low, parts[1].low, which);
  }
  return block;
}

#if PIPELINE_STAGES == 0
mat2x4 prefetched[FRAGMENTS_K][FRAGMENTS_M][2];
float lossy[FRAGMENTS_M][2];
#define OWN_ROW(i) ((worker_m * FRAGMENTS_M + i) * 16 + r * 8 + QUAD)

void load_own_a(int step, int d, int i) {
  EACH(r, 2) prefetched[d][i][r] = a_at(OWN_ROW(i), step * k_vectors + (worker_k * FRAGMENTS_K + d) * 4 + LANE_IN_QUAD);
}

BlockOfA take_a(int step, int d, int i, bool has_next) {
  BlockOfA block = split_rows(prefetched[d][i], lossy[i]);
  if (has_next) load_own_a(step + 1, d, i);
  return block;
}

void report_losses() { EACH(i, FRAGMENTS_M) EACH(r, 2) report_loss(OWN_ROW(i), lossy[i][r]); }
#else
shared vec2 staged_scales[PIPELINE_STAGES * stage_blocks][8];
mat2x4 prefetched[copies][2];
float lossy[copies][2];

// All invocations load and split, as that exchanges values between lanes. Those beyond the tile then drop theirs.
void prefetch(int step) {
  EACH(i, copies) EACH(r, 2) prefetched[i][r] = a_at(IS_COPIED ? COPIED_ROW : 0, step * k_vectors + PLACE);
}

void write_shared(int step) {
  EACH(i, copies) {
    BlockOfA block = split_rows(prefetched[i], lossy[i]);
    int at = (step & 1) * stage_blocks + (LINE >> 3) * (k_vectors / 4) + (PLACE >> 2), lane = (LINE & 7) * 4 + (PLACE & 3);
    if (IS_COPIED) EACH(which, 2) {
      staged[at * staged_pitch + which * 32 + lane] = block.high[which];
      staged[at * staged_pitch + 64 + which * 32 + lane] = block.low[which];
    }
    if (IS_COPIED && (PLACE & 3) == 0) staged_scales[at][LINE & 7] = block.scales;
  }
}

BlockOfA take_a(int step, int d, int i, bool has_next) {
  int at = (step & 1) * stage_blocks + (worker_m * FRAGMENTS_M + i) * (k_vectors / 4) + worker_k * FRAGMENTS_K + d;
  BlockOfA block;
  EACH(which, 2) {
    block.high[which] = staged[at * staged_pitch + which * 32 + LANE];
    block.low[which] = staged[at * staged_pitch + 64 + which * 32 + LANE];
  }
  block.scales = staged_scales[at][QUAD];
  return block;
}

void report_losses() { EACH_COPIED EACH(r, 2) report_loss(COPIED_ROW, lossy[i][r]); }
#endif

FragmentB b_high[k_fragments][n_fragments], b_low[k_fragments][n_fragments];

void load_block_of_b(int step, int d) {
  EACH(which, 2) EACH(j, n_fragments) {
    int k = ((step * WORKERS_K + worker_k) * k_fragments + d * 2 + which) * 32 + LANE;
    b_high[d * 2 + which][j] = load_b(batch, b_line(j), k);
    b_low[d * 2 + which][j] = load_b_low(batch, b_line(j), k);
  }
}

// The next step's B is loaded into the registers of this step's. Splitting the next step's A hides the wait for it.
void multiply(int step, bool has_next) {
  EACH(d, FRAGMENTS_K) {
    EACH(i, FRAGMENTS_M) {
      BlockOfA a = take_a(step, d, i, has_next);
      EACH(j, n_fragments) {
        FragmentC large = ZERO_FRAGMENT, small = ZERO_FRAGMENT;
        EACH(which, 2) {
          multiply_add(a.low[which], b_high[d * 2 + which][j], small);
          multiply_add(a.high[which], b_high[d * 2 + which][j], large);
          multiply_add(a.high[which], b_low[d * 2 + which][j], small);
        }
        EACH(r, 2) add_to_row(accumulators[i][j], r, a.scales[r], fma(accumulator_row(small, r), vec4(1.0 / low_scale), accumulator_row(large, r)));
      }
    }
    if (has_next) load_block_of_b(step + 1, d);
  }
}

void main() {
  if (!locate_tile(WORKER, SIZE_N)) return;
  EACH(i, FRAGMENTS_M) EACH(j, n_fragments) accumulators[i][j] = ZERO_FRAGMENT;
  EACH(i, lossy.length()) EACH(r, 2) lossy[i][r] = 0.0;
  clear_losses();
  EACH(d, FRAGMENTS_K) load_block_of_b(0, d);
  prologue();
#if PIPELINE_STAGES == 0
  EACH(d, FRAGMENTS_K) EACH(i, FRAGMENTS_M) load_own_a(0, d, i);
  barrier();
  [[dont_unroll]] for (int step = 0; step < K_STEPS - 1; ++step) multiply(step, true);
#else
  prefetch(0);
  write_shared(0);
  barrier();
  [[dont_unroll]] for (int step = 0; step < K_STEPS - 1; ++step) {
    prefetch(step + 1);
    multiply(step, true);
    write_shared(step + 1);
    barrier();
  }
#endif
  multiply(K_STEPS - 1, false);
  report_losses();
  barrier();
  store_accumulators();
  redo_doubtful_results();
}
