#include "onnx/check.hpp"

#include <algorithm>
#include <unordered_map>

#include "support/fail.hpp"

namespace pumice::onnx {
namespace {

struct TypeFacts {
  ValueType type;
  std::string unsupported_type;
};

TypeFacts facts_of(const Declaration& declared) {
  const ValueInfo& info = declared.info;
  if (!declared.has_type) return {.unsupported_type = declared.unsupported_type};
  return {{info.type, info.kind, info.is_optional}};
}

TypeFacts facts_of(const StoredTensor& tensor) {
  if (!tensor.value) return {.unsupported_type = tensor.unsupported_type};
  return {{tensor.value->type(), ValueKind::tensor}};
}

/// For a control-flow operator, the number of subgraph outputs that come before those that become the node's
/// outputs: 1 for Loop, whose body returns its condition first. Returns nothing for any other operator.
std::optional<size_t> leading_subgraph_outputs(const Node& node) {
  if (!node.domain.empty()) return std::nullopt;
  if (node.op_type == "Loop") return 1;
  if (node.op_type == "If" || node.op_type == "Scan" || node.op_type == "SequenceMap") return 0;
  return std::nullopt;
}

std::optional<HostReason> host_reason(const Node& node, const Operator& entry,
                                      const std::vector<ValueType>& types) {
  // Control-flow nodes are not reported as host nodes: they compute nothing, and only run their subgraphs.
  if (leading_subgraph_outputs(node)) return std::nullopt;
  if (!entry.lower) return HostReason::host_operator;
  const auto holds_no_numbers = [](const ValueType& type) {
    return type.element == ElementType::string || type.kind.value_or(ValueKind::tensor) != ValueKind::tensor;
  };
  if (std::ranges::any_of(types, holds_no_numbers)) return HostReason::not_numbers;
  if (std::ranges::count(types, ElementType::float64, &ValueType::element) > 0) return HostReason::float64;
  return std::nullopt;
}

using TypeScope = std::unordered_map<std::string_view, TypeFacts>;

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
    TypeScope scope;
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
    if (const ValueType declared = facts_of(output).type; conflict(declared, computed.type)) {
      report_.problems.push_back({.reason = text("the output {} is declared as {}, but computed as {}",
                                                 quote(output.info.name), declared, computed.type),
                                  .invalid = true});
    }
  }

  /// Checks all the nodes of a graph. On entry `scope` holds the types of the values that the graph reads
  /// from enclosing graphs; the types of the values that the graph defines are added to it.
  void check_graph(const Graph& graph, TypeScope& scope) {
    for (const Declaration& input : graph.inputs) scope.emplace(input.info.name, facts_of(input));
    for (const StoredTensor& initializer : graph.initializers)
      scope[initializer.name] = facts_of(initializer);
    for (const Node& node : graph.nodes) {
      OperatorUse& use = count_use(node);
      check_node(node, use, scope);
      for (const Graph* subgraph : node.subgraphs()) check_subgraph(node, use, *subgraph, scope);
    }
  }

  void check_subgraph(const Node& node, OperatorUse& use, const Graph& graph, TypeScope& outer) {
    TypeScope inner;
    for (const std::string& name : graph.captures) inner[name] = outer[name];
    const std::optional<size_t> leading = leading_subgraph_outputs(node);
    if (leading) assume_undeclared_inputs(node, graph, outer, inner);
    check_graph(graph, inner);
    for (size_t position = 0; leading && position < node.outputs.size(); ++position) {
      if (node.outputs[position].empty() || position + *leading >= graph.outputs.size()) continue;
      const Declaration& declared = graph.outputs[position + *leading];
      ValueType computed = inner[declared.info.name].type;
      if (!computed.element) computed = facts_of(declared).type;
      ValueType& result = outer[node.outputs[position]].type;
      if (node.op_type == "SequenceMap") computed.kind = ValueKind::sequence;
      if (conflict(result, computed)) {
        object(node, use, {text("its output {} is both {} and {}", position, result, computed), true});
      }
      result = {result.element ? result.element : computed.element,
                result.kind ? result.kind : computed.kind};
    }
  }

