// Loads an ONNX model and runs it on a Vulkan device.
#pragma once

#include <pumice/value.hpp>
#include <pumice/vk.hpp>

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace pumice {

class Registry;
namespace te {
class Tensor;
}

enum class Precision : uint8_t {
  /// Compute in the model's own types.
  model,
  /// Store and multiply float32 tensors as float16. Sums, norms and softmax still accumulate in float32.
  fp16,
};

struct SessionOptions {
  Precision precision = Precision::model;
  /// An index, part of a name, or "reference" for the evaluator on the CPU. When empty, PUMICE_DEVICE
  /// decides, and without that the best GPU is used.
  std::string device{};
  /// A device that is already open, such as an application's own. It takes the place of `device`.
  std::optional<vk::Device> vulkan_device{};
  /// Operators of your own; see <pumice/te.hpp>. The session keeps those that it has when the session is
  /// made.
  const Registry* registry = nullptr;
};

/// One axis of a declared shape: a fixed size, or a dynamic one that may have a name.
struct Dimension {
  std::optional<int64_t> size;
  std::string name;
};

/// What a model declares about one of its inputs or outputs.
struct ValueInfo {
  std::string name;
  /// For a sequence or a map, this and the shape are those of the tensors in it.
  ElementType type = ElementType::float32;
  /// Absent where the model does not state a rank.
  std::optional<std::vector<Dimension>> shape;
  ValueKind kind = ValueKind::tensor;
  /// Present for a map, and for a sequence of maps.
  std::optional<ElementType> key_type{};
  /// Whether the value may be `Value::none()` instead.
  bool is_optional = false;
};

using Feeds = std::map<std::string, Value>;

/// A dense, row-major tensor in a buffer of the session's device. The range must start at a multiple of
/// `Limits::binding_alignment`, and cover the elements rounded up to 16 bytes, all of which an output may
/// write.
struct DeviceValue {
  ElementType type = ElementType::float32;
  std::vector<int64_t> shape;
  vk::BufferRange range;
};

/// Inputs and outputs, by name, that the model reads and writes in place. An output must not overlap
/// anything else that is bound.
struct DeviceBindings {
  std::map<std::string, DeviceValue> inputs{};
  std::map<std::string, DeviceValue> outputs{};
};

/// A run that the device is working on. Destroying it waits for the device and drops the result.
class PendingRun {
 public:
  PendingRun(PendingRun&&) noexcept;
  PendingRun& operator=(PendingRun&&) noexcept;
  ~PendingRun();

  /// Whether `get` would return without waiting.
  [[nodiscard]] bool ready() const;
  /// Waits and returns the outputs. Call it once.
  std::vector<Value> get();

 private:
  friend class Session;
  struct State;
  explicit PendingRun(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

/// Any number of threads may run one session at once.
class Session {
 public:
  explicit Session(const std::filesystem::path& model, const SessionOptions& options = {});
  /// Copies the bytes. A model given this way cannot have external data.
  explicit Session(std::span<const std::byte> model, const SessionOptions& options = {});
  /// Computes these outputs, in the order of their names. The placeholders that they read are the inputs.
  explicit Session(const std::map<std::string, te::Tensor>& outputs, const SessionOptions& options = {});
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  /// The inputs that a run needs; those with a default value in the model are left out.
  [[nodiscard]] const std::vector<ValueInfo>& inputs() const;
  [[nodiscard]] const std::vector<ValueInfo>& outputs() const;
  [[nodiscard]] std::string device_name() const;

  /// Returns the named outputs in that order, or all of them if none is named. Each is in new memory that
  /// nothing else refers to, and the feeds are not kept.
  std::vector<Value> run(const Feeds& feeds, const std::vector<std::string>& output_names = {});
  /// Like `run`, but returns once the work is submitted. Feeds in host memory are copied by then.
  PendingRun run_async(const Feeds& feeds, const std::vector<std::string>& output_names = {});
  /// Like `run_async`, with some inputs and outputs on the device. It runs after all that was submitted to
  /// the device before. The result has the outputs that are not bound, in the model's order.
  PendingRun run_bound(const Feeds& feeds, const DeviceBindings& bindings);

  /// Counters by name; docs/sessions.md lists them. Later releases may add more.
  [[nodiscard]] std::map<std::string, int64_t> stats() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pumice
