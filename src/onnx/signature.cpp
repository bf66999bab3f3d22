#include "onnx/signature.hpp"

#include <algorithm>
#include <array>

#include "support/element_type.hpp"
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

/// In the order of AttributeKind.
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
};

bool is_one_of(const std::string& value, std::string_view choices) {
  return value.find('|') == std::string::npos &&
         text("|{}|", choices).find(text("|{}|", value)) != std::string::npos;
}

const Parameter* parameter_at(const std::vector<Parameter>& parameters, size_t position) {
  if (position < parameters.size()) return &parameters[position];
  const bool repeats = !parameters.empty() && parameters.back().presence == Presence::variadic;
  return repeats ? &parameters.back() : nullptr;
}

class Matcher {
 public:
  Matcher(const Signature& signature, const Node& node) : signature_(signature), node_(node) {}

  SignatureMatch run(std::span<const KnownType> input_types) && {
    check_inputs_present();
    check_outputs_present();
    for (size_t position = 0; position < input_types.size(); ++position) {
      const Parameter* parameter = parameter_at(signature_.inputs, position);
      if (const KnownType type = input_types[position]; parameter && type) bind_input(*parameter, *type);
    }
    check_attributes();
    // After an objection the types stay unknown, so that one fault is reported once.
    result_.output_types.resize(node_.outputs.size());
    for (size_t position = 0; result_.objections.empty() && position < node_.outputs.size(); ++position) {
      result_.output_types[position] = output_type(position);
    }
    return std::move(result_);
  }

 private:
  void invalid(std::string reason) { result_.objections.push_back({std::move(reason), true}); }
  void unsupported(std::string reason) { result_.objections.push_back({std::move(reason), false}); }

  void check_inputs_present() {
    for (size_t position = 0; position < std::max(node_.inputs.size(), signature_.inputs.size());
         ++position) {
      const Parameter* parameter = parameter_at(signature_.inputs, position);
      if (parameter == nullptr) {
        invalid(
            text("it has {} inputs, but takes at most {}", node_.inputs.size(), signature_.inputs.size()));
        return;
      }
      const bool given = position < node_.inputs.size() && !node_.inputs[position].empty();
      if (!given && parameter->presence != Presence::optional) {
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

  [[nodiscard]] KnownType output_type(size_t position) const {
    const Parameter* parameter = parameter_at(signature_.outputs, position);
    if (parameter == nullptr) return std::nullopt;
    if (signature_.output_type != nullptr) {
      if (const KnownType decided = signature_.output_type(node_)) return decided;
    }
    if (const auto bound = variables_.find(parameter->types.variable()); bound != variables_.end()) {
      return bound->second;
    }
    const std::vector<ElementType> members = parameter->types.members();
    return members.size() == 1 ? KnownType(members.front()) : std::nullopt;
  }

  const Signature& signature_;
  const Node& node_;
  std::map<char, ElementType> variables_;
  SignatureMatch result_;
};

}  // namespace

std::vector<ElementType> Types::members() const {
  std::vector<ElementType> found;
  for (unsigned number = 0; (bits_ >> number) != 0; ++number) {
    if (((bits_ >> number) & 1U) != 0) found.push_back(static_cast<ElementType>(number));
  }
  return found;
}

SignatureMatch match(const Signature& signature, const Node& node, std::span<const KnownType> input_types) {
  return Matcher(signature, node).run(input_types);
}

}  // namespace pumice::onnx
