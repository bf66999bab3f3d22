#include "codegen/shader.hpp"

#include <algorithm>

#include "codegen/attention.hpp"
#include "codegen/attention_in_parts.hpp"
#include "codegen/interface.hpp"
#include "codegen/loops.hpp"
#include "codegen/matrix_product.hpp"
#include "expr/walk.hpp"

namespace pumice::codegen {

int parts_of(const Expr& bytes, const Target& target) {
  return static_cast<int>(
      std::clamp<int64_t>(((expr::example_value(bytes) - 1) / target.part_bytes()) + 1, 1, kMostParts));
}

std::vector<Variant> generate(const passes::Kernel& kernel, const passes::StorageMap& storage,
                              const Target& target) try {
  if (kernel.attention && kernel.attention->parts > 1)
    return {{expr::boolean(true), generate_attention_in_parts(kernel, storage, target)}};
  if (kernel.attention) return generate_attention(kernel, storage, target);
  const auto axes = passes::as_matrix_product(kernel);
  if (!axes) return generate_loops(kernel, storage, target);
  return generate_matrix_product(kernel, *axes, storage, target);
} catch (const TooManyParameters&) {
  if (target.passes_only_symbols) throw;
  Target sparing = target;
  sparing.passes_only_symbols = true;
  return generate(kernel, storage, sparing);
}

}  // namespace pumice::codegen
