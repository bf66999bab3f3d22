#include "ir/graph.hpp"

#include <unordered_set>

#include "expr/walk.hpp"
#include "support/fail.hpp"

namespace pumice::ir {
namespace {

Definition redirected(Definition definition, const Replacements& replacements) {
  expr::Rewriter redirect([&](const Expr& node, expr::Rewriter& again) -> std::optional<Expr> {
    if (!node.uses_data()) return node;
    if (node.op() != expr::Op::load) return std::nullopt;
    return replacements.at(Tensor::read_by(node))(again(node.operands()));
  });
  if (auto* map = std::get_if<Map>(&definition)) map->body = redirect(map->body);
  if (auto* reshape = std::get_if<Reshape>(&definition)) reshape->source = replacements.at(reshape->source);
  if (auto* reduce = std::get_if<Reduce>(&definition)) reduce->body = redirect(reduce->body);
  if (auto* contract = std::get_if<Contract>(&definition)) {
    contract->left = redirect(contract->left);
    contract->right = redirect(contract->right);
  }
  if (auto* scatter = std::get_if<Scatter>(&definition)) {
    scatter->positions = replacements.at(scatter->positions);
    scatter->updates = replacements.at(scatter->updates);
  }
  if (auto* recur = std::get_if<Recur>(&definition)) {
    recur->initial = replacements.at(recur->initial);
    for (Tensor& argument : recur->arguments) argument = replacements.at(argument);
  }
  return definition;
}

}  // namespace

Tensor rebuilt(const Tensor& tensor, const Replacements& replacements) {
  for (const Tensor& operand : tensor.operands()) {
    if (replacements.at(operand) == operand) continue;
    return Tensor(tensor.type(), tensor.shape(), redirected(tensor.definition(), replacements))
        .with_origin(tensor.origin());
  }
  return tensor;
}

std::vector<Tensor> results_of(const Graph& graph) {
  std::vector<Tensor> results = graph.outputs;
  for (const DataCheck& check : graph.checks) results.push_back(check.failed);
  return results;
}

std::vector<int64_t> evaluate(const Shape& shape, std::span<const int64_t> symbol_values) {
  std::vector<int64_t> sizes;
  sizes.reserve(shape.size());
  for (const Expr& size : shape) sizes.push_back(expr::evaluate(size, symbol_values));
  return sizes;
}

// With a stack of its own, since a model can be a chain of many thousand tensors.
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

std::vector<Tensor> transform(std::span<const Tensor> roots,
                              const std::function<Tensor(const Tensor&)>& replace) {
  Replacements replacements;
  for (const Tensor& tensor : topological_order(roots))
    replacements.emplace(tensor, replace(rebuilt(tensor, replacements)));
  std::vector<Tensor> results;
  for (const Tensor& root : roots) results.push_back(replacements.at(root));
  return results;
}

Graph transform(const Graph& graph, const std::function<Tensor(const Tensor&)>& replace) {
  std::vector<Tensor> roots = results_of(graph);
  roots.insert(roots.end(), graph.kept_wide.begin(), graph.kept_wide.end());
  const std::vector<Tensor> replaced = transform(roots, replace);
  auto next = replaced.begin();
  Graph result = graph;
  for (Tensor& output : result.outputs) output = *next++;
  for (DataCheck& check : result.checks) check.failed = *next++;
  for (Tensor& kept : result.kept_wide) kept = *next++;
  return result;
}

}  // namespace pumice::ir
