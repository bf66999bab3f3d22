// What an operator accepts, as far as that can be told without shapes. The texts in a signature are
// views, so they must be literals or otherwise outlive the registry.
#pragma once

#include <initializer_list>

#include "onnx/model.hpp"

namespace pumice::onnx {

/// A set of element types, and the kinds of value that may hold them: tensors, unless it says otherwise.
/// Within a signature, the parameters whose sets have the same `variable` must all have one element type.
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
  /// The same set, as the type variable of this name.
  [[nodiscard]] constexpr Types as(char variable) const {
    Types named = *this;
    named.variable_ = variable;
    return named;
  }

  /// The same element types, in these kinds of value. `none` stands for an optional of the others.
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
  /// Zero if the parameter's type is independent of the others.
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

/// `variadic` means one or more. It and `any_number` are only for the last parameter.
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
  /// A TypeProto, which is not kept.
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
  /// An output has the only type in its set, or else that of the inputs that share its variable. So too its
  /// kind.
  std::vector<Parameter> outputs;
  /// A node with any other attribute is refused, since ignoring one could change the answer.
  std::vector<AttributeRule> attributes{};
  /// Where attributes decide the type of the outputs that may have several, this tells it, if it answers.
  std::optional<ElementType> (*output_type)(const Node& node) = nullptr;
};

/// Why a node or a declaration cannot run.
struct Objection {
  std::string reason;
  /// Whether the model breaks the ONNX specification, rather than needing something that Pumice lacks.
  bool invalid = false;
};

/// An element type, where it is known.
using KnownType = std::optional<ElementType>;

/// What is known of a value before a run.
struct ValueType {
  KnownType element{};
  /// Never `none`.
  std::optional<ValueKind> kind{};
  bool is_optional = false;
};

/// Such as "float32", or "a sequence of int64".
std::string to_string(const ValueType& type);

/// Whether what is known of the two disagrees. A filled optional is its content, so being one does not count.
bool conflict(const ValueType& a, const ValueType& b);

struct SignatureMatch {
  std::vector<Objection> objections;
  /// One for each of the node's outputs.
  std::vector<ValueType> output_types;
};

/// Holds a node, with one entry in `input_types` for each of its inputs, to a signature.
SignatureMatch match(const Signature& signature, const Node& node, std::span<const ValueType> input_types);
/// Throws the first objection as an UnsupportedError.
SignatureMatch require_match(const Signature& signature, const Node& node,
                             std::span<const ValueType> input_types);

}  // namespace pumice::onnx
