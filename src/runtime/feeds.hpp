// Checks the inputs that a caller passes against the model's declarations.
#pragma once

#include "onnx/model.hpp"

namespace pumice::runtime {

using InputShapes = std::map<std::string, std::vector<int64_t>>;

/// Throws ArgumentError for an input that is missing, unknown, given twice, or of the wrong type or shape.
void check_inputs(const onnx::Graph& graph, const Feeds& feeds,
                  const std::map<std::string, DeviceValue>& bound);

/// The shapes that every run has, if all inputs are tensors of numbers whose shapes the model fixes.
std::optional<InputShapes> fixed_input_shapes(const onnx::Graph& graph);

/// Throws ArgumentError for an unknown name.
size_t output_position(const onnx::Graph& graph, const std::string& name);

}  // namespace pumice::runtime
