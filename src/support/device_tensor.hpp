#pragma once

#include <memory>
#include <pumice/value.hpp>

namespace pumice {
namespace runtime {
struct DeviceMemory;
}

/// A tensor in device memory. It is the one type for every such tensor inside Pumice: an intermediate value
/// of a run, a KV cache in a RunState, an OrtValue, or a range that an application has bound.
///
/// Copies share the memory and keep it alive, unless the application owns it. The elements never change once
/// they have been computed. runtime/tensor_pool.hpp makes and reads such tensors.
struct DeviceTensor {
  ElementType type = ElementType::float32;
  std::vector<int64_t> shape;
  /// Null for a tensor of which only the type and the shape are needed.
  std::shared_ptr<runtime::DeviceMemory> memory{};
};

}  // namespace pumice
