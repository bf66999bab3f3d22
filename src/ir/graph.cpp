#include "ir/graph.hpp"

#include <unordered_set>

#include "expr/walk.hpp"
#include "support/codec.hpp"
#include "support/fail.hpp"

namespace pumice::ir {
namespace {

expr::Rewriter redirection(const Replacements& replacements, const SymbolValues& symbols) {
  return expr::Rewriter([&](const Expr& node, expr::Rewriter& again) -> std::optional<Expr> {
    if (symbols.empty() && !node.uses_data()) return node;
    if (const auto found = symbols.find(node); found != symbols.end()) return found->second;
    if (node.op() == expr::Op::axis)
      return expr::axis(static_cast<int>(node.payload().integer), again(node[0]));
    if (node.op() != expr::Op::load) return std::nullopt;
    return replacements.at(Tensor::read_by(node))(again(node.operands()));
  });
}

Definition redirected(Definition definition, const Replacements& replacements, const SymbolValues& symbols) {
  expr::Rewriter redirect = redirection(replacements, symbols);
  if (auto* map = std::get_if<Map>(&definition)) map->body = redirect(map->body);
  if (auto* reshape = std::get_if<Reshape>(&definition)) reshape->source = replacements.at(reshape->source);
  if (auto* reduce = std::get_if<Reduce>(&definition))
    *reduce = {reduce->reducer, redirect(reduce->extents), redirect(reduce->body)};
  if (auto* contract = std::get_if<Contract>(&definition))
    *contract = {redirect(contract->extents), redirect(contract->left), redirect(contract->right)};
  if (auto* scatter = std::get_if<Scatter>(&definition)) {
    scatter->positions = replacements.at(scatter->positions);
    scatter->updates = replacements.at(scatter->updates);
  }
  if (auto* recur = std::get_if<Recur>(&definition)) {
    for (Recur::State& state : recur->states) state.initial = replacements.at(state.initial);
    for (Tensor& argument : recur->arguments) argument = replacements.at(argument);
  }
  if (auto* append = std::get_if<Append>(&definition)) {
    *append = {replacements.at(append->cache), append->axis, redirect(append->start), redirect(append->count),
               redirect(append->element)};
  }
  return definition;
}

Replacements replacements_for(std::span<const Tensor> roots, const Rebuilder& rebuild) {
  Replacements replacements;
  for (const Tensor& tensor : topological_order(roots))
    replacements.emplace(tensor, rebuild(tensor, replacements));
  return replacements;
}

Rebuilder after_rebuilding(const std::function<Tensor(const Tensor&)>& replace) {
  return [&](const Tensor& tensor, const Replacements& so_far) { return replace(rebuilt(tensor, so_far)); };
}

}  // namespace

Tensor rebuilt(const Tensor& tensor, const Replacements& replacements) {
  for (const Tensor& operand : tensor.operands()) {
    if (replacements.at(operand) == operand) continue;
    return Tensor(tensor.type(), tensor.shape(), redirected(tensor.definition(), replacements, {}))
        .with_origin(tensor.origin());
  }
  return tensor;
}

std::vector<Tensor> results_of(const Graph& graph) {
  std::vector<Tensor> results = graph.outputs;
  for (const DataCheck& check : graph.checks) results.push_back(check.failed);
  return results;
}

Digest digest_of_graph(const Graph& graph) {
  Encoder parts;
  const auto add = [&](const auto& part) { parts.digest(part.digest()); };
  parts.list(graph.inputs, add);
  parts.list(results_of(graph), add);
  parts.list(graph.kept_float32, add);
  parts.list(graph.weights_for_int8, add);
  parts.list(graph.guards.conditions(), add);
  parts.number(graph.has_data_dependent_sizes ? 1 : 0);
  return digest_of(parts.bytes());
}

std::vector<int64_t> evaluate(const Shape& shape, std::span<const int64_t> symbol_values) {
  std::vector<int64_t> sizes;
  sizes.reserve(shape.size());
  for (const Expr& size : shape) sizes.push_back(expr::evaluate(size, symbol_values));
  return sizes;
}

// Uses an explicit stack instead of recursion, since a model can be a chain of many thousands of tensors.
std::vector<Tensor> topological_order(std::span<const Tensor> roots) {
  struct Visit {
    Tensor tensor;
    size_t next_operand = 0;
  };
  std::unordered_set<Tensor> seen;
  std::vector<Tensor> order;
  std::vector<Visit> path;
  for (const Tensor& root : roots) {
    if (seen.insert(root).second) path.push_back({root});
    while (!path.empty()) {
      Visit& visit = path.back();
      if (visit.next_operand == visit.tensor.operands().size()) {
        order.push_back(visit.tensor);
        path.pop_back();
      } else if (const Tensor operand = visit.tensor.operands()[visit.next_operand++];
                 seen.insert(operand).second) {
        path.push_back({operand});
      }
    }
  }
  return order;
}

Graph rebuild(Graph graph, const Rebuilder& rebuilder) {
  std::vector<Tensor> roots = results_of(graph);
  roots.insert(roots.end(), graph.kept_float32.begin(), graph.kept_float32.end());
  roots.insert(roots.end(), graph.weights_for_int8.begin(), graph.weights_for_int8.end());
  const Replacements replacements = replacements_for(roots, rebuilder);
  for (Tensor& output : graph.outputs) output = replacements.at(output);
  for (DataCheck& check : graph.checks) check.failed = replacements.at(check.failed);
  for (Tensor& kept : graph.kept_float32) kept = replacements.at(kept);
  for (Tensor& weights : graph.weights_for_int8) weights = replacements.at(weights);
  return graph;
}

Graph transform(const Graph& graph, const std::function<Tensor(const Tensor&)>& replace) {
  return rebuild(graph, after_rebuilding(replace));
}

std::vector<Tensor> transform(std::span<const Tensor> roots,
                              const std::function<Tensor(const Tensor&)>& replace) {
  const Replacements replacements = replacements_for(roots, after_rebuilding(replace));
  std::vector<Tensor> results;
  for (const Tensor& root : roots) results.push_back(replacements.at(root));
  return results;
}

Graph specialised(Graph graph, const SymbolValues& symbols) {
  const auto specialise = [&](const Tensor& tensor, const Replacements& so_far) {
    ensure(tensor.as<Recur>() == nullptr, "a graph that is specialised has no recurrence");
    if (tensor.is_constant()) return tensor;
    return Tensor(tensor.type(), redirection(so_far, symbols)(tensor.shape()),
                  redirected(tensor.definition(), so_far, symbols))
        .with_origin(tensor.origin());
  };
  for (Tensor& input : graph.inputs) input = specialise(input, {});
  return rebuild(std::move(graph), specialise);
}

}  // namespace pumice::ir
