// A compiled model, for all the dimensions that its guards allow. It is plain data, and knows no device.
#pragma once

#include <variant>

#include "codegen/target.hpp"
#include "ir/graph.hpp"

namespace pumice::plan {

using ir::Expr;

struct ShaderSource {
  std::string glsl;
  /// The size that its subgroups must have, or 0.
  int subgroup_size = 0;
};

struct Buffer {
  /// What it holds. For a weight, the elements of this tensor are the bytes to upload.
  ir::Tensor tensor;
  /// A positive multiple of 16.
  Expr bytes;
  bool is_weight = false;
};

struct Step;

struct Dispatch {
  size_t shader;
  /// Positions in `Program::buffers`, by binding. The first is written and the others are read.
  std::vector<size_t> buffers;
  std::vector<Expr> parameters;
  Expr groups;
  Expr work;
  /// Safe to print.
  std::string label;
};

/// Runs one of two steps, by a condition on the dimensions.
struct Branch {
  Expr condition;
  std::shared_ptr<const Step> if_true;
  std::shared_ptr<const Step> if_false;
};

/// Steps that do not depend on each other, so that no barrier lies between them.
struct Wave {
  std::vector<Step> steps;
};

/// Steps that each see what those before wrote.
struct Sequence {
  std::vector<Step> steps;
};

struct Step : std::variant<Sequence, Wave, Branch, Dispatch> {
  using variant::variant;
};

struct Program {
  std::vector<ShaderSource> shaders;
  std::vector<Buffer> buffers;
  /// Positions in `buffers`, as the graph's inputs and as `ir::results_of`. Two results may share one.
  std::vector<size_t> inputs;
  std::vector<size_t> results;
  Step root;
};

/// The whole compiler after lowering: passes, then a shader for each kernel, then the order to run them in.
Program compile(const ir::Graph& graph, const codegen::Target& target, bool float32_may_narrow);

}  // namespace pumice::plan
