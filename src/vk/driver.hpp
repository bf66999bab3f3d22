#pragma once

#include <pumice/vk.hpp>

#include "vk/api.hpp"
#include "vk/loader.hpp"
#include "vk/profile.hpp"
#include "vk/validation.hpp"

namespace pumice::vk::detail {

/// `Options`, with the environment's settings filled in.
struct Configuration {
  explicit Configuration(const Options& options);

  System system = this_system();
  Profile profile;
  std::string cache_folder;
  bool validate = false;
  bool debug_labels;
  uint64_t memory_limit;
};

/// A VkInstance, our own or an application's, which every device opened on it keeps alive.
class Driver {
 public:
  Driver(Configuration configuration, Loader loader);
  Driver(Configuration configuration, Loader loader, VkInstance adopted, Version version);
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  ~Driver();

  [[nodiscard]] const Configuration& configuration() const { return configuration_; }
  [[nodiscard]] const InstanceApi& api() const { return api_; }
  [[nodiscard]] Version version() const { return version_; }
  [[nodiscard]] bool is_adopted() const { return is_adopted_; }
  [[nodiscard]] bool has_debug_labels() const { return has_debug_labels_; }
  ValidationLog& validation() { return validation_; }

 private:
  void create_instance();

  Configuration configuration_;
  ValidationLog validation_;
  InstanceApi api_;
  Version version_;
  bool is_adopted_;
  bool has_system_loader_ = false;
  bool has_debug_labels_ = false;
  VkDebugUtilsMessengerEXT messenger_ = nullptr;
};

}  // namespace pumice::vk::detail
