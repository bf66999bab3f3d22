// Limits on what a model may expand to when it is read, since a few bytes of a file can describe a huge
// structure in memory. Exceeding a limit throws ModelError.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pumice::onnx {

/// The memory budget for reading one model. `charge` throws ModelError once the budget is used up.
class Allowance {
 public:
  /// Roughly how much memory one node, declaration or tensor (not counting its elements) takes, from reading
  /// through to lowering.
  static constexpr uint64_t kBytesPerNode = 1024;

  void charge(uint64_t bytes);

 private:
  uint64_t spent_ = 0;
};

/// Returns `depth + 1`, or throws ModelError if that is too deep. This bounds the recursion of the reader,
/// and so of all the code that later walks subgraphs.
int one_deeper(int depth);

void require_modest_rank(size_t rank);

}  // namespace pumice::onnx
