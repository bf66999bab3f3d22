#include "onnx/ops/families.hpp"

namespace pumice::onnx {

const Registry& Registry::standard() {
  // The registry is deliberately never destroyed, so that a session may still use it after `main` returns.
  static const Registry* const registry = [] {
    using namespace ops;
    auto* all = new Registry;
    for (const auto add : {add_activations,
                           add_arithmetic,
                           add_attention,
                           add_bit_packing,
                           add_casts,
                           add_causal_convolution,
                           add_contrib_attention,
                           add_contrib_blocked,
                           add_contrib_diffusion,
                           add_contrib_float_weights,
                           add_contrib_fused,
                           add_contrib_gates,
                           add_contrib_quantized,
                           add_contrib_tensors,
                           add_contrib_text,
                           add_control_flow,
                           add_convolutions,
                           add_einsum,
                           add_experimental,
                           add_experts,
                           add_gathers,
                           add_generators,
                           add_gguf,
                           add_group_query_attention,
                           add_linear_attention,
                           add_losses,
                           add_matmuls,
                           add_ml_encoders,
                           add_ml_svm,
                           add_ml_tensors,
                           add_ml_trees,
                           add_non_max_suppression,
                           add_normalizations,
                           add_ordering,
                           add_pooling,
                           add_quantization,
                           add_random,
                           add_recurrent,
                           add_reductions,
                           add_regions,
                           add_reshapes,
                           add_resizing,
                           add_rotary_embeddings,
                           add_sampling,
                           add_scatters,
                           add_sequences,
                           add_signals,
                           add_slicing,
                           add_strings,
                           add_tf_idf})
      add(*all);
    return all;
  }();
  return *registry;
}

}  // namespace pumice::onnx
