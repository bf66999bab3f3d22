#include <pumice/value.hpp>

#include "support/element_type.hpp"
#include "support/fail.hpp"
#include "support/os.hpp"
#include "support/parallel.hpp"
#include "support/written_value.hpp"

namespace pumice {
namespace {

/// A device leaves anything in the bits after the last element.
void clear_spare_bits(ElementType type, const std::vector<int64_t>& shape, std::span<std::byte> bytes) {
  const int64_t used_bits = element_count(shape) * bit_size(type) % 8;
  if (used_bits != 0 && !bytes.empty()) bytes.back() &= static_cast<std::byte>((1U << used_bits) - 1);
}

}  // namespace

Value::Value(ElementType type, std::vector<int64_t> shape, std::span<const std::byte> bytes,
             std::shared_ptr<const void> owner)
    : type_(type), shape_(std::move(shape)), bytes_(bytes), owner_(std::move(owner)) {
  const size_t needed = byte_count(type_, size());
  if (type_ == ElementType::string)
    fail<ArgumentError>("a tensor of strings is made from strings, not bytes");
  if (bytes_.size() != needed) {
    fail<ArgumentError>("a {} tensor of shape {} takes {} bytes, but {} were given", type_, shape_, needed,
                        bytes_.size());
  }
}

Value::Value(std::vector<int64_t> shape, std::vector<std::string> strings)
    : type_(ElementType::string), shape_(std::move(shape)) {
  if (std::ssize(strings) != size()) {
    fail<ArgumentError>("a tensor of shape {} takes {} strings, but {} were given", shape_, size(),
                        strings.size());
  }
  owner_ = std::make_shared<const std::vector<std::string>>(std::move(strings));
}

Value::Value(ValueKind kind, ElementType type, std::vector<Value> parts)
    : kind_(kind), type_(type), owner_(std::make_shared<const std::vector<Value>>(std::move(parts))) {}

Value Value::sequence(ElementType type, std::vector<Value> items) {
  for (const Value& item : items) {
    if (item.type() != type) fail<ArgumentError>("a sequence of {} cannot hold a {}", type, item.type());
    if (item.kind() != items.front().kind() ||
        (item.kind() != ValueKind::tensor && item.kind() != ValueKind::map)) {
      fail<ArgumentError>("a sequence holds either tensors or maps");
    }
  }
  return {ValueKind::sequence, type, std::move(items)};
}

Value Value::map(Value keys, Value values) {
  if (keys.shape().size() != 1 || keys.shape() != values.shape()) {
    fail<ArgumentError>("a map needs as many keys as values, each in a tensor of rank 1");
  }
  const ElementType type = values.type();
  return {ValueKind::map, type, {std::move(keys), std::move(values)}};
}

Value Value::none() { return {ValueKind::none, ElementType::float32, {}}; }

std::span<const std::string> Value::strings() const {
  if (kind_ != ValueKind::tensor || type_ != ElementType::string) {
    fail<ArgumentError>("the value is not a tensor of strings");
  }
  return *static_cast<const std::vector<std::string>*>(owner_.get());
}

const std::vector<Value>& Value::parts(ValueKind wanted) const {
  if (kind_ != wanted)
    fail<ArgumentError>("the value is not a {}", wanted == ValueKind::map ? "map" : "sequence");
  return *static_cast<const std::vector<Value>*>(owner_.get());
}

std::span<const Value> Value::items() const { return parts(ValueKind::sequence); }
const Value& Value::keys() const { return parts(ValueKind::map).front(); }
const Value& Value::values() const { return parts(ValueKind::map).back(); }

Value written_value(ElementType type, std::vector<int64_t> shape, size_t size,
                    const std::function<void(std::span<std::byte>)>& write) {
  const std::shared_ptr<std::byte[]> owner(new std::byte[size]);  // NOLINT(modernize-avoid-c-arrays)
  const std::span bytes(owner.get(), size);
  constexpr size_t kLeastBytesForHugePages = 4 << 20;
  if (size >= kLeastBytesForHugePages) os::prefer_huge_pages(bytes);
  write(bytes);
  clear_spare_bits(type, shape, bytes);
  return {type, std::move(shape), bytes, owner};
}

Value Value::copy_of(ElementType type, std::vector<int64_t> shape, std::span<const std::byte> bytes) {
  return written_value(type, std::move(shape), bytes.size(),
                       [&](std::span<std::byte> copy) { copy_in_parallel(bytes, copy); });
}

int64_t Value::size() const { return element_count(shape_); }

const void* Value::checked_data(ElementType wanted) const {
  if (kind_ != ValueKind::tensor) fail<ArgumentError>("the value is not a tensor");
  if (wanted != type_) fail<ArgumentError>("the tensor holds {}, not {}", type_, wanted);
  if (reinterpret_cast<uintptr_t>(bytes_.data()) % byte_size(type_) != 0) {
    fail<ArgumentError>("the tensor's bytes are not aligned for {}; use Value::copy_of", type_);
  }
  return bytes_.data();
}

std::vector<Value> parts_of(const Value& value) {
  if (value.kind() == ValueKind::map) return {value.keys(), value.values()};
  if (value.kind() != ValueKind::sequence) return {};
  return {value.items().begin(), value.items().end()};
}

Value deep_copy(const Value& value) {
  switch (value.kind()) {
    case ValueKind::none: return value;
    case ValueKind::map: return Value::map(deep_copy(value.keys()), deep_copy(value.values()));
    case ValueKind::sequence: {
      std::vector<Value> items;
      for (const Value& item : value.items()) items.push_back(deep_copy(item));
      return Value::sequence(value.type(), std::move(items));
    }
    case ValueKind::tensor: break;
  }
  return is_numeric_tensor(value) ? Value::copy_of(value.type(), value.shape(), value.bytes()) : value;
}

Value adopt_bytes(ElementType type, std::vector<int64_t> shape, std::vector<std::byte> bytes) {
  clear_spare_bits(type, shape, bytes);
  const auto owner = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  return {type, std::move(shape), *owner, owner};
}

}  // namespace pumice
