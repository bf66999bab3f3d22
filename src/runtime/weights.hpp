// The weights of a session on its device.
#pragma once

#include <map>
#include <pumice/vk.hpp>

#include "runtime/precompiled.hpp"

namespace pumice::runtime {

using Weight = std::shared_ptr<const vk::Buffer>;

/// Is given the bytes at `offset` of the weight with this position.
using PieceTaker = std::function<void(size_t weight, uint64_t offset, std::span<const std::byte> bytes)>;

/// Computes the weights in order, a bounded batch of pieces at a time, and calls `after_batch` after each.
void pack_weights(std::span<const ir::Tensor> weights, const PieceTaker& take,
                  const std::function<void()>& after_batch);

/// Lets the programs of one session share weights. It holds them weakly: they go with the last program.
/// One thread at a time may use it.
class WeightStore {
 public:
  /// One entry for each of the program's buffers, null for those that are not weights. Those not yet on the
  /// device are packed, unless they are precompiled, and uploaded; later submissions see them. `after_batch`
  /// is called every so many megabytes.
  std::vector<Weight> load(const plan::Program& program, const vk::Device& device,
                           const Precompiled& precompiled, const std::function<void()>& after_batch);

  [[nodiscard]] int64_t bytes() const;

 private:
  std::map<Digest, std::weak_ptr<const vk::Buffer>> loaded_;
};

}  // namespace pumice::runtime
