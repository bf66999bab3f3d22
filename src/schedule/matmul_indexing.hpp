// Presents a Contraction as a batch of plain matrices. The scheduler uses this to define packed operands, and
// the printer to write the hooks that load them, so the two always agree on where an element lies.
#pragma once

#include "schedule/schedule.hpp"

namespace pumice::schedule {

class MatmulIndexing {
 public:
  /// The kernel must be a matmul. `store_width` is as in MatmulMapping.
  MatmulIndexing(const Kernel& kernel, const target::MatrixUnit& unit, int store_width);

  [[nodiscard]] const passes::MatmulAxes& axes() const { return axes_; }
  /// Its K includes the padding that `k_index` describes.
  [[nodiscard]] MatmulSize size() const;
  /// Flattens the K axes into one index, which counts vectors of `width`. The last K axis is padded so that
  /// no operand vector straddles its end. If that axis is shorter than a vector, as the three colours of an
  /// image are, it is padded only to a power of two.
  [[nodiscard]] LinearIndex k_index(int width) const;

  /// One component of an operand's vector, where `at` is [batch, M or N, K] and the index along which the
  /// vector lies counts vectors of `width`. Elements beyond the end of K are zero.
  [[nodiscard]] Expr element_at(const MatmulOperand& operand, const ir::Indices& at, int width,
                                int component) const;

  /// Defines a copy of the operand with the shape [batch, M or N, K] if it is K-major, and otherwise [batch,
  /// K, M or N].
  [[nodiscard]] Tensor packed_as_matrix(const MatmulOperand& operand, ElementType type) const;

  /// For cooperative matrices of unknown layout. Defines a copy of B with the shape [batch, N fragment, K
  /// fragment, N, K], so that each fragment is contiguous. After the last fragment along K comes one of
  /// zeros, which a tile that reaches beyond K loads instead.
  [[nodiscard]] Tensor packed_as_blocks(const MatmulOperand& b) const;

  /// Reads an operand's packed copy, a matrix or blocks, at [batch, M or N, K]. Elements beyond the end of K
  /// are zero.
  [[nodiscard]] Expr packed_element(const MatmulOperand& operand, ir::Indices at) const;
  /// The same for B, which may also be fragments. The parts of a split weight are joined.
  [[nodiscard]] Expr weight_at(const MatmulOperand& b, const ir::Indices& at) const;

  // ---- For a matrix unit with a lane layout ----

  /// Defines a copy of B that is a list of fragments, each in the order of its lanes.
  [[nodiscard]] Tensor packed_as_fragments(const MatmulOperand& b) const;
  /// The number of fragments of one instruction along N, and along K.
  [[nodiscard]] Expr n_fragments() const;
  [[nodiscard]] Expr k_fragments() const;
  /// The element of B that a lane holds in one component of its vector. `at` is [batch, N fragment, K
  /// fragment, lane].
  ///
  /// A lane has one vector's worth of a column in each pair of fragments along K. In `run` consecutive pairs,
  /// those are consecutive vectors, so that one load can bring the quantised weights of all.
  [[nodiscard]] Expr fragment_element(const MatmulOperand& b, const ir::Indices& at, int component,
                                      int run) const;

 private:
  /// `k_block` counts pairs of fragments along K, and `digits` are those of `LaneLayout::packed_b`.
  [[nodiscard]] Expr element_in_block(const MatmulOperand& b, const Expr& batch, const Expr& n_fragment,
                                      const Expr& k_block, const ir::Indices& digits, int run) const;
  /// Reads a result of `packed_as_fragments` at [batch, N, K].
  [[nodiscard]] Expr packed_fragment_element(const Tensor& packed, const ir::Indices& at) const;
  [[nodiscard]] ir::Shape digit_extents() const;

  passes::MatmulAxes axes_;
  ir::Indices k_axes_;
  target::MatrixUnit unit_;
  /// How many fragments along N contribute to one store.
  int fragments_per_store_;
};

}  // namespace pumice::schedule
