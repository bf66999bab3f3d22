// The K loop of the matmul templates for a known lane layout. The template before this defines:
//   void load_first_a()                     without stages: loads this worker's part of A for the first step
//   void prefetch(int step), write_shared(int step)    with stages: from device memory to registers, and on to shared memory
//   void multiply(int step, bool has_next)  also starts the loads of the next step's B, and without stages those of A

void multiply_all_steps() {
  // The epilogue may read what the prologue computes.
  prologue();
  before_first_step();
#if PIPELINE_STAGES == 0
  load_first_a();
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
  before_last_step();
  multiply(K_STEPS - 1, false);
}
