#include "codegen/form.hpp"

#include "codegen/templates.hpp"
#include "support/format.hpp"

namespace pumice::codegen {

Extent3 Form::size_of(const Tile& tile) const {
  return {tile.workers.rows * tile.fragments.rows * fragment.rows,
          tile.workers.columns * tile.fragments.columns * fragment.columns,
          tile.workers.depth * tile.fragments.depth * fragment.depth};
}

Form form_for(const Target& target, bool multiplies_halves, bool suits_quads) {
  if (multiplies_halves && suits_quads && target.quads != Quads::none) return kHalfQuads;
  if (multiplies_halves && target.fragment)
    return {Form::Kind::cooperative, *target.fragment, target.subgroup_size, 8};
  return {};
}

Form form_for_bytes(const Target& target, bool suits_quads) {
  if (suits_quads && target.quads != Quads::none && target.quads_take_bytes) return kByteQuads;
  return {Form::Kind::registers, {4, 4, 16}, 1, 16};
}

bool uses_tensor_cores(const Form& form, const Target& target) {
  return form.kind == Form::Kind::quads ? target.quads == Quads::native
                                        : form.kind == Form::Kind::cooperative;
}

std::string cooperative_directives(const Form& form) {
  return text(R"(#pragma use_vulkan_memory_model
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_EXT_shader_explicit_arithmetic_types_{} : require
)",
              form.factor_type());
}

std::string quad_probe(const Form& form) {
  return text(
      "#version 450\n#extension GL_EXT_control_flow_attributes : require\n{}#define EMULATED 0\n#define "
      "VECTOR {}\n"
      "#define EACH(i, count) [[unroll]] for (int i = 0; i < (count); ++i)\n{}{}{}",
      cooperative_directives(form), form.vector, template_named("sums"), template_named("quads"),
      template_named("quad_probe"));
}

}  // namespace pumice::codegen
