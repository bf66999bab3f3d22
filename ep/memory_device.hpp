// The allocator and the data transfer through which ONNX Runtime reaches `Memory`.
#pragma once

#include "api.hpp"

namespace pumice::ep {

/// ONNX Runtime tells memories apart by a vendor and a device number. A GPU's real vendor would be taken for
/// the memory of CUDA or the like, and 0 for WebGPU's. This is `pumice.ep.VENDOR_ID`, and no PCI id is so
/// large.
inline constexpr uint32_t kMemoryVendor = 0x50554d49;

/// All Pumice's GPUs share one, since ONNX Runtime refuses a session whose devices differ in their memory.
class MemoryDevice : public OrtAllocator, public OrtDataTransferImpl {
 public:
  explicit MemoryDevice(Api api);

  [[nodiscard]] const OrtMemoryInfo* info() const { return info_.get(); }

  /// While this is set, a copy to the device on the calling thread only refers to its source. The source must
  /// then outlive the copy, unchanged.
  static void borrow_sources(bool borrows);

 private:
  [[nodiscard]] bool is_own(const OrtMemoryDevice* device) const;
  [[nodiscard]] bool is_own_or_host(const OrtMemoryDevice* device) const;
  void copy(const OrtValue* source, OrtValue* target) const;

  Api api_;
  Owned<OrtMemoryInfo> info_;
};

}  // namespace pumice::ep
