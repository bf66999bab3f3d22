// A compiled model, valid for all the dimensions that its guards allow. It is plain data, with no Vulkan
// object in it.
#pragma once

#include <variant>

#include "codegen/shader.hpp"
#include "ir/guards.hpp"
#include "passes/cost.hpp"

namespace pumice::plan {

using ir::Expr;

struct ShaderSource {
  /// Empty in a program that was read from a compiled file. Its SPIR-V is then found by `digest`.
  std::string glsl;
  /// The digest of the GLSL text.
  Digest digest;
  /// The size that its subgroups must have, or 0 if any size will do.
  int subgroup_size = 0;
  /// Whether every kernel that uses it would rather take a later candidate than have its registers spilled.
  bool yields_on_spills = false;
};

struct Buffer {
  /// The tensor that the buffer holds. For a weight, the elements of this tensor are exactly the bytes to
  /// upload. In a program that was read from a compiled file, it has only a type and a shape.
  ir::Tensor tensor;
  /// A positive multiple of 16.
  Expr bytes;
  /// Present for a weight: the digest of `tensor`. Programs whose weights have the same digest share one copy
  /// on the device.
  std::optional<Digest> weight;
  /// How many storage bindings a shader needs to cover the buffer; see `target::Limits::bytes_per_binding`.
  int bindings = 1;
  /// True if no shader reads the buffer, not even in an atomic operation. It can then lie in host memory at
  /// little cost.
  bool is_only_written = false;
};

struct Step;

struct Dispatch {
  /// A position in `Program::shaders`.
  size_t shader;
  /// Positions in `Program::buffers`, in the order of their bindings. The first is written and the others are
  /// read.
  std::vector<size_t> buffers;
  /// A position in `Program::overflow_checks`, if the shader has an overflow flag.
  std::optional<size_t> overflow_check;
  std::vector<Expr> parameters;
  Expr workgroups;
  passes::Cost cost;
  std::optional<schedule::TuningTag> tuning_tag;
  schedule::Summary summary;
  /// The model's names for the nodes that it computes.
  std::vector<std::string> nodes;
  /// The summary and the nodes as one line, with the names escaped so that it is safe to print.
  std::string label;
};

/// Runs one of two steps, chosen by a condition on the dimensions.
struct Branch {
  Expr condition;
  std::shared_ptr<const Step> if_true;
  std::shared_ptr<const Step> if_false;
};

/// Steps that do not depend on each other, so that they need no barrier between them.
struct BarrierGroup {
  std::vector<Step> steps;
};

/// Steps that run in order. Each can read what the earlier ones wrote.
struct Sequence {
  std::vector<Step> steps;
};

/// Runs `body` `count` times. Within it, the symbol `ir::kStep` is the number of the iteration, counted from
/// 0.
struct Repeat {
  Expr count;
  std::shared_ptr<const Step> body;
};

struct Step : std::variant<Sequence, BarrierGroup, Branch, Repeat, Dispatch> {
  using variant::variant;
};

/// Stands for a kernel that narrows values to float16. Its shaders share one flag, which they set if a value
/// overflows.
struct OverflowCheck {
  /// The model's names for the nodes that the kernel computes.
  std::vector<std::string> nodes;
  /// The kernel's first shader. Kernels that do the same work in other layers of the model have the same one,
  /// so that the runtime can widen them all together.
  size_t shader;
};

struct Program {
  std::vector<ShaderSource> shaders;
  std::vector<Buffer> buffers;
  /// Positions in `buffers`, in the order of the graph's inputs and of `ir::results_of`. Two results may
  /// share a buffer, and the result of an ir::Append has the buffer of the input that it appends to.
  std::vector<size_t> inputs;
  std::vector<size_t> results;
  /// A kernel comes after the kernels whose outputs it reads.
  std::vector<OverflowCheck> overflow_checks;
  Step root;
  /// The conditions under which every buffer fits its bindings, and every index fits 32 bits. Dimensions that
  /// break them need another program.
  ir::Guards size_guards;
  /// Whether buffers whose lifetimes do not overlap may share memory.
  bool shares_memory = true;
  /// See `codegen::ShaderEnvironment`. It is set if the graph appends to a KV cache or has sizes that depend
  /// on data, since a dimension then changes in every run.
  bool has_parameter_buffer = false;
};

}  // namespace pumice::plan
