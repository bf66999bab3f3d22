#include "runtime/user_operators.hpp"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "onnx/node_context.hpp"
#include "runtime/te_access.hpp"

namespace pumice {

void Registry::add(Operator definition) {
  if (definition.name.empty() || !definition.lower || definition.output_count == 0) {
    fail<ArgumentError>("an operator needs a name, a function `lower`, and an output");
  }
  for (const std::vector<ElementType>& types : definition.inputs) {
    if (types.empty() || std::ranges::count(types, ElementType::string) > 0) {
      fail<ArgumentError>("each input of the operator {} must allow a type, and only types of numbers",
                          quote(definition.name));
    }
  }
  added_.push_back(std::make_shared<const Operator>(std::move(definition)));
}

namespace runtime {
namespace {

/// An operator's definition, and the texts that its signature refers to.
struct UserOperator {
  std::shared_ptr<const Operator> definition;
  std::vector<std::string> input_names;
};

onnx::Signature signature_of(const UserOperator& user) {
  using Kind = onnx::AttributeKind;
  constexpr std::array kKinds{Kind::integer, Kind::real, Kind::string, Kind::integers, Kind::reals};
  onnx::Signature signature{.outputs = {user.definition->output_count, {"output", onnx::Types::every()}}};
  for (const std::vector<ElementType>& allowed : user.definition->inputs) {
    onnx::Types types{};
    for (const ElementType type : allowed) types = types | onnx::Types{type};
    signature.inputs.push_back({user.input_names[signature.inputs.size()], types});
  }
  for (const auto& [name, fallback] : user.definition->attributes)
    signature.attributes.push_back({name, kKinds.at(fallback.index())});
  return signature;
}

/// A placeholder, or a tensor that was kept from another call, would stand for some other input of the model.
void require_only(const std::vector<ir::Tensor>& inputs, const ir::Tensor& output) {
  std::unordered_set<ir::Tensor> seen(inputs.begin(), inputs.end());
  for (std::vector<ir::Tensor> pending{output}; !pending.empty();) {
    const ir::Tensor tensor = pending.back();
    pending.pop_back();
    if (!seen.insert(tensor).second) continue;
    if (tensor.as<ir::Input>() != nullptr)
      fail<ArgumentError>("its outputs may read only its own inputs and constants");
    pending.insert(pending.end(), tensor.operands().begin(), tensor.operands().end());
  }
}

void lower_user_operator(const Operator& definition, onnx::NodeContext& node) {
  std::vector<te::Tensor> inputs;
  for (const ir::Tensor& input : node.inputs()) inputs.push_back(Access::wrap(input));
  Attributes attributes = definition.attributes;
  for (auto& [name, value] : attributes) {
    std::visit([&, &name = name](auto& held) { held = node.attribute(name, held); }, value);
  }
  const std::vector<te::Tensor> outputs = definition.lower(inputs, attributes);
  if (outputs.size() != definition.output_count) {
    fail<ArgumentError>("its function `lower` gave {} outputs, but it has {}", outputs.size(),
                        definition.output_count);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    require_only(node.inputs(), Access::inner(outputs[i]));
    node.set_output(Access::inner(outputs[i]), i);
  }
}

onnx::Declaration declaration_of(const std::string& name, const ir::Tensor& tensor) {
  std::vector<Dimension> shape;
  for (const int64_t size : ir::example_shape(tensor.shape())) shape.push_back({size, ""});
  return {{name, tensor.type(), shape}, true};
}

}  // namespace

std::shared_ptr<const onnx::Registry> operators_of(const Registry* registry) {
  if (registry == nullptr) return {std::shared_ptr<void>(), &onnx::Registry::standard()};
  auto all = std::make_shared<onnx::Registry>(onnx::Registry::standard());
  for (const auto& definition : Access::added_to(*registry)) {
    auto user = std::make_shared<UserOperator>(definition);
    while (user->input_names.size() < definition->inputs.size())
      user->input_names.push_back(text("{}", user->input_names.size()));
    all->add({.name = definition->name,
              .since = definition->since,
              .signature = signature_of(*user),
              .lower = [user](onnx::NodeContext& node) { lower_user_operator(*user->definition, node); },
              .domain = definition->domain == "ai.onnx" ? "" : definition->domain,
              .newest = INT64_MAX});
  }
  return all;
}

ModelWithOperators model_of(const std::map<std::string, te::Tensor>& outputs) {
  if (outputs.empty()) fail<ArgumentError>("a session needs an output");
  onnx::Model model;
  onnx::Node& node = model.graph.nodes.emplace_back(onnx::Node{.op_type = "TensorExpression", .opset = 1});
  std::vector<ir::Tensor> roots;
  for (const auto& [name, tensor] : outputs) {
    if (name.empty()) fail<ArgumentError>("an output needs a name");
    roots.push_back(Access::inner(tensor));
    node.outputs.push_back(name);
    model.graph.outputs.push_back(declaration_of(name, roots.back()));
  }
  for (const ir::Tensor& tensor : ir::topological_order(roots)) {
    if (tensor.as<ir::Input>() == nullptr) continue;
    if (outputs.contains(tensor.origin()) || std::ranges::count(node.inputs, tensor.origin()) > 0) {
      fail<ArgumentError>("the name {} is used twice; give each placeholder and output its own",
                          quote(tensor.origin()));
    }
    node.inputs.push_back(tensor.origin());
    model.graph.inputs.push_back(declaration_of(tensor.origin(), tensor));
  }
  const auto lower = [roots](onnx::NodeContext& context) {
    const std::vector<std::string>& names = context.node().inputs;
    const std::vector<ir::Tensor> results = ir::transform(roots, [&](const ir::Tensor& tensor) {
      return tensor.as<ir::Input>() == nullptr
                 ? tensor
                 : context.input(std::ranges::find(names, tensor.origin()) - names.begin());
    });
    for (size_t i = 0; i < results.size(); ++i) context.set_output(results[i], i);
  };
  auto registry = std::make_shared<onnx::Registry>();
  const onnx::Parameter tensors{"tensors", onnx::Types::every(), onnx::Presence::any_number};
  registry->add({node.op_type, 1, {{tensors}, {tensors}}, lower});
  return {std::move(model), std::move(registry)};
}

}  // namespace runtime
}  // namespace pumice
