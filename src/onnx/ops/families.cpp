// Each family of operators has a file in this folder, which defines one of these functions.
#include "onnx/registry.hpp"

namespace pumice::onnx {
namespace ops {

void add_activations(Registry& registry);
void add_arithmetic(Registry& registry);
void add_attention(Registry& registry);
void add_casts(Registry& registry);
void add_contrib_attention(Registry& registry);
void add_contrib_blocked(Registry& registry);
void add_contrib_decoder(Registry& registry);
void add_contrib_fused(Registry& registry);
void add_contrib_quantized(Registry& registry);
void add_control_flow(Registry& registry);
void add_convolutions(Registry& registry);
void add_einsum(Registry& registry);
void add_gathers(Registry& registry);
void add_generators(Registry& registry);
void add_losses(Registry& registry);
void add_matrix_products(Registry& registry);
void add_ml_encoders(Registry& registry);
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
void add_sampling(Registry& registry);
void add_scatters(Registry& registry);
void add_sequences(Registry& registry);
void add_signals(Registry& registry);
void add_slicing(Registry& registry);
void add_strings(Registry& registry);
void add_tf_idf(Registry& registry);

}  // namespace ops

const Registry& Registry::standard() {
  // Never destroyed, so that a session may outlive `main`.
  static const Registry* const registry = [] {
    using namespace ops;
    auto* all = new Registry;
    for (const auto add : {add_activations,
                           add_arithmetic,
                           add_attention,
                           add_casts,
                           add_contrib_attention,
                           add_contrib_blocked,
                           add_contrib_decoder,
                           add_contrib_fused,
                           add_contrib_quantized,
                           add_control_flow,
                           add_convolutions,
                           add_einsum,
                           add_gathers,
                           add_generators,
                           add_losses,
                           add_matrix_products,
                           add_ml_encoders,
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
