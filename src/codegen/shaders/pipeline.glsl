// The main loop of the templates that stage two operands, A and B, in shared memory. While one step is multiplied,
// the next step's operands are on their way from device memory to registers. A lean tile loads them afterwards.
//
// The template before this defines:
//   staged, stage_size               the shared array, and the vectors in each of its PIPELINE_STAGES first parts
//   a_vectors, b_vectors             how many vectors of each operand are copied in a step
//   STEPS                            the number of steps
//   PEELS_LAST_STEP                  as `MatmulMapping::peels_last_step`
//   BEFORE_LAST_STEP                 optional: a function to call before a last step that is peeled off
//   uvec4 fetch_a(int step, int vector), int slot_of_a(int vector)    a copied vector, and its place in a stage
//   fetch_b, slot_of_b               the same for B
//   ivec2 b_place(int step, int vector)    with UNPACKS_B, in place of fetch_b: the column and K index of a copied vector
//   void prefetch_scales(int step), write_scales(int step)    with SCALED_BLOCK: the same two phases for the scales
//   void write_split_a(int at, mat2x4 a), write_split_b(int at, int i, mat2x4 b)    with SPLITS_FLOAT32, where a fetch
//                                    gives eight floats: writes their parts. `i` counts the invocation's vectors.
//   bool start()                     returns false if the workgroup has nothing to do
//   void multiply(int step, int stage)    `stage` is where the step's operands start in `staged`
//   void finish()                    may overwrite `staged`

#if SPLITS_FLOAT32
#define LoadedA mat2x4
#else
#define LoadedA uvec4
#endif

// Quantised weights are unpacked only on their way to shared memory, since that must wait for their loads.
#if UNPACKS_B
#define B_AT(step, vector) batch, b_place(step, vector).x, b_place(step, vector).y
LoadedB fetch_b(int step, int vector) { return load_b(B_AT(step, vector)); }
#define PREFETCHED_B unpack_b(b_prefetched[i], B_AT(step, SHARE), 0)
#else
#define LoadedB LoadedA
#define PREFETCHED_B b_prefetched[i]
#endif

LoadedA a_prefetched[max(CEIL_DIV(a_vectors, WORKGROUP_SIZE), 1)];
LoadedB b_prefetched[max(CEIL_DIV(b_vectors, WORKGROUP_SIZE), 1)];

int stage_of(int step) { return PIPELINE_STAGES == 2 ? (step & 1) * stage_size : 0; }

void prefetch(int step) {
  EACH_SHARE(a_vectors) a_prefetched[i] = fetch_a(step, SHARE);
  EACH_SHARE(b_vectors) b_prefetched[i] = fetch_b(step, SHARE);
#ifdef SCALED_BLOCK
  prefetch_scales(step);
#endif
}

void write_shared(int step) {
#if HAS_PARTIAL_SUMS
  EACH_SHARE(a_vectors) note_operand(0, a_prefetched[i]);
  EACH_SHARE(b_vectors) note_operand(1, PREFETCHED_B);
#endif
  if (PIPELINE_STAGES == 0) return;
#if SPLITS_FLOAT32
  EACH_SHARE(a_vectors) write_split_a(stage_of(step) + slot_of_a(SHARE), a_prefetched[i]);
  EACH_SHARE(b_vectors) write_split_b(stage_of(step) + slot_of_b(SHARE), i, b_prefetched[i]);
#else
  EACH_SHARE(a_vectors) staged[stage_of(step) + slot_of_a(SHARE)] = a_prefetched[i];
  EACH_SHARE(b_vectors) staged[stage_of(step) + slot_of_b(SHARE)] = PREFETCHED_B;
#endif
#ifdef SCALED_BLOCK
  write_scales(step);
#endif
  barrier();
}

void main() {
  if (!start()) return;
#if IS_LEAN
  [[dont_unroll]] for (int step = 0; step < STEPS; ++step) {
    // The driver cannot tell that the added term is 0. So it computes the addresses anew in each step, and does not
    // keep their parts in registers.
    invocation = int(gl_LocalInvocationIndex) + (step & int(opaque(0u)));
    prefetch(step);
    // With one stage, others may still be reading the last step. With two, the barrier after a write covers that.
    if (PIPELINE_STAGES == 1) barrier();
    write_shared(step);
    multiply(step, stage_of(step));
  }
#else
  if (STEPS > 0) {
    prefetch(0);
    write_shared(0);
  }
  // Drivers wait for loads at the end of a branch around them. So unless its last step is peeled off, a long loop ends
  // with a fetch that goes unused. In a short loop that fetch would cost more than the branch.
  const int longest_short_loop = 8;
  [[dont_unroll]] for (int step = 0; step < STEPS - int(PEELS_LAST_STEP); ++step) {
    bool fetches = PEELS_LAST_STEP || STEPS > longest_short_loop || step + 1 < STEPS;
    if (fetches) prefetch(PEELS_LAST_STEP ? step + 1 : min(step + 1, STEPS - 1));
    multiply(step, stage_of(step));
    if (!fetches) break;
    if (PIPELINE_STAGES == 1) barrier();
    write_shared(step + 1);
  }
#ifdef BEFORE_LAST_STEP
  BEFORE_LAST_STEP();
#endif
  if (PEELS_LAST_STEP) multiply(STEPS - 1, stage_of(STEPS - 1));
#endif
  finish();
}
