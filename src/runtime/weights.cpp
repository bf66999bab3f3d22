#include "runtime/weights.hpp"

#include <algorithm>

#include "eval/evaluate.hpp"
#include "expr/walk.hpp"
#include "ir/builder.hpp"
#include "support/element_type.hpp"
#include "support/thread_group.hpp"

namespace pumice::runtime {
namespace {

constexpr int64_t kPieceBytes = 1 << 20;
/// The most packed bytes that wait on the host for their upload.
constexpr int64_t kBatchBytes = 32 << 20;

struct Piece {
  ir::Tensor contents;
  vk::BufferRange destination;
};

int64_t bytes_of(const ir::Tensor& tensor) {
  return static_cast<int64_t>(byte_count(tensor.type(), expr::example_value(tensor.size())));
}

/// Cuts a weight that needs packing along its first axis longer than 1.
void add_pieces(const ir::Tensor& weight, const vk::Buffer& buffer, std::vector<Piece>& pieces) {
  const int64_t bytes = bytes_of(weight);
  if (weight.as<ir::Map>() == nullptr || bytes <= kPieceBytes) {
    if (bytes > 0) pieces.push_back({weight, buffer.range(0, bytes)});
    return;
  }
  const std::vector<int64_t> sizes = ir::example_shape(weight.shape());
  const auto axis =
      static_cast<size_t>(std::ranges::find_if(sizes, [](int64_t size) { return size > 1; }) - sizes.begin());
  const int64_t slice_bits = element_count(sizes) / sizes[axis] * bit_size(weight.type());
  // A piece starts on a whole byte.
  const int64_t slices_per_piece =
      std::max<int64_t>(kPieceBytes / slice_bits * 8, slice_bits % 8 == 0 ? 1 : 8);
  for (int64_t first = 0; first < sizes[axis]; first += slices_per_piece) {
    ir::Shape shape = weight.shape();
    shape[axis] = std::min(slices_per_piece, sizes[axis] - first);
    const ir::Tensor piece = ir::map(shape, [&](ir::Indices at) {
      at[axis] = at[axis] + first;
      return expr::substitute_axes(ir::element_of(weight), at);
    });
    pieces.push_back({piece, buffer.range(first * slice_bits / 8, bytes_of(piece))});
  }
}

/// The GPU copies one batch while the host packs the next.
void upload(std::span<const Piece> pieces, vk::Stream& stream, const std::function<void()>& after_upload) {
  while (!pieces.empty()) {
    size_t count = 0;
    for (uint64_t bytes = 0; count < pieces.size() && bytes < kBatchBytes; ++count)
      bytes += pieces[count].destination.size();
    std::vector<std::vector<Value>> packed(count);
    parallel_for(count, [&](size_t i) { packed[i] = eval::evaluate({&pieces[i].contents, 1}); });
    for (size_t i = 0; i < count; ++i) stream.upload(pieces[i].destination, packed[i].front().bytes());
    pieces = pieces.subspan(count);
    if (after_upload) after_upload();
  }
  stream.flush();
}

}  // namespace

std::vector<Weight> WeightStore::load(const plan::Program& program, const vk::Device& device,
                                      const std::function<void()>& after_upload) {
  std::erase_if(loaded_, [](const auto& entry) { return entry.second.expired(); });
  std::vector<Weight> weights(program.buffers.size());
  std::vector<Piece> pieces;
  for (size_t i = 0; i < weights.size(); ++i) {
    const plan::Buffer& buffer = program.buffers[i];
    if (!buffer.is_weight) continue;
    weights[i] = loaded_[buffer.tensor.digest()].lock();
    if (weights[i]) continue;
    weights[i] = std::make_shared<vk::Buffer>(device, expr::example_value(buffer.bytes));
    loaded_[buffer.tensor.digest()] = weights[i];
    add_pieces(buffer.tensor, *weights[i], pieces);
  }
  upload(pieces, device.stream(), after_upload);
  return weights;
}

int64_t WeightStore::bytes() const {
  int64_t total = 0;
  for (const auto& [digest, entry] : loaded_) {
    if (const Weight weight = entry.lock()) total += static_cast<int64_t>(weight->size());
  }
  return total;
}

}  // namespace pumice::runtime
