// The weights of a session on its device.
#pragma once

#include <map>
#include <pumice/vk.hpp>

#include "plan/program.hpp"

namespace pumice::runtime {

using Weight = std::shared_ptr<const vk::Buffer>;

/// Lets the programs of one session share weights. It holds them weakly: they go with the last program.
/// One thread at a time may use it.
class WeightStore {
 public:
  /// One entry for each of the program's buffers, null for those that are not weights. Those not yet on the
  /// device are packed and uploaded, a bounded piece at a time; later submissions see them. `after_upload`,
  /// if given, is called after each batch of pieces.
  std::vector<Weight> load(const plan::Program& program, const vk::Device& device,
                           const std::function<void()>& after_upload);

  [[nodiscard]] int64_t bytes() const;

 private:
  std::map<Digest, std::weak_ptr<const vk::Buffer>> loaded_;
};

}  // namespace pumice::runtime
