// The functions that a model defines for itself. The reader inlines them, so no later stage sees them.
#pragma once

#include <tuple>

#include "onnx/allowance.hpp"
#include "onnx/model.hpp"

namespace pumice::onnx {

struct Function {
  /// The inputs and outputs of the body have only names, and no types or shapes.
  Graph body;
  /// The values of attributes that a call leaves out.
  std::vector<Attribute> defaults;
};

/// A model's functions, keyed by domain, name and overload.
using Functions = std::map<std::tuple<std::string, std::string, std::string>, Function>;

/// Replaces each call in the model's graph and its subgraphs with the function's nodes. Throws ModelError for
/// a wrong or recursive call, and for a result that is too large to hold.
void inline_functions(Model& model, const Functions& functions, Allowance& allowance);

}  // namespace pumice::onnx
