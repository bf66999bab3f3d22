// Lowers a graph's nodes to the IR, one segment at a time. A segment is a run of nodes that can execute
// without returning to the host.
#pragma once

#include <set>

#include "onnx/node_view.hpp"
#include "onnx/registry.hpp"
#include "onnx/segment.hpp"

namespace pumice::onnx {

/// A model that has passed the check, and the registry that defines its operators. Both must outlive this
/// object.
struct Definitions {
  const Model& model;
  const Registry& registry;
  /// The nodes whose tensors must never be narrowed to float16.
  std::set<const Node*> kept_float32{};

  [[nodiscard]] const Operator& operator_of(const Node& node) const;
  [[nodiscard]] NodeView view_of(const Node& node) const;
};

struct LowerOptions {
  bool device_has_float64 = true;
  /// Segments that were lowered earlier from the same start node. An input axis that had another size in one
  /// of them is made dynamic this time.
  std::span<const Segment* const> earlier{};
  /// If not empty, the example values for the symbols, in place of the actual sizes in the scope. The
  /// resulting guards may then fail for the scope's own values.
  std::span<const int64_t> examples{};
  /// The labels of nodes that must not be narrowed to float16, in addition to `Definitions::kept_float32`.
  std::set<std::string> float32_nodes{};
};

/// Lowers one segment: the nodes of the scope's graph from position `start` on, for the values that the scope
/// holds now. The segment ends before a node that must run in another place (device, evaluator or host), or
/// whose shape depends on data that the segment itself computes.
///
/// An error names the node, its operator, its opset and its input shapes. If a node does not fit its inputs,
/// the error is an ArgumentError when a dynamic size or input data was involved, and a ModelError otherwise.
Segment lower(const Definitions& definitions, const Scope& scope, size_t start,
              const LowerOptions& options = {});

}  // namespace pumice::onnx
