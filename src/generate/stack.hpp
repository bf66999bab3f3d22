// Joins the tensors of single rows into the tensor of their batch.
#pragma once

#include "generate/length_rules.hpp"
#include "runtime/session_access.hpp"

namespace pumice::generate {

ElementType type_of(const runtime::HeldValue& value);
const std::vector<int64_t>& shape_of(const runtime::HeldValue& value);

/// Concatenates along `batch_axis`, on which each row must have the size 1. The rows may differ in the size
/// of one later axis, where the shorter ones are padded with zeros. They are all on the host or all on one
/// device, and so is the result. `name` is for messages.
runtime::HeldValue stacked(std::span<const runtime::HeldValue> rows, size_t batch_axis, CachePadding padding,
                           const std::string& name);

}  // namespace pumice::generate
