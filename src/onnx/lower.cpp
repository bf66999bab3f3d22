#include "onnx/lower.hpp"

#include <algorithm>
#include <unordered_set>

#include "ir/builder.hpp"
#include "onnx/node_lowering.hpp"

namespace pumice::onnx {
namespace {

/// Builds one segment: decides where it runs, at which node it ends, and which values it passes to later
/// nodes.
class SegmentCutter {
 public:
  SegmentCutter(const Definitions& definitions, const Scope& scope, size_t start, const LowerOptions& options)
      : definitions_(definitions),
        scope_(scope),
        start_(start),
        nodes_(definitions, scope, options, segment_) {}

  Segment run() && {
    const std::vector<Node>& nodes = scope_.graph().nodes;
    segment_.end = start_;
    while (segment_.end < nodes.size() && try_to_add(nodes[segment_.end])) ++segment_.end;
    add_outputs();
    note_loaded_inputs();
    segment_.graph.has_data_dependent_sizes = has_data_dependent_sizes();
    return std::move(segment_);
  }

 private:
  bool try_to_add(const Node& node) {
    const bool is_first = segment_.end == start_;
    const size_t checks_before = segment_.graph.checks.size();
    try {
      const LoweredNode lowered = nodes_.lower(node, is_first);
      if (!lowered.place || settle(*lowered.place)) {
        segment_.computed_nodes += lowered.place ? 1 : 0;
        nodes_.define(node, lowered.outputs);
        return true;
      }
    } catch (const NeedsHost&) {
      if (is_first) segment_.place = Segment::Place::host;
    } catch (const NeedsData& need) {
      if (settle(nodes_.place_for(node, need))) {
        segment_.read_back = need.request;
        read_back_ = need.tensors;
      }
    }
    auto& checks = segment_.graph.checks;
    checks.erase(checks.begin() + static_cast<ptrdiff_t>(checks_before), checks.end());
    return false;
  }

  /// Returns whether the segment runs at `place`. A segment that has no computed node yet is first moved to
  /// `place`, so its first computed node decides where it runs.
  bool settle(Segment::Place place) {
    if (segment_.computed_nodes == 0) segment_.place = place;
    return segment_.place == place;
  }

  /// Makes the values that later nodes or the caller read into outputs of the segment. Constants are passed
  /// on as definitions, without being computed. The exception is a constant that is an output of the whole
  /// graph and is not yet stored: the caller needs its elements, so the segment computes it.
  void add_outputs() {
    const Graph& graph = scope_.graph();
    std::unordered_set<std::string_view> returned;
    for (const Declaration& output : graph.outputs) returned.insert(output.info.name);
    std::unordered_set<std::string_view> read_later;
    // Loops and host operators take their inputs in the model's own types.
    std::unordered_set<std::string_view> read_by_segments;
    for (const Node& node : std::span(graph.nodes).subspan(segment_.end)) {
      read_later.insert(node.inputs.begin(), node.inputs.end());
      read_later.insert(node.captures.begin(), node.captures.end());
      read_by_segments.insert(node.captures.begin(), node.captures.end());
      if (definitions_.operator_of(node).lower && node.subgraphs().empty())
        read_by_segments.insert(node.inputs.begin(), node.inputs.end());
    }
    for (const Node& node : std::span(graph.nodes).subspan(start_, segment_.end - start_)) {
      for (const std::string& name : node.outputs) {
        if (name.empty() || (!returned.contains(name) && !read_later.contains(name))) continue;
        const ir::Tensor& tensor = nodes_.defined(name);
        if (tensor.is_constant() && (!returned.contains(name) || tensor.as<ir::Constant>() != nullptr)) {
          segment_.constants.emplace_back(name, tensor);
        } else {
          segment_.outputs.push_back(name);
          const bool widens = tensor.type() == ElementType::float16 && !returned.contains(name) &&
                              read_by_segments.contains(name);
          if (widens) segment_.widened_outputs.insert(name);
          segment_.graph.outputs.push_back(widens ? ir::converted(tensor, ElementType::float32) : tensor);
        }
      }
    }
    std::ranges::copy(read_back_, std::back_inserter(segment_.graph.outputs));
  }

  void note_loaded_inputs() {
    for (SegmentInput& input : segment_.inputs) input.is_loaded = false;
    for (const ir::Tensor& tensor : ir::topological_order(ir::results_of(segment_.graph))) {
      if (const auto* input = tensor.as<ir::Input>()) segment_.inputs[input->position].is_loaded = true;
    }
  }

  /// Only the model's first segment has all its sizes from the model's inputs.
  [[nodiscard]] bool has_data_dependent_sizes() const {
    const auto is_evaluated = [](const SegmentInput& input) { return input.definition.has_value(); };
    const bool is_first = scope_.is_main() && start_ == 0 && scope_.read_backs.empty();
    return nodes_.has_symbols() && (!is_first || std::ranges::any_of(segment_.inputs, is_evaluated));
  }

  const Definitions& definitions_;
  const Scope& scope_;
  size_t start_;
  Segment segment_;
  NodeLowering nodes_;
  std::vector<ir::Tensor> read_back_;
};

}  // namespace

const Operator& Definitions::operator_of(const Node& node) const {
  const Operator* entry = registry.find(node.domain, node.op_type, node.opset);
  ensure(entry != nullptr, "a checked model has only known operators");
  return *entry;
}

NodeView Definitions::view_of(const Node& node) const { return {node, operator_of(node).signature}; }

Segment lower(const Definitions& definitions, const Scope& scope, size_t start, const LowerOptions& options) {
  return SegmentCutter(definitions, scope, start, options).run();
}

}  // namespace pumice::onnx
