// A tiled matmul of split float32, for cooperative matrices of unknown layout. split_matmul.glsl has the arithmetic. Both
// operands are K-major and pass through shared memory.

// A line in shared memory has the high parts of a row or a column, then its low parts, and one unused vector that avoids
// bank conflicts. After the lines come the scales, each repeated FRAGMENT_N times, so that they load as accumulators.
const int line_vectors = TILE_K / VECTOR_WIDTH, block_vectors = line_vectors / WORKERS_K, pitch = 2 * line_vectors + 1;
const int a_vectors = TILE_M * line_vectors, b_vectors = TILE_N * line_vectors;
const int scale_vectors = FRAGMENT_N / 4, scales_pitch = WORKERS_K * scale_vectors + 1;
const int b_start = TILE_M * pitch, scales_start = b_start + TILE_N * pitch, stage_size = scales_start + TILE_M * scales_pitch;
shared uvec4 staged[max(PIPELINE_STAGES * stage_size, bands_size)];

mat2x4 a_prefetched[CEIL_DIV(a_vectors, WORKGROUP_SIZE)];
Parts b_prefetched[CEIL_DIV(b_vectors, WORKGROUP_SIZE)];
RowBounds bounds[CEIL_DIV(a_vectors, WORKGROUP_SIZE)];

// Eight invocations write at a time. If they have two lines, those are four apart, which avoids bank conflicts.
int spread(int line) { return line_vectors == 4 ? (line & ~7) + (line & 1) * 4 + (line >> 1 & 3) : line; }
#define LINE spread(quotient(SHARE, line_vectors))
#define PLACE remainder(SHARE, line_vectors)

Parts load_parts_of_column(int column, int k) { return Parts(load_b(batch, column, k), load_b_low(batch, column, k)); }

// All invocations load and split A, as that exchanges values between lanes. Those beyond the tile then drop theirs.
void prefetch(int step) {
  EACH(i, a_prefetched.length()) a_prefetched[i] = load_a(batch, min(first_row + LINE, SIZE_M - 1), step * line_vectors + PLACE);
  EACH_SHARE(b_vectors) b_prefetched[i] = load_parts_of_column(min(first_column + LINE, SIZE_N - 1), step * line_vectors + PLACE);
}

void write_parts(int at, Parts parts) {
  staged[at] = parts.high;
  staged[at + line_vectors] = parts.low;
}

int stage_of(int step) { return PIPELINE_STAGES == 2 ? (step & 1) * stage_size : 0; }

void write_shared(int step) {
  EACH(i, a_prefetched.length()) {
    float scale;
    Parts parts = split_block(a_prefetched[i], scale, bounds[i]);
    if (!IS_SHARE(a_vectors)) continue;
    write_parts(stage_of(step) + LINE * pitch + PLACE, parts);
    int first = stage_of(step) + scales_start + LINE * scales_pitch + quotient(PLACE, block_vectors) * scale_vectors;
    EACH(q, CEIL_DIV(scale_vectors, block_vectors)) {
      int place = q * block_vectors + remainder(PLACE, block_vectors);
      if (scale_vectors % block_vectors == 0 || place < scale_vectors) staged[first + place] = uvec4(floatBitsToUint(scale));
    }
  }
  EACH_SHARE(b_vectors) write_parts(stage_of(step) + b_start + LINE * pitch + PLACE, b_prefetched[i]);
  barrier();
}

#define FRAGMENT_AT(line, d) (stage + (line) * pitch + worker_k * block_vectors + d * (FRAGMENT_K / VECTOR_WIDTH))

void multiply(int stage) {
  FragmentB b_high[FRAGMENTS_N][FRAGMENTS_K], b_low[FRAGMENTS_N][FRAGMENTS_K];
  EACH(j, FRAGMENTS_N) EACH(d, FRAGMENTS_K) {
    LOAD_B(b_high[j][d], staged, b_start + FRAGMENT_AT(column_of(j), d), pitch, true);
    LOAD_B(b_low[j][d], staged, b_start + FRAGMENT_AT(column_of(j), d) + line_vectors, pitch, true);
  }
  EACH(i, FRAGMENTS_M) {
    FragmentA a_high[FRAGMENTS_K], a_low[FRAGMENTS_K];
    EACH(d, FRAGMENTS_K) {
      LOAD_A(a_high[d], staged, FRAGMENT_AT(row_of(i), d), pitch, true);
      LOAD_A(a_low[d], staged, FRAGMENT_AT(row_of(i), d) + line_vectors, pitch, true);
    }
    FragmentC scales;
    LOAD_C(scales, staged, stage + scales_start + row_of(i) * scales_pitch + worker_k * scale_vectors, scales_pitch);
    EACH(j, FRAGMENTS_N) {
      FragmentC sums = ZERO_FRAGMENT;
      EACH(d, FRAGMENTS_K) {
        MULTIPLY_ADD(a_low[d], b_high[j][d], sums);
        MULTIPLY_ADD(a_high[d], b_low[j][d], sums);
      }
      SCALE_ALL(sums, 1.0 / low_scale);
      EACH(d, FRAGMENTS_K) MULTIPLY_ADD(a_high[d], b_high[j][d], sums);
      ADD_SCALED(accumulators[i][j], sums, scales);
    }
  }
}

void main() {
  if (!locate_tile(WORKER, SIZE_N)) return;
  EACH(i, FRAGMENTS_M) EACH(j, FRAGMENTS_N) accumulators[i][j] = ZERO_FRAGMENT;
  EACH(i, bounds.length()) bounds[i] = no_bounds;
  clear_bounds();
  prefetch(0);
  write_shared(0);
  [[dont_unroll]] for (int step = 0; step < K_STEPS - 1; ++step) {
    prefetch(step + 1);
    multiply(stage_of(step));
    if (PIPELINE_STAGES == 1) barrier();
    write_shared(step + 1);
  }
  multiply(stage_of(K_STEPS - 1));
  EACH_SHARE(a_vectors) report_bounds(LINE, bounds[i]);
  finish();
  redo_doubtful_results();
}
