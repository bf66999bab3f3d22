#include "plan/run_plan.hpp"

#include <algorithm>
#include <map>

#include "codegen/shader.hpp"
#include "expr/walk.hpp"
#include "plan/arena.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"
#include "support/rounding.hpp"

namespace pumice::plan {
namespace {

/// What every device takes.
constexpr int64_t kMostRows = 65535;

/// A dispatch can be sliced between rows, so a row should fit a submission. But one with fewer groups than
/// the device has cores would take no less time.
std::array<uint32_t, 3> grid_of(int64_t groups, double cost, const codegen::Target& target) {
  const double affordable = std::min(1.0, target.submission_cost / cost) * static_cast<double>(groups);
  const int64_t widest = std::clamp<int64_t>(
      std::max({static_cast<int64_t>(affordable), int64_t{target.cores}, units_for(groups, kMostRows)}), 1,
      target.groups_per_axis);
  const int64_t rows = units_for(groups, widest);
  return {static_cast<uint32_t>(units_for(groups, rows)), static_cast<uint32_t>(rows), 1};
}

/// Walks the tree of steps and lists what runs for these dimensions.
class Unroller {
 public:
  Unroller(expr::DimensionValues values, const codegen::Target& target, RunPlan& plan)
      : values_(std::move(values)), target_(target), plan_(plan) {}

  /// Returns the first wave after the step.
  size_t unroll(const Step& step, size_t wave) {
    return std::visit([&](const auto& kind) { return unroll_kind(kind, wave); }, step);
  }

 private:
  int64_t value(const Expr& dimension) { return values_(dimension); }

  size_t unroll_kind(const Sequence& sequence, size_t wave) {
    for (const Step& step : sequence.steps) wave = unroll(step, wave);
    return wave;
  }

  size_t unroll_kind(const Wave& together, size_t wave) {
    size_t end = wave;
    for (const Step& step : together.steps) end = std::max(end, unroll(step, wave));
    return end;
  }

  size_t unroll_kind(const Branch& branch, size_t wave) {
    return unroll(value(branch.condition) != 0 ? *branch.if_true : *branch.if_false, wave);
  }

  size_t unroll_kind(const Repeat& repeat, size_t wave) {
    const int64_t count = value(repeat.count);
    expr::DimensionValues outer = std::move(values_);
    for (int64_t step = 0; step < count; ++step) {
      values_ = outer.with(step);
      wave = unroll(*repeat.body, wave);
    }
    values_ = std::move(outer);
    return wave;
  }

  size_t unroll_kind(const Dispatch& dispatch, size_t wave) {
    const int64_t groups = value(dispatch.groups);
    plan_.groups.emplace(dispatch.groups, groups);
    if (groups <= 0) return wave;
    Launch launch{.dispatch = &dispatch,
                  .wave = wave,
                  .operations = value(dispatch.cost.operations),
                  .bytes = value(dispatch.cost.bytes)};
    launch.cost =
        static_cast<double>(launch.operations) + (target_.cost_per_byte * static_cast<double>(launch.bytes));
    launch.grid = grid_of(groups, launch.cost, target_);
    plan_.cost += launch.cost;
    for (const Expr& parameter : dispatch.parameters)
      launch.parameters.push_back(static_cast<uint32_t>(value(parameter)));
    plan_.launches.push_back(std::move(launch));
    return wave + 1;
  }

  expr::DimensionValues values_;
  const codegen::Target& target_;
  RunPlan& plan_;
};

int64_t checked_bytes(const Buffer& buffer, expr::DimensionValues& value, const codegen::Target& target) {
  std::vector<int64_t> shape;
  for (const Expr& size : buffer.tensor.shape()) shape.push_back(value(size));
  // Shaders count elements and words in 32 bits. Padding can make a tensor four times as large, or with
  // halves eight times, which the bound on its bytes covers.
  const bool is_countable = element_count(shape) <= INT32_MAX / 4;
  const int64_t countable_bytes = int64_t{INT32_MAX} * (bit_size(buffer.tensor.type()) == 64 ? 4 : 2);
  const int64_t bytes = value(buffer.bytes);
  if (!is_countable || bytes > std::min(countable_bytes, buffer.parts * target.part_bytes())) {
    fail<UnsupportedError>(
        "the {} tensor {} of shape {} takes {} bytes, but one tensor may have at most {} bytes on this "
        "device, and {} elements; use a smaller batch or input",
        buffer.tensor.type(), quote(buffer.tensor.origin()), shape, bytes,
        std::min(countable_bytes, codegen::kMostParts * target.part_bytes()), INT32_MAX / 4);
  }
  return bytes;
}

/// Inputs arrive in wave 0 of these lifetimes, so the launches count from 1.
std::map<size_t, Lifetime> lifetimes_of(const Program& program, const RunPlan& plan) {
  std::map<size_t, Lifetime> lifetimes;
  const auto use = [&](size_t buffer, size_t wave) {
    lifetimes.try_emplace(buffer, Lifetime{wave, wave, plan.slots[buffer].bytes}).first->second.last = wave;
  };
  for (const size_t input : program.inputs) use(input, 0);
  for (const Launch& launch : plan.launches) {
    for (const size_t buffer : launch.dispatch->buffers) use(buffer, launch.wave + 1);
  }
  for (const size_t result : program.results)
    use(result, plan.launches.empty() ? 1 : plan.launches.back().wave + 2);
  return lifetimes;
}

}  // namespace

RunPlan plan_run(const Program& program, std::span<const int64_t> symbol_values,
                 const codegen::Target& target, const std::set<size_t>& elsewhere) {
  RunPlan plan;
  expr::DimensionValues values(symbol_values);
  for (const Buffer& buffer : program.buffers)
    plan.slots.push_back({.bytes = checked_bytes(buffer, values, target)});
  Unroller(std::move(values), target, plan).unroll(program.root, 0);
  std::ranges::stable_sort(plan.launches, {}, &Launch::wave);

  std::vector<size_t> placed;
  std::vector<Lifetime> lifetimes;
  for (const auto& [buffer, lifetime] : lifetimes_of(program, plan)) {
    if (program.buffers[buffer].weight || elsewhere.contains(buffer)) continue;
    placed.push_back(buffer);
    lifetimes.push_back(program.shares_memory ? lifetime : Lifetime{0, 0, lifetime.bytes});
  }
  const Arena arena = place_in_arena(lifetimes, std::max<int64_t>(target.binding_alignment, 256));
  for (size_t i = 0; i < placed.size(); ++i) plan.slots[placed[i]].offset = arena.offsets[i];
  plan.arena_bytes = arena.bytes;
  plan.live_bytes = arena.live_bytes;
  return plan;
}

}  // namespace pumice::plan
