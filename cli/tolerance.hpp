// How far a model's outputs may lie from the expected ones.
#pragma once

#include "commands.hpp"
#include "compare.hpp"
#include "onnx/model.hpp"

namespace pumice::cli {

/// Whether the model computes in float16, by itself or by the precision that is asked for.
bool is_narrow(const onnx::Model& model, const Arguments& arguments);
Tolerance tolerance_for(const onnx::Model& model, const Arguments& arguments);

}  // namespace pumice::cli
