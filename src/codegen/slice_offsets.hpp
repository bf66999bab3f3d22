// Makes the offset of a slice a parameter, so that the kernels that read different slices of a tensor have
// the same text and share one pipeline. Only the offset's remainder in a 16-byte vector stays a literal, so
// each load is as wide as it would be with the whole offset known.
//
//   before: x[4 * i + 1002]
//   after:  x[4 * i + 4 * p + 2], where the host passes 250 for p
#pragma once

#include "passes/storage.hpp"

namespace pumice::codegen {

class SliceOffsets {
 public:
  /// Finds the tensors in which all of `loads` lie at or behind an offset that is not 0. `storage` must
  /// outlive this object.
  SliceOffsets(const std::vector<ir::Expr>& loads, const passes::StorageMap& storage);

  /// Like `StorageMap::position`, with a placeholder symbol for the tensor's offset, if it has one.
  [[nodiscard]] ir::Expr position(const ir::Expr& load) const;
  /// Replaces each placeholder by the dimension that it stands for.
  [[nodiscard]] ir::Expr resolved(const ir::Expr& value) const;

 private:
  const passes::StorageMap& storage_;
  /// What to add to a position. Each is 0 once it is resolved.
  std::unordered_map<ir::Tensor, ir::Expr> shifts_;
  std::unordered_map<ir::Expr, ir::Expr> placeholders_;
};

}  // namespace pumice::codegen
