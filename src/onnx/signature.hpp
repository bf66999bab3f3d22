// What an operator accepts, as far as that can be told without shapes. The texts in a signature are
// views, so they must be literals or otherwise outlive the registry.
#pragma once

#include <initializer_list>

#include "onnx/model.hpp"

namespace pumice::onnx {

/// A set of element types. Within a signature, the parameters whose sets have the same `variable` must
/// all be of one type.
class Types {
 public:
  constexpr Types(std::initializer_list<ElementType> members) {
    for (const ElementType member : members) bits_ |= bit(member);
  }

  constexpr Types operator|(Types other) const {
    other.bits_ |= bits_;
    return other;
  }
  /// The same set, as the type variable of this name.
  [[nodiscard]] constexpr Types as(char variable) const {
    Types named = *this;
    named.variable_ = variable;
    return named;
  }

  [[nodiscard]] constexpr bool contains(ElementType type) const { return (bits_ & bit(type)) != 0; }
  /// Zero if the parameter's type is independent of the others.
  [[nodiscard]] constexpr char variable() const { return variable_; }
  [[nodiscard]] std::vector<ElementType> members() const;

 private:
  static constexpr uint64_t bit(ElementType type) { return uint64_t{1} << static_cast<unsigned>(type); }

  uint64_t bits_ = 0;
  char variable_ = 0;
};

/// `variadic` means one or more, and is only for the last parameter.
enum class Presence : uint8_t { required, optional, variadic };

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
  /// An output has the type of the inputs that share its variable, or else the only type in its set.
  std::vector<Parameter> outputs;
  /// A node with any other attribute is refused, since ignoring one could change the answer.
  std::vector<AttributeRule> attributes{};
  /// Where attributes decide the outputs' type, this tells it; it overrides the rule above if it answers.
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

struct SignatureMatch {
  std::vector<Objection> objections;
  /// One for each of the node's outputs.
  std::vector<KnownType> output_types;
};

/// Holds a node, with one entry in `input_types` for each of its inputs, to a signature.
SignatureMatch match(const Signature& signature, const Node& node, std::span<const KnownType> input_types);

}  // namespace pumice::onnx
