#include "vk/driver.hpp"

#include <algorithm>
#include <atomic>

#include "support/fail.hpp"
#include "support/os.hpp"
#include "support/settings.hpp"
#include "vk/names.hpp"

namespace pumice::vk::detail {
namespace {

constexpr const char* kValidationLayer = "VK_LAYER_KHRONOS_validation";

PFN_vkGetInstanceProcAddr choose_loader(Loader given, const System& system) {
  os::refuse_after_fork();
  return given != nullptr ? given : open_loader(system);
}

/// True only for the first caller. The loader unloads the drivers with their last instance, and NVIDIA's can
/// be loaded only so many times in a process: after that it fails to start, or is reported to compute
/// wrongly. So one instance of the system's loader is never destroyed.
bool claim_to_keep_drivers_loaded() {
  static std::atomic_flag is_claimed;
  return !is_claimed.test_and_set();
}

/// A function that needs no instance. Of those used here, only a loader for Vulkan 1.0 lacks one.
template <class Function>
Function global_function(PFN_vkGetInstanceProcAddr loader, const char* name) {
  const PFN_vkVoidFunction function = loader(nullptr, name);
  if (function == nullptr) fail<DeviceError>("the Vulkan loader lacks {}; install one for Vulkan 1.1", name);
  return reinterpret_cast<Function>(function);
}

Version loader_version(PFN_vkGetInstanceProcAddr loader) {
  uint32_t version = 0;
  check(global_function<PFN_vkEnumerateInstanceVersion>(loader, "vkEnumerateInstanceVersion")(&version),
        "ask for the Vulkan version");
  return from_vulkan(version);
}

bool has_instance_extension(PFN_vkGetInstanceProcAddr loader, std::string_view name) {
  const auto list = global_function<PFN_vkEnumerateInstanceExtensionProperties>(
      loader, "vkEnumerateInstanceExtensionProperties");
  const auto query = [&](auto... out) { check(list(nullptr, out...), "list Vulkan's extensions"); };
  return has_extension(enumerate<VkExtensionProperties>(query), name);
}

void require_validation_layer(PFN_vkGetInstanceProcAddr loader) {
  const auto list =
      global_function<PFN_vkEnumerateInstanceLayerProperties>(loader, "vkEnumerateInstanceLayerProperties");
  const auto query = [&](auto... out) { check(list(out...), "list Vulkan's layers"); };
  for (const VkLayerProperties& layer : enumerate<VkLayerProperties>(query)) {
    if (std::string_view(layer.layerName) == kValidationLayer) return;
  }
  fail<DeviceError>(
      "validation was asked for, but {} is not installed; install the Vulkan validation layers or point "
      "VK_LAYER_PATH at them, or unset PUMICE_VALIDATE",
      kValidationLayer);
}

constexpr VkBool32 kOn = VK_TRUE;
constexpr VkBool32 kOff = VK_FALSE;

constexpr VkLayerSettingEXT layer_switch(const char* name, const VkBool32& value) {
  return {kValidationLayer, name, VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1, &value};
}

/// Without the heuristic, synchronisation validation ignores what shaders read and write.
constexpr std::array kLayerSwitches{layer_switch("validate_sync", kOn),
                                    layer_switch("syncval_shader_accesses_heuristic", kOn),
                                    layer_switch("enable_message_limit", kOff)};

VKAPI_ATTR VkBool32 VKAPI_CALL on_message(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                                          VkDebugUtilsMessageTypeFlagsEXT /*type*/,
                                          const VkDebugUtilsMessengerCallbackDataEXT* data, void* log) {
  const char* name = data->pMessageIdName != nullptr ? data->pMessageIdName : "";
  static_cast<ValidationLog*>(log)->report(text("[{}] {}", name, data->pMessage));
  return VK_FALSE;
}

VkDebugUtilsMessengerCreateInfoEXT messenger_info(ValidationLog& log) {
  return {.sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
          .messageSeverity =
              VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
          // "General" messages are the loader's, about other drivers and layers on the machine.
          .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT |
                         VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
          .pfnUserCallback = on_message,
          .pUserData = &log};
}

}  // namespace

Configuration::Configuration(const Options& options)
    : debug_labels(options.debug_labels), memory_limit(options.memory_limit) {
  const Settings settings = read_settings();
  std::vector<std::string> disabled = settings.disabled_features;
  disabled.insert(disabled.end(), options.disabled_features.begin(), options.disabled_features.end());
  profile = make_profile(options.profile.value_or(settings.profile), disabled);
  if (!settings.family.empty()) profile.family = family_named(settings.family);
  profile.submission_seconds = settings.submission_milliseconds / 1000;
  cache_folder = options.cache_folder.value_or(settings.cache_folder);
  validate = options.validate || settings.validate;
}

Driver::Driver(Configuration configuration, Loader loader)
    : configuration_(std::move(configuration)), is_adopted_(false), has_system_loader_(loader == nullptr) {
  api_.loader = choose_loader(loader, configuration_.system);
  version_ = std::min(loader_version(api_.loader), configuration_.profile.vulkan);
  has_debug_labels_ =
      configuration_.validate ||
      (configuration_.debug_labels && has_instance_extension(api_.loader, VK_EXT_DEBUG_UTILS_EXTENSION_NAME));
  create_instance();
  if (configuration_.validate) {
    const VkDebugUtilsMessengerCreateInfoEXT info = messenger_info(validation_);
    const VkResult result = api_.CreateDebugUtilsMessengerEXT(api_.instance, &info, nullptr, &messenger_);
    if (result < 0) api_.DestroyInstance(api_.instance, nullptr);
    check(result, "listen to the validation layer");
  }
}

Driver::Driver(Configuration configuration, Loader loader, VkInstance adopted, Version version)
    : configuration_(std::move(configuration)),
      api_(choose_loader(loader, configuration_.system), adopted),
      version_(version),
      is_adopted_(true),
      has_debug_labels_(configuration_.debug_labels && api_.CmdBeginDebugUtilsLabelEXT != nullptr) {}

Driver::~Driver() {
  if (is_adopted_ || !may_destroy()) return;
  if (messenger_ != nullptr) api_.DestroyDebugUtilsMessengerEXT(api_.instance, messenger_, nullptr);
  if (has_system_loader_ && claim_to_keep_drivers_loaded()) return;
  api_.DestroyInstance(api_.instance, nullptr);
}

void Driver::create_instance() {
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pEngineName = "Pumice",
                                      .apiVersion = to_vulkan(version_)};
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                            .pApplicationInfo = &application};
  std::vector<const char*> extensions;
  if (has_debug_labels_) extensions.push_back(VK_EXT_DEBUG_UTILS_EXTENSION_NAME);
  // A loader hides MoltenVK otherwise, and MoltenVK by itself refuses the extension. On other systems the
  // question would only load every driver once more.
  if (configuration_.system.has_portability_drivers &&
      has_instance_extension(api_.loader, VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME)) {
    extensions.push_back(VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME);
    info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
  }

  const VkDebugUtilsMessengerCreateInfoEXT messenger = messenger_info(validation_);
  const VkLayerSettingsCreateInfoEXT switches{.sType = VK_STRUCTURE_TYPE_LAYER_SETTINGS_CREATE_INFO_EXT,
                                              .pNext = &messenger,
                                              .settingCount = kLayerSwitches.size(),
                                              .pSettings = kLayerSwitches.data()};
  if (configuration_.validate) {
    require_validation_layer(api_.loader);
    // A layer too old for this extension would ignore the switches; this way it fails instead.
    extensions.push_back(VK_EXT_LAYER_SETTINGS_EXTENSION_NAME);
    info.pNext = &switches;
    info.enabledLayerCount = 1;
    info.ppEnabledLayerNames = &kValidationLayer;
  }
  info.enabledExtensionCount = extensions.size();
  info.ppEnabledExtensionNames = extensions.data();

  VkInstance instance = nullptr;
  const VkResult result =
      global_function<PFN_vkCreateInstance>(api_.loader, "vkCreateInstance")(&info, nullptr, &instance);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) fail_for_want_of_a_driver(configuration_.system);
  if (result == VK_ERROR_EXTENSION_NOT_PRESENT && configuration_.validate) {
    fail<DeviceError>(
        "the Vulkan validation layer or loader is too old; install release 1.4, or unset PUMICE_VALIDATE");
  }
  check(result, "start Vulkan");
  api_ = InstanceApi(api_.loader, instance);
}

}  // namespace pumice::vk::detail
