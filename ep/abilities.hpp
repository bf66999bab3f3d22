// What differs between the versions of ONNX Runtime that the plugin supports.
#pragma once

#include <string>

namespace pumice::ep {

struct Abilities {
  /// From a version such as "1.24.4".
  explicit Abilities(const std::string& version);

  /// Before 1.24.4, fused nodes of different subgraphs get the same name, and the session fails.
  bool can_fuse_in_subgraphs = false;
  /// Before 1.27, a fused node is not given the values that the subgraphs in it read from outside.
  bool can_fuse_control_flow = false;
};

}  // namespace pumice::ep
