#include "plan/assemble.hpp"

#include <algorithm>
#include <map>

#include "passes/in_place.hpp"
#include "passes/verify.hpp"
#include "support/element_type.hpp"
#include "support/parallel.hpp"

namespace pumice::plan {
namespace {

using ir::Tensor;
using passes::Kernel;

struct PrintedDispatch {
  const schedule::Dispatch* scheduled;
  codegen::Shader shader;
  Digest digest;
};

struct PrintedCandidate {
  Expr condition;
  std::vector<PrintedDispatch> dispatches;
};

using PrintedKernel = std::vector<PrintedCandidate>;

/// Prints the candidates that a run could use: those without a rejected shader, up to the first that serves
/// every size.
PrintedKernel print_usable(const schedule::Candidates& candidates,
                           const codegen::ShaderEnvironment& environment,
                           const RejectedShaders& rejected) try {
  PrintedKernel usable;
  for (const schedule::Candidate& candidate : candidates) {
    PrintedCandidate printed{candidate.condition, {}};
    bool is_rejected = false;
    for (const schedule::Dispatch& dispatch : candidate.dispatches) {
      codegen::Shader shader = codegen::print(dispatch, environment);
      const Digest digest = digest_of(shader.glsl);
      is_rejected |= rejected.contains(digest);
      printed.dispatches.push_back({&dispatch, std::move(shader), digest});
    }
    if (is_rejected && &candidate != &candidates.back()) continue;
    usable.push_back(std::move(printed));
    if (expr::proven(candidate.condition)) break;
  }
  return usable;
} catch (const UnsupportedError& error) {
  fail<UnsupportedError>("in the nodes [{}]: {}", quoted_origins(last_kernel_of(candidates)), error.what());
}

/// What the main graph and the graphs of its recurrences share while they are assembled.
struct Assembly {
  const target::DeviceFacts& device;
  const RejectedShaders& rejected;
  Program& program;
  passes::IndexLimit index_limit{program.size_guards};
  std::map<Digest, size_t> shader_numbers{};
};

/// Turns one graph into a step of the program.
class Assembler {
 public:
  /// `inputs` are the buffers of the graph's inputs, if they exist already.
  Assembler(Assembly& assembly, const schedule::ScheduledGraph& graph, std::span<const size_t> inputs = {})
      : assembly_(assembly), program_(assembly.program), graph_(graph) {
    for (size_t i = 0; i < inputs.size(); ++i) buffer_numbers_.emplace(graph.inputs[i], inputs[i]);
    for (const Tensor& input : graph.inputs) buffer_of(input, false);
    for (const schedule::Candidates& candidates : graph.kernels)
      buffer_of(last_kernel_of(candidates).output, false);
  }

  /// A tensor that is neither an input nor written by a dispatch is a weight.
  std::vector<size_t> buffers_of(const std::vector<Tensor>& tensors) {
    std::vector<size_t> buffers;
    for (const Tensor& tensor : tensors) buffers.push_back(buffer_of(tensor, true));
    return buffers;
  }

  Sequence assemble() {
    const auto is_cache = [](const Tensor& result) { return result.as<ir::Append>() != nullptr; };
    const codegen::ShaderEnvironment environment{
        assembly_.device, graph_.storage, program_.has_parameter_buffer,
        program_.has_parameter_buffer && std::ranges::any_of(graph_.results, is_cache)};
    std::vector<PrintedKernel> printed(graph_.kernels.size());
    parallel_for(printed.size(), [&](size_t i) {
      printed[i] = print_usable(graph_.kernels[i], environment, assembly_.rejected);
    });
    for (size_t i = 0; i < printed.size(); ++i) {
      const Kernel& kernel = last_kernel_of(graph_.kernels[i]);
      if (kernel.output.size().as_int() != 0) add_kernel(kernel, printed[i]);
      if (const auto step = graph_.steps.find(kernel.output); step != graph_.steps.end())
        add_recurrence(*kernel.output.as<ir::Recur>(), *step->second);
    }
    return {{std::make_move_iterator(groups_.begin()), std::make_move_iterator(groups_.end())}};
  }

 private:
  /// Puts a step into the earliest barrier group that comes after all the writers of the tensors that it
  /// uses. The step itself writes the first `written` tensors in `used`.
  void add(Step step, const std::vector<Tensor>& used, size_t written = 1) {
    size_t group = 0;
    for (const Tensor& tensor : used) {
      for (const Tensor& piece : graph_.storage.pieces_of(tensor))
        group = std::max(group, written_before_[piece]);
    }
    // An append writes other slices of the KV cache than its readers read. But barriers are tracked for whole
    // buffers, so the append must still come after those readers.
    if (const auto* append = used.front().as<ir::Append>())
      group = std::max(group, used_before_[append->cache]);
    for (const Tensor& tensor : std::span(used).first(written)) written_before_[tensor] = group + 1;
    for (const Tensor& tensor : used) used_before_[tensor] = std::max(used_before_[tensor], group + 1);
    if (group == groups_.size()) groups_.emplace_back();
    groups_[group].steps.push_back(std::move(step));
  }

  void add_kernel(const Kernel& kernel, const PrintedKernel& candidates) {
    std::vector<Tensor> used{kernel.output};
    bool has_overflow_flag = false;
    for (const PrintedCandidate& candidate : candidates) {
      for (const PrintedDispatch& dispatch : candidate.dispatches) {
        buffer_of(dispatch.scheduled->kernel.output, false);
        std::ranges::copy(dispatch.shader.buffers, std::back_inserter(used));
        has_overflow_flag |= dispatch.shader.has_overflow_flag;
      }
    }
    if (has_overflow_flag)
      program_.overflow_checks.push_back(
          {kernel.origins, shader_number(candidates.front().dispatches.front())});
    add(step_of(candidates), used);
  }

