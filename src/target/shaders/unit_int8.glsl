// Products of int8 values in 32-bit arithmetic. unit_fma.glsl explains `multiply_add`.

int multiply_add(uint a, uint b, int sum) {
  ivec4 products = (ivec4(a << 24, a << 16, a << 8, a) >> 24) * (ivec4(b << 24, b << 16, b << 8, b) >> 24);
  return sum + products.x + products.y + products.z + products.w;
}
