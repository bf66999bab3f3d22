// What Pumice's own front ends may call beyond include/pumice. It changes freely between releases.
//
// The command and the plugin are compiled into libpumice, and open their sessions here. The Python extension
// is a module of its own, so this is all that it can reach: the types of the headers below, and these
// functions. It may have its own copy of the C++ runtime, so threads are started and waited for on this side.
#pragma once

#include <filesystem>
#include <pumice/session_pool.hpp>

#include "runtime/keeping.hpp"
#include "runtime/session_setup.hpp"
#include "runtime/tensor_pool.hpp"

namespace pumice::internal {

// Sessions

/// `folder` is that of the model's file, where generation looks for its configuration.
PUMICE_API Session open_session(onnx::Model model, const SessionOptions& options,
                                const runtime::Hooks& hooks = {}, const std::filesystem::path& folder = {});
/// Like `Session::run_bound`, but waits for the device. The outputs that `keeping` lists stay on the device,
/// and are not returned.
PUMICE_API std::vector<Value> run_keeping(Session& session, const Feeds& feeds,
                                          const DeviceBindings& bindings, runtime::Keeping& keeping,
                                          const RunOptions& options);
PUMICE_API Precision parse_precision(std::string_view name);
/// See `os::is_forked_child`.
PUMICE_API bool is_forked_child();
/// See `restart_random_seeds`.
PUMICE_API void set_seed(uint64_t seed);

// Pools

struct ListedDevice {
  size_t index;
  std::string uuid;
  std::string_view vendor;
};

/// The devices that PUMICE_DEVICE allows, the best first. A software driver is listed only where there is no
/// other.
PUMICE_API std::vector<ListedDevice> ranked_devices(bool only_the_best_kind);
/// Each entry gets a logical device of its own, also where two name one GPU.
PUMICE_API SessionPool open_pool(const onnx::Model& model, const SessionOptions& options,
                                 const std::vector<std::string>& devices, const IsCancelled& is_cancelled);
PUMICE_API std::vector<Value> wait_for(std::future<std::vector<Value>>& result,
                                       const IsCancelled& is_cancelled);

// Models

/// See `os::path_from`.
PUMICE_API std::filesystem::path path_named(std::string_view name);
/// See `onnx::read_model`.
PUMICE_API onnx::Model read_model_file(const std::filesystem::path& path,
                                       const std::filesystem::path& data_folder);
PUMICE_API onnx::Model read_model_bytes(std::span<const std::byte> bytes,
                                        const std::filesystem::path& data_folder);
/// See `onnx::save_copy`.
PUMICE_API void save_model(const onnx::Model& model, const std::filesystem::path& original,
                           const std::filesystem::path& path);
/// A copy of the value, for an initializer.
PUMICE_API StoredValue constant_of(const Value& value);
/// The type as ONNX spells it.
PUMICE_API std::string type_name(const ValueInfo& info);

// Values on the host; see support/element_type.hpp.

struct TypeTraits {
  size_t bytes;
  bool is_float;
  bool is_integer;
  bool is_signed;
  bool is_in_numpy;
};

PUMICE_API std::vector<ElementType> element_types();
PUMICE_API TypeTraits traits_of(ElementType type);
/// From NumPy's name.
PUMICE_API std::optional<ElementType> type_named(std::string_view name);
PUMICE_API Value packed(ElementType type, std::vector<int64_t> shape, std::span<const std::byte> elements);
PUMICE_API std::vector<std::byte> unpacked(const Value& value);
PUMICE_API Value owned_copy(const Value& value);
PUMICE_API std::vector<Value> parts(const Value& value);
/// A digest of each array, in hexadecimal digits.
PUMICE_API std::vector<std::string> checksums(const std::vector<std::span<const std::byte>>& arrays);

// Tensors on a device

/// Null for the reference evaluator.
PUMICE_API std::unique_ptr<runtime::TensorPool> open_tensor_pool(const std::string& device);
PUMICE_API DeviceTensor upload_tensor(runtime::TensorPool& pool, const Value& value);
PUMICE_API Value download_tensor(const DeviceTensor& tensor);
/// Gives the tensor memory of its own if it shares any, so that writing it changes no other.
PUMICE_API void make_writable(DeviceTensor& tensor);
/// `value` must have the tensor's type and shape, and `make_writable` must have been called on the tensor.
PUMICE_API void overwrite_tensor(const DeviceTensor& tensor, const Value& value);

}  // namespace pumice::internal
