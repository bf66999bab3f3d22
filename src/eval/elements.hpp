// Converts blocks of elements between their stored form in a tensor and `expr::Scalar`, which the evaluator
// computes with.
#pragma once

#include "expr/op.hpp"

namespace pumice::eval {

/// `results[i]` becomes the element at the flat position `base + offsets[i]`. A position out of range is
/// clamped, and an empty tensor gives zeros. The tensor's bytes may be unaligned.
void gather(const Value& tensor, int64_t base, const expr::Scalar* offsets, std::span<expr::Scalar> results);
/// The same, but faster, for offsets of which each is one more than the one before.
void gather_consecutive(const Value& tensor, int64_t base, const expr::Scalar* offsets,
                        std::span<expr::Scalar> results);

/// A tensor that is being filled.
class TensorWriter {
 public:
  TensorWriter(ElementType type, std::vector<int64_t> shape);

  /// Narrows `elements` to the tensor's type, and stores them from the flat position `start` on.
  void write(int64_t start, std::span<const expr::Scalar> elements);
  Value finish() &&;

 private:
  ElementType type_;
  std::vector<int64_t> shape_;
  std::vector<std::byte> bytes_;
};

}  // namespace pumice::eval
