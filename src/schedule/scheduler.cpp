#include "schedule/scheduler.hpp"

#include <algorithm>

#include "passes/int8_activations.hpp"
#include "passes/verify.hpp"
#include "schedule/attention.hpp"
#include "schedule/attention_operands.hpp"
#include "schedule/column_groups.hpp"
#include "schedule/concatenations.hpp"
#include "schedule/decode_attention.hpp"
#include "schedule/families.hpp"
#include "schedule/long_reductions.hpp"
#include "schedule/loops.hpp"
#include "schedule/matmul.hpp"
#include "schedule/prologues.hpp"
#include "schedule/windows.hpp"
#include "schedule/winograd.hpp"
#include "support/parallel.hpp"

namespace pumice::schedule {
namespace {

/// For each kernel, counts the matmuls of its size that multiply its A operand by weights. The projections to
/// queries, keys and values are three such matmuls. They run in one barrier group, so each is tiled for its
/// share of the cores.
std::vector<int> count_siblings(const std::vector<Kernel>& kernels) {
  const auto shared_operand_of = [](const Kernel& kernel) -> std::optional<Tensor> {
    if (!as_matmul(kernel)) return std::nullopt;
    const std::vector<Expr> loads = operand_loads(kernel);
    // Quantised activations are two tensors: their codes and their scales.
    const ptrdiff_t of_a = passes::block_scaled_operands(kernel) ? 2 : 1;
    const bool has_weights =
        std::ssize(loads) > of_a &&
        std::ranges::all_of(loads.begin() + of_a, loads.end(), &Tensor::is_constant, &Tensor::read_by);
    return has_weights ? std::optional(Tensor::read_by(loads[0])) : std::nullopt;
  };
  std::vector<std::optional<Tensor>> operands;
  std::unordered_map<Tensor, std::unordered_map<Expr, int>> counts_by_size;
  for (const Kernel& kernel : kernels) {
    if (const auto& operand = operands.emplace_back(shared_operand_of(kernel)))
      ++counts_by_size[*operand][kernel.output.size()];
  }
  std::vector<int> counts;
  for (size_t i = 0; i < kernels.size(); ++i)
    counts.push_back(operands[i] ? counts_by_size[operands[i].value()][kernels[i].output.size()] : 1);
  return counts;
}

Candidates candidates_in(const Context& context, const Kernel& kernel) {
  if (kernel.as<passes::Attention>() != nullptr)
    return kernel.split ? decode_attention_candidates(kernel, context)
                        : attention_candidates(kernel, context);
  if (const auto grouped = as_narrow_groups(kernel, context)) return loop_candidates(*grouped, context);
  return as_matmul(kernel) ? matmul_candidates(kernel, context) : loop_candidates(kernel, context);
}

/// Adds the last candidate too, for a driver that cannot compile the others. It is what a device without
/// optional features would get if compile time mattered most.
Candidates with_fallback(const Context& context, const Kernel& kernel) {
  const target::DeviceFacts plain = without_options(context.device);
  Candidates candidates = candidates_in(context, kernel);
  candidates.push_back(
      candidates_in({plain, small_shader_model(), context.storage, context.cores, context.most_tensors},
                    kernel)
          .back());
  return candidates;
}

}  // namespace

passes::FusionLimits fusion_limits(const target::DeviceFacts& device, const PerformanceModel& model) {
  // More tensors in one kernel would gain little, and every binding adds to the time that a dispatch takes to
  // record.
  constexpr int64_t kMostTensors = 16;
  return {.most_tensors = static_cast<size_t>(std::min(device.limits.storage_buffers, kMostTensors)),
          .bindings = static_cast<size_t>(device.limits.storage_buffers),
          .int8_matmuls = fast_int8_matmuls(device, model),
          .fewest_int8_activation_rows = fewest_int8_activation_rows(device, model),
          .multiplies_bfloat16 = std::ranges::count(model.units_of(device), ElementType::bfloat16,
                                                    &target::MatrixUnit::operand_type) > 0,
          .winograd = winograd_limits(device, model),
          .attention_fits = [&](const passes::AttentionShape& shape) {
            return has_few_queries(shape.queries) ? decode_attention_fits(shape)
                                                  : attention_fits(shape, device, model);
          }};
}

ScheduledGraph schedule(passes::KernelGraph graph, const target::DeviceFacts& device,
                        const PerformanceModel& model, const target::CompileOptions& options) {
  const Context whole_device{device, model, graph.storage, device.cores.count, graph.most_tensors};
  // With so few registers, computing the newest key inside the loop over the keys makes that loop spill.
  constexpr int kFewRegisters = 64;
  if (!options.unoptimised && device.cores.registers_per_invocation > kFewRegisters)
    inline_decode_attention_operands(graph);
  finish_pass("inline-operands", graph, options);
  split_decode_attention(graph, whole_device);
  split_long_reductions(graph, whole_device);
  finish_pass("split", graph, options);
  if (!options.unoptimised) separate_gates(graph);
  finish_pass("gates", graph, options);
  if (!options.unoptimised) fuse_column_groups(graph);
  finish_pass("column-groups", graph, options);
  if (!options.unoptimised) make_prologues(graph, whole_device);
  finish_pass("prologues", graph, options);
  if (!options.unoptimised) concatenate_in_place(graph);
  finish_pass("concatenations", graph, options);

  const std::vector<int> siblings = count_siblings(graph.kernels);
  std::vector<Candidates> all(graph.kernels.size());
  parallel_for(all.size(), [&](size_t i) {
    all[i] = with_fallback(
        {device, model, graph.storage, std::max(device.cores.count / siblings[i], 1), graph.most_tensors},
        graph.kernels[i]);
  });

  ScheduledGraph scheduled{.inputs = graph.inputs, .results = graph.results, .storage = graph.storage};
  // Packing is a kernel of its own, not a dispatch in each candidate, so that several matmuls can share one
  // packed copy.
  std::unordered_set<Tensor> packed;
  for (Candidates& candidates : all) {
    for (const Kernel& packing : packing_for(candidates.front().dispatches.front())) {
      if (packed.insert(packing.output).second)
        scheduled.kernels.push_back(with_fallback(whole_device, packing));
    }
    scheduled.kernels.push_back(std::move(candidates));
  }
  passes::finish_pass("schedule", scheduled, options);
  for (const Kernel& kernel : graph.kernels) {
    if (const auto step = graph.steps.find(kernel.output); step != graph.steps.end())
      scheduled.steps.emplace(
          kernel.output, std::make_shared<ScheduledGraph>(schedule(*step->second, device, model, options)));
  }
  return scheduled;
}

}  // namespace pumice::schedule
