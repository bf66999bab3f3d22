// How stored tensors lie in memory. Operators and fusion never see this.
#pragma once

#include <unordered_map>

#include "passes/kernel.hpp"

namespace pumice::passes {

/// Row-major, except that one axis may be moved to the end and padded: channels last is axis 1 moved.
struct Storage {
  ElementType type;
  /// Absent for the plain row-major order that the host uses.
  std::optional<size_t> innermost;
};

class StorageMap {
 public:
  void set(const Tensor& tensor, const Storage& storage) { chosen_.insert_or_assign(tensor, storage); }
  /// Row-major in the tensor's own type, unless something else was set.
  [[nodiscard]] Storage of(const Tensor& tensor) const;

  /// A result has the type that the model declares, so an infinity is the right value for its overflow. In
  /// any other float16 tensor an overflow must be noticed.
  void mark_as_result(const Tensor& tensor) { results_.insert(tensor); }
  [[nodiscard]] bool is_result(const Tensor& tensor) const { return results_.contains(tensor); }

  /// Positions are counted in elements.
  [[nodiscard]] Expr position(const Tensor& tensor, const ir::Indices& indices) const;
  [[nodiscard]] Expr position(const Expr& load) const {
    return position(Tensor::read_by(load), load.operands());
  }
  /// The shape in memory, padding included.
  [[nodiscard]] ir::Shape stored_shape(const Tensor& tensor) const;
  /// A multiple of 16 and never 0, so that any vector that holds an element lies inside.
  [[nodiscard]] Expr bytes(const Tensor& tensor) const;

  /// Whether neighbours along `axis` are neighbours in memory for this load.
  [[nodiscard]] bool is_contiguous(const Expr& load, const Expr& axis) const;
  /// Whether that is so for any load in `value`.
  [[nodiscard]] bool reads_along(const Expr& value, const Expr& axis) const;

  /// A row-major tensor with the bytes that a constant has in memory.
  [[nodiscard]] Tensor image_of(const Tensor& constant) const;

 private:
  std::unordered_map<Tensor, Storage> chosen_;
  std::unordered_set<Tensor> results_;
};

}  // namespace pumice::passes
