// The dot product of two float16 values, added to a float32 sum in one instruction: v_dot2_f32_f16 on AMD.
// unit_fma.glsl explains `multiply_add`.

// This declares the SPIR-V instruction OpFDot2MixAcc32VALVE directly, since glslang has no GLSL function for it.
spirv_instruction(extensions = ["SPV_VALVE_mixed_float_dot_product"], capabilities = [6912], id = 6916)
float mixed_dot(f16vec2 a, f16vec2 b, float sum);

float multiply_add(uint a, uint b, float sum) { return mixed_dot(unpackFloat2x16(a), unpackFloat2x16(b), sum); }
