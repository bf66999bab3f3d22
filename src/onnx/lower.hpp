// Turns a graph's nodes into the IR, as many at a time as can run without a return to the host.
#pragma once

#include <set>

#include "onnx/node_view.hpp"
#include "onnx/registry.hpp"
#include "onnx/segment.hpp"

namespace pumice::onnx {

/// A model that has passed the check, and what its operators mean. Both must outlive this.
struct Definitions {
  const Model& model;
  const Registry& registry;
  /// The nodes that are never narrowed to float16.
  std::set<const Node*> kept_wide{};

  [[nodiscard]] const Operator& operator_of(const Node& node) const;
  [[nodiscard]] NodeView view_of(const Node& node) const;
};

struct LowerOptions {
  bool device_has_float64 = true;
  /// Other lowerings from the same node, which tell the sizes that vary.
  std::span<const Segment* const> earlier{};
  /// If given, these take the place of the symbols' values in the scope, for which the guards may then fail.
  std::span<const int64_t> examples{};
  /// The labels of further nodes that are never narrowed to float16.
  std::set<std::string> wide_nodes{};
};

/// Lowers the nodes of the scope's graph from `start` on, for the values that the scope has now. It stops
/// before a node that runs elsewhere, or whose shape depends on data that the segment computes.
///
/// An error names the node, its operator, opset and input shapes. A node that does not fit its inputs is an
/// ArgumentError if a dynamic size or data had a say in that, and a ModelError otherwise.
Segment lower(const Definitions& definitions, const Scope& scope, size_t start,
              const LowerOptions& options = {});

}  // namespace pumice::onnx
