#include "onnx/topology.hpp"

#include <queue>
#include <set>
#include <unordered_map>

#include "onnx/class_labels.hpp"
#include "support/fail.hpp"

namespace pumice::onnx {
namespace {

/// For each name that the graph defines, the index of the node that computes it, or `kGiven` for an input or
/// an initializer.
using Producers = std::unordered_map<std::string_view, size_t>;
constexpr size_t kGiven = SIZE_MAX;

Producers find_producers(const Graph& graph) {
  Producers producers;
  const auto define = [&](const std::string& name, size_t producer) {
    if (!name.empty() && !producers.emplace(name, producer).second) {
      fail<ModelError>("the value {} is defined more than once", quote(name));
    }
  };
  for (const Declaration& input : graph.inputs) define(input.info.name, kGiven);
  for (const StoredTensor& initializer : graph.initializers) define(initializer.name, kGiven);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const std::string& output : graph.nodes[index].outputs) define(output, index);
  }
  return producers;
}

/// Kahn's algorithm, always taking the earliest ready node, so that a sorted graph keeps its order.
std::vector<Node> sorted(std::vector<Node> nodes, const std::vector<std::vector<size_t>>& readers) {
  std::vector<size_t> awaited(nodes.size());
  for (const std::vector<size_t>& of_one_node : readers) {
    for (const size_t reader : of_one_node) ++awaited[reader];
  }
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (awaited[index] == 0) ready.push(index);
  }
  std::vector<Node> ordered;
  ordered.reserve(nodes.size());
  while (!ready.empty()) {
    const size_t index = ready.top();
    ready.pop();
    ordered.push_back(std::move(nodes[index]));
    for (const size_t reader : readers[index]) {
      if (--awaited[reader] == 0) ready.push(reader);
    }
  }
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (awaited[index] != 0) fail<ModelError>("node {} depends on a cycle", quote(label(nodes[index])));
  }
  return ordered;
}

void settle_inputs(Node& node) {
  while (!node.inputs.empty() && node.inputs.back().empty()) node.inputs.pop_back();
  for (const Graph* subgraph : node.subgraphs()) {
    node.captures.insert(node.captures.end(), subgraph->captures.begin(), subgraph->captures.end());
  }
}

}  // namespace

void resolve_topology(Graph& graph) {
  separate_string_labels(graph);
  for (Node& node : graph.nodes) settle_inputs(node);
  const Producers producers = find_producers(graph);
  std::set<std::string> captures;
  const auto producer_of = [&](const std::string& name) {
    if (const auto found = producers.find(name); found != producers.end()) return found->second;
    captures.insert(name);
    return kGiven;
  };
  std::vector<std::vector<size_t>> readers(graph.nodes.size());
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const auto* names : {&graph.nodes[index].inputs, &graph.nodes[index].captures}) {
      for (const std::string& name : *names) {
        if (name.empty()) continue;
        if (const size_t producer = producer_of(name); producer != kGiven) readers[producer].push_back(index);
      }
    }
  }
  for (const Declaration& output : graph.outputs) producer_of(output.info.name);
  graph.captures.assign(captures.begin(), captures.end());
  graph.nodes = sorted(std::move(graph.nodes), readers);
}

}  // namespace pumice::onnx
