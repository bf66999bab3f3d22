// Where a run puts the model's outputs that stay on the device: those that are bound, and those that are
// kept.
#pragma once

#include "runtime/keeping.hpp"
#include "runtime/transfers.hpp"

namespace pumice::runtime {

class OutputPlaces {
 public:
  /// All three must outlive this object.
  OutputPlaces(const DeviceBindings& bindings, Keeping& keeping, Transfers& transfers)
      : bindings_(bindings), keeping_(keeping), transfers_(transfers) {}

  [[nodiscard]] const Keeping& keeping() const { return keeping_; }
  [[nodiscard]] bool has_place(const std::string& output) const;

  /// The tensor that a segment should write this output to. Throws ArgumentError if the output is bound to a
  /// range that does not suit it.
  DeviceTensor place(const std::string& output, ElementType type, const std::vector<int64_t>& shape);
  /// Notes that a segment appends this kept output to a KV cache, so that it needs no place of its own.
  void keep(const std::string& output, DeviceTensor tensor) {
    placed_.insert_or_assign(output, std::move(tensor));
  }

  /// After the last segment has been submitted: copies the outputs that no segment wrote to their places, and
  /// adds the kept ones to `Keeping::values`. Returns the last work that writes a bound output, if it gave
  /// any.
  std::optional<vk::Submission> finish(const onnx::Scope& scope);

 private:
  const DeviceBindings& bindings_;
  Keeping& keeping_;
  Transfers& transfers_;
  /// A segment that overflows runs again, but an application's allocator is called only once.
  DeviceTensors placed_;
};

}  // namespace pumice::runtime
