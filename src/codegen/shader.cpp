#include "codegen/shader.hpp"

#include <algorithm>

#include "codegen/attention.hpp"
#include "codegen/decode_attention.hpp"
#include "codegen/loops.hpp"
#include "codegen/matmul.hpp"
#include "expr/walk.hpp"
#include "support/fail.hpp"

namespace pumice::codegen {

int bindings_for(const Expr& bytes, const target::Limits& limits) {
  const int64_t needed = ((expr::example_value(bytes) - 1) / limits.bytes_per_binding()) + 1;
  return static_cast<int>(std::clamp<int64_t>(needed, 1, kMostBindingsPerTensor));
}

Shader print(const schedule::Dispatch& dispatch, const ShaderEnvironment& environment) {
  const auto print_with = [&](Parameters parameters) {
    ShaderBuilder builder(dispatch, environment, parameters);
    return std::visit([&](const auto& mapping) { return print_mapping(dispatch, mapping, builder); },
                      dispatch.mapping);
  };
  const auto most = static_cast<size_t>(environment.device.limits.push_bytes / 4);
  Shader shader = print_with(Parameters::derived_sizes);
  if (shader.parameters.size() > most) shader = print_with(Parameters::only_symbols);
  if (shader.parameters.size() > most) {
    fail<UnsupportedError>(
        "a kernel depends on {} dynamic sizes, but the device passes at most {}; export the model with fewer "
        "dynamic axes",
        shader.parameters.size(), most);
  }
  return shader;
}

}  // namespace pumice::codegen
