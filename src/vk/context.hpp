#pragma once

#include "vk/allocator.hpp"
#include "vk/command_memory.hpp"
#include "vk/queue.hpp"

namespace pumice::vk::detail {

class BufferPool;

/// A VkDevice with its queue and memory: what every other object needs, and so the last to go.
///
/// The public classes own it. The state behind them only refers to it, because the queue holds that
/// state while the GPU uses it, and owning would make a cycle.
class Context : public std::enable_shared_from_this<Context> {
 public:
  /// Opens the device, unless `adopted` has an application's.
  Context(std::shared_ptr<Driver> driver, PhysicalDevice device, const Handles& adopted = {});
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  /// Waits for the work in flight.
  ~Context();

  [[nodiscard]] Driver& driver() const { return *driver_; }
  [[nodiscard]] const PhysicalDevice& physical_device() const { return device_; }
  [[nodiscard]] const Capabilities& capabilities() const { return device_.capabilities; }
  [[nodiscard]] const DeviceApi& api() const { return api_; }
  Allocator& allocator() { return allocator_; }
  Queue& queue() { return queue_; }

  std::shared_ptr<CommandMemory> lend_command_memory();
  /// A pool that `trim` reaches for as long as the caller keeps it.
  std::shared_ptr<BufferPool> make_buffer_pool();
  void trim();

 private:
  /// Destroys a device that is not adopted.
  struct Closer {
    const Driver* driver;
    void operator()(VkDevice device) const;
  };

  std::shared_ptr<Driver> driver_;
  PhysicalDevice device_;
  std::unique_ptr<VkDevice_T, Closer> handle_;
  DeviceApi api_;
  Allocator allocator_;
  Recycler<CommandMemory> command_memory_{32};
  Queue queue_;
  std::mutex pools_mutex_;
  std::vector<std::weak_ptr<BufferPool>> pools_;
};

}  // namespace pumice::vk::detail
