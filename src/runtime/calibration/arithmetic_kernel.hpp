// A kernel that only multiplies and adds in registers. Its speed is the ceiling of a matrix unit.
#pragma once

#include <pumice/vk.hpp>

#include "target/device_facts.hpp"

namespace pumice::runtime {

class ArithmeticKernel {
 public:
  /// The unit must have no lane layout. Throws DeviceError if the driver cannot compile the shader.
  ArithmeticKernel(vk::Device device, const target::DeviceFacts& facts, const target::MatrixUnit& unit);

  /// Starts small and grows the work until a dispatch takes a few milliseconds, so it is safe on any device.
  /// A multiply-add counts as two operations.
  [[nodiscard]] double operations_per_second() const;
  /// See `count_cores`.
  [[nodiscard]] int estimate_cores() const;
  /// Keeps the device busy, since a GPU lowers its clock while it waits for shaders to compile.
  void warm_up(double seconds, double operations_per_second) const;

 private:
  [[nodiscard]] double seconds_of(int workgroups, int iterations, int times = 3) const;

  vk::Device device_;
  int workgroup_size_;
  /// Of one workgroup in one iteration.
  double operations_;
  vk::Pipeline pipeline_;
  vk::Buffer words_;
};

}  // namespace pumice::runtime
