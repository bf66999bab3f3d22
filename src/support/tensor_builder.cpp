#include "support/tensor_builder.hpp"

#include <algorithm>

#include "support/bytes.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice {

void TensorBuilder::append(const Value& source, int64_t first, int64_t count) {
  if (source.kind() != ValueKind::tensor || source.type() != type_)
    fail<ArgumentError>("a tensor of {} is needed", type_);
  ensure(first >= 0 && count >= 0 && first + count <= source.size(), "the elements to copy exist");
  const int64_t start = count_;
  append_zeros(count);
  if (type_ == ElementType::string) {
    std::ranges::copy(source.strings().subspan(first, count), strings_.begin() + start);
    return;
  }
  const auto bits = static_cast<int64_t>(bit_size(type_));
  if (bits >= 8) {
    copy_bytes(source.bytes().subspan(first * bits / 8, count * bits / 8),
               std::span(bytes_).subspan(start * bits / 8));
    return;
  }
  for (int64_t i = 0; i < count; ++i)
    set_element_bits(type_, bytes_, start + i, element_bits(source, first + i));
}

void TensorBuilder::append_zeros(int64_t count) {
  count_ += count;
  if (type_ == ElementType::string) return strings_.resize(count_);
  bytes_.resize(byte_count(type_, count_));
}

Value TensorBuilder::finish(std::vector<int64_t> shape) && {
  if (type_ == ElementType::string) return {std::move(shape), std::move(strings_)};
  return adopt_bytes(type_, std::move(shape), std::move(bytes_));
}

}  // namespace pumice
