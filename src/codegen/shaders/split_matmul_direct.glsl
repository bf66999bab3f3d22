// A tiled matmul of split float32, for a matrix unit with a known lane layout. Operands move as in matmul_direct.glsl,
// and split_matmul.glsl has the arithmetic.

// A slab of A is 16 rows of 32 elements. It lies in shared memory as two fragments of high parts and two of low parts,
// each in the order of its 32 lanes. Four unused vectors after each slab avoid bank conflicts.
const int staged_pitch = 132, stage_slabs = (TILE_M / 16) * (k_vectors / 4);
shared uvec4 staged[max(max(PIPELINE_STAGES * stage_slabs * staged_pitch, merged_size), 1)];

// One lane's part of a slab, with the scales of the blocks in its two rows.
struct Slab {
  uvec4 high[2], low[2];
  vec2 scales;
};

Slab split_rows(mat2x4 rows[2], inout RowBounds bounds[2]) {
  Slab slab;
  Parts parts[2];
  EACH(r, 2) parts[r] = split_block(rows[r], slab.scales[r], bounds[r]);
  EACH(which, 2) {
    slab.high[which] = a_fragment(parts[0].high, parts[1].high, which);
    slab.low[which] = a_fragment(parts[0].low, parts[1].low, which);
  }
  return slab;
}

#if PIPELINE_STAGES == 0
// FRAGMENTS_K is 1, so a quad holds a whole block.
mat2x4 prefetched[FRAGMENTS_M][2];
RowBounds bounds[FRAGMENTS_M][2];
#define OWN_ROW(i) ((worker_m * FRAGMENTS_M + i) * 16 + r * 8 + QUAD)

void load_own_a(int step, int i) {
  EACH(r, 2) prefetched[i][r] = a_at(OWN_ROW(i), step * k_vectors + worker_k * 4 + LANE_IN_QUAD);
}

// The barrier follows `clear_bounds`.
void load_first_a() {
  EACH(i, FRAGMENTS_M) load_own_a(0, i);
  barrier();
}

Slab take_a(int step, int d, int i, bool has_next) {
  Slab slab = split_rows(prefetched[i], bounds[i]);
  if (has_next) load_own_a(step + 1, i);
  return slab;
}

void report_rows() { EACH(i, FRAGMENTS_M) EACH(r, 2) report_bounds(OWN_ROW(i), bounds[i][r]); }
#else
shared vec2 staged_scales[PIPELINE_STAGES * stage_slabs][8];
mat2x4 prefetched[copies][2];
RowBounds bounds[copies][2];

// All invocations load and split, as that exchanges values between lanes. Those beyond the tile then drop theirs.
void prefetch(int step) {
  EACH(i, copies) EACH(r, 2) prefetched[i][r] = a_at(IS_COPIED ? COPIED_ROW : 0, step * k_vectors + PLACE);
}

void write_shared(int step) {
  EACH(i, copies) {
    Slab slab = split_rows(prefetched[i], bounds[i]);
    int at = (step & 1) * stage_slabs + (LINE >> 3) * (k_vectors / 4) + (PLACE >> 2), lane = (LINE & 7) * 4 + (PLACE & 3);
    if (IS_COPIED) EACH(which, 2) {
      staged[at * staged_pitch + which * 32 + lane] = slab.high[which];
      staged[at * staged_pitch + 64 + which * 32 + lane] = slab.low[which];
    }
    if (IS_COPIED && (PLACE & 3) == 0) staged_scales[at][LINE & 7] = slab.scales;
  }
}

Slab take_a(int step, int d, int i, bool has_next) {
  int at = (step & 1) * stage_slabs + (worker_m * FRAGMENTS_M + i) * (k_vectors / 4) + worker_k * FRAGMENTS_K + d;
  Slab slab;
  EACH(which, 2) {
    slab.high[which] = staged[at * staged_pitch + which * 32 + LANE];
    slab.low[which] = staged[at * staged_pitch + 64 + which * 32 + LANE];
  }
  slab.scales = staged_scales[at][QUAD];
  return slab;
}

void report_rows() { EACH_COPIED EACH(r, 2) report_bounds(COPIED_ROW, bounds[i][r]); }
#endif

Parts b_words[k_fragments][n_fragments];

void load_b_words(int step, int d) {
  EACH(which, 2) EACH(j, n_fragments) {
    int k = ((step * WORKERS_K + worker_k) * k_fragments + d * 2 + which) * 32 + LANE;
    b_words[d * 2 + which][j] = Parts(load_b(batch, b_line(j), k), load_b_low(batch, b_line(j), k));
  }
}

// Undoes the order of `MatmulIndexing::packed_as_fragments`. A lane's vector has four elements of each of two columns,
// and the same lane has their next four in the next fragment along K.
Parts load_parts_of_column(int column, int k) {
  int group = column >> 2, line = quotient(group, 4 * STORE_VEC4S) * STORE_VEC4S + remainder(group, STORE_VEC4S);
  int at = (k >> 2) * 64 + (quotient(group, STORE_VEC4S) & 3) * 8 + (column & 1) * 4 + (k & 3);
  Parts first = Parts(load_b(batch, line, at), load_b_low(batch, line, at));
  Parts second = Parts(load_b(batch, line, at + 32), load_b_low(batch, line, at + 32));
  if ((column & 2) == 0) return Parts(uvec4(first.high.xy, second.high.xy), uvec4(first.low.xy, second.low.xy));
  return Parts(uvec4(first.high.zw, second.high.zw), uvec4(first.low.zw, second.low.zw));
}

// The next step's B is loaded into the registers of this step's. Splitting the next step's A hides the wait for it.
void multiply(int step, bool has_next) {
  EACH(i, FRAGMENTS_M) {
    Sums sums[n_fragments];
    EACH(j, n_fragments) sums[j] = Sums(ZERO_FRAGMENT, ZERO_FRAGMENT);
    vec2 scales;
    EACH(d, FRAGMENTS_K) {
      Slab a = take_a(step, d, i, has_next);
      if (d == 0) scales = a.scales;
      EACH(which, 2) EACH(j, n_fragments) multiply_parts(as_fragments(Parts(a.high[which], a.low[which])), b_words[d * 2 + which][j], sums[j]);
    }
    EACH(j, n_fragments) EACH(r, 2) add_to_row(accumulators[i][j], r, scales[r], joined_row(sums[j], r));
  }
  if (has_next) EACH(d, FRAGMENTS_K) load_b_words(step + 1, d);
}

void main() {
  if (!locate_tile(WORKER, SIZE_N)) return;
  EACH(i, FRAGMENTS_M) EACH(j, n_fragments) accumulators[i][j] = ZERO_FRAGMENT;
  EACH(i, bounds.length()) EACH(r, 2) bounds[i][r] = no_bounds;
  clear_bounds();
  EACH(d, FRAGMENTS_K) load_b_words(0, d);
  multiply_all_steps();
  report_rows();
  barrier();
  store_accumulators();
  redo_doubtful_results();
}
