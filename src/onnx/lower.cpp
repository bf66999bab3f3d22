#include "onnx/lower.hpp"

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
      : scope_(scope), start_(start), nodes_(definitions, scope, options, segment_) {}

  Segment run() && {
    const std::vector<Node>& nodes = scope_.graph().nodes;
    segment_.end = start_;
    while (segment_.end < nodes.size() && try_to_add(nodes[segment_.end])) ++segment_.end;
    add_outputs();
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
        read_back_ = need.tensor;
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
    for (const Node& node : std::span(graph.nodes).subspan(segment_.end)) {
      read_later.insert(node.inputs.begin(), node.inputs.end());
      read_later.insert(node.captures.begin(), node.captures.end());
    }
    for (const Node& node : std::span(graph.nodes).subspan(start_, segment_.end - start_)) {
      for (const std::string& name : node.outputs) {
        if (name.empty() || (!returned.contains(name) && !read_later.contains(name))) continue;
        const ir::Tensor& tensor = nodes_.defined(name);
        if (tensor.is_constant() && (!returned.contains(name) || tensor.as<ir::Constant>() != nullptr)) {
          segment_.constants.emplace_back(name, tensor);
        } else {
          segment_.outputs.push_back(name);
          const bool widens = tensor.type() == ElementType::float16 && !returned.contains(name);
          if (widens) segment_.widened_outputs.insert(name);
          segment_.graph.outputs.push_back(widens ? ir::converted(tensor, ElementType::float32) : tensor);
        }
      }
    }
    if (read_back_) segment_.graph.outputs.push_back(*read_back_);
  }

  const Scope& scope_;
  size_t start_;
  Segment segment_;
  NodeLowering nodes_;
  std::optional<ir::Tensor> read_back_;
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
