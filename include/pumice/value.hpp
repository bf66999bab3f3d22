// The inputs and outputs of a model, and the types that it computes in.
#pragma once

#include <pumice/export.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace pumice {

/// The numbers are those of ONNX's TensorProto.DataType. Types of 2 and 4 bits are packed as in ONNX: the
/// first element lies in the lowest bits of the first byte. An element of 6 bits has the low bits of a byte.
enum class ElementType : uint8_t {
  float32 = 1,
  uint8 = 2,
  int8 = 3,
  uint16 = 4,
  int16 = 5,
  int32 = 6,
  int64 = 7,
  string = 8,
  boolean = 9,
  float16 = 10,
  float64 = 11,
  uint32 = 12,
  uint64 = 13,
  bfloat16 = 16,
  float8e4m3fn = 17,
  float8e4m3fnuz = 18,
  float8e5m2 = 19,
  float8e5m2fnuz = 20,
  uint4 = 21,
  int4 = 22,
  float4e2m1 = 23,
  float8e8m0 = 24,
  uint2 = 25,
  int2 = 26,
  float6e2m3 = 27,
  float6e3m2 = 28,
};

enum class Precision : uint8_t {
  /// Compute in the model's own types.
  model,
  /// Store and multiply float32 tensors as float16. Sums, norms and softmax still accumulate in float32.
  fp16,
};

/// The name that NumPy or ml_dtypes has for the type, such as "float32", "bool" or "float8_e4m3fn".
PUMICE_API std::string_view to_string(ElementType type);

template <class T>
consteval ElementType element_type_of() {
  using enum ElementType;
  if constexpr (std::is_same_v<T, bool>) {
    return boolean;
  } else if constexpr (std::is_floating_point_v<T>) {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8, "not an element type; use bytes()");
    return sizeof(T) == 4 ? float32 : float64;
  } else if constexpr (std::is_signed_v<T>) {
    return sizeof(T) == 1 ? int8 : sizeof(T) == 2 ? int16 : sizeof(T) == 4 ? int32 : int64;
  } else {
    static_assert(std::is_unsigned_v<T>, "not an element type");
    return sizeof(T) == 1 ? uint8 : sizeof(T) == 2 ? uint16 : sizeof(T) == 4 ? uint32 : uint64;
  }
}

/// An optional that is filled is simply its content, and an empty one is `none`.
enum class ValueKind : uint8_t { tensor, sequence, map, none };

/// An immutable value in host memory, usually a dense, row-major tensor. Copies share the elements.
class PUMICE_API Value {
 public:
  /// Copies `elements`.
  template <class T>
  Value(std::vector<int64_t> shape, const std::vector<T>& elements)
      : Value(copy_of(element_type_of<T>(), std::move(shape), std::as_bytes(std::span(elements)))) {}

  Value(std::vector<int64_t> shape, std::vector<std::string> strings);

  /// Refers to `bytes` without copying them. They must stay valid and unchanged while the value or a
  /// copy of it lives; `owner`, if given, is held that long. Throws ArgumentError if the size is wrong.
  Value(ElementType type, std::vector<int64_t> shape, std::span<const std::byte> bytes,
        std::shared_ptr<const void> owner = nullptr);

  static Value copy_of(ElementType type, std::vector<int64_t> shape, std::span<const std::byte> bytes);

  /// `type` is that of the items, which an empty sequence could not tell.
  static Value sequence(ElementType type, std::vector<Value> items);
  /// From two tensors of rank 1 and one length. Its type is that of `values`.
  static Value map(Value keys, Value values);
  static Value none();

  [[nodiscard]] ValueKind kind() const { return kind_; }
  [[nodiscard]] ElementType type() const { return type_; }
  [[nodiscard]] const std::vector<int64_t>& shape() const { return shape_; }
  /// The elements of a tensor. For a sequence use `items().size()`.
  [[nodiscard]] int64_t size() const;
  /// Empty for all but a tensor of numbers.
  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }

  /// Throws ArgumentError unless T is the element type and the bytes are aligned for it.
  template <class T>
  [[nodiscard]] std::span<const T> elements() const {
    return {static_cast<const T*>(checked_data(element_type_of<T>())), bytes_.size() / sizeof(T)};
  }

  /// These throw ArgumentError for a value of another kind.
  [[nodiscard]] std::span<const std::string> strings() const;
  [[nodiscard]] std::span<const Value> items() const;
  [[nodiscard]] const Value& keys() const;
  [[nodiscard]] const Value& values() const;

 private:
  Value(ValueKind kind, ElementType type, std::vector<Value> parts);
  [[nodiscard]] const std::vector<Value>& parts(ValueKind wanted) const;
  [[nodiscard]] const void* checked_data(ElementType wanted) const;

  ValueKind kind_ = ValueKind::tensor;
  ElementType type_;
  std::vector<int64_t> shape_;
  std::span<const std::byte> bytes_;
  /// Also holds the strings or the parts.
  std::shared_ptr<const void> owner_;
};

}  // namespace pumice
