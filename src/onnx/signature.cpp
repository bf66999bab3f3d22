#include "onnx/signature.hpp"

#include <algorithm>
#include <array>

#include "support/element_type.hpp"
#include "support/fail.hpp"
#include "support/format.hpp"

namespace pumice::onnx {
namespace {

template <class T>
bool holds(const AttributeValue& value) {
  return std::holds_alternative<T>(value);
}

struct KindFacts {
  std::string_view description;
  bool (*matches)(const AttributeValue&);
};

/// One entry for each AttributeKind, in the order of that enum.
constexpr std::array kKinds{
    KindFacts{"an integer", holds<int64_t>},
    KindFacts{"a float", holds<float>},
    KindFacts{"a string", holds<std::string>},
    KindFacts{"a list of integers", holds<std::vector<int64_t>>},
    KindFacts{"a list of floats", holds<std::vector<float>>},
    KindFacts{"a list of strings", holds<std::vector<std::string>>},
    KindFacts{"a tensor", holds<StoredTensor>},
    KindFacts{"a graph", holds<std::shared_ptr<const Graph>>},
    KindFacts{"an integer", holds<int64_t>},
    KindFacts{"a type", holds<std::monostate>},
};

std::string_view name_of(ValueKind kind) {
  return kind == ValueKind::tensor ? "tensor" : kind == ValueKind::sequence ? "sequence" : "map";
}

std::vector<ValueKind> kinds_in(Types types) {
  std::vector<ValueKind> kinds{ValueKind::tensor, ValueKind::sequence, ValueKind::map};
  std::erase_if(kinds, [&](ValueKind kind) { return !types.allows(kind); });
  return kinds;
}

bool is_one_of(const std::string& value, std::string_view choices) {
  return value.find('|') == std::string::npos &&
         text("|{}|", choices).find(text("|{}|", value)) != std::string::npos;
}

const Parameter* parameter_at(const std::vector<Parameter>& parameters, size_t position) {
  if (position < parameters.size()) return &parameters[position];
  const bool repeats = !parameters.empty() && parameters.back().presence >= Presence::variadic;
  return repeats ? &parameters.back() : nullptr;
}

class Matcher {
 public:
  Matcher(const Signature& signature, const Node& node) : signature_(signature), node_(node) {}

  SignatureMatch run(std::span<const ValueType> input_types) && {
    check_inputs_present();
    check_outputs_present();
    for (size_t position = 0; position < input_types.size(); ++position) {
      const Parameter* parameter = parameter_at(signature_.inputs, position);
      if (parameter == nullptr) continue;
      bind_kind(*parameter, input_types[position]);
      if (const KnownType type = input_types[position].element) bind_input(*parameter, *type);
    }
    check_attributes();
    // If the node has an objection, its output types stay unknown, so that the same fault is not reported
    // again for the nodes that read those outputs.
    result_.output_types.resize(node_.outputs.size());
    for (size_t position = 0; result_.objections.empty() && position < node_.outputs.size(); ++position) {
      if (const Parameter* parameter = parameter_at(signature_.outputs, position)) {
        result_.output_types[position] = output_type(parameter->types);
      }
    }
    return std::move(result_);
  }

 private:
  void invalid(std::string reason) {
    // A com.microsoft node that does not match may be valid for a newer release of ONNX Runtime than the
    // signature follows. So it is reported as unsupported, and not as invalid.
    const bool is_certain = node_.domain != kContribDomain;
    result_.objections.push_back({std::move(reason), is_certain});
  }
  void unsupported(std::string reason) { result_.objections.push_back({std::move(reason), false}); }

  void check_inputs_present() {
    for (size_t position = 0; position < std::max(node_.inputs.size(), signature_.inputs.size());
         ++position) {
      const Parameter* parameter = parameter_at(signature_.inputs, position);
      if (parameter == nullptr) {
        invalid(text("it has {} inputs, but at most {} are supported", node_.inputs.size(),
                     signature_.inputs.size()));
        return;
      }
      const bool given = position < node_.inputs.size() && !node_.inputs[position].empty();
      if (!given &&
          (parameter->presence == Presence::required || parameter->presence == Presence::variadic)) {
        invalid(text("its input {} is missing", parameter->name));
      }
    }
  }

  void check_outputs_present() {
    if (node_.outputs.empty()) invalid("it has no output");
    for (size_t position = 0; position < node_.outputs.size(); ++position) {
      if (!node_.outputs[position].empty() && parameter_at(signature_.outputs, position) == nullptr) {
        unsupported(text("it has {} outputs, but at most {} can be computed", node_.outputs.size(),
                         signature_.outputs.size()));
        return;
      }
    }
  }

  void bind_kind(const Parameter& parameter, const ValueType& given) {
    const Types& types = parameter.types;
    if ((given.kind && !types.allows(*given.kind)) || (given.is_optional && !types.allows(ValueKind::none))) {
      invalid(text("its input {} is {}, but must be a {}", parameter.name, given,
                   name_of(kinds_in(types).front())));
    } else if (types.variable() != 0) {
      holders_.emplace(types.variable(), given);
    }
  }

