// Float16 operands that are widened as they are multiplied, which is free on AMD, Apple and Arm. It takes as many
// multiply-adds as float32 does, but half the registers and half the loads. unit_fma.glsl explains `multiply_add`.

float multiply_add(uint a, uint b, float sum) {
  vec2 x = unpack_halves(a), y = unpack_halves(b);
  return fma(x.y, y.y, fma(x.x, y.x, sum));
}
