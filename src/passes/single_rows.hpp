// Products of a single row, as in a decoder's step. Each is over so soon that the count of waves sets the
// time.
#pragma once

#include <unordered_set>

#include "passes/storage.hpp"

namespace pumice::passes {

/// Where two such products read one row, and one has the other in its epilogue as a gate, that epilogue
/// becomes a kernel of its own. The products then share a wave.
void separate_gates(std::vector<Kernel>& kernels);

/// A small kernel whose result only such products read, as a norm's is, becomes the prologue of each.
/// `most_bytes` bounds that result, and what is in `results` stays stored.
void make_prologues(std::vector<Kernel>& kernels, const std::unordered_set<Tensor>& results,
                    const StorageMap& storage, size_t most_buffers, int64_t most_bytes);

}  // namespace pumice::passes
