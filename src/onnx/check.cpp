#include "onnx/check.hpp"

#include <algorithm>
#include <unordered_map>

#include "support/fail.hpp"

namespace pumice::onnx {
namespace {

/// What is known of a value's type.
struct TypeFacts {
  KnownType type;
  std::string unsupported_type;
};

TypeFacts facts_of(const Declaration& declared) {
  return {declared.has_type ? KnownType(declared.info.type) : std::nullopt, declared.unsupported_type};
}

TypeFacts facts_of(const StoredTensor& tensor) {
  return {tensor.value ? KnownType(tensor.value->type()) : std::nullopt, tensor.unsupported_type};
}

using Scope = std::unordered_map<std::string_view, TypeFacts>;

class Checker {
 public:
  Checker(const Model& model, const Registry& registry) : model_(model), registry_(registry) {}

  CheckReport run() && {
    for (const Declaration& input : model_.graph.inputs) {
      check_supported("input", input.info.name, input.unsupported_type);
      if (!input.has_type && input.unsupported_type.empty()) {
        report_.problems.push_back(
            {.reason = text("the input {} has no element type", quote(input.info.name)), .invalid = true});
      }
    }
    Scope scope;
    check_graph(model_.graph, scope);
    for (const Declaration& output : model_.graph.outputs) check_output(output, scope[output.info.name]);
    for (auto& [name, use] : uses_) report_.operators.push_back(std::move(use));
    return std::move(report_);
  }

 private:
  void check_supported(std::string_view role, const std::string& name, const std::string& unsupported_type) {
    if (unsupported_type.empty()) return;
    report_.problems.push_back(
        {.reason = text("the {} {} is a {}, a type that Pumice lacks", role, quote(name), unsupported_type)});
  }

  void check_output(const Declaration& output, const TypeFacts& computed) {
    check_supported("output", output.info.name,
                    output.unsupported_type.empty() ? computed.unsupported_type : output.unsupported_type);
    if (output.has_type && computed.type && *computed.type != output.info.type) {
      report_.problems.push_back({.reason = text("the output {} is declared as {}, but computed as {}",
                                                 quote(output.info.name), output.info.type, *computed.type),
                                  .invalid = true});
    }
  }

  /// `scope` starts with the graph's captures, and gains all that it defines.
  void check_graph(const Graph& graph, Scope& scope) {
    for (const Declaration& input : graph.inputs) scope[input.info.name] = facts_of(input);
    for (const StoredTensor& initializer : graph.initializers)
      scope[initializer.name] = facts_of(initializer);
    for (const Node& node : graph.nodes) {
      check_node(node, scope);
      check_subgraphs(node, scope);
    }
  }

  void check_subgraphs(const Node& node, Scope& outer) {
    for (const Attribute& attribute : node.attributes) {
      if (const auto* subgraph = std::get_if<std::shared_ptr<const Graph>>(&attribute.value)) {
        Scope inner;
        for (const std::string& name : (*subgraph)->captures) inner[name] = outer[name];
        check_graph(**subgraph, inner);
      }
    }
  }

  void check_node(const Node& node, Scope& scope) {
    OperatorUse& use = count_use(node);
    const Operator* entry =
        is_local_function(node) ? nullptr : registry_.find(node.domain, node.op_type, use.opset);
    if (entry == nullptr) {
      object(node, use, why_not_found(node, use.opset));
      return;
    }
    std::vector<KnownType> input_types;
    for (const std::string& name : node.inputs) {
      const TypeFacts& facts = scope[name];
      if (!facts.unsupported_type.empty()) {
        object(node, use, {text("it reads a {}, a type that Pumice lacks", facts.unsupported_type)});
      }
      input_types.push_back(name.empty() ? std::nullopt : facts.type);
    }
    const SignatureMatch matched = match(entry->signature, node, input_types);
    for (const Objection& objection : matched.objections) object(node, use, objection);
    for (size_t position = 0; position < node.outputs.size(); ++position) {
      scope[node.outputs[position]].type = matched.output_types[position];
    }
  }