  void bind_input(const Parameter& parameter, ElementType type) {
    if (!parameter.types.contains(type)) {
      unsupported(text("its input {} is {}, but must be one of {}", parameter.name, type,
                       join(parameter.types.members(), ", ")));
    } else if (parameter.types.variable() != 0) {
      const ElementType bound = variables_.emplace(parameter.types.variable(), type).first->second;
      if (bound != type)
        invalid(text("its input {} is {}, but an earlier input is {}", parameter.name, type, bound));
    }
  }

  void check_attributes() {
    for (const Attribute& attribute : node_.attributes) {
      const auto rule = std::ranges::find(signature_.attributes, attribute.name, &AttributeRule::name);
      if (rule == signature_.attributes.end()) {
        unsupported(text("its attribute {} is not supported", quote(attribute.name)));
      } else {
        check_attribute(*rule, attribute.value);
      }
    }
    for (const AttributeRule& rule : signature_.attributes) {
      if (rule.presence == Presence::required && node_.attribute(rule.name) == nullptr) {
        invalid(text("its attribute {} is missing", rule.name));
      }
    }
  }

  void check_attribute(const AttributeRule& rule, const AttributeValue& value) {
    const KindFacts& kind = kKinds.at(static_cast<size_t>(rule.kind));
    if (!kind.matches(value)) {
      invalid(text("its attribute {} must be {}", rule.name, kind.description));
    } else if (const auto* tensor = std::get_if<StoredTensor>(&value); tensor && !tensor->value) {
      unsupported(
          text("its attribute {} is a {}, a type that Pumice lacks", rule.name, tensor->unsupported_type));
    } else if (rule.kind == AttributeKind::element_type &&
               !element_type_from_onnx(std::get<int64_t>(value))) {
      unsupported(text("its attribute {} is {}, a type that Pumice lacks", rule.name,
                       data_type_name(std::get<int64_t>(value))));
    } else if (!rule.allowed.empty()) {
      const std::string given =
          holds<int64_t>(value) ? std::to_string(std::get<int64_t>(value)) : std::get<std::string>(value);
      if (!is_one_of(given, rule.allowed)) {
        unsupported(
            text("its attribute {} is {}, but only {} is supported", rule.name, quote(given), rule.allowed));
      }
    }
  }

  [[nodiscard]] KnownType output_element(Types types) const {
    if (const std::vector<ElementType> members = types.members(); members.size() == 1) return members.front();
    if (signature_.output_type != nullptr) {
      if (const KnownType decided = signature_.output_type(node_)) return decided;
    }
    const auto bound = variables_.find(types.variable());
    return bound != variables_.end() ? KnownType(bound->second) : std::nullopt;
  }

  [[nodiscard]] ValueType output_type(Types types) const {
    const auto holder = holders_.find(types.variable());
    const ValueType like = holder != holders_.end() ? holder->second : ValueType{};
    const std::vector<ValueKind> kinds = kinds_in(types);
    return {output_element(types), kinds.size() == 1 ? kinds.front() : like.kind,
            like.is_optional && types.allows(ValueKind::none)};
  }

  const Signature& signature_;
  const Node& node_;
  std::map<char, ElementType> variables_;
  /// For each type variable, the type of the first input that uses the variable.
  std::map<char, ValueType> holders_;
  SignatureMatch result_;
};

}  // namespace

std::vector<ElementType> Types::members() const {
  std::vector<ElementType> found;
  for (int number = 0; number < 64 && (bits_ >> number) != 0; ++number) {
    if (((bits_ >> number) & 1U) == 0) continue;
    if (const KnownType type = element_type_from_onnx(number)) found.push_back(*type);
  }
  return found;
}

std::string to_string(const ValueType& type) {
  const ValueKind kind = type.kind.value_or(ValueKind::tensor);
  if (type.element && kind == ValueKind::tensor && !type.is_optional) return text("{}", *type.element);
  return text("{} {}{}", type.is_optional ? "an optional" : "a", name_of(kind),
              type.element ? text(" of {}", *type.element) : "");
}

bool conflict(const ValueType& a, const ValueType& b) {
  return (a.element && b.element && a.element != b.element) || (a.kind && b.kind && a.kind != b.kind);
}

SignatureMatch match(const Signature& signature, const Node& node, std::span<const ValueType> input_types) {
  return Matcher(signature, node).run(input_types);
}

SignatureMatch require_match(const Signature& signature, const Node& node,
                             std::span<const ValueType> input_types) {
  SignatureMatch matched = match(signature, node, input_types);
  if (!matched.objections.empty()) throw UnsupportedError(matched.objections.front().reason);
  return matched;
}

}  // namespace pumice::onnx
