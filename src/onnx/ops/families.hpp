// Each family of operators has a file in this folder, which defines one of these functions to register the
// family's operators.
#pragma once

#include "onnx/registry.hpp"

namespace pumice::onnx::ops {

void add_activations(Registry& registry);
void add_arithmetic(Registry& registry);
void add_attention(Registry& registry);
void add_bit_packing(Registry& registry);
void add_casts(Registry& registry);
void add_causal_convolution(Registry& registry);
void add_contrib_attention(Registry& registry);
void add_contrib_blocked(Registry& registry);
void add_contrib_diffusion(Registry& registry);
void add_contrib_float_weights(Registry& registry);
void add_contrib_fused(Registry& registry);
void add_contrib_gates(Registry& registry);
void add_contrib_quantized(Registry& registry);
void add_contrib_tensors(Registry& registry);
void add_contrib_text(Registry& registry);
void add_control_flow(Registry& registry);
void add_convolutions(Registry& registry);
void add_einsum(Registry& registry);
void add_experimental(Registry& registry);
void add_experts(Registry& registry);
void add_gathers(Registry& registry);
void add_generators(Registry& registry);
void add_gguf(Registry& registry);
void add_group_query_attention(Registry& registry);
void add_linear_attention(Registry& registry);
void add_losses(Registry& registry);
void add_matmuls(Registry& registry);
void add_ml_encoders(Registry& registry);
void add_ml_svm(Registry& registry);
void add_ml_tensors(Registry& registry);
void add_ml_trees(Registry& registry);
void add_non_max_suppression(Registry& registry);
void add_normalizations(Registry& registry);
void add_ordering(Registry& registry);
void add_pooling(Registry& registry);
void add_quantization(Registry& registry);
void add_random(Registry& registry);
void add_recurrent(Registry& registry);
void add_reductions(Registry& registry);
void add_regions(Registry& registry);
void add_reshapes(Registry& registry);
void add_resizing(Registry& registry);
void add_rotary_embeddings(Registry& registry);
void add_sampling(Registry& registry);
void add_scatters(Registry& registry);
void add_sequences(Registry& registry);
void add_signals(Registry& registry);
void add_slicing(Registry& registry);
void add_strings(Registry& registry);
void add_tf_idf(Registry& registry);

}  // namespace pumice::onnx::ops
