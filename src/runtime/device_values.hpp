// Tensors in an application's buffers.
#pragma once

#include <pumice/session.hpp>

namespace pumice::runtime {

/// The fewest bytes that a tensor's range must have: its elements, rounded up to a whole 16-byte vector.
uint64_t bytes_to_bind(ElementType type, const std::vector<int64_t>& shape);
/// The part of the range that holds elements.
vk::BufferRange elements_of(const DeviceValue& value);

bool binds_output(const DeviceBindings& bindings, const std::string& name);

/// Throws ArgumentError unless shaders can use each range for its value, and no output overlaps another
/// range of its buffer. The shapes must have been checked.
void check_ranges(const DeviceBindings& bindings, uint64_t alignment);

}  // namespace pumice::runtime