  void add_recurrence(const ir::Recur& recur, const schedule::ScheduledGraph& step) {
    std::vector<Tensor> used = states_of(recur);
    used.insert(used.end(), recur.arguments.begin(), recur.arguments.end());
    Step body = Assembler(assembly_, step, buffers_of(used)).assemble();
    add(Repeat{recur.steps, std::make_shared<Step>(std::move(body))}, used, recur.states.size());
  }

  size_t buffer_of(const Tensor& tensor, bool is_weight_if_new) {
    if (const auto* append = tensor.as<ir::Append>()) return buffer_of(append->cache, false);
    if (const Tensor whole = graph_.storage.placement_of(tensor).whole; whole != tensor)
      return buffer_of(whole, false);
    const auto [entry, is_new] = buffer_numbers_.try_emplace(tensor, program_.buffers.size());
    if (is_new) {
      assembly_.index_limit.check_stored(tensor, graph_.storage);
      const Tensor held = is_weight_if_new ? graph_.storage.image_of(tensor) : tensor;
      // Elements of under 32 bits may be stored with atomics, which read the buffer too.
      program_.buffers.push_back(
          {held, graph_.storage.bytes(tensor), is_weight_if_new ? std::optional(held.digest()) : std::nullopt,
           guarded_bindings(tensor), bit_size(tensor.type()) >= 32 && !passes::is_written_in_place(tensor)});
    }
    return entry->second;
  }

  /// Returns the bindings that the tensor takes, and adds the guard that it does not outgrow them.
  int guarded_bindings(const Tensor& tensor) {
    const target::Limits& limits = assembly_.device.limits;
    const Expr bytes = graph_.storage.bytes(tensor);
    const int bindings = codegen::bindings_for(bytes, limits);
    if (program_.size_guards.decide(less_equal(bytes, bindings * limits.bytes_per_binding())))
      return bindings;
    fail<UnsupportedError>(
        "the {} tensor {} of shape {} takes {} bytes, but one tensor may have at most {} bytes on this "
        "device; use a smaller batch or input",
        tensor.type(), quote(tensor.origin()), ir::example_shape(tensor.shape()), expr::example_value(bytes),
        bindings * limits.bytes_per_binding());
  }

  size_t shader_number(const PrintedDispatch& printed) {
    const auto [entry, is_new] =
        assembly_.shader_numbers.try_emplace(printed.digest, program_.shaders.size());
    if (is_new)
      program_.shaders.push_back({printed.shader.glsl, printed.digest, printed.shader.subgroup_size, true});
    program_.shaders[entry->second].yields_on_spills &= printed.scheduled->yields_on_spills;
    return entry->second;
  }

  /// If the shader has an overflow flag, its kernel's entry must be the last in `Program::overflow_checks`.
  Dispatch dispatch_of(const PrintedDispatch& printed) {
    const codegen::Shader& shader = printed.shader;
    const Kernel& kernel = printed.scheduled->kernel;
    const schedule::Summary& summary = printed.scheduled->summary;
    for (const Expr& dimension : shader.must_fit_32_bits)
      assembly_.index_limit.check_dimension(dimension, kernel);
    for (const Tensor& read : std::span(shader.buffers).subspan(1))
      program_.buffers[buffer_of(read, true)].is_only_written = false;
    return {
        .shader = shader_number(printed),
        .buffers = buffers_of(shader.buffers),
        .overflow_check =
            shader.has_overflow_flag ? std::optional(program_.overflow_checks.size() - 1) : std::nullopt,
        .parameters = shader.parameters,
        .workgroups = shader.workgroups,
        .cost = cost_of(kernel, graph_.storage),
        .tuning_tag = printed.scheduled->tuning_tag,
        .summary = summary,
        .nodes = kernel.origins,
        .label = text("{} {} {}: {}", summary.kind, summary.sizes, summary.mapping, quoted_origins(kernel))};
  }

  /// Chains the candidates into branches, so that a run takes the first whose condition holds.
  Step step_of(std::span<const PrintedCandidate> candidates) {
    Sequence sequence;
    for (const PrintedDispatch& dispatch : candidates.front().dispatches)
      sequence.steps.emplace_back(dispatch_of(dispatch));
    Step first = sequence.steps.size() == 1 ? std::move(sequence.steps.front()) : Step(std::move(sequence));
    if (candidates.size() == 1) return first;
    return Branch{candidates.front().condition, std::make_shared<Step>(std::move(first)),
                  std::make_shared<Step>(step_of(candidates.subspan(1)))};
  }

  Assembly& assembly_;
  Program& program_;
  const schedule::ScheduledGraph& graph_;
  std::unordered_map<Tensor, size_t> buffer_numbers_;

  // For each tensor, the first barrier group that comes after its last writer, and the first after its last
  // use of any kind.
  std::unordered_map<Tensor, size_t> written_before_;
  std::unordered_map<Tensor, size_t> used_before_;
  std::vector<BarrierGroup> groups_;
};

}  // namespace

void assemble(const schedule::ScheduledGraph& graph, const target::DeviceFacts& device,
              const RejectedShaders& rejected, Program& program) {
  Assembly assembly{device, rejected, program};
  Assembler assembler(assembly, graph);
  program.inputs = assembler.buffers_of(graph.inputs);
  program.results = assembler.buffers_of(graph.results);
  program.root = assembler.assemble();
}

}  // namespace pumice::plan
