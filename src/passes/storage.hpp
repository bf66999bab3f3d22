// How stored tensors lie in device memory. Operators and fusion never see this.
#pragma once

#include <unordered_map>

#include "passes/kernel.hpp"

namespace pumice::passes {

/// A tensor is stored row-major, except that one axis may be moved to the end and padded to whole vectors.
/// For an NCHW image, moving axis 1 gives channels last.
struct Storage {
  ElementType type;
  /// The axis that is moved. Absent for the plain row-major order that the host uses.
  std::optional<size_t> innermost;

  bool operator==(const Storage&) const = default;
};

/// Says that a tensor has no buffer of its own, but lies inside another with the same Storage.
struct Placement {
  Tensor whole;
  /// The indices in `whole` of the tensor's first element.
  ir::Indices start;

  bool operator==(const Placement&) const = default;
};

class StorageMap {
 public:
  void set(const Tensor& tensor, const Storage& storage) { chosen_.insert_or_assign(tensor, storage); }
  /// A tensor for which nothing was set is row-major, in its own type.
  [[nodiscard]] Storage of(const Tensor& tensor) const;

  /// A result has the type that the model declares. So if a value overflows a float16 result, infinity is the
  /// right answer, whereas an overflow in any other float16 tensor must be reported.
  void mark_as_result(const Tensor& tensor) { results_.insert(tensor); }
  [[nodiscard]] bool is_result(const Tensor& tensor) const { return results_.contains(tensor); }

  // ---- Concatenation in place; see schedule/concatenations.hpp ----

  /// `placement.whole` must have a buffer of its own, and keep it.
  void place(const Tensor& tensor, const Placement& placement) { placements_.emplace(tensor, placement); }
  /// For a tensor with a buffer of its own, `whole` is that tensor.
  [[nodiscard]] Placement placement_of(const Tensor& tensor) const;
  /// Records that no kernel writes `joined`, since its pieces lie in their places inside it.
  void set_pieces(const Tensor& joined, std::vector<Tensor> pieces) {
    pieces_.emplace(joined, std::move(pieces));
  }
  /// The outputs of the kernels that a reader of this tensor must wait for. Most tensors are their own only
  /// piece.
  [[nodiscard]] std::vector<Tensor> pieces_of(const Tensor& tensor) const;

  // ---- Addresses. For a tensor that lies inside another, they refer to the buffer of the whole. ----

  /// The offset of an element from the start of its buffer, counted in elements.
  [[nodiscard]] Expr position(const Tensor& tensor, const ir::Indices& indices) const;
  [[nodiscard]] Expr position(const Expr& load) const {
    return position(Tensor::read_by(load), load.operands());
  }
  /// The shape in memory: in the stored order of axes, and with padding.
  [[nodiscard]] ir::Shape stored_shape(const Tensor& tensor) const;
  /// The size of the tensor's buffer. It is a multiple of 16 and never 0, so a shader may load any whole
  /// vector that holds one of the elements.
  [[nodiscard]] Expr bytes(const Tensor& tensor) const;

  /// Whether a step of 1 along the kernel's `axis` moves this load to the next element in memory.
  [[nodiscard]] bool is_contiguous(const Expr& load, const Expr& axis) const;
  /// Whether any load in `value` is contiguous along `axis`.
  [[nodiscard]] bool reads_along(const Expr& value, const Expr& axis) const;

  /// Returns a row-major tensor whose elements are what must be uploaded for this constant: converted to the
  /// stored type, rearranged and padded.
  [[nodiscard]] Tensor image_of(const Tensor& constant) const;

 private:
  std::unordered_map<Tensor, Storage> chosen_;
  std::unordered_set<Tensor> results_;
  std::unordered_map<Tensor, Placement> placements_;
  std::unordered_map<Tensor, std::vector<Tensor>> pieces_;
};

}  // namespace pumice::passes
