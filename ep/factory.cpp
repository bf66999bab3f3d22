// The entry points of the plugin, and the devices that it offers.
#include <algorithm>
#include <sstream>

#include "memory_device.hpp"
#include "provider.hpp"
#include "support/fail.hpp"
#include "support/os.hpp"
#include "support/precision.hpp"
#include "support/settings.hpp"
#include "vk/private_api.hpp"
#include "vk/selection.hpp"

namespace pumice::ep {
namespace {

/// ONNX Runtime puts this before the name of each option of ours.
constexpr const char* kOptionPrefix = "ep.pumiceexecutionprovider.";

/// The default one first. A software driver is offered only where there is nothing else.
std::vector<std::pair<size_t, vk::Capabilities>> offered_devices() {
  const vk::Instance instance;
  std::vector<std::pair<size_t, vk::Capabilities>> offered;
  for (const size_t index : vk::detail::rank_devices(instance.devices(), read_settings().device)) {
    const vk::Capabilities& device = instance.devices()[index];
    if (offered.empty() || device.kind != vk::DeviceKind::software) offered.emplace_back(index, device);
  }
  return offered;
}

class Factory : public OrtEpFactory {
 public:
  Factory(Api api, const Abilities& abilities, const OrtLogger* logger)
      : OrtEpFactory{.ort_version_supported = kApiVersion},
        api_(api),
        abilities_(abilities),
        logger_(logger),
        memory_(api) {
    GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "Pumice"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) noexcept { return PUMICE_VERSION; };
    GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* known, size_t known_count,
                             OrtEpDevice** offered, size_t most, size_t* count) noexcept {
      auto& factory = static_cast<Factory&>(*self);
      return factory.api_.guarded(
          [&] { *count = factory.offer({known, known + known_count}, {offered, most}); });
    };
    CreateEp = [](OrtEpFactory* self, const OrtHardwareDevice* const*,
                  const OrtKeyValuePairs* const* metadata, size_t, const OrtSessionOptions* options,
                  const OrtLogger* session_logger, OrtEp** made) noexcept {
      const auto& factory = static_cast<Factory&>(*self);
      return factory.api_.guarded([&] {
        *made = std::make_unique<Provider>(factory.api_, factory.abilities_,
                                           factory.options_for(*metadata, options), session_logger)
                    .release();
      });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); };
    CreateAllocator = [](OrtEpFactory* self, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                         OrtAllocator** allocator) noexcept -> OrtStatus* {
      *allocator = &static_cast<Factory&>(*self).memory_;
      return nullptr;
    };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
    CreateDataTransfer = [](OrtEpFactory* self, OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
      *transfer = &static_cast<Factory&>(*self).memory_;
      return nullptr;
    };
    // A run has finished on the device when it returns, so there is nothing for a stream to order.
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  }

 private:
  /// Without a device the plugin still loads, so that a program can go on with other providers.
  size_t offer(std::vector<const OrtHardwareDevice*> known, std::span<OrtEpDevice*> offered) {
    std::vector<std::pair<size_t, vk::Capabilities>> devices;
    try {
      devices = offered_devices();
    } catch (const Error& error) {
      api_.check(api_->Logger_LogMessage(logger_, ORT_LOGGING_LEVEL_WARNING, error.what(), ORT_TSTR("pumice"),
                                         0, kProviderName));
    }
    devices.resize(std::min(devices.size(), offered.size()));
    for (size_t i = 0; const auto& [index, device] : devices) {
      const Owned<OrtKeyValuePairs> metadata = key_values(
          {{"index", std::to_string(index)}, {"name", device.name}, {"uuid", vk::detail::uuid_of(device)}});
      offered[i] = api_.get<OrtEpDevice*>(api_.ep().CreateEpDevice, this, hardware_for(device, known),
                                          metadata.get(), nullptr);
      api_.check(api_.ep().EpDevice_AddAllocatorInfo(offered[i++], memory_.info()));
    }
    return devices.size();
  }

  /// Takes it from those that ONNX Runtime knows, which misses some GPUs, or else makes it.
  const OrtHardwareDevice* hardware_for(const vk::Capabilities& device,
                                        std::vector<const OrtHardwareDevice*>& known) {
    const auto found = std::ranges::find_if(known, [&](const OrtHardwareDevice* each) {
      return each != nullptr && api_->HardwareDevice_Type(each) == OrtHardwareDeviceType_GPU &&
             api_->HardwareDevice_VendorId(each) == device.vendor_id &&
             api_->HardwareDevice_DeviceId(each) == device.device_id;
    });
    if (found != known.end()) return std::exchange(*found, nullptr);
    const std::string vendor(to_string(device.vendor));
    auto* made = api_.get<OrtHardwareDevice*>(api_.ep().CreateHardwareDevice, OrtHardwareDeviceType_GPU,
                                              device.vendor_id, device.device_id, vendor.c_str(), nullptr);
    return hardware_.emplace_back(made, api_.ep().ReleaseHardwareDevice).get();
  }

  [[nodiscard]] Owned<OrtKeyValuePairs> key_values(const std::map<std::string, std::string>& entries) const {
    OrtKeyValuePairs* pairs = nullptr;
    api_->CreateKeyValuePairs(&pairs);
    for (const auto& [key, value] : entries) api_->AddKeyValuePair(pairs, key.c_str(), value.c_str());
    return {pairs, api_->ReleaseKeyValuePairs};
  }

  /// Of several devices that were chosen, a session uses the first.
  SessionOptions options_for(const OrtKeyValuePairs* device, const OrtSessionOptions* given) const {
    const Owned<OrtKeyValuePairs> entries(
        api_.get<OrtKeyValuePairs*>(api_->GetSessionOptionsConfigEntries, given), api_->ReleaseKeyValuePairs);
    const auto option = [&](const std::string& name) {
      return api_->GetKeyValue(entries.get(), (kOptionPrefix + name).c_str());
    };
    SessionOptions options{.device = api_->GetKeyValue(device, "index")};
    if (const char* precision = option("precision")) options.precision = precision_named(precision);
    std::istringstream kept(option("keep_fp32") != nullptr ? option("keep_fp32") : "");
    for (std::string label; std::getline(kept, label, ',');) options.keep_fp32.push_back(label);
    return options;
  }

  Api api_;
  Abilities abilities_;
  const OrtLogger* logger_;
  MemoryDevice memory_;
  std::vector<Owned<OrtHardwareDevice>> hardware_;
};

}  // namespace
}  // namespace pumice::ep

// What launcher.c calls.
extern "C" PUMICE_API OrtStatus* pumice_internal_create_ep_factory(const OrtApiBase* base,
                                                                   const OrtLogger* logger,
                                                                   OrtEpFactory** factories, size_t* count) {
  using namespace pumice;
  // ONNX Runtime may unload the plugin while threads that ran a model still hold its destructors.
  os::keep_this_library_loaded();
  const OrtApi* functions = base->GetApi(ep::kApiVersion);
  const ep::Api api(functions != nullptr ? *functions : *base->GetApi(1));
  return api.guarded([&] {
    if (functions == nullptr)
      fail<UnsupportedError>("Pumice's plugin needs ONNX Runtime 1.{} or later, and this is {}",
                             ep::kApiVersion, base->GetVersionString());
    *factories = new ep::Factory(api, ep::Abilities(base->GetVersionString()), logger);
    *count = 1;
  });
}

extern "C" PUMICE_API void pumice_internal_release_ep_factory(OrtEpFactory* factory) {
  delete static_cast<pumice::ep::Factory*>(factory);
}
