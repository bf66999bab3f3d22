// As attention.glsl, on the fragments of quads.glsl: scores and weights never leave their registers. A fragment
// of the tile is 16 queries by 32 keys. With STAGES at 2 the workers have queries of their own, and share keys
// and values through shared memory. With 0 they share out the keys, and merge their results at the end.
// The hooks are the same, except for
//   uvec2 load_value(int batch, int key, int column_quad)

const int depth_blocks = CEIL_DIV(DEPTH, 32), column_blocks = CEIL_DIV(COLUMNS, 32), own_keys = COLUMN_FRAGMENTS * 2;
const int lines = ROW_FRAGMENTS * 2;

uvec4 queries[ROW_FRAGMENTS][depth_blocks][2];
Sums results[ROW_FRAGMENTS][column_blocks][2];
float largest[lines], totals[lines];

int row_of(int line) { return first_row + worker_row * ROW_FRAGMENTS * 16 + line * 8 + QUAD; }

// A unit is two right fragments: 16 keys by 32 depths, or their values by 32 columns.
const int key_units = own_keys * depth_blocks, value_units = own_keys * column_blocks;

// The keys are dealt out so that a member's four sums are those of neighbours.
uvec4[2] fetch_keys(int first_key, int unit) {
  int key = first_key + unit / depth_blocks * 16 + (QUAD >> 1) * 4 + (QUAD & 1), vector = unit % depth_blocks * 4 + MEMBER;
  return uvec4[2](load_key(batch, min(key, KEYS - 1), vector), load_key(batch, min(key + 2, KEYS - 1), vector));
}

uvec4 key_fragment(uvec4 keys[2], int which) { return which == 0 ? uvec4(keys[0].xy, keys[1].xy) : uvec4(keys[0].zw, keys[1].zw); }

// A member loads four columns of its four keys, and transposes them.
uvec2[4] fetch_values(int first_key, int unit) {
  uvec2 values[4];
  EACH(key, 4) values[key] = load_value(batch, first_key + unit / column_blocks * 16 + MEMBER * 4 + key, unit % column_blocks * 8 + QUAD);
  return values;
}

uvec4 value_fragment(uvec2 values[4], int which) {
  uvec2 even = uvec2(values[0][which], values[2][which]), odd = uvec2(values[1][which], values[3][which]);
  return uvec4((even & 0xffffu) | (odd << 16), (even >> 16) | (odd & 0xffff0000u));
}

#if STAGES == 0
#define KEY_FRAGMENT(unit, which) key_fragment(fetch_keys(first_key, unit), which)
#define VALUE_FRAGMENT(unit, which) value_fragment(fetch_values(first_key, unit), which)
#else
shared uvec4 staged[2][key_units + value_units][2][32];
uvec4 fetched_keys[CEIL_DIV(key_units, WORKER_ROWS)][2];
uvec2 fetched_values[CEIL_DIV(value_units, WORKER_ROWS)][4];
#define STAGE (first_key / TILE_COLUMNS & 1)
#define KEY_FRAGMENT(unit, which) staged[STAGE][unit][which][LANE]
#define VALUE_FRAGMENT(unit, which) staged[STAGE][key_units + unit][which][LANE]
#define UNIT (i * WORKER_ROWS + worker_row)
#define EACH_CARRIED(units) EACH(i, CEIL_DIV(units, WORKER_ROWS)) if ((i + 1) * WORKER_ROWS <= units || UNIT < units)

void fetch(int first_key) {
  EACH_CARRIED(key_units) fetched_keys[i] = fetch_keys(first_key, UNIT);
  EACH_CARRIED(value_units) fetched_values[i] = fetch_values(first_key, UNIT);
}

void put(int first_key) {
  EACH_CARRIED(key_units) EACH(which, 2) KEY_FRAGMENT(UNIT, which) = key_fragment(fetched_keys[i], which);
  EACH_CARRIED(value_units) EACH(which, 2) VALUE_FRAGMENT(UNIT, which) = value_fragment(fetched_values[i], which);
  barrier();
}
#endif

void multiply_by_keys(int first_key, out Sums products[ROW_FRAGMENTS][own_keys]) {
  EACH(j, own_keys) {
    EACH(i, ROW_FRAGMENTS) products[i][j] = NO_SUMS;
    EACH(d, depth_blocks) EACH(which, 2) {
      uvec4 right = KEY_FRAGMENT(j * depth_blocks + d, which);
      EACH(i, ROW_FRAGMENTS) multiply_add(queries[i][d][which], right, products[i][j]);
    }
  }
}

// Brings what a line has summed so far to a new largest score.
void rescale(int line, float new_largest) {
  float scale = exp(largest[line] - new_largest);
  largest[line] = new_largest;
  totals[line] *= scale;
  EACH(block, column_blocks) EACH(f, 2) scale_row(results[line / 2][block][f], line & 1, scale);
}