  /// Gives each subgraph input that declares no type the element type of the node's corresponding input. The
  /// two lists are aligned at their ends, because Scan at opset 8 has one extra input at the front.
  static void assume_undeclared_inputs(const Node& node, const Graph& graph, TypeScope& outer,
                                       TypeScope& inner) {
    size_t position = std::max(node.inputs.size(), graph.inputs.size()) - graph.inputs.size();
    for (const Declaration& input : graph.inputs) {
      if (!input.has_type && input.unsupported_type.empty() && position < node.inputs.size()) {
        inner[input.info.name].type.element = outer[node.inputs[position]].type.element;
      }
      ++position;
    }
  }

  void check_node(const Node& node, OperatorUse& use, TypeScope& scope) {
    const Operator* entry = registry_.find(node.domain, node.op_type, node.opset);
    if (entry == nullptr) return object(node, use, why_not_found(node));
    std::vector<ValueType> types;
    for (const std::string& name : node.inputs) {
      const TypeFacts& facts = scope[name];
      if (!facts.unsupported_type.empty()) {
        object(node, use, {text("it reads a {}, a type that Pumice lacks", facts.unsupported_type)});
      }
      types.push_back(facts.type);
    }
    const SignatureMatch matched = match(entry->signature, node, types);
    for (const Objection& objection : matched.objections) object(node, use, objection);
    for (size_t position = 0; position < node.outputs.size(); ++position) {
      if (node.outputs[position].empty()) continue;
      types.push_back(scope[node.outputs[position]].type = matched.output_types[position]);
    }
    if (const auto reason = host_reason(node, *entry, types)) note_host_use(node, *reason);
  }

  void note_host_use(const Node& node, HostReason reason) {
    std::vector<HostUse>& uses = report_.host_uses;
    auto known = std::ranges::find_if(uses, [&](const HostUse& use) {
      return use.reason == reason && use.op_type == node.op_type && use.domain == node.domain;
    });
    if (known == uses.end()) known = uses.insert(known, {node.domain, node.op_type, reason, {}});
    known->nodes.push_back(label(node));
  }

  OperatorUse& count_use(const Node& node) {
    const OperatorUse first{node.domain, node.op_type, node.opset};
    OperatorUse& use = uses_.try_emplace({node.domain, node.op_type, node.opset}, first).first->second;
    ++use.node_count;
    return use;
  }

  [[nodiscard]] Objection why_not_found(const Node& node) const {
    const std::vector<const Operator*> versions = registry_.versions(node.domain, node.op_type);
    if (versions.empty()) return {"the operator is not supported"};
    if (node.opset == 0) return {.reason = "the model does not import its domain", .invalid = true};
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
  std::map<std::tuple<std::string, std::string, int64_t>, OperatorUse> uses_;
  std::map<std::pair<const OperatorUse*, std::string>, size_t> problem_index_;
  CheckReport report_;
};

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

std::string describe_nodes(const std::vector<std::string>& labels) {
  constexpr size_t kMostShown = 5;
  std::vector<std::string> shown;
  for (const std::string& node : std::span(labels).first(std::min(labels.size(), kMostShown))) {
    shown.push_back(quote(node));
  }
  const std::string rest = labels.size() > kMostShown ? text(" and {} more", labels.size() - kMostShown) : "";
  return text("{} {}{}", labels.size() == 1 ? "node" : "nodes", join(shown, ", "), rest);
}

std::string describe_problems(const CheckReport& report) {
  if (report.problems.empty()) return {};
  std::string lines;
  for (const Problem& problem : report.problems) lines += text("  {}\n", describe(problem));
  if (is_only_invalid(report)) {
    return text("the model breaks the ONNX specification:\n{}Export it again.", lines);
  }
  return text(
      "the model needs what Pumice does not support:\n{}"
      "`pumice operators` lists what is supported; export the model with those operators, opsets and types.",
      lines);
}

void require_supported(const Model& model, const Registry& registry) {
  const CheckReport report = check(model, registry);
  if (report.problems.empty()) return;
  if (is_only_invalid(report)) throw ModelError(describe_problems(report));
  throw UnsupportedError(describe_problems(report));
}

}  // namespace pumice::onnx
