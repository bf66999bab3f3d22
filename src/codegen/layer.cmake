pumice_embed(codegen shaders glsl)
