#include "runtime/pipelined_copy.hpp"

#include <algorithm>
#include <array>
#include <atomic>

#include "support/bytes.hpp"
#include "support/parallel.hpp"
#include "support/rounding.hpp"

namespace pumice::runtime {
namespace {

/// The bus takes several times as long for this many bytes as a submission takes.
constexpr int64_t kSmallPieceBytes = 1 << 20;
/// With pieces of 11 MiB, an upload to an H200 took half as long again.
constexpr int64_t kLargePieceBytes = 4 << 20;
/// Only the first or the last piece overlaps nothing, so a few are enough.
constexpr int64_t kWantedPieces = 6;
/// Each piece in flight needs a command pool and a fence.
constexpr int64_t kMostPieces = 32;

uint64_t piece_bytes_for(uint64_t size) {
  const auto bytes = static_cast<int64_t>(size);
  const int64_t wanted = std::clamp(units_for(bytes, kWantedPieces), kSmallPieceBytes, kLargePieceBytes);
  return rounded_up(std::max(wanted, units_for(bytes, kMostPieces)), kCopyChunkBytes);
}

vk::Submission submit_copy(const vk::Device& device, const vk::BufferRange& from, const vk::BufferRange& to,
                           uint64_t start, uint64_t end) {
  vk::Recording recording(device, {.split = vk::Split::none()});
  recording.copy(from.part(start, end - start), to.part(start, end - start));
  return recording.submit();
}

}  // namespace

bool is_worth_pipelining(uint64_t bytes) { return bytes >= 4 * kSmallPieceBytes; }

void upload_in_pieces(const vk::Device& device, std::span<const std::byte> bytes,
                      const StagedTransfer& transfer) {
  const uint64_t piece_bytes = piece_bytes_for(bytes.size());
  const std::span<std::byte> staged = transfer.mapping->bytes().subspan(transfer.staged.offset());
  std::array<std::atomic<uint64_t>, kMostPieces> copied{};
  // The thread that completes a piece submits it, and the others go on copying.
  for_chunks_in_parallel(bytes.size(), [&](size_t first, size_t count) {
    copy_bytes(bytes.subspan(first, count), staged.subspan(first));
    const uint64_t piece = first / piece_bytes;
    const uint64_t start = piece * piece_bytes;
    const uint64_t end = std::min<uint64_t>(start + piece_bytes, bytes.size());
    if (copied[piece].fetch_add(count) + count < end - start) return;
    transfer.mapping->flush();
    submit_copy(device, transfer.staged, transfer.on_device, start, end);
  });
}

PipelinedDownload::PipelinedDownload(const vk::Device& device, const StagedTransfer& transfer, uint64_t bytes)
    : transfer_(transfer), piece_bytes_(piece_bytes_for(bytes)) {
  for (uint64_t start = 0; start < bytes; start += piece_bytes_) {
    pieces_.push_back(submit_copy(device, transfer.on_device, transfer.staged, start,
                                  std::min(start + piece_bytes_, bytes)));
  }
}

void PipelinedDownload::read_into(std::span<std::byte> to) const {
  const std::span<const std::byte> staged = transfer_.mapping->bytes().subspan(transfer_.staged.offset());
  std::array<std::atomic<bool>, kMostPieces> has_arrived{};
  for_chunks_in_parallel(to.size(), [&](size_t first, size_t count) {
    if (const size_t piece = first / piece_bytes_; !has_arrived[piece]) {
      pieces_[piece].wait();
      transfer_.mapping->invalidate();
      has_arrived[piece] = true;
    }
    copy_bytes(staged.subspan(first, count), to.subspan(first));
  });
}

}  // namespace pumice::runtime