void weigh(int first_key, Sums products[ROW_FRAGMENTS][own_keys], out uvec4 weights[ROW_FRAGMENTS][own_keys]) {
  EACH(line, lines) {
    vec4 scores[own_keys];
    float top = largest[line];
    EACH(j, own_keys) {
      scores[j] = score(batch, min(row_of(line), ROWS - 1), first_key / 4 + j * 4 + MEMBER, row_in(products[line / 2][j], line & 1));
      EACH(c, 4) top = max(top, scores[j][c]);
    }
    EACH(bit, 2) top = max(top, from_member(top, 1 << bit));
    rescale(line, top);
    EACH(j, own_keys) {
      vec4 powers = exp(scores[j] - top);
      totals[line] += (powers.x + powers.y) + (powers.z + powers.w);
      weights[line / 2][j][line & 1] = pack_halves(powers.xy);
      weights[line / 2][j][(line & 1) + 2] = pack_halves(powers.zw);
    }
  }
}

void multiply_by_values(int first_key, uvec4 weights[ROW_FRAGMENTS][own_keys]) {
  EACH(j, own_keys) EACH(block, column_blocks) EACH(which, 2) {
    uvec4 right = VALUE_FRAGMENT(j * column_blocks + block, which);
    EACH(i, ROW_FRAGMENTS) multiply_add(weights[i][j], right, results[i][block][which]);
  }
}

// Four of the member's eight neighbouring columns in a block.
vec4 result_quad(int line, int block, int which) {
  vec4 first = row_in(results[line / 2][block][0], line & 1), second = row_in(results[line / 2][block][1], line & 1);
  return vec4(first[which], first[which + 2], second[which], second[which + 2]);
}

void store_block(int line, int block, vec4 sums[2], float total) {
  EACH(vector, 2 / STORE_QUADS) {
    vec4 means[STORE_QUADS];
    EACH(q, STORE_QUADS) means[q] = mean_of(sums[vector + q], total);
    finish_and_store(row_of(line), (block * 4 + MEMBER) * (2 / STORE_QUADS) + vector, means);
  }
}

#if WORKER_DEPTH == 1
void store_results() {
  EACH(line, lines) EACH(block, column_blocks) {
    store_block(line, block, vec4[2](result_quad(line, block, 0), result_quad(line, block, 1)), totals[line]);
  }
}
#else
shared vec2 shared_softmax[lines][INVOCATIONS];
shared vec4 shared_results[lines][column_blocks][2][INVOCATIONS];

void store_results() {
  const int per_part = INVOCATIONS / WORKER_DEPTH;
  int place = worker_row * 32 + LANE;
  EACH(line, lines) {
    shared_softmax[line][worker_depth * per_part + place] = vec2(largest[line], totals[line]);
    EACH(block, column_blocks) EACH(q, 2) shared_results[line][block][q][worker_depth * per_part + place] = result_quad(line, block, q);
  }
  barrier();
  for (int unit = worker_depth; unit < lines * column_blocks; unit += WORKER_DEPTH) {
    int line = unit / column_blocks, block = unit % column_blocks;
    float top = shared_softmax[line][place].x, total = 0.0;
    EACH(part, WORKER_DEPTH) top = max(top, shared_softmax[line][part * per_part + place].x);
    vec4 sums[2] = vec4[2](vec4(0.0), vec4(0.0));
    EACH(part, WORKER_DEPTH) {
      vec2 softmax = shared_softmax[line][part * per_part + place];
      float scale = exp(softmax.x - top);
      total += softmax.y * scale;
      EACH(q, 2) sums[q] += shared_results[line][block][q][part * per_part + place] * scale;
    }
    store_block(line, block, sums, total);
  }
}
#endif

void main() {
  if (!find_place(WORKER, 1)) return;
  EACH(i, ROW_FRAGMENTS) {
    EACH(d, depth_blocks) {
      uvec4 upper = load_query(batch, min(row_of(i * 2), ROWS - 1), d * 4 + MEMBER);
      uvec4 lower = load_query(batch, min(row_of(i * 2 + 1), ROWS - 1), d * 4 + MEMBER);
      EACH(which, 2) queries[i][d][which] = left_fragment(upper, lower, which);
    }
    EACH(block, column_blocks) EACH(f, 2) results[i][block][f] = NO_SUMS;
  }
  EACH(line, lines) {
    largest[line] = -3.40282347e38;
    totals[line] = 0.0;
  }
#if STAGES > 0
  if (KEYS > 0) fetch(0);
#endif
  [[dont_unroll]] for (int keys_done = 0; keys_done < KEYS; keys_done += WORKER_DEPTH * TILE_COLUMNS) {
    int first_key = keys_done + worker_depth * TILE_COLUMNS;
#if STAGES > 0
    put(first_key);
    if (first_key + TILE_COLUMNS < KEYS) fetch(first_key + TILE_COLUMNS);
#endif
    Sums products[ROW_FRAGMENTS][own_keys];
    uvec4 weights[ROW_FRAGMENTS][own_keys];
    multiply_by_keys(first_key, products);
    weigh(first_key, products, weights);
    multiply_by_values(first_key, weights);
  }
  EACH(line, lines) EACH(bit, 2) totals[line] += from_member(totals[line], 1 << bit);
  store_results();
}
