// The functions that need a session's state are in session.cpp.
#include "runtime/internal_api.hpp"

#include "onnx/reader.hpp"
#include "onnx/type_proto.hpp"
#include "onnx/writer.hpp"
#include "runtime/device_values.hpp"
#include "support/element_type.hpp"
#include "support/os.hpp"
#include "support/os_files.hpp"
#include "support/parallel.hpp"
#include "support/precision.hpp"
#include "support/random_seeds.hpp"
#include "support/settings.hpp"
#include "vk/private_api.hpp"
#include "vk/selection.hpp"

namespace pumice::internal {

Precision parse_precision(std::string_view name) { return precision_named(name); }

void set_seed(uint64_t seed) { restart_random_seeds(seed); }

bool is_forked_child() { return os::is_forked_child(); }

std::vector<ListedDevice> ranked_devices(bool only_the_best_kind) {
  const vk::Instance instance;
  const std::vector<vk::Capabilities>& devices = instance.devices();
  const std::vector<size_t> ranked = vk::detail::rank_devices(devices, read_settings().device);
  std::vector<ListedDevice> listed;
  for (const size_t index : ranked) {
    const vk::Capabilities& device = devices[index];
    const vk::DeviceKind best = devices[ranked.front()].kind;
    if (device.kind == best || (!only_the_best_kind && device.kind != vk::DeviceKind::software))
      listed.push_back({index, vk::detail::uuid_of(device), to_string(device.vendor)});
  }
  return listed;
}

SessionPool open_pool(const onnx::Model& model, const SessionOptions& options,
                      const std::vector<std::string>& devices, const IsCancelled& is_cancelled) {
  CancellableTask<SessionPool> opening([&](const std::stop_token& stop) {
    const runtime::Hooks hooks{.is_cancelled = [&] { return stop.stop_requested(); }};
    std::vector<std::optional<Session>> opened(devices.size());
    parallel_for(devices.size(), [&](size_t i) {
      SessionOptions own = options;
      own.device = devices[i];
      if (devices[i] != runtime::kReferenceDevice) own.vulkan_device = vk::Instance().device(devices[i]);
      opened[i] = open_session(model, own, hooks);
    });
    std::vector<Session> sessions;
    sessions.reserve(opened.size());
    for (std::optional<Session>& session : opened) sessions.push_back(std::move(session).value());
    return SessionPool(std::move(sessions));
  });
  return opening.get(is_cancelled);
}

std::vector<Value> wait_for(std::future<std::vector<Value>>& result, const IsCancelled& is_cancelled) {
  return wait_unless_cancelled(result, is_cancelled);
}

std::filesystem::path path_named(std::string_view name) { return os::path_from(name); }

onnx::Model read_model_file(const std::filesystem::path& path, const std::filesystem::path& data_folder) {
  return onnx::read_model(path, data_folder);
}

onnx::Model read_model_bytes(std::span<const std::byte> bytes, const std::filesystem::path& data_folder) {
  return onnx::read_model(bytes, data_folder);
}

void save_model(const onnx::Model& model, const std::filesystem::path& original,
                const std::filesystem::path& path) {
  onnx::save_copy(model, original, path);
}

StoredValue constant_of(const Value& value) { return deep_copy(value); }

std::string type_name(const ValueInfo& info) { return onnx::onnx_type_name(info); }

std::vector<ElementType> element_types() {
  std::vector<ElementType> types;
  for (int number = 0; number <= UINT8_MAX; ++number) {
    if (const auto type = element_type_from_onnx(number)) types.push_back(*type);
  }
  return types;
}

TypeTraits traits_of(ElementType type) {
  return {byte_size(type), is_float(type), is_integer(type), is_signed(type), numpy_has(type)};
}

std::optional<ElementType> type_named(std::string_view name) { return element_type_from_name(name); }

Value packed(ElementType type, std::vector<int64_t> shape, std::span<const std::byte> elements) {
  return pack_elements(type, std::move(shape), elements);
}

std::vector<std::byte> unpacked(const Value& value) { return unpack_elements(value); }

Value owned_copy(const Value& value) { return deep_copy(value); }

std::vector<Value> parts(const Value& value) { return parts_of(value); }

/// The threads share the pieces of all the arrays at once, because a model has hundreds of arrays that are
/// each too small to divide.
std::vector<std::string> checksums(const std::vector<std::span<const std::byte>>& arrays) {
  constexpr size_t kPieceBytes = 256 << 10;
  constexpr size_t kBytesPerThread = 4 << 20;
  std::vector<std::span<const std::byte>> pieces;
  std::vector<size_t> first_piece{0};
  size_t total_bytes = 0;
  for (const std::span<const std::byte> bytes : arrays) {
    for (size_t start = 0; start < bytes.size(); start += kPieceBytes)
      pieces.push_back(bytes.subspan(start, std::min(kPieceBytes, bytes.size() - start)));
    first_piece.push_back(pieces.size());
    total_bytes += bytes.size();
  }
  std::vector<Digest> digests(pieces.size());
  const auto digest_piece = [&](size_t i) { digests[i] = digest_of(pieces[i]); };
  parallel_for(pieces.size(), digest_piece, 1 + (total_bytes / kBytesPerThread));
  std::vector<std::string> result;
  for (size_t i = 0; i + 1 < first_piece.size(); ++i) {
    const auto own = std::span(digests).subspan(first_piece[i], first_piece[i + 1] - first_piece[i]);
    result.push_back(to_string(digest_of(std::as_bytes(own))));
  }
  return result;
}

std::unique_ptr<runtime::TensorPool> open_tensor_pool(const std::string& device) {
  const std::optional<vk::Device> opened = runtime::device_for({.device = device});
  return opened ? std::make_unique<runtime::TensorPool>(*opened) : nullptr;
}

DeviceTensor upload_tensor(runtime::TensorPool& pool, const Value& value) {
  if (!is_numeric_tensor(value))
    fail<ArgumentError>("only a tensor of numbers can be on a device; use 'cpu'");
  return pool.upload(value, runtime::Lifetime::unlimited);
}

Value download_tensor(const DeviceTensor& tensor) { return runtime::download(tensor); }

void make_writable(DeviceTensor& tensor) {
  if (!runtime::is_exclusive(tensor))
    tensor = runtime::TensorPool(tensor.memory->device).copy(tensor, runtime::Lifetime::unlimited);
}

void overwrite_tensor(const DeviceTensor& tensor, const Value& value) {
  ensure(value.type() == tensor.type && value.shape() == tensor.shape, "OrtValue checks what it writes");
  tensor.memory->device.stream().upload(runtime::elements_of(runtime::as_device_value(tensor)),
                                        value.bytes());
  tensor.memory->device.stream().flush();  // Another thread may be the one to run with it.
}

}  // namespace pumice::internal
