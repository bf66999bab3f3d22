#include "runtime/device_values.hpp"

#include <algorithm>

#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::runtime {
namespace {

/// The part of the range that shaders use.
vk::BufferRange checked_range(const std::string& name, const DeviceValue& value, uint64_t alignment) {
  const uint64_t bytes = bytes_to_bind(value.type, value.shape);
  if (value.range.size() < bytes) {
    fail<ArgumentError>(
        "the range bound to {} has {} bytes, but needs {}: its elements rounded up to 16 bytes", quote(name),
        value.range.size(), bytes);
  }
  if (value.range.offset() % alignment != 0) {
    fail<ArgumentError>("the range bound to {} starts at {}, but must start at a multiple of {}", quote(name),
                        value.range.offset(), alignment);
  }
  return value.range.part(0, bytes);
}

bool overlap(const vk::BufferRange& a, const vk::BufferRange& b) {
  const uint64_t first = std::max(a.offset(), b.offset());
  // Two ranges compare equal only if they lie in the same buffer, so comparing one byte of each tests for
  // that.
  return first < std::min(a.offset() + a.size(), b.offset() + b.size()) &&
         a.part(first - a.offset(), 1) == b.part(first - b.offset(), 1);
}

}  // namespace

uint64_t bytes_to_bind(ElementType type, const std::vector<int64_t>& shape) {
  return std::max<uint64_t>((byte_count(type, element_count(shape)) + 15) / 16 * 16, 16);
}

vk::BufferRange elements_of(const DeviceValue& value) {
  return value.range.part(0, byte_count(value.type, element_count(value.shape)));
}

bool binds_output(const DeviceBindings& bindings, const std::string& name) {
  return bindings.outputs.contains(name) || bindings.allocated_outputs.contains(name);
}

void check_ranges(const DeviceBindings& bindings, uint64_t alignment) {
  std::vector<std::pair<std::string_view, vk::BufferRange>> taken;
  taken.reserve(bindings.inputs.size() + bindings.outputs.size());
  for (const auto& [name, value] : bindings.inputs)
    taken.emplace_back(name, checked_range(name, value, alignment));
  for (const auto& [name, value] : bindings.outputs) {
    const vk::BufferRange range = checked_range(name, value, alignment);
    for (const auto& [other_name, other] : taken) {
      if (!overlap(range, other)) continue;
      fail<ArgumentError>("the output {} overlaps {}; bind it to bytes of its own", quote(name),
                          quote(other_name));
    }
    taken.emplace_back(name, range);
  }
}

}  // namespace pumice::runtime
