// The lane layout of NVIDIA's 16x16 fragments. The 32 lanes of a subgroup form eight quads of four lanes. For float16
// operands, two to a word, lane l of quad q holds these elements in the words x, y, z and w:
//
//   A    x: row q, low       y: row q + 8, low    z: row q, high           w: row q + 8, high
//   B    x: column q, low    y: column q, high    z: column q + 8, low     w: column q + 8, high
//   C    rows q and q + 8, each at the columns 2l, 2l + 1, 2l + 8 and 2l + 9
//
// "Low" means the K indices 2l and 2l + 1, and "high" means those two plus 8. The order of a sum is free, so a lane
// may hold any other K indices instead, as long as A and B agree. For int8 operands a word holds four elements, so
// a fragment spans 32 K indices.

#define QUAD (LANE >> 2)
#define LANE_IN_QUAD (LANE & 3)

// A lane loads one vector of eight float16 values from row q, and one from row q + 8. Together these are its part of
// two A fragments. `which`, 0 or 1, picks one of the two fragments.
uvec4 a_fragment(uvec4 upper_row, uvec4 lower_row, int which) {
  return uvec4(upper_row[which * 2], lower_row[which * 2], upper_row[which * 2 + 1], lower_row[which * 2 + 1]);
}
