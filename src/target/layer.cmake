pumice_embed(target shaders glsl)
