// Signatures: the inputs, outputs and attributes that an operator accepts, as far as that can be checked
// without shapes. The strings in a signature are views, so they must be literals or otherwise outlive the
// registry.
#pragma once

#include <initializer_list>

#include "onnx/model.hpp"

namespace pumice::onnx {

/// The types that a parameter accepts: a set of element types, and the kinds of value that may hold them
/// (only tensors, unless changed with `in`). Within a signature, all parameters whose sets have the same
/// `variable` must have the same element type, as with ONNX's type variable T.
class Types {
 public:
  constexpr Types(std::initializer_list<ElementType> members) {
    for (const ElementType member : members) bits_ |= bit(member);
  }

  constexpr Types operator|(Types other) const {
    other.bits_ |= bits_;
    other.kinds_ |= kinds_;
    return other;
  }
  /// A copy of this set that is bound to the type variable `variable`, such as 'T'.
  [[nodiscard]] constexpr Types as(char variable) const {
    Types named = *this;
    named.variable_ = variable;
    return named;
  }

  /// A copy of this set that accepts these kinds of value. Listing `ValueKind::none` also allows an optional
  /// that holds one of the other kinds.
  [[nodiscard]] constexpr Types in(std::initializer_list<ValueKind> kinds) const {
    Types held = *this;
    held.kinds_ = 0;
    for (const ValueKind kind : kinds) held.kinds_ |= bit(kind);
    return held;
  }
  [[nodiscard]] constexpr Types sequences() const { return in({ValueKind::sequence}); }
  /// Every element type that Pumice has, strings too.
  static constexpr Types every() {
    Types all{};
    all.bits_ = ~uint64_t{0};
    return all;
  }

  [[nodiscard]] constexpr bool allows(ValueKind kind) const { return (kinds_ & bit(kind)) != 0; }
  [[nodiscard]] constexpr bool contains(ElementType type) const { return (bits_ & bit(type)) != 0; }
  /// The name of the type variable, or zero if the parameter's type is independent of the other parameters.
  [[nodiscard]] constexpr char variable() const { return variable_; }
  [[nodiscard]] std::vector<ElementType> members() const;

 private:
  static constexpr uint64_t bit(ElementType type) { return uint64_t{1} << static_cast<unsigned>(type); }
  static constexpr uint64_t bit(ValueKind kind) { return uint64_t{1} << static_cast<unsigned>(kind); }

  uint64_t bits_ = 0;
  uint64_t kinds_ = uint64_t{1} << static_cast<unsigned>(ValueKind::tensor);
  char variable_ = 0;
};

inline constexpr Types kAnyValue =
    Types::every().in({ValueKind::tensor, ValueKind::sequence, ValueKind::map, ValueKind::none});

/// How many times a parameter may occur. `variadic` means one or more, and `any_number` means zero or more.
/// Only the last parameter may use either of those two.
enum class Presence : uint8_t { required, optional, variadic, any_number };

struct Parameter {
  std::string_view name;
  Types types;
  Presence presence = Presence::required;
};

enum class AttributeKind : uint8_t {
  integer,
  real,
  string,
  integers,
  reals,
  strings,
  tensor,
  graph,
  /// An integer that is a TensorProto.DataType.
  element_type,
  /// A TypeProto. The reader does not keep its contents.
  type,
};

struct AttributeRule {
  std::string_view name;
  AttributeKind kind;
  /// The supported values of an integer or a string, such as "0|1" or "DCR|CRD". Empty allows any.
  std::string_view allowed{};
  Presence presence = Presence::optional;
};

struct Signature {
  std::vector<Parameter> inputs;
  /// An output's element type is the only type in its set, or if the set has several, the type of the inputs
  /// with the same type variable. Its kind (tensor, sequence or map) is inferred in the same way.
  std::vector<Parameter> outputs;
  /// The attributes that the operator accepts. A node with any other attribute is refused, since ignoring an
  /// attribute could change the result.
  std::vector<AttributeRule> attributes{};
  /// An optional function for operators whose output type depends on attributes, such as Cast. If it returns
  /// a type, every output that allows several element types gets that type.
  std::optional<ElementType> (*output_type)(const Node& node) = nullptr;
};

/// Why a node or a declaration cannot run.
struct Objection {
  std::string reason;
  /// Whether the model breaks the ONNX specification, rather than needing something that Pumice lacks.
  bool invalid = false;
};

/// An element type, or nothing if the type is not known before a run.
using KnownType = std::optional<ElementType>;

/// What is known about the type of a value before a run.
struct ValueType {
  KnownType element{};
  /// Tensor, sequence or map, if known. Never `ValueKind::none`: `is_optional` marks an optional.
  std::optional<ValueKind> kind{};
  bool is_optional = false;
};

/// Describes a type for a message, such as "float32" or "a sequence of int64".
std::string to_string(const ValueType& type);

/// Whether the two types disagree in an element type or kind that is known for both. `is_optional` is
/// ignored, because an optional that holds a value is represented by that value itself.
bool conflict(const ValueType& a, const ValueType& b);

struct SignatureMatch {
  std::vector<Objection> objections;
  /// The inferred type of each of the node's outputs.
  std::vector<ValueType> output_types;
};

/// Checks a node against a signature, and infers the types of its outputs. `input_types` has one entry for
/// each of the node's inputs.
SignatureMatch match(const Signature& signature, const Node& node, std::span<const ValueType> input_types);
/// Like `match`, but throws the first objection, if there is any, as an UnsupportedError.
SignatureMatch require_match(const Signature& signature, const Node& node,
                             std::span<const ValueType> input_types);

}  // namespace pumice::onnx
