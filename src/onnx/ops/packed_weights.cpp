#include "onnx/ops/packed_weights.hpp"

#include <bit>

namespace pumice::onnx::ops {
namespace {

Shape unpacked_shape(const Tensor& bytes, int64_t bits) {
  require_rank(bytes, 1);
  return replaced(bytes.shape(), bytes.rank() - 1, bytes.shape().back() * 8 / bits);
}

/// A constant's bytes as elements of a narrower type, without a copy.
Tensor reinterpreted(const Tensor& bytes, const ir::Constant& constant, ElementType type) {
  const Shape shape = unpacked_shape(bytes, bit_size(type));
  return ir::constant(StoredValue(type, example_shape(shape), constant.value.bytes()))
      .with_origin(bytes.origin());
}

}  // namespace

Tensor unpacked_values(const Tensor& bytes, int64_t bits) {
  if (bits == 8) return bytes;
  const bool straddles_bytes = 8 % bits != 0;
  if (const auto* constant = bytes.as<ir::Constant>(); constant != nullptr && !straddles_bytes)
    return reinterpreted(bytes, *constant, bits == 4 ? uint4 : uint2);
  return ir::map(unpacked_shape(bytes, bits), [&](const Indices& at) {
    const Expr first_bit = at.back() * bits;
    const auto byte = [&](int offset) {
      return bytes(replaced(at, at.size() - 1, (first_bit / 8) + offset));
    };
    const Expr word = straddles_bytes ? cast(uint32, byte(0)) + (cast(uint32, byte(1)) * 256) : byte(0);
    return cast(uint8, bit_and(shift_right(word, cast(word.type(), first_bit % 8)), (1 << bits) - 1));
  });
}

Tensor unpacked_float4(const Tensor& bytes) {
  if (const auto* constant = bytes.as<ir::Constant>()) return reinterpreted(bytes, *constant, float4e2m1);
  return map_elements(unpacked_values(bytes, 4), [](const Expr& code) {
    // The magnitudes are 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
    const Expr index = cast(float32, bit_and(code, 7));
    const Expr magnitude = max(max(index * 0.5, index - 2), (index * 2) - 8);
    return select(less(code, 8), magnitude, -magnitude);
  });
}

int64_t block_size_of(const NodeContext& node) {
  const int64_t size = node.count("block_size", 128);
  if (size < 16 || !std::has_single_bit<uint64_t>(size))
    fail<ModelError>("its block_size is {}, but must be a power of two from 16 on", size);
  return size;
}

Expr cutlass_position(const Expr& column, const Expr& k, const Expr& k_size, int64_t bits) {
  // Neighbouring columns take turns, with 64 elements each, so that one turn of them all fills 128 bytes.
  const int64_t columns = 16 / bits;
  const Expr run = ((((column / columns) * (k_size / 64)) + (k / 64)) * columns) + (column % columns);
  // Within 16 bytes, pairs of elements are dealt out to the four words. A word holds the first elements of
  // its pairs in its lower half, and the second elements in its upper half.
  const int64_t per_vector = 128 / bits;
  const int64_t per_word = 32 / bits;
  return (run * 64) + (k % 64 / per_vector * per_vector) + (k % 8 / 2 * per_word) + (k % 2 * (per_word / 2)) +
         (k % per_vector / 8);
}

}  // namespace pumice::onnx::ops
