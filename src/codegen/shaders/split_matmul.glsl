// Shared by the matmul templates that split float32: brings the operands into float16's range, and computes again, with
// plain float32 arithmetic, any result for which that has cost accuracy.
//
// B has been split already, after the largest element of each column was scaled to between 2^14 and 2^15. A is scaled
// in the same way as it is loaded, in blocks: a block is one worker's part of a row in one step. An element that is
// 2^29 times smaller than the largest of its block or column loses bits. That seldom matters, as a result is usually
// far larger than what was lost. So only a result below a threshold is doubtful. So is one that is not finite, since
// splitting an infinity gives NaN.
//
// If B_IS_WEIGHT, the host has made sure that B loses no bits. The hooks are those of tile.glsl, except that `load_a`
// gives eight floats as a mat2x4, and there are more:
//   uvec4 load_b_low(int batch, int line, int k)         as `load_b`, which gives the high parts
//   vec4 load_column_scales(int batch, int first_column_over_4, 0)    from sums to results, as `ColumnScales::scales`
//   mat2x4 load_whole_b(int batch, int column, int k)    unless B_IS_WEIGHT: eight elements along K, as they came

// What bounds the errors in one row of results. It covers one vector of the row in each step.
struct RowBounds {
  float lossy_scale;  // The sum of the scales of those vectors that lost bits.
  float largest;      // The size of the largest element, by which the bits that B lost may be multiplied.
};
const RowBounds no_bounds = RowBounds(0.0, 0.0);

// The largest of each row's bounds. Positive floats are ordered as their bits are.
shared uint lossy_scales[TILE_M];
#if !B_IS_WEIGHT
shared uint largest_elements[TILE_M];
#endif

// A barrier must come between this and `report_bounds`, and another between that and `finish_sums`.
void clear_bounds() {
  EACH_SHARE(TILE_M) lossy_scales[SHARE] = 0u;
#if !B_IS_WEIGHT
  EACH_SHARE(TILE_M) largest_elements[SHARE] = 0u;
#endif
}

void report_bounds(int row_in_tile, RowBounds bounds) {
  if (bounds.lossy_scale > 0.0) atomicMax(lossy_scales[row_in_tile], floatBitsToUint(bounds.lossy_scale));
#if !B_IS_WEIGHT
  atomicMax(largest_elements[row_in_tile], floatBitsToUint(bounds.largest));
#endif
}

// Splits one vector of a block that `block_lanes` neighbouring lanes hold. The block's products must be multiplied by
// `scale`, which also undoes the 2^14 of B.
const int block_lanes = FRAGMENTS_K * FRAGMENT_K / VECTOR_WIDTH;
Parts split_block(mat2x4 values, out float scale, inout RowBounds bounds) {
  float largest = largest_of(values);
  bounds.largest = max(bounds.largest, largest);
  // The lower limit keeps the scaled sums clear of float32's own underflow.
  largest = max(largest, exp2(-60.0));
  EACH(bit, LOG2(block_lanes)) largest = max(largest, shuffle_xor(largest, 1 << bit));
  uint power = floatBitsToUint(largest) & 0x7f800000u;
  scale = uintBitsToFloat(power - (28u << 23));
  uint smallest = only_zeros;
  EACH(e, 8) smallest = min(smallest, ranks_of(values[e / 4])[e % 4]);
  bounds.lossy_scale += smallest < (power - (29u << 23)) << 1 ? scale : 0.0;
  return split(values * uintBitsToFloat(((2u * 127u + 14u) << 23) - power));
}

// One bit for each vector of results that this invocation stores.
uint doubtful = 0u;

// As in epilogue_loads.glsl.
ivec2 place_of_vector(int index);

// The scales of the four columns in part `q` of a vector.
vec4 column_scales(int column_vector, int q) {
  return load_column_scales(batch, min(column_vector, (SIZE_N - 1) / (4 * STORE_VEC4S)) * STORE_VEC4S + q, 0);
}

// Turns the sums of vector `index` into results, and notes whether they are doubtful.
void finish_sums(int index, int row, int column_vector, inout vec4 values[STORE_VEC4S]) {
  // An element that loses bits puts a sum off by about 2^-23 of its block's scale. Equal elements round alike, so
  // such errors may all add up. A row has TILE_K / 8 bounds, each for vectors of eight elements.
  float threshold = uintBitsToFloat(lossy_scales[row - first_row]) * (0.5 * float(TILE_K));
#if !B_IS_WEIGHT
  // The same holds for an element of B, with the scale of the block that it meets, which may be the row's largest.
  float lossy_column_threshold = uintBitsToFloat(largest_elements[row - first_row]) * (exp2(-28.0) * 0.5 * float(K_STEPS * TILE_K));
#endif
  bool is_doubtful = false;
  EACH(q, STORE_VEC4S) {
    vec4 scales = column_scales(column_vector, q);
    vec4 sizes = abs(values[q]);
    vec4 small = mix(sizes, vec4(3.0e38), equal(scales, vec4(0.0)));
    is_doubtful = any(bvec3(is_doubtful, min(min(small.x, small.y), min(small.z, small.w)) < threshold,
                            !is_finite((sizes.x + sizes.y) + (sizes.z + sizes.w))));
#if !B_IS_WEIGHT
    vec4 column_thresholds = mix(vec4(0.0), vec4(lossy_column_threshold), lessThan(scales, vec4(0.0)));
    is_doubtful = any(bvec2(is_doubtful, any(lessThan(sizes, column_thresholds))));
    scales = abs(scales);
#endif
    values[q] *= scales;
  }
  doubtful |= uint(is_doubtful) << index;
}

#if B_IS_WEIGHT
// The template defines this. It gives eight elements of a column, along K.
Parts load_parts_of_column(int column, int k);

// Weights are on the device only as their parts.
mat2x4 whole_b(int column, int k, float scale) {
  Parts parts = load_parts_of_column(column, k);
  vec2 pairs[4];
  EACH(word, 4) pairs[word] = unpack_halves(parts.high[word]) + unpack_halves(parts.low[word]) * (1.0 / low_scale);
  return mat2x4(pairs[0], pairs[1], pairs[2], pairs[3]) * (scale * exp2(-14.0));
}
#else
mat2x4 whole_b(int column, int k, float scale) { return load_whole_b(batch, column, k); }
#endif

// Overwrites the results that this invocation has just stored. An invocation that has stored a copy of the last row, in
// place of a row beyond the edge, overwrites that too.
void redo_doubtful_results() {
  [[dont_unroll]] for (; doubtful != 0u; doubtful &= doubtful - 1u) {
    ivec2 place = place_of_vector(findLSB(doubtful));
    int row = min(place.x, SIZE_M - 1);
    vec4 values[STORE_VEC4S];
    EACH(q, STORE_VEC4S) values[q] = vec4(0.0);
    [[dont_unroll]] for (int k = 0; k < K_STEPS * TILE_K / 8; ++k) {
      mat2x4 a = load_a(batch, row, k);
      EACH(q, STORE_VEC4S) EACH(c, 4) {
        mat2x4 b = whole_b(min((place.y * STORE_VEC4S + q) * 4 + c, SIZE_N - 1), k, column_scales(place.y, q)[c]);
        values[q][c] += dot(a[0], b[0]) + dot(a[1], b[1]);
      }
    }
    store_if_inside(row, place.y, values);
  }
}
