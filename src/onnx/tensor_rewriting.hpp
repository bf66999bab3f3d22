// Rewrites the tensors in a serialised model, and leaves every other byte of it as it is.
#pragma once

#include <map>
#include <string>

#include "support/snapshot.hpp"

namespace pumice::onnx {

/// The model with each large tensor's raw data replaced by a reference to where it lies in `model`; see
/// `kInModelFile`. That data is never read, so a streamed model can be parsed in little memory.
std::vector<std::byte> without_large_tensors(const Snapshot& model);

/// The model with each location of external data replaced by its entry in `locations`.
std::vector<std::byte> with_locations(const Snapshot& model,
                                      const std::map<std::string, std::string>& locations);

}  // namespace pumice::onnx
