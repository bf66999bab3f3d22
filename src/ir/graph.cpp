#include "ir/graph.hpp"

#include <unordered_map>
#include <unordered_set>

#include "expr/walk.hpp"
#include "support/fail.hpp"

namespace pumice::ir {
namespace {

using Replacements = std::unordered_map<Tensor, Tensor>;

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
  return definition;
}

Tensor rebuilt(const Tensor& tensor, const Replacements& replacements) {
  for (const Tensor& operand : tensor.operands()) {
    if (replacements.at(operand) == operand) continue;
    return Tensor(tensor.type(), tensor.shape(), redirected(tensor.definition(), replacements))
        .with_origin(tensor.origin());
  }
  return tensor;
}

}  // namespace

std::vector<Tensor> results_of(const Graph& graph) {
  std::vector<Tensor> results = graph.outputs;
  for (const DataCheck& check : graph.checks) results.push_back(check.failed);
  return results;
}

std::optional<std::vector<int64_t>> bind_symbols(const Graph& graph,
                                                 std::span<const std::vector<int64_t>> input_shapes) {
  constexpr int64_t kUnbound = -1;
  ensure(input_shapes.size() == graph.inputs.size(), "each input has a shape");
  std::vector<int64_t> values;
  for (size_t i = 0; i < input_shapes.size(); ++i) {
    const Shape& declared = graph.inputs[i].shape();
    if (declared.size() != input_shapes[i].size()) return std::nullopt;
    for (size_t axis = 0; axis < declared.size(); ++axis) {
      const int64_t size = input_shapes[i][axis];
      if (declared[axis].op() == expr::Op::symbol) {
        const auto number = static_cast<size_t>(declared[axis].payload().integer);
        if (number >= values.size()) values.resize(number + 1, kUnbound);
        if (values[number] == kUnbound) values[number] = size;
      }
      if (expr::evaluate(declared[axis], values) != size) return std::nullopt;
    }
  }
  if (!graph.guards.hold_for(values)) return std::nullopt;
  return values;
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

Graph transform(const Graph& graph, const std::function<Tensor(const Tensor&)>& replace) {
  Replacements replacements;
  for (const Tensor& tensor : topological_order(results_of(graph))) {
    replacements.emplace(tensor, replace(rebuilt(tensor, replacements)));
  }
  Graph result = graph;
  for (Tensor& output : result.outputs) output = replacements.at(output);
  for (DataCheck& check : result.checks) check.failed = replacements.at(check.failed);
  return result;
}

}  // namespace pumice::ir
