#include "runtime/releaser.hpp"

namespace pumice::runtime {
namespace {

/// For each value that a graph's nodes or their subgraphs read, the position of the last such node. For an
/// output of the graph it is the number of nodes.
std::unordered_map<std::string_view, size_t> last_readers_of(const onnx::Graph& graph) {
  std::unordered_map<std::string_view, size_t> readers;
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    for (const auto* names : {&graph.nodes[position].inputs, &graph.nodes[position].captures}) {
      for (const std::string& name : *names) readers[name] = position;
    }
  }
  for (const onnx::Declaration& output : graph.outputs) readers[output.info.name] = graph.nodes.size();
  return readers;
}

}  // namespace

void Releaser::advance(const std::vector<std::string>& defined, size_t position) {
  if (position == scope_.graph().nodes.size()) return;
  for (const std::string& name : defined) {
    const onnx::Operand* operand = scope_.find(name);
    if (operand != nullptr && (operand->on_device() != nullptr || operand->device_sequence() != nullptr))
      held_.push_back(name);
  }
  if (!held_.empty() && last_readers_.empty()) last_readers_ = last_readers_of(scope_.graph());
  std::erase_if(held_, [&](const std::string& name) {
    const auto reader = last_readers_.find(name);
    const bool is_dead = reader == last_readers_.end() || reader->second < position;
    if (is_dead) scope_.erase(name);
    return is_dead;
  });
}

}  // namespace pumice::runtime
