// A few bytes of a file can stand for a great many in memory. These refuse that with a ModelError.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pumice::onnx {

/// The memory that one model may still expand to.
class Allowance {
 public:
  /// Roughly what a node, a declaration or a tensor without its elements takes from reading to lowering.
  static constexpr uint64_t kBytesPerNode = 1024;

  void charge(uint64_t bytes);

 private:
  uint64_t spent_ = 0;
};

/// Bounds the recursion of the reader, and of everything that later walks subgraphs.
int one_deeper(int depth);

void require_modest_rank(size_t rank);

}  // namespace pumice::onnx
