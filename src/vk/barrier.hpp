#pragma once

#include "vk/api.hpp"

namespace pumice::vk::detail {

/// A global memory barrier, as Vulkan takes it.
struct Barrier {
  VkPipelineStageFlags source_stages = 0;
  VkAccessFlags source_access = 0;
  VkPipelineStageFlags destination_stages = 0;
  VkAccessFlags destination_access = 0;

  [[nodiscard]] bool is_empty() const { return source_stages == 0; }
  bool operator==(const Barrier&) const = default;

  Barrier& operator|=(const Barrier& other) {
    source_stages |= other.source_stages;
    source_access |= other.source_access;
    destination_stages |= other.destination_stages;
    destination_access |= other.destination_access;
    return *this;
  }
};

}  // namespace pumice::vk::detail
