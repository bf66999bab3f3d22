// Block-quantised weights, written directly in the IR.
#pragma once

#include "eval/evaluate.hpp"
#include "graphs.hpp"

namespace pumice::testing {

inline Tensor random_codes(ElementType type, const std::vector<int64_t>& shape) {
  std::mt19937 random(shape.back());
  std::vector<std::byte> bytes(byte_count(type, element_count(shape)));
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return ir::constant(adopt_bytes(type, shape, std::move(bytes)));
}

struct WeightForm {
  ElementType type = ElementType::uint4;
  ElementType scale_type = ElementType::float16;
  bool has_zero_points = false;
  int64_t block = 32;
  /// Serves if there are no zero points.
  int zero = 2;
};

/// A matrix [depth, columns] with a scale for each block of a column, as MatMulNBits has.
inline Tensor blocked_weight(int64_t depth, int64_t columns, const WeightForm& form = {}) {
  using enum ElementType;
  const std::vector<int64_t> blocks{columns, (depth + form.block - 1) / form.block};
  const Tensor codes = random_codes(form.type, {columns, blocks[1] * form.block});
  const Tensor zeros = random_codes(form.type, blocks);
  const Tensor scales = ir::constant(
      eval::evaluate(std::vector{ir::converted(weight(blocks), form.scale_type)}, {}, {}).front());
  return ir::map({depth, columns}, [&](const Indices& at) {
    const Indices block{at[1], at[0] / form.block};
    const Expr zero = form.has_zero_points ? cast(float32, zeros(block)) : expr::literal(float32, form.zero);
    return (cast(float32, codes({at[1], at[0]})) - zero) * cast(float32, scales(block));
  });
}

}  // namespace pumice::testing
