// Shared by the attention templates for a known lane layout: which queries, keys, values and results a lane has.
//
// The tile is counted in blocks of 16 queries and 32 keys. The hooks are those of tile.glsl, except that a value is
// loaded four columns at a time: `load_value(batch, key, first_column_over_4)`.

const int head_blocks = CEIL_DIV(HEAD_SIZE, 32), column_blocks = CEIL_DIV(SIZE_N, 32), key_fragments = FRAGMENTS_N * 2;
// A lane has two rows of each fragment, so it works on this many queries.
const int lines = FRAGMENTS_M * 2;

FragmentC results[FRAGMENTS_M][column_blocks][2];
float largest[lines], totals[lines];

int row_of(int line) { return first_row + worker_m * FRAGMENTS_M * 16 + line * 8 + QUAD; }
#define QUERY_OF(line, block) load_query(batch, min(row_of(line), SIZE_M - 1), (block) * 4 + LANE_IN_QUAD)

void start_sums() {
  EACH(i, FRAGMENTS_M) EACH(block, column_blocks) EACH(f, 2) results[i][block][f] = ZERO_FRAGMENT;
  EACH(line, lines) {
    largest[line] = -3.40282347e38;
    totals[line] = 0.0;
  }
}

// Keys and values are loaded in pairs of B fragments. A pair covers 16 keys, and 32 elements of each key or value.
const int key_pairs = key_fragments * head_blocks, value_pairs = key_fragments * column_blocks;
// To shared memory, the workers copy pairs in turn.
#define PAIR (i * WORKERS_M + worker_m)
// To avoid a branch, a worker that has no pair left loads the last one again.
#define LOADED_PAIR(pairs) ((i + 1) * WORKERS_M <= pairs ? PAIR : min(PAIR, pairs - 1))
#define EACH_COPIED(pairs) EACH(i, CEIL_DIV(pairs, WORKERS_M)) if ((i + 1) * WORKERS_M <= pairs || PAIR < pairs)

// A lane loads a vector from each of two keys. The keys are permuted within a fragment, so that the four scores which a
// lane gets belong to four consecutive keys.
#define KEY_OF(pair, second) \
  load_key(batch, min(first_key + quotient(pair, head_blocks) * 16 + (QUAD >> 1) * 4 + (QUAD & 1) + (second) * 2, KEYS - 1), remainder(pair, head_blocks) * 4 + LANE_IN_QUAD)
// A lane loads four columns from each of four values.
#define COLUMN_GROUP_OF(pair) (remainder(pair, column_blocks) * 8 + QUAD)
#define VALUE_OF(pair, key) load_value(batch, first_key + quotient(pair, column_blocks) * 16 + LANE_IN_QUAD * 4 + (key), COLUMN_GROUP_OF(pair))

uvec4 key_fragment(uvec4 keys[2], int which) { return which == 0 ? uvec4(keys[0].xy, keys[1].xy) : uvec4(keys[0].zw, keys[1].zw); }

// Transposes the 4x4 block that a lane has loaded.
uvec4 value_fragment(uvec2 values[4], int which) {
  uvec2 even = uvec2(values[0][which], values[2][which]), odd = uvec2(values[1][which], values[3][which]);
  return uvec4((even & 0xffffu) | (odd << 16), (even >> 16) | (odd & 0xffff0000u));
}

// Keys beyond the last get minus infinity by an addition, which merges with a multiplication that ends the score.
void compute_scores(int first_key, FragmentC dots[FRAGMENTS_M][key_fragments], out vec4 scores[lines][key_fragments]) {
  EACH(j, key_fragments) {
    int group = (first_key >> 2) + j * 4 + LANE_IN_QUAD;
    vec4 beyond = within_keys(group * 4, vec4(0.0));
    if (MAY_PASS_LAST_KEY) group = min(group, CEIL_DIV(KEYS, 4) - 1);
    EACH(line, lines) {
      scores[line][j] = score(batch, min(row_of(line), SIZE_M - 1), group, accumulator_row(dots[line / 2][j], line & 1));
      if (MAY_PASS_LAST_KEY) scores[line][j] += beyond;
    }
  }
}

// A lane has eight consecutive columns in each block of 32. This returns the first four of them, or the last four.
vec4 four_results(int line, int block, int which) {
  vec4 first = accumulator_row(results[line / 2][block][0], line & 1), second = accumulator_row(results[line / 2][block][1], line & 1);
  return vec4(first[which], first[which + 2], second[which], second[which + 2]);
}

#define EIGHT_OF(block) ((block) * 4 + LANE_IN_QUAD)
void store_block(int line, int block, vec4 sums[2], float total) { STORE_EIGHT(row_of(line), EIGHT_OF(block), sums, total); }
