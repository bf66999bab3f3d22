#include "runtime/weights.hpp"

#include <algorithm>

#include "eval/evaluate.hpp"
#include "expr/walk.hpp"
#include "ir/builder.hpp"
#include "ir/graph.hpp"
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

/// The constants that the pieces are computed from. While these values live, no piece reads a streamed
/// constant from its file again.
std::vector<Value> read_sources(std::span<const Piece> pieces) {
  std::vector<ir::Tensor> roots;
  for (const Piece& piece : pieces) roots.push_back(piece.contents);
  std::vector<ir::Tensor> constants = ir::topological_order(roots);
  std::erase_if(constants, [](const ir::Tensor& tensor) { return tensor.as<ir::Constant>() == nullptr; });
  std::vector<Value> values(constants.size(), Value::none());
  parallel_for(values.size(), [&](size_t i) { values[i] = constants[i].as<ir::Constant>()->value.read(); });
  return values;
}

/// Pieces that read the same elements are computed together.
std::vector<Value> computed(std::span<const Piece> pieces) {
  std::vector<std::vector<size_t>> groups;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const auto group = std::ranges::find_if(groups, [&](const std::vector<size_t>& members) {
      const Piece& first = pieces[members.front()];
      return first.offset == pieces[i].offset && eval::can_share_a_sweep(first.contents, pieces[i].contents);
    });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(i);
  }
  std::vector<Value> values(pieces.size(), Value::none());
  parallel_for(groups.size(), [&](size_t group) {
    std::vector<ir::Tensor> contents;
    for (const size_t member : groups[group]) contents.push_back(pieces[member].contents);
    const std::vector<Value> results =
        contents.size() > 1 ? eval::values_in_one_sweep(contents) : eval::evaluate(contents);
    for (size_t i = 0; i < results.size(); ++i) values[groups[group][i]] = results[i];
  });
  return values;
}

struct DeviceWeight {
  vk::Device device;
  vk::Buffer buffer;
};

/// The weights on all of the process's devices, held weakly. A weight is listed only once it is uploaded.
class SharedWeights {
 public:
  /// Never destroyed, so that a session may outlive `main`.
  static SharedWeights& get() {
    static auto* const only = new SharedWeights;
    return *only;
  }

  std::shared_ptr<const DeviceWeight> find(const vk::Device& device, const Digest& digest) {
    const std::scoped_lock lock(mutex_);
    for (auto [entry, end] = weights_.equal_range(digest); entry != end; ++entry) {
      if (auto weight = entry->second.lock(); weight && weight->device == device) return weight;
    }
    return nullptr;
  }

  void add(const std::map<Digest, std::shared_ptr<const DeviceWeight>>& uploaded) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(weights_, [](const auto& entry) { return entry.second.expired(); });
    weights_.insert(uploaded.begin(), uploaded.end());
  }

 private:
  std::mutex mutex_;
  std::multimap<Digest, std::weak_ptr<const DeviceWeight>> weights_;
};

/// Wraps a shared weight in a pointer with a reference count of its own, which tells when this session has
/// stopped using the weight.
Weight own_reference(std::shared_ptr<const DeviceWeight> shared) {
  const vk::Buffer* buffer = &shared->buffer;
  return {std::make_shared<std::shared_ptr<const DeviceWeight>>(std::move(shared)), buffer};
}

void upload(const Snapshot& packed, const vk::Buffer& buffer, vk::Stream& stream) {
  for (uint64_t offset = 0; offset < packed.size(); offset += kBatchBytes) {
    const SharedBytes batch = packed.part(offset, kBatchBytes).read();
    stream.upload(buffer.range(offset, batch.bytes.size()), batch.bytes);
  }
}

}  // namespace

void pack_weights(std::span<const ir::Tensor> weights, const PieceTaker& take) {
  std::vector<Piece> all;
  for (size_t i = 0; i < weights.size(); ++i) add_pieces(weights[i], i, all);
  std::vector<Value> sources;
  for (std::span<const Piece> pieces = all; !pieces.empty();) {
    size_t count = 0;
    for (int64_t bytes = 0; count < pieces.size() && bytes < kBatchBytes; ++count)
      bytes += bytes_of(pieces[count].contents);
    sources = read_sources(pieces.first(count));  // A weight may span two batches.
    const std::vector<Value> packed = computed(pieces.first(count));
    for (size_t i = 0; i < count; ++i) take(pieces[i].weight, pieces[i].offset, packed[i].bytes());
    pieces = pieces.subspan(count);
  }
}

std::vector<Weight> WeightStore::load(const plan::Program& program, const vk::Device& device,
                                      const Precompiled& precompiled, const IsCancelled& is_cancelled) {
  vk::Stream& stream = device.stream();
  std::vector<Weight> weights(program.buffers.size());
  std::map<Digest, Weight> added;
  std::map<Digest, std::shared_ptr<const DeviceWeight>> uploaded;
  std::vector<ir::Tensor> unpacked;
  std::vector<vk::BufferRange> destinations;
  for (size_t i = 0; i < weights.size(); ++i) {
    const plan::Buffer& buffer = program.buffers[i];
    if (!buffer.weight) continue;
    weights[i] = added.contains(*buffer.weight) ? added[*buffer.weight] : find(*buffer.weight);
    if (weights[i]) continue;
    std::shared_ptr<const DeviceWeight> shared = SharedWeights::get().find(device, *buffer.weight);
    if (!shared) {
      uploaded[*buffer.weight] = shared =
          std::make_shared<DeviceWeight>(device, vk::Buffer(device, expr::example_value(buffer.bytes)));
      uploaded_bytes_ += static_cast<int64_t>(shared->buffer.size());
      if (const std::optional<Snapshot> packed = precompiled.weight(*buffer.weight)) {
        stop_if_cancelled(is_cancelled);
        upload(*packed, shared->buffer, stream);
      } else {
        unpacked.push_back(buffer.tensor);
        destinations.push_back(shared->buffer.range());
      }
    }
    added[*buffer.weight] = weights[i] = own_reference(std::move(shared));
  }
  // The GPU copies one batch while the host packs the next.
  pack_weights(unpacked, [&](size_t weight, uint64_t offset, std::span<const std::byte> bytes) {
    stop_if_cancelled(is_cancelled);
    stream.upload(destinations[weight].part(offset, bytes.size()), bytes);
  });
  stream.flush();
  SharedWeights::get().add(uploaded);
  const std::scoped_lock lock(mutex_);
  std::erase_if(used_, [](const auto& entry) { return entry.second.expired(); });
  used_.insert(added.begin(), added.end());
  return weights;
}

Weight WeightStore::find(const Digest& digest) const {
  const std::scoped_lock lock(mutex_);
  const auto found = used_.find(digest);
  return found == used_.end() ? nullptr : found->second.lock();
}

int64_t WeightStore::bytes() const {
  const std::scoped_lock lock(mutex_);
  int64_t total = 0;
  for (const auto& [digest, entry] : used_) {
    if (const Weight weight = entry.lock()) total += static_cast<int64_t>(weight->size());
  }
  return total;
}

}  // namespace pumice::runtime
