// Multiplies two matrices of small whole numbers as quads.glsl lays them out, and says for each invocation
// whether it got the sums that it should.

layout(local_size_x = 32) in;
layout(binding = 0) writeonly buffer Verdicts { uint is_right[]; };

const int depths = VECTOR * 2;
shared uvec4 rows[32], columns[32];

int left_at(int row, int depth) { return (row * depths + depth) * 37 % 251 - 125; }
int right_at(int depth, int column) { return (column * depths + depth) * 59 % 241 - 120; }

uint word_of(ivec4 values) {
#if VECTOR == 16
  return uint(pack32(i8vec4(values)));
#else
  return packFloat2x16(f16vec2(values.xy));
#endif
}

void main() {
  uvec4 left, right;
  EACH(far, 2) EACH(high, 2) {
    int own = QUAD + far * 8, depth = MEMBER * (VECTOR / 4) + high * VECTOR;
    ivec4 lefts, rights;
    EACH(e, 4) {
      lefts[e] = left_at(own, depth + e);
      rights[e] = right_at(depth + e, own);
    }
    left[high * 2 + far] = word_of(lefts);
    right[far * 2 + high] = word_of(rights);
  }
  Sums sums = NO_SUMS;
#if VECTOR == 16
  EACH(far, 2) EACH(high, 2) {
    rows[(QUAD + far * 8) * 2 + high][MEMBER] = left[high * 2 + far];
    columns[(QUAD + far * 8) * 2 + high][MEMBER] = right[far * 2 + high];
  }
  barrier();
  Left loaded_left;
  Right loaded_right;
  LOAD_LEFT(loaded_left, rows, 0, 2);
  LOAD_RIGHT(loaded_right, columns, 0, 2);
  multiply_add(loaded_left, loaded_right, sums);
#else
  multiply_add(left, right, sums);
#endif
  bool agrees = true;
  EACH(r, 2) EACH(c, 4) {
    int expected = 0;
    for (int depth = 0; depth < depths; ++depth) {
      expected += left_at(QUAD + r * 8, depth) * right_at(depth, MEMBER * 2 + (c & 1) + (c & 2) * 4);
    }
    agrees = agrees && row_in(sums, r)[c] == Sum(expected);
  }
  is_right[LANE] = uint(agrees);
}
