// Makes the real device report what another GPU's driver does.
#pragma once

#include "vk/spy.hpp"

namespace pumice::testing {

/// All else stays as the real device reports it.
struct Report {
  std::string name;
  uint32_t vendor_id = 0;
  VkDriverId driver = VK_DRIVER_ID_MESA_VENUS;
  /// The default size, the smallest and the largest.
  std::array<uint32_t, 3> subgroup_sizes{32, 32, 32};
  bool can_pin_subgroups = true;
  bool has_mixed_sign_dot_product = false;
  /// Of 16x16x16 in float16.
  bool has_matrices = false;
  uint32_t cores = 0;
  VkPhysicalDeviceType type = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
  /// Beside the real ones. The first feature of each is reported too.
  std::vector<std::string> extensions{};
};

inline constexpr const char* kFloatDotProductExtension = "VK_VALVE_shader_mixed_float_dot_product";

/// The disguised device can be listed, and also opened: what the real driver lacks is taken out of the
/// request for a device, and recorded here.
class Disguise : public Spy {
 public:
  explicit Disguise(Report report);

  [[nodiscard]] vk::Capabilities capabilities(const vk::Options& options = {}) const;

  /// Those of the report's extensions that were enabled, together with their feature.
  std::vector<std::string> enabled;

 private:
  void change_properties(VkPhysicalDeviceProperties2& properties) const;
  void change_features(VkPhysicalDeviceFeatures2& features) const;
  VkResult create_device(VkPhysicalDevice handle, VkDeviceCreateInfo info, VkDevice* device);

  Report report_;
};

}  // namespace pumice::testing
