#pragma once

#include <unordered_map>

#include "onnx/scope.hpp"

namespace pumice::runtime {

/// Drops a scope's tensors on the device after their last reader, so that later ones can take their memory.
class Releaser {
 public:
  explicit Releaser(onnx::Scope& scope) : scope_(scope) {}

  /// `defined` has the values that the nodes before `position` have just added to the scope.
  void advance(const std::vector<std::string>& defined, size_t position);

 private:
  onnx::Scope& scope_;
  std::vector<std::string> held_;
  /// Computed only once the scope has a tensor on the device, since most graphs are one segment and never
  /// need it.
  std::unordered_map<std::string_view, size_t> last_readers_;
};

}  // namespace pumice::runtime
