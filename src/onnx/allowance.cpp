#include "onnx/allowance.hpp"

#include "support/fail.hpp"
#include "support/limits.hpp"

namespace pumice::onnx {

void Allowance::charge(uint64_t bytes) {
  if (bytes > kMostExpandedBytes - spent_) {
    fail<ModelError>("its nodes, functions and sparse tensors expand to over {} MiB",
                     kMostExpandedBytes >> 20U);
  }
  spent_ += bytes;
}

int one_deeper(int depth) {
  if (depth >= kDeepestNesting)
    fail<ModelError>("it nests graphs, functions or types over {} deep", kDeepestNesting);
  return depth + 1;
}

void require_modest_rank(size_t rank) {
  if (rank > kMostRank) fail<ModelError>("a tensor has {} axes, but may have at most {}", rank, kMostRank);
}

}  // namespace pumice::onnx
