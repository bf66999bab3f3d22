// Moves a large tensor between the host's memory and the device's, through staging memory. That takes a
// memcpy and a copy command. Here each piece is a submission of its own, so the bus moves one piece while the
// host copies another.
#pragma once

#include <pumice/vk.hpp>

namespace pumice::runtime {

/// A smaller tensor would gain less than the further submissions cost.
bool is_worth_pipelining(uint64_t bytes);

/// The two places of one tensor. They may be larger than it.
struct StagedTransfer {
  vk::BufferRange on_device;
  vk::BufferRange staged;
  /// Of the whole buffer in which `staged` lies.
  const vk::Mapping* mapping;
};

/// Returns when all the copy commands are submitted. Later submissions see their results.
void upload_in_pieces(const vk::Device& device, std::span<const std::byte> bytes,
                      const StagedTransfer& transfer);

class PipelinedDownload {
 public:
  /// Submits the copy commands, which follow all earlier submissions.
  PipelinedDownload(const vk::Device& device, const StagedTransfer& transfer, uint64_t bytes);

  /// Copies each piece as soon as it has arrived. `to` may be shorter than the download.
  void read_into(std::span<std::byte> to) const;
  [[nodiscard]] const vk::Submission& last_piece() const { return pieces_.back(); }

 private:
  StagedTransfer transfer_;
  uint64_t piece_bytes_;
  std::vector<vk::Submission> pieces_;
};

}  // namespace pumice::runtime
