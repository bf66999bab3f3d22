// Shared by the matmul templates for cooperative matrices: loads what the epilogue needs while the matmul still runs.
// Otherwise each workgroup would end with a wait for device memory.
//
// The compiler defines SPARE_REGISTERS and SPARE_REGISTERS_IN_LAST_STEP, as in `MatmulMapping`. The file before this
// one defines:
//   own_vectors                          how many vectors of results an invocation stores
//   own_columns                          among how many columns of vectors they lie
//   ivec2 place_of_vector(int index)     the row and the column vector of one of them

const int early_words = own_vectors * EPILOGUE_ROW_WORDS + own_columns * (EPILOGUE_WORDS - EPILOGUE_ROW_WORDS);
// A bias is small, and is loaded before the first step. A residual would take registers from all the steps, and so
// lower the occupancy. It is loaded before the last step, which prefetches no operands.
const bool loads_before_first_step = EPILOGUE_ROW_WORDS == 0 && early_words <= min(SPARE_REGISTERS, 16);
const bool loads_before_last_step = !loads_before_first_step && early_words <= SPARE_REGISTERS_IN_LAST_STEP;

LoadedForEpilogue loaded_early[own_vectors];

// A vector beyond the edge of the result loads what the nearest one inside needs.
LoadedForEpilogue load_for_vector(int index) {
  ivec2 place = place_of_vector(index);
  if (SIZE_N % TILE_N != 0) place.y = min(place.y, quotient(SIZE_N - 1, 4 * STORE_VEC4S));
  return load_for_epilogue(batch, min(place.x, SIZE_M - 1), place.y);
}

void before_first_step() { if (loads_before_first_step) EACH(index, own_vectors) loaded_early[index] = load_for_vector(index); }
void before_last_step() { if (loads_before_last_step) EACH(index, own_vectors) loaded_early[index] = load_for_vector(index); }

LoadedForEpilogue loaded_for(int index) {
  if (loads_before_first_step || loads_before_last_step) return loaded_early[index];
  return load_for_vector(index);
}
