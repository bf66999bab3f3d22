#include "schedule/prologues.hpp"

#include <algorithm>
#include <set>

#include "passes/cost.hpp"
#include "passes/int8_matmuls.hpp"
#include "schedule/matmul.hpp"
#include "schedule/split.hpp"
#include "support/element_type.hpp"

namespace pumice::schedule {
namespace {

/// A prologue's work grows with the rows, while the barrier that it saves does not.
constexpr int64_t kMostRows = 4;

bool is_at_most(const Expr& size, int64_t most) { return size.bounds().high <= most; }

/// If the kernel is a GEMV, for one row or a few, whose vectors are one tensor, returns that tensor.
std::optional<Tensor> gemv_input_of(const Kernel& kernel) {
  const std::optional<passes::MatmulAxes> axes = as_matmul(kernel);
  if (!axes || !axes->batch.empty() || !is_at_most(passes::count_of(axes->m), kMostRows) ||
      !(axes->m.empty() || rows_can_share_weights(kernel)))
    return std::nullopt;
  const std::vector<Expr> loads = expr::loads_in(kernel.as<passes::Contraction>()->a);
  return loads.size() == 1 ? std::optional(Tensor::read_by(loads.front())) : std::nullopt;
}

/// Some drivers write a whole vector of shared memory even when a shader assigns one component. So a prologue
/// must store whole vectors, or two invocations could overwrite each other's elements.
bool stores_whole_vectors(const Kernel& kernel, const passes::StorageMap& storage) {
  const auto [type, innermost] = storage.of(kernel.output);
  return (is_16_bit_float(type) || type == ElementType::float32) && innermost &&
         kernel.output_index[*innermost] == kernel.vector_axis && kernel.vector_axis.value()[0].as_int() > 4;
}

bool suits_a_prologue(const Kernel& kernel, const Context& context) {
  const bool has_few_rows =
      is_elementwise(kernel) || (kernel.as<passes::Loops>() != nullptr &&
                                 passes::count_of(kernel.outer).as_int().value_or(INT64_MAX) <= kMostRows);
  if (!has_few_rows || !stores_whole_vectors(kernel, context.storage)) return false;
  const passes::Cost cost = cost_of(kernel, context.storage);
  return context.storage.bytes(kernel.output).as_int().value_or(INT64_MAX) <=
             context.device.limits.shared_bytes / 2 &&
         is_at_most(cost.bytes, context.model.most_bytes_in_prologue) &&
         is_at_most(cost.operations, context.model.most_operations_in_prologue);
}

bool can_take_prologue(const Kernel& gemv, const Kernel& prologue, size_t most_tensors,
                       const PerformanceModel& model) {
  if (gemv_input_of(gemv) != prologue.output) return false;
  const passes::MatmulAxes axes = as_matmul(gemv).value();
  const Expr elements = prologue.output.size();
  // Several long rows would take the shared memory that the GEMV's fastest tiles need.
  constexpr int64_t kMostElementsOfRows = 4096;
  if (!axes.m.empty() && !is_at_most(elements, kMostElementsOfRows)) return false;
  // The repeated work grows with the columns. A prologue beyond this size may have fewer, in proportion.
  constexpr int64_t kUsualElements = 2048;
  if (!is_at_most(passes::count_of(axes.n) * max(elements, kUsualElements),
                  model.most_columns_with_prologue * kUsualElements))
    return false;
  // The limit is on the tensors that need a binding. This set has one too many, the prologue's output, which
  // will lie in shared memory. It also lacks the GEMV's output. So its size needs no correction.
  std::unordered_set<Tensor> tensors = passes::tensors_in(loads_of(gemv));
  tensors.merge(passes::tensors_in(loads_of(prologue)));
  return tensors.size() <= most_tensors;
}

void attach_prologue(Kernel& gemv, Kernel prologue) {
  if (is_elementwise(prologue)) std::swap(prologue.outer, prologue.inner);
  prepend_origins(gemv, prologue);
  gemv.prologue = std::make_shared<const Kernel>(std::move(prologue));
}

/// A GEMV stores its bare sums in the type that its output had. Its weights are then packed as they are for
/// many rows, so a decoder's prefill and its steps share them. Unscaled sums of int8 products would overflow
/// float16, though.
ElementType type_for_sums(const Kernel& gemv, const passes::StorageMap& storage) {
  const passes::Contraction& sum = *gemv.as<passes::Contraction>();
  const bool may_narrow = is_float(sum.result.type()) && !passes::is_int8_difference(sum.a);
  return may_narrow && storage.of(gemv.output).type == ElementType::float16
             ? ElementType::float16
             : accumulator_type(sum.result.type());
}

}  // namespace

void separate_gates(passes::KernelGraph& graph) {
  std::unordered_map<Tensor, std::optional<Tensor>> gemv_inputs;
  std::vector<Kernel> separated;
  for (const Kernel& kernel : graph.kernels) {
    const std::optional<Tensor> input = gemv_inputs[kernel.output] = gemv_input_of(kernel);
    const auto is_gate = [&](const Expr& load) { return gemv_inputs[Tensor::read_by(load)] == input; };
    Kernel& gemv = separated.emplace_back(kernel);
    if (!input || std::ranges::none_of(expr::loads_in(kernel.value), is_gate)) continue;
    const Expr& sum = kernel.as<passes::Contraction>()->result;
    const ElementType type = type_for_sums(kernel, graph.storage);
    gemv.output = scratch_for(kernel, "sums", type, passes::extents_of(kernel.outer));
    gemv.output_index = kernel.outer;
    gemv.value = expr::cast(type, sum);
    graph.storage.set(gemv.output, {.type = type, .innermost = kernel.outer.size() - 1});
    const Expr loaded = expr::cast(sum.type(), gemv.output(kernel.outer));
    separated.push_back(epilogue_of(kernel, expr::substitute(kernel.value, sum, loaded)));
  }
  graph.kernels = std::move(separated);
}

void make_prologues(passes::KernelGraph& graph, const Context& context) {
  std::unordered_map<Tensor, std::unordered_set<Kernel*>> readers;
  for (Kernel& kernel : graph.kernels) {
    for (const Expr& load : loads_of(kernel)) readers[Tensor::read_by(load)].insert(&kernel);
  }
  std::unordered_set<Tensor> moved;
  for (const Kernel& kernel : graph.kernels) {
    const auto takes_it = [&](const Kernel* reader) {
      return can_take_prologue(*reader, kernel, graph.most_tensors, context.model);
    };
    if (graph.pinned.contains(kernel.output) || !std::ranges::all_of(readers[kernel.output], takes_it) ||
        !suits_a_prologue(kernel, context))
      continue;
    for (Kernel* reader : readers[kernel.output]) attach_prologue(*reader, kernel);
    moved.insert(kernel.output);
  }
  std::erase_if(graph.kernels, [&](const Kernel& kernel) { return moved.contains(kernel.output); });
}

int64_t prologue_bytes(const Kernel& kernel, const Context& context) {
  if (!kernel.prologue) return 0;
  // Besides its result, it needs an array for each type of reduction, with at most 8 bytes for each
  // invocation.
  std::set<ElementType> types;
  for (const Expr& result : results_of(kernel.prologue->body)) types.insert(accumulator_type(result.type()));
  return context.storage.bytes(kernel.prologue->output).as_int().value() +
         (std::ssize(types) * context.device.limits.workgroup_size * 8);
}

}  // namespace pumice::schedule
