// Rewrites the tensors in a serialised model, and leaves every other byte of it as it is.
#pragma once

#include <map>
#include <string>

#include "support/snapshot.hpp"

namespace pumice::onnx {

/// Returns the serialised model with each large tensor's raw data replaced by its offset and length in
/// `model`; see `kInModelFile`. The raw data is never read, so a large model file can be parsed in little
/// memory.
std::vector<std::byte> without_large_tensors(const Snapshot& model);

/// Returns the serialised model with each external data file's name replaced by its entry in `locations`.
std::vector<std::byte> with_locations(const Snapshot& model,
                                      const std::map<std::string, std::string>& locations);

}  // namespace pumice::onnx
