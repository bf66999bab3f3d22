// The dot product of four int8 values in one instruction. unit_fma.glsl explains `multiply_add`.

// This declares the SPIR-V instruction OpSDot directly, since glslang has a GLSL function for it only from release
// 15.2 on. The last operand, 0, says that each word packs four 8-bit values.
#extension GL_EXT_spirv_intrinsics : require
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int signed_dot(int a, int b, spirv_literal int packing);

int multiply_add(uint a, uint b, int sum) { return sum + signed_dot(int(a), int(b), 0); }
