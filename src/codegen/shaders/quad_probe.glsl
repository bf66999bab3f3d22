// Multiplies two matrices of small whole numbers as quads.glsl lays them out, and says for each invocation
// whether it got the sums that it should.

layout(local_size_x = 32) in;
layout(binding = 0) writeonly buffer Verdicts { uint is_right[]; };

float left_at(int row, int depth) { return float((row * 16 + depth) * 37 % 251 - 125); }
float right_at(int depth, int column) { return float((column * 16 + depth) * 59 % 241 - 120); }

void main() {
  uvec4 left, right;
  EACH(far, 2) EACH(high, 2) {
    int own = QUAD + far * 8, depth = MEMBER * 2 + high * 8;
    left[high * 2 + far] = packHalf2x16(vec2(left_at(own, depth), left_at(own, depth + 1)));
    right[far * 2 + high] = packHalf2x16(vec2(right_at(depth, own), right_at(depth + 1, own)));
  }
  Sums sums = Sums(0.0);
  multiply_add(left, right, sums);
  bool agrees = true;
  EACH(r, 2) EACH(c, 4) {
    float expected = 0.0;
    for (int depth = 0; depth < 16; ++depth) {
      expected += left_at(QUAD + r * 8, depth) * right_at(depth, MEMBER * 2 + (c & 1) + (c & 2) * 4);
    }
    agrees = agrees && row_in(sums, r)[c] == expected;
  }
  is_right[LANE] = uint(agrees);
}
