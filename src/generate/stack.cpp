#include "generate/stack.hpp"

#include <algorithm>

#include "runtime/tensor_pool.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::generate {
namespace {

using runtime::HeldValue;

/// A contiguous run of one row's bytes, and the padding beside it. Offsets count bytes.
struct StackedRun {
  uint64_t source;
  uint64_t target;
  uint64_t bytes;
  uint64_t padding_target;
  uint64_t padding_bytes;
};

class StackLayout {
 public:
  StackLayout(std::span<const HeldValue> rows, size_t batch_axis, CachePadding padding,
              const std::string& name)
      : type_(type_of(rows.front())),
        shape_(shape_of(rows.front())),
        batch_axis_(batch_axis),
        padding_(padding) {
    std::set<size_t> uneven;
    bool fits = batch_axis < shape_.size() && bit_size(type_) >= 8;
    for (const HeldValue& row : rows) {
      const std::vector<int64_t>& own = shape_of(row);
      fits = fits && own.size() == shape_.size() && own[batch_axis] == 1;
      for (size_t axis = 0; fits && axis < own.size(); ++axis) {
        if (own[axis] != shape_[axis]) uneven.insert(axis);
        shape_[axis] = std::max(shape_[axis], own[axis]);
      }
    }
    run_axis_ = uneven.empty() ? batch_axis + 1 : *uneven.begin();
    if (!fits || uneven.size() > 1 || run_axis_ <= batch_axis ||
        (!uneven.empty() && padding == CachePadding::none)) {
      fail<UnsupportedError>(
          "{} is {} of shape {} for one row, which cannot be batched; generate each row alone", quote(name),
          type_, shape_of(rows.front()));
    }
    shape_[batch_axis] = std::ssize(rows);
  }

  [[nodiscard]] const std::vector<int64_t>& shape() const { return shape_; }

  [[nodiscard]] std::vector<StackedRun> runs_of(int64_t row, std::span<const int64_t> own_shape) const {
    const std::span<const int64_t> shape = shape_;
    const uint64_t bytes = byte_count(type_, element_count(own_shape.subspan(run_axis_)));
    const uint64_t stride = byte_count(type_, element_count(shape.subspan(run_axis_)));
    const int64_t inner = element_count(shape.first(run_axis_).subspan(batch_axis_ + 1));
    const bool pads_left = padding_ == CachePadding::left;
    std::vector<StackedRun> runs;
    for (int64_t run = 0; run < element_count(own_shape.first(run_axis_)); ++run) {
      const uint64_t start = ((((run / inner * shape[batch_axis_]) + row) * inner) + (run % inner)) * stride;
      runs.push_back({run * bytes, pads_left ? start + stride - bytes : start, bytes,
                      pads_left ? start : start + bytes, stride - bytes});
    }
    return runs;
  }

 private:
  ElementType type_;
  std::vector<int64_t> shape_;
  size_t batch_axis_;
  CachePadding padding_;
  /// The elements from this axis on are contiguous both in a row and in the result.
  size_t run_axis_ = 0;
};

Value stacked_on_host(std::span<const HeldValue> rows, const StackLayout& layout) {
  const ElementType type = type_of(rows.front());
  std::vector<std::byte> bytes(byte_count(type, element_count(layout.shape())));
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    const auto& value = std::get<Value>(rows[row]);
    for (const StackedRun& run : layout.runs_of(row, value.shape()))
      std::ranges::copy(value.bytes().subspan(run.source, run.bytes),
                        std::span(bytes).subspan(run.target).begin());
  }
  return adopt_bytes(type, layout.shape(), std::move(bytes));
}

DeviceTensor stacked_on_device(std::span<const HeldValue> rows, const StackLayout& layout) {
  const vk::Device& device = std::get<DeviceTensor>(rows.front()).memory->device;
  // The session's pool would keep these large buffers after their one use.
  runtime::TensorPool pool(device);
  DeviceTensor result = pool.allocate(type_of(rows.front()), layout.shape(), runtime::Lifetime::unlimited);
  const vk::BufferRange& target = result.memory->range;
  vk::Stream& stream = device.stream();
  // Padding is masked, but is still multiplied by a weight of 0, so it must not hold a NaN.
  const auto write_zeros = [](uint64_t, std::span<std::byte> bytes) {
    std::ranges::fill(bytes, std::byte{0});
  };
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    const auto& tensor = std::get<DeviceTensor>(rows[row]);
    const DeviceTensor dense = runtime::is_dense(tensor) ? tensor : pool.copy(tensor, runtime::Lifetime::run);
    for (const StackedRun& run : layout.runs_of(row, tensor.shape)) {
      if (run.bytes > 0)
        stream.copy(dense.memory->range.part(run.source, run.bytes), target.part(run.target, run.bytes));
      if (run.padding_bytes > 0)
        stream.upload(target.part(run.padding_target, run.padding_bytes), write_zeros);
    }
    stream.flush();
  }
  return result;
}

}  // namespace

ElementType type_of(const HeldValue& value) {
  const auto* tensor = std::get_if<DeviceTensor>(&value);
  return tensor != nullptr ? tensor->type : std::get<Value>(value).type();
}

const std::vector<int64_t>& shape_of(const HeldValue& value) {
  const auto* tensor = std::get_if<DeviceTensor>(&value);
  return tensor != nullptr ? tensor->shape : std::get<Value>(value).shape();
}

HeldValue stacked(std::span<const HeldValue> rows, size_t batch_axis, CachePadding padding,
                  const std::string& name) {
  const StackLayout layout(rows, batch_axis, padding, name);
  if (std::holds_alternative<Value>(rows.front())) return stacked_on_host(rows, layout);
  return stacked_on_device(rows, layout);
}

}  // namespace pumice::generate
