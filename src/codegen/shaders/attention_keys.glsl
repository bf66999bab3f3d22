// Shared by the tiled attention templates: finds the keys that a workgroup must visit, from `begin_key` up to
// `end_key`. All other keys are masked for all its queries. HAS_KEY_RANGE and `key_range` are as in key_range_hook.hpp.

// Gives minus infinity in place of the scores beyond the last key.
vec4 within_keys(int first_key, vec4 scores) {
  return mix(vec4(uintBitsToFloat(0xff800000u)), scores, lessThan(ivec4(0, 1, 2, 3), ivec4(KEYS - first_key)));
}

vec4 checked_score(int batch, int row, int first_key_over_4, vec4 dots) {
  if (!MAY_PASS_LAST_KEY) return score(batch, row, first_key_over_4, dots);
  return within_keys(first_key_over_4 * 4, score(batch, row, min(first_key_over_4, CEIL_DIV(KEYS, 4) - 1), dots));
}

#if HAS_KEY_RANGE
int begin_key, end_key;

// Call it right after `locate_tile`. `begin_key` becomes a multiple of `keys_per_step`.
void locate_keys(int keys_per_step) {
  // Under a causal mask the last queries see the most keys. They go first, so that short tiles fill the gaps at the end.
  first_row = (CEIL_DIV(SIZE_M, TILE_M) - 1) * TILE_M - first_row;
  ivec2 range = key_range(batch, first_row, min(first_row + TILE_M, SIZE_M) - 1);
  begin_key = quotient(range.x, keys_per_step) * keys_per_step;
  end_key = range.y;
}
#else
#define begin_key 0
#define end_key KEYS
#define locate_keys(keys_per_step)
#endif
