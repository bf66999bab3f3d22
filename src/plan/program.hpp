// A compiled model, for all the dimensions that its guards allow. It is plain data, and knows no device.
#pragma once

#include <variant>

#include "codegen/shader.hpp"
#include "passes/cost.hpp"
#include "passes/optimise.hpp"

namespace pumice::plan {

using ir::Expr;

struct ShaderSource {
  /// Empty in a program that was decoded, whose shaders are found by `digest`, which is that of this text.
  std::string glsl;
  Digest digest;
  /// The size that its subgroups must have, or 0.
  int subgroup_size = 0;
};

struct Buffer {
  /// What it holds. For a weight, the elements of this tensor are the bytes to upload. In a program that was
  /// decoded it has only the type and shape.
  ir::Tensor tensor;
  /// A positive multiple of 16.
  Expr bytes;
  /// For a weight, the digest of that tensor, by which programs share it.
  std::optional<Digest> weight;
  /// The bindings that it takes in a shader, each for `Target::part_bytes` of it.
  int parts = 1;
  /// No shader reads it, not even in an atomic operation, so slow memory costs little.
  bool is_only_written = false;
};

struct Step;

struct Dispatch {
  size_t shader;
  /// Positions in `Program::buffers`, in the order of their bindings. The first is written and the others are
  /// read.
  std::vector<size_t> buffers;
  /// A position in `Program::overflow_checks`, if the shader has an overflow flag.
  std::optional<size_t> overflow_check;
  std::vector<Expr> parameters;
  Expr groups;
  passes::Cost cost;
  std::optional<codegen::Tiling> tiling;
  codegen::Summary summary;
  /// The model's names for the nodes that it computes.
  std::vector<std::string> nodes;
  /// Both of those, safe to print.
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

/// Runs `body` `count` times, in each of which the symbol `ir::kStep` tells how many came before.
struct Repeat {
  Expr count;
  std::shared_ptr<const Step> body;
};

struct Step : std::variant<Sequence, Wave, Branch, Repeat, Dispatch> {
  using variant::variant;
};

/// A kernel that narrows values to float16, and has a flag to tell that one of them overflowed.
struct OverflowCheck {
  /// As `Dispatch::nodes`.
  std::vector<std::string> nodes;
  /// Of its first variant. The kernels that do the same work in other layers have the same.
  size_t shader;
};

struct Program {
  std::vector<ShaderSource> shaders;
  std::vector<Buffer> buffers;
  /// Positions in `buffers`, as the graph's inputs and as `ir::results_of`. Two results may share one, and
  /// an Append has that of its input.
  std::vector<size_t> inputs;
  std::vector<size_t> results;
  /// Producers first.
  std::vector<OverflowCheck> overflow_checks;
  Step root;
  /// That each buffer fits its parts, and each index 32 bits. Larger dimensions need another program.
  ir::Guards size_guards;
  bool shares_memory = true;
  /// See `Target`. Set where the graph appends, since its dimensions then change in every run.
  bool has_parameter_buffer = false;
};

/// The whole compiler after lowering: passes, then a shader for each kernel, then the order to run them in.
Program compile(const ir::Graph& graph, const codegen::Target& target, bool float32_may_narrow,
                const passes::Debugging& debugging = {});

}  // namespace pumice::plan
