// Lets the plan for one set of dimensions serve smaller ones, in a program with a parameter buffer.
#pragma once

#include "plan/run_plan.hpp"

namespace pumice::plan {

class Leeway {
 public:
  /// The parameters of a launch start at a multiple of `alignment` bytes.
  Leeway(const Program& program, const RunPlan& plan, int64_t alignment);

  /// Whether each tensor fits its slot and each launch its grid. Spare workgroups do nothing, and every
  /// variant of a kernel is right for any size, so the plan is then right too.
  [[nodiscard]] bool allows(expr::DimensionValues& value) const;

  [[nodiscard]] int64_t parameter_bytes() const { return parameter_bytes_; }
  /// Where the parameters of a launched dispatch lie. Those with the same ones share them.
  [[nodiscard]] int64_t offset_of(const Dispatch& dispatch) const { return offsets_.at(&dispatch); }
  void write_parameters(expr::DimensionValues& value, std::span<std::byte> buffer) const;

 private:
  struct Block {
    std::vector<Expr> parameters;
    int64_t offset;
  };

  /// Each must stay at or below its number, and above 0 if that is.
  std::unordered_map<Expr, int64_t> limits_;
  std::vector<Block> blocks_;
  std::unordered_map<const Dispatch*, int64_t> offsets_;
  int64_t parameter_bytes_ = 0;
};

/// What the uniform block of a dispatch takes.
inline int64_t parameter_bytes_of(const Dispatch& dispatch) {
  return (std::ssize(dispatch.parameters) + 3) / 4 * 16;
}

}  // namespace pumice::plan