  OperatorUse& count_use(const Node& node) {
    const auto imported = model_.opsets.find(node.domain);
    const OperatorUse first{node.domain, node.op_type,
                            imported == model_.opsets.end() ? 0 : imported->second};
    OperatorUse& use = uses_.try_emplace({node.domain, node.op_type}, first).first->second;
    ++use.node_count;
    return use;
  }

  [[nodiscard]] bool is_local_function(const Node& node) const {
    return std::ranges::any_of(model_.functions, [&](const LocalFunction& function) {
      return function.domain == node.domain && function.name == node.op_type;
    });
  }

  [[nodiscard]] Objection why_not_found(const Node& node, int64_t opset) const {
    if (is_local_function(node)) {
      return {"functions that a model defines are not supported; onnx.inliner can expand them"};
    }
    const std::vector<const Operator*> versions = registry_.versions(node.domain, node.op_type);
    if (versions.empty()) return {"the operator is not supported"};
    if (opset == 0) return {.reason = "the model does not import its domain", .invalid = true};
    return {text("the operator is supported only at opsets {} to {}", versions.front()->since,
                 versions.back()->newest)};
  }

  void object(const Node& node, OperatorUse& use, const Objection& objection) {
    use.supported = false;
    const auto [known, is_new] =
        problem_index_.try_emplace({&use, objection.reason}, report_.problems.size());
    if (is_new) {
      report_.problems.push_back(
          {use.domain, use.op_type, use.opset, {}, objection.reason, objection.invalid});
    }
    std::vector<std::string>& nodes = report_.problems[known->second].nodes;
    if (nodes.empty() || nodes.back() != label(node)) nodes.push_back(label(node));
  }

  const Model& model_;
  const Registry& registry_;
  std::map<std::pair<std::string, std::string>, OperatorUse> uses_;
  std::map<std::pair<const OperatorUse*, std::string>, size_t> problem_index_;
  CheckReport report_;
};

std::string describe_nodes(const std::vector<std::string>& nodes) {
  constexpr size_t kMostShown = 5;
  std::vector<std::string> shown;
  for (const std::string& node : std::span(nodes).first(std::min(nodes.size(), kMostShown))) {
    shown.push_back(quote(node));
  }
  const std::string rest = nodes.size() > kMostShown ? text(" and {} more", nodes.size() - kMostShown) : "";
  return text("{} {}{}", nodes.size() == 1 ? "node" : "nodes", join(shown, ", "), rest);
}

std::string describe(const Problem& problem) {
  if (problem.nodes.empty()) return problem.reason;
  return text("{} (opset {}) at {}: {}", quote(qualified_name(problem.domain, problem.op_type)),
              problem.opset, describe_nodes(problem.nodes), problem.reason);
}

bool is_only_invalid(const CheckReport& report) {
  return std::ranges::all_of(report.problems, &Problem::invalid);
}

}  // namespace

CheckReport check(const Model& model, const Registry& registry) { return Checker(model, registry).run(); }

std::string describe_problems(const CheckReport& report) {
  if (report.problems.empty()) return {};
  std::string lines;
  for (const Problem& problem : report.problems) lines += text("  {}\n", describe(problem));
  if (is_only_invalid(report)) {
    return text("the model breaks the ONNX specification:\n{}Export it again.", lines);
  }
  return text(
      "the model needs what Pumice does not support:\n{}"
      "docs/operators.md lists what is supported; export the model with those operators, opsets and types.",
      lines);
}

void require_supported(const Model& model, const Registry& registry) {
  const CheckReport report = check(model, registry);
  if (report.problems.empty()) return;
  if (is_only_invalid(report)) throw ModelError(describe_problems(report));
  throw UnsupportedError(describe_problems(report));
}

}  // namespace pumice::onnx
