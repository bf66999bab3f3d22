// What users define with tensor expressions, as operators and models like any others.
#pragma once

#include <pumice/te.hpp>

#include "onnx/registry.hpp"

namespace pumice::runtime {

/// The standard operators, with those of `registry` if it is not null.
std::shared_ptr<const onnx::Registry> operators_of(const Registry* registry);

struct ModelWithOperators {
  onnx::Model model;
  std::shared_ptr<const onnx::Registry> registry;
};

/// A model of one node that computes the outputs from their placeholders.
ModelWithOperators model_of(const std::map<std::string, te::Tensor>& outputs);

}  // namespace pumice::runtime
