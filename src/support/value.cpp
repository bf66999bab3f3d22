#include <pumice/value.hpp>

#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice {

Value::Value(ElementType type, std::vector<int64_t> shape, std::span<const std::byte> bytes,
             std::shared_ptr<const void> owner)
    : type_(type), shape_(std::move(shape)), bytes_(bytes), owner_(std::move(owner)) {
  const size_t needed = byte_count(type_, size());
  if (bytes_.size() != needed) {
    fail<ArgumentError>("a {} tensor of shape {} takes {} bytes, but {} were given", type_, shape_, needed,
                        bytes_.size());
  }
}

Value Value::copy_of(ElementType type, std::vector<int64_t> shape, std::span<const std::byte> bytes) {
  return adopt_bytes(type, std::move(shape), {bytes.begin(), bytes.end()});
}

int64_t Value::size() const { return element_count(shape_); }

const void* Value::checked_data(ElementType wanted) const {
  if (wanted != type_) fail<ArgumentError>("the tensor holds {}, not {}", type_, wanted);
  if (reinterpret_cast<uintptr_t>(bytes_.data()) % byte_size(type_) != 0) {
    fail<ArgumentError>("the tensor's bytes are not aligned for {}; use Value::copy_of", type_);
  }
  return bytes_.data();
}

Value adopt_bytes(ElementType type, std::vector<int64_t> shape, std::vector<std::byte> bytes) {
  // A device leaves anything in the bits after the last element.
  const int64_t used_bits = element_count(shape) * bit_size(type) % 8;
  if (used_bits != 0 && !bytes.empty()) bytes.back() &= static_cast<std::byte>((1U << used_bits) - 1);
  const auto owner = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  return {type, std::move(shape), *owner, owner};
}

}  // namespace pumice
