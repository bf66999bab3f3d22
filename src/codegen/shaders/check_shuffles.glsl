// Adds up one word of `operands` from every invocation of a subgroup, as a reduction does.

#extension GL_KHR_shader_subgroup_shuffle : require

void main() {
  uint invocation = gl_SubgroupID * SUBGROUP_SIZE + gl_SubgroupInvocationID;
  uint total = operands[invocation / 4][invocation % 4];
  for (uint stride = 1u; stride < SUBGROUP_SIZE; stride *= 2u) total += subgroupShuffleXor(total, stride);
  results[invocation] = total;
}
