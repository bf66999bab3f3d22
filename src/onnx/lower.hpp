// Turns a model into the IR.
#pragma once

#include "ir/graph.hpp"
#include "onnx/model.hpp"
#include "onnx/registry.hpp"

namespace pumice::onnx {

/// The shapes of one run's feeds, by name.
using InputShapes = std::map<std::string, std::vector<int64_t>>;

/// Lowers a model that has passed the check, for feeds that fit its declarations.
///
/// The graph's inputs are the model's, then those of its defaulted inputs that are fed; its outputs are
/// all of the model's. Each dynamic axis is a symbol whose example is the size in `input_shapes`. Axes share
/// a symbol only if they have both the same name and the same example.
///
/// An error names the node, its operator, opset and input shapes. A node that does not fit its inputs is an
/// ArgumentError if a dynamic size had a say in that, and a ModelError otherwise.
ir::Graph lower(const Model& model, const Registry& registry, const InputShapes& input_shapes);

}  // namespace pumice::onnx
