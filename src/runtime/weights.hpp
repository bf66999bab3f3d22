// The weights of a session on its device.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <pumice/vk.hpp>

#include "runtime/precompiled.hpp"
#include "support/cancellation.hpp"

namespace pumice::runtime {

using Weight = std::shared_ptr<const vk::Buffer>;

/// Receives one piece of a packed weight: the weight's position in the list, and the bytes that begin at
/// `offset`.
using PieceTaker = std::function<void(size_t weight, uint64_t offset, std::span<const std::byte> bytes)>;

/// Computes the weights in order, a bounded batch of pieces at a time.
void pack_weights(std::span<const ir::Tensor> weights, const PieceTaker& take);

/// The weights of one session's programs. A weight is named by the digest of its contents, so all programs on
/// a device share it, those of other sessions too. It is freed with the last of them.
///
/// Safe to use from several threads.
class WeightStore {
 public:
  /// One entry for each of the program's buffers, null for those that are not weights. Those not yet on the
  /// device are packed, unless they are precompiled, and uploaded; later submissions see them.
  std::vector<Weight> load(const plan::Program& program, const vk::Device& device,
                           const Precompiled& precompiled, const IsCancelled& is_cancelled);

  /// The size of the weights that the session uses now.
  [[nodiscard]] int64_t bytes() const;
  /// The size of all the weights that the session has uploaded. Those that were on the device already do not
  /// count.
  [[nodiscard]] int64_t uploaded_bytes() const { return uploaded_bytes_; }

 private:
  [[nodiscard]] Weight find(const Digest& digest) const;

  mutable std::mutex mutex_;
  std::map<Digest, std::weak_ptr<const vk::Buffer>> used_;
  std::atomic<int64_t> uploaded_bytes_ = 0;
};

}  // namespace pumice::runtime
