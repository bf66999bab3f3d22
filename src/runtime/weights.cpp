#include "runtime/weights.hpp"

#include <algorithm>

#include "eval/evaluate.hpp"
#include "expr/walk.hpp"
#include "ir/builder.hpp"
#include "support/element_type.hpp"
#include "support/parallel.hpp"

namespace pumice::runtime {
namespace {

constexpr int64_t kPieceBytes = 1 << 20;
/// The most packed bytes that wait on the host for their upload.
constexpr int64_t kBatchBytes = 32 << 20;

struct Piece {
  ir::Tensor contents;
  size_t weight;
  int64_t offset;
};

int64_t bytes_of(const ir::Tensor& tensor) {
  return static_cast<int64_t>(byte_count(tensor.type(), expr::example_value(tensor.size())));
}

/// Cuts a weight that needs packing along its first axis longer than 1.
void add_pieces(const ir::Tensor& weight, size_t position, std::vector<Piece>& pieces) {
  const int64_t bytes = bytes_of(weight);
  if (weight.as<ir::Map>() == nullptr || bytes <= kPieceBytes) {
    pieces.push_back({weight, position, 0});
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
    pieces.push_back({piece, position, first * slice_bits / 8});
  }
}

}  // namespace

void pack_weights(std::span<const ir::Tensor> weights, const PieceTaker& take,
                  const std::function<void()>& after_batch) {
  std::vector<Piece> all;
  for (size_t i = 0; i < weights.size(); ++i) add_pieces(weights[i], i, all);
  for (std::span<const Piece> pieces = all; !pieces.empty();) {
    size_t count = 0;
    for (int64_t bytes = 0; count < pieces.size() && bytes < kBatchBytes; ++count)
      bytes += bytes_of(pieces[count].contents);
    std::vector<Value> packed(count, Value::none());
    parallel_for(count, [&](size_t i) { packed[i] = eval::value_of(pieces[i].contents); });
    for (size_t i = 0; i < count; ++i) take(pieces[i].weight, pieces[i].offset, packed[i].bytes());
    pieces = pieces.subspan(count);
    after_batch();
  }
}

std::vector<Weight> WeightStore::load(const plan::Program& program, const vk::Device& device,
                                      const Precompiled& precompiled,
                                      const std::function<void()>& after_batch) {
  std::erase_if(loaded_, [](const auto& entry) { return entry.second.expired(); });
  vk::Stream& stream = device.stream();
  std::vector<Weight> weights(program.buffers.size());
  std::vector<ir::Tensor> unpacked;
  std::vector<vk::BufferRange> destinations;
  size_t bytes_in_batch = 0;
  for (size_t i = 0; i < weights.size(); ++i) {
    const plan::Buffer& buffer = program.buffers[i];
    if (!buffer.weight) continue;
    weights[i] = loaded_[*buffer.weight].lock();
    if (weights[i]) continue;
    loaded_[*buffer.weight] = weights[i] =
        std::make_shared<vk::Buffer>(device, expr::example_value(buffer.bytes));
    if (const auto packed = precompiled.weight(*buffer.weight)) {
      stream.upload(weights[i]->range(0, packed->size()), *packed);
      bytes_in_batch += packed->size();
    } else {
      unpacked.push_back(buffer.tensor);
      destinations.push_back(weights[i]->range());
    }
    if (bytes_in_batch < kBatchBytes) continue;
    after_batch();
    bytes_in_batch = 0;
  }
  // The GPU copies one batch while the host packs the next.
  const auto upload = [&](size_t weight, uint64_t offset, std::span<const std::byte> bytes) {
    stream.upload(destinations[weight].part(offset, bytes.size()), bytes);
  };
  pack_weights(unpacked, upload, after_batch);
  stream.flush();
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
