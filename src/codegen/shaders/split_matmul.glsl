// Shared by the matmul templates that split float32: brings the operands into float16's range, and computes again, with
// plain float32 arithmetic, any result for which that has cost accuracy.
//
// The host has split B, after scaling the largest weight of each column to between 2^14 and 2^15, and has made sure
// that no weight loses bits. A is scaled in the same way as it is loaded, in blocks of one row. An element that is 2^29
// times smaller than the largest of its block does lose bits. That seldom matters, as a result is usually far larger
// than what was lost. So each row has a threshold, and only a result below that is doubtful. So is one that is not
// finite, since splitting an infinity gives NaN.
//
// The hooks are those of tile.glsl, except that `load_a` gives eight floats as a mat2x4, and there are three more:
//   uvec4 load_b_low(int batch, int line, int k)         as `load_b`, which gives the high parts
//   mat2x4 load_weights(int batch, int column, int k)    eight weights along K, with their parts joined again
//   vec4 load_column_scales(int batch, int first_column_over_4, 0)    from sums to results; 0 for a column of zeros

// The largest scale of a block that lost bits, for each row. Positive floats are ordered as their bits are.
shared uint lossy_scales[TILE_M];

// A barrier must come between this and `report_loss`, and another between that and `finish_sums`.
void clear_losses() { EACH_SHARE(TILE_M) lossy_scales[SHARE] = 0u; }
void report_loss(int row_in_tile, float lossy_scale) {
  if (lossy_scale > 0.0) atomicMax(lossy_scales[row_in_tile], floatBitsToUint(lossy_scale));
}

// Splits one vector of a block that `block_lanes` neighbouring lanes hold. The block's products must be multiplied by
// `scale`, which also undoes the 2^14 of the weights. If the vector loses bits, `lossy_scale` is raised to that.
Parts split_block(mat2x4 values, const int block_lanes, out float scale, inout float lossy_scale) {
  // The lower limit keeps the scaled sums clear of float32's own underflow.
  float largest = max(largest_of(values), exp2(-60.0));
  EACH(bit, findMSB(block_lanes)) largest = max(largest, shuffle_xor(largest, 1 << bit));
  uint power = floatBitsToUint(largest) & 0x7f800000u;
  scale = uintBitsToFloat(power - (28u << 23));
  // The shift drops the sign, and the subtraction turns zeros, which lose nothing, into the largest numbers.
  uint smallest = 0xffffffffu;
  EACH(e, 8) smallest = min(smallest, (floatBitsToUint(values[e / 4][e % 4]) << 1) - 1u);
  lossy_scale = max(lossy_scale, smallest < (power - (29u << 23)) << 1 ? scale : 0.0);
  return split(values * uintBitsToFloat(((2u * 127u + 14u) << 23) - power));
}

// One bit for each vector of results that this invocation stores.
uint doubtful = 0u;

// The template's stores define this. It gives the row and the column vector of the invocation's vector `index`.
ivec2 place_of_vector(int index);

// Turns the sums of vector `index` into results, and notes whether they are doubtful.
void finish_sums(int index, int row, int column_vector, inout vec4 values[STORE_VEC4S]) {
  // An element that loses bits puts a sum off by about 2^-23 of its block's scale, and such errors add up like noise.
  float threshold = uintBitsToFloat(lossy_scales[row - first_row]) * (0.5 * sqrt(float(K_STEPS * TILE_K)));
  bool is_doubtful = false;
  EACH(q, STORE_VEC4S) {
    vec4 scales = load_column_scales(batch, min(column_vector, (SIZE_N - 1) / (4 * STORE_VEC4S)) * STORE_VEC4S + q, 0);
    vec4 sizes = abs(values[q]);
    vec4 small = mix(sizes, vec4(3.0e38), equal(scales, vec4(0.0)));
    is_doubtful = any(bvec3(is_doubtful, min(min(small.x, small.y), min(small.z, small.w)) < threshold,
                            !is_finite((sizes.x + sizes.y) + (sizes.z + sizes.w))));
    values[q] *= scales;
  }
  doubtful |= uint(is_doubtful) << index;
}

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
        mat2x4 b = load_weights(batch, min((place.y * STORE_VEC4S + q) * 4 + c, SIZE_N - 1), k);
        values[q][c] += dot(a[0], b[0]) + dot(a[1], b[1]);
      }
    }
    store_if_inside(row, place.y, values);
  }
}
