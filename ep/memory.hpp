// The memory that ONNX Runtime takes for the GPU's.
//
// Once a provider has device memory, ONNX Runtime puts all the inputs and outputs of its nodes there:
// strings, shapes and the feeds of a plain run too. If that memory were Vulkan buffers, each would cost a
// submission and most a wait. So an address here is host memory, and a table says where the elements at that
// address really are: in a device tensor, in other host memory, or at the address itself. They move only when
// they are read from somewhere else.
#pragma once

#include <atomic>
#include <mutex>
#include <variant>

#include "runtime/tensor_pool.hpp"

namespace pumice::ep {

/// A tensor of up to this many elements stays on the host. It takes no time to pass along with a run, and may
/// decide a shape.
inline constexpr int64_t kMostElementsOnHost = 4096;

/// Whether the host read the latest value of a node's output, which predicts where the next is wanted.
using IsReadByHost = std::atomic<bool>;

/// The elements of one tensor, which never change. Safe to use from several threads.
class Elements {
 public:
  /// `is_read_by_host` is told what becomes of them.
  explicit Elements(Value on_host, std::shared_ptr<IsReadByHost> is_read_by_host = nullptr);
  explicit Elements(DeviceTensor on_device, std::shared_ptr<IsReadByHost> is_read_by_host = nullptr);
  Elements(const Elements&) = delete;
  Elements& operator=(const Elements&) = delete;
  ~Elements();

  void copy_to(std::span<std::byte> bytes);
  /// The device tensor, if there is one.
  std::optional<DeviceTensor> on_device();
  /// The elements as the input of a node on the pool's device, with the type and shape of `form`. Large ones
  /// that lie on the host are uploaded at their second use, and then stay on the device. A Value is valid
  /// while this object lives.
  std::variant<Value, DeviceTensor> as_input(const Value& form, runtime::TensorPool& pool);

 private:
  std::span<const std::byte> host_bytes();
  void report_use();

  std::mutex mutex_;
  std::optional<Value> on_host_;
  std::optional<DeviceTensor> on_device_;
  std::shared_ptr<IsReadByHost> is_read_by_host_;
  bool was_read_by_host_ = false;
  bool was_input_ = false;
};

/// Safe to use from several threads.
class Memory {
 public:
  /// There is one, since to ONNX Runtime all Pumice's GPUs and registrations have the same memory.
  static Memory& of_process();

  /// Returns null for 0 bytes, and when memory runs out.
  void* allocate(size_t bytes) noexcept;
  void release(void* block) noexcept;

  /// What was assigned to exactly this range. If that is null, the range itself has been brought up to date.
  std::shared_ptr<Elements> find(std::span<const std::byte> range);
  /// From now on the range stands for these elements. A range outside this memory gets a copy of them.
  void assign(std::span<std::byte> range, std::shared_ptr<Elements> elements);

 private:
  struct Assigned {
    std::span<std::byte> range;
    std::shared_ptr<Elements> elements;
  };

  /// Ends the assignments that overlap `range`. Each is first copied to its own range, unless `range` covers
  /// it and `is_overwritten`.
  void unassign(std::span<const std::byte> range, bool is_overwritten);

  std::mutex mutex_;
  /// Both are by the address of their end, and have no two entries that overlap.
  std::map<const std::byte*, const std::byte*> block_starts_;
  std::map<const std::byte*, Assigned> assigned_;
};

}  // namespace pumice::ep
