// For matmul_per_invocation.glsl with block-scaled operands: brings the scales of each step's blocks to the invocations.
// They take the same way as the operands, through registers and shared memory, or straight from device memory.

const int step_blocks = TILE_K / SCALED_BLOCK, own_blocks = step_blocks / WORKERS_K;
const int a_own_lines = FRAGMENTS_M, b_own_lines = FRAGMENTS_N;

// Where a tile reaches beyond the edge of the matrix, it takes the last line again, as it does for the operands.
int scale_line_a(int index, int worker) { return min(first_row + line_of(index, worker, a_workers, a_run), SIZE_M - 1); }
int scale_line_b(int index, int worker) { return min(first_column + line_of(index, worker, b_workers, b_run), SIZE_N - 1); }
#define SCALE_AT(x, index, worker, block) batch, scale_line_##x(index, worker), step * step_blocks + block
#define OWN_BLOCK (worker_k * own_blocks + block)

#if PIPELINE_STAGES == 0
void prefetch_scales(int step) {}
void write_scales(int step) {}
#define OWN_SCALE(x, worker) \
  unpack_scale_##x(load_scale_##x(SCALE_AT(x, index, worker, OWN_BLOCK)), SCALE_AT(x, index, worker, OWN_BLOCK))
#else
// In shared memory the scales are ordered by block, worker and index, so that one load brings several of an invocation's.
const int a_scales = TILE_M * step_blocks, b_scales = TILE_N * step_blocks;
shared float a_staged_scales[PIPELINE_STAGES * a_scales], b_staged_scales[PIPELINE_STAGES * b_scales];
LoadedScale_a a_prefetched_scales[CEIL_DIV(a_scales, WORKGROUP_SIZE)];
LoadedScale_b b_prefetched_scales[CEIL_DIV(b_scales, WORKGROUP_SIZE)];
#define SCALE_SLOT(x, block, line) x##_staged_scales[(PIPELINE_STAGES == 2 ? step & 1 : 0) * x##_scales + (block) * x##_lines + line]

// Neighbouring invocations copy the scales of one line, which are neighbours in device memory.
#define SHARED_LINE quotient(SHARE, step_blocks)
#define SHARED_BLOCK remainder(SHARE, step_blocks)
#define SHARED_SCALE(x) SCALE_AT(x, remainder(SHARED_LINE, x##_own_lines), quotient(SHARED_LINE, x##_own_lines), SHARED_BLOCK)

void prefetch_scales(int step) {
  EACH_SHARE(a_scales) a_prefetched_scales[i] = load_scale_a(SHARED_SCALE(a));
  EACH_SHARE(b_scales) b_prefetched_scales[i] = load_scale_b(SHARED_SCALE(b));
}

void write_scales(int step) {
  EACH_SHARE(a_scales) SCALE_SLOT(a, SHARED_BLOCK, SHARED_LINE) = unpack_scale_a(a_prefetched_scales[i], SHARED_SCALE(a));
  EACH_SHARE(b_scales) SCALE_SLOT(b, SHARED_BLOCK, SHARED_LINE) = unpack_scale_b(b_prefetched_scales[i], SHARED_SCALE(b));
}

#define OWN_SCALE(x, worker) SCALE_SLOT(x, OWN_BLOCK, worker * x##_own_lines + index)
#endif

float scale_of_a(int step, int block, int index) { return OWN_SCALE(a, worker_m); }
float scale_of_b(int step, int block, int index) { return OWN_SCALE(b, worker_n); }
