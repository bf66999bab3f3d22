// Tells whether a plan that was made for some dimensions also serves others, and writes the parameters for
// those.
//
// A decoder's KV cache grows in every step, and a detector finds another number of boxes in every image.
// Recording the commands anew for each size can take longer than running them. So a program with a parameter
// buffer is planned once, for larger sizes, and later runs only rewrite the parameters.
#pragma once

#include "plan/run_plan.hpp"

namespace pumice::plan {

class PlanCapacity {
 public:
  /// In the parameter buffer, each dispatch's parameters start at a multiple of `alignment` bytes.
  PlanCapacity(const Program& program, const RunPlan& plan, int64_t alignment);

  /// Whether, at these dimensions, each tensor fits the memory that was planned for it and each dispatch fits
  /// its grid. The plan then gives right results, since extra workgroups do nothing, and a candidate that is
  /// right for some size is right for smaller ones.
  [[nodiscard]] bool allows(expr::DimensionValues& value) const;
  /// Whether the plan's grids and tensors are at most a little larger than these dimensions need.
  [[nodiscard]] bool wastes_little(expr::DimensionValues& value) const;

  [[nodiscard]] int64_t parameter_bytes() const { return parameter_bytes_; }
  /// Where a dispatch's parameters lie in the buffer. Dispatches that have the same parameters share one
  /// copy.
  [[nodiscard]] int64_t offset_of(const Dispatch& dispatch) const { return offsets_.at(&dispatch); }
  void write_parameters(expr::DimensionValues& value, std::span<std::byte> buffer) const;

 private:
  struct Block {
    std::vector<Expr> parameters;
    int64_t offset;
  };

  /// The planned value of each dynamic buffer size and workgroup count. A run may have less. But it must not
  /// have zero where the plan has more, nor the reverse, because a dispatch without workgroups has to be left
  /// out of the recording.
  std::unordered_map<Expr, int64_t> limits_;
  /// The dynamic sizes of the inputs and results, which are copied whole, and the dynamic workgroup counts.
  std::vector<Expr> copied_bytes_;
  std::vector<Expr> workgroups_;
  std::vector<Block> blocks_;
  std::unordered_map<const Dispatch*, int64_t> offsets_;
  int64_t parameter_bytes_ = 0;
};

/// The size of a dispatch's uniform block, which is a multiple of 16 bytes.
inline int64_t parameter_bytes_of(const Dispatch& dispatch) {
  return (std::ssize(dispatch.parameters) + 3) / 4 * 16;
}

}  // namespace pumice::plan
