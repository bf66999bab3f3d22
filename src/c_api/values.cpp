#include "c_api/boundary.hpp"
#include "support/element_type.hpp"

using namespace pumice;
using namespace pumice::c_api;

namespace {

static_assert(int{PUMICE_TENSOR} == static_cast<int>(ValueKind::tensor) &&
              int{PUMICE_SEQUENCE} == static_cast<int>(ValueKind::sequence) &&
              int{PUMICE_MAP} == static_cast<int>(ValueKind::map) &&
              int{PUMICE_NONE} == static_cast<int>(ValueKind::none));

ElementType type_numbered(pumice_type number) {
  const std::optional<ElementType> type = element_type_from_onnx(number);
  if (!type) fail<ArgumentError>("{} is not the number of an element type that Pumice has", number);
  return *type;
}

std::vector<int64_t> shape_of(const int64_t* shape, size_t rank) {
  const std::span sizes = array_of(shape, rank, "shape");
  return {sizes.begin(), sizes.end()};
}

template <class Make>
pumice_status make_value(pumice_value** value, const Make& make) {
  return guarded([&] {
    required(value, "value");
    *value = new pumice_value(make());
  });
}

}  // namespace

pumice_value::pumice_value(Value held) : value(std::move(held)) {
  if (value.kind() == ValueKind::tensor && value.type() == ElementType::string) {
    for (const std::string& string : value.strings()) {
      strings.push_back(string.c_str());
      string_lengths.push_back(string.size());
    }
  }
  for (const Value& part : parts_of(value))
    part_pointers.push_back(parts.emplace_back(std::make_unique<pumice_value>(part)).get());
  contents = {.kind = static_cast<pumice_kind>(value.kind()),
              .type = static_cast<pumice_type>(value.type()),
              .rank = value.shape().size(),
              .shape = value.shape().data(),
              .data = value.bytes().data(),
              .byte_count = value.bytes().size(),
              .strings = strings.data(),
              .string_lengths = string_lengths.data(),
              .parts = part_pointers.data(),
              .part_count = parts.size()};
}

pumice_status pumice_value_tensor(pumice_type type, const int64_t* shape, size_t rank, const void* data,
                                  size_t byte_count, pumice_value** value) {
  return make_value(value, [&] {
    return Value(type_numbered(type), shape_of(shape, rank),
                 array_of(static_cast<const std::byte*>(data), byte_count, "data"));
  });
}

pumice_status pumice_value_strings(const int64_t* shape, size_t rank, const char* const* strings,
                                   const size_t* lengths, pumice_value** value) {
  return make_value(value, [&] {
    std::vector<int64_t> sizes = shape_of(shape, rank);
    std::vector<std::string> copies;
    for (const char* string : array_of(strings, element_count(sizes), "strings")) {
      required(string, "strings");
      copies.push_back(lengths != nullptr ? std::string(string, lengths[copies.size()])
                                          : std::string(string));
    }
    return Value(std::move(sizes), std::move(copies));
  });
}

pumice_status pumice_value_sequence(pumice_type type, const pumice_value* const* items, size_t count,
                                    pumice_value** value) {
  return make_value(value, [&] {
    std::vector<Value> held;
    for (const pumice_value* item : array_of(items, count, "items"))
      held.push_back(required(item, "items")->value);
    return Value::sequence(type_numbered(type), std::move(held));
  });
}

pumice_status pumice_value_map(const pumice_value* keys, const pumice_value* values, pumice_value** value) {
  return make_value(
      value, [&] { return Value::map(required(keys, "keys")->value, required(values, "values")->value); });
}

const pumice_contents* pumice_value_contents(const pumice_value* value) {
  return value != nullptr ? &value->contents : nullptr;
}

void pumice_value_free(pumice_value* value) { delete value; }
