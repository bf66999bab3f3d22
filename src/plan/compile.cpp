// The driver of the compiler.
#include <algorithm>
#include <unordered_set>

#include "codegen/attention_tiles.hpp"
#include "plan/assemble.hpp"
#include "plan/print.hpp"
#include "support/fail.hpp"

namespace pumice::plan {
namespace {

using ir::Tensor;

/// The most bindings that one tensor takes.
int most_parts(const passes::KernelGraph& graph, const codegen::Target& target) {
  int most = 1;
  const auto count = [&](const Tensor& tensor) {
    most = std::max(most, codegen::parts_of(graph.storage.bytes(tensor), target));
  };
  for (const passes::Kernel& kernel : graph.kernels) {
    count(kernel.output);
    for (const Expr& load : loads_of(kernel)) count(Tensor::read_by(load));
    if (!kernel.prologue) continue;
    for (const Expr& load : loads_of(*kernel.prologue)) count(Tensor::read_by(load));
  }
  return most;
}

bool has_float16(const ir::Graph& graph) {
  return std::ranges::count(ir::topological_order(ir::results_of(graph)), ElementType::float16,
                            &Tensor::type) > 0;
}

/// Fusion counts tensors, so it is done again with a lower limit if some of them take several bindings.
passes::KernelGraph kernels_for(const ir::Graph& graph, const codegen::Target& target,
                                passes::Options options) {
  // More buffers in one kernel would gain little, and slow every binding down.
  constexpr int kMostBuffers = 16;
  const int overflow_flags = options.float32_may_narrow || has_float16(graph) ? 1 : 0;
  const int for_tensors = target.storage_buffers - overflow_flags;
  options.most_buffers = std::min(for_tensors, kMostBuffers);
  options.bindings = target.storage_buffers;
  options.prologue_bytes = target.shared_bytes / 2;
  if (target.quads != codegen::Quads::none && target.quads_take_bytes) {
    options.byte_products = passes::ByteProducts::with_weights;
  } else if (target.has_integer_dot_product && !target.fragment) {
    options.byte_products = passes::ByteProducts::all;
  }
  options.attention_fits = [&](int64_t depth, int64_t columns) {
    return codegen::attention_fits(depth, columns, target);
  };
  passes::KernelGraph kernels = passes::optimise(graph, options);
  const auto room = static_cast<size_t>(for_tensors / most_parts(kernels, target));
  if (room >= options.most_buffers) return kernels;
  options.most_buffers = room;
  return passes::optimise(graph, options);
}

/// Shaders count in 32 bits, also in a tensor that is never stored.
ir::Guards guard_indices(const ir::Graph& graph) {
  ir::Guards guards;
  std::unordered_set<Expr> seen;
  for (const Tensor& tensor : ir::topological_order(ir::results_of(graph))) {
    for (const Expr& range : ir::index_ranges(tensor)) {
      if (!seen.insert(range).second || guards.decide(less_equal(range, INT32_MAX))) continue;
      fail<UnsupportedError>(
          "the tensor {} of shape {} needs an index up to {}, but a GPU counts to {}; use a smaller batch or "
          "input",
          quote(tensor.origin()), ir::example_shape(tensor.shape()), expr::example_value(range), INT32_MAX);
    }
  }
  return guards;
}

}  // namespace

Program compile(const ir::Graph& graph, const codegen::Target& target, bool float32_may_narrow,
                const passes::Debugging& debugging) {
  ir::Guards size_guards = guard_indices(graph);
  const passes::KernelGraph kernels =
      kernels_for(graph, target, {.float32_may_narrow = float32_may_narrow, .debugging = debugging});
  const auto appends = [](const Tensor& output) { return output.as<ir::Append>() != nullptr; };
  codegen::Target for_shaders = target;
  // The steps of a recurrence are counted out when it is recorded.
  for_shaders.has_parameter_buffer = std::ranges::any_of(graph.outputs, appends) && kernels.steps.empty();
  Program program = assemble(kernels, for_shaders, std::move(size_guards));
  program.shares_memory = !debugging.unoptimised;
  if (debugging.observer) debugging.observer("glsl", describe_shaders(program));
  return program;
}

}  // namespace pumice::plan
