// Joins the states of single rows into the state of their batch. It takes one row at a time, so that all the
// rows can be prefilled in the same buffers.
#pragma once

#include "generate/length_rules.hpp"
#include "runtime/session_access.hpp"

namespace pumice::generate {

ElementType type_of(const runtime::HeldValue& value);
const std::vector<int64_t>& shape_of(const runtime::HeldValue& value);

class Stack {
 public:
  /// `batch_axes` names the inputs to concatenate, each along an axis on which a row has the size 1. The
  /// batch takes its shapes from `longest_row`, and so do its KV caches their spare capacity. `pool` is null
  /// for the reference evaluator.
  Stack(const RunState& longest_row, int64_t rows, const std::map<std::string, size_t>& batch_axes,
        CachePadding padding, runtime::TensorPool* pool);

  /// A row may be shorter than the longest along one axis after the batch axis, and is then padded with
  /// zeros. The copies are submitted before this returns.
  void set_row(int64_t row, const RunState& state);

  /// It has the longest row's values for all other inputs.
  [[nodiscard]] RunState state() const;
  /// The slices that the growing caches have room for, if the longest row had reserved this many.
  [[nodiscard]] int64_t room(int64_t reserved) const;

 private:
  struct Stacked {
    std::string name;
    size_t batch_axis;
    ElementType type;
    std::vector<int64_t> shape;
    /// The elements are in one of these two.
    std::optional<DeviceTensor> on_device{};
    std::vector<std::byte> on_host{};
  };

  void check_row(const Stacked& stacked, const runtime::HeldValue& row) const;

  RunState shared_;
  CachePadding padding_;
  runtime::TensorPool* pool_;
  std::vector<Stacked> stacked_;
};

}  // namespace pumice::generate
