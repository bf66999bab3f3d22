#include "plan/plan_capacity.hpp"

#include <algorithm>
#include <cstring>

#include "support/rounding.hpp"

namespace pumice::plan {

PlanCapacity::PlanCapacity(const Program& program, const RunPlan& plan, int64_t alignment)
    : limits_(plan.workgroups) {
  for (size_t i = 0; i < program.buffers.size(); ++i)
    limits_.emplace(program.buffers[i].bytes, plan.slots[i].bytes);
  std::erase_if(limits_, [](const auto& limit) { return limit.first.as_int().has_value(); });
  for (const std::vector<size_t>* buffers : {&program.inputs, &program.results}) {
    for (const size_t buffer : *buffers) {
      if (limits_.contains(program.buffers[buffer].bytes))
        copied_bytes_.push_back(program.buffers[buffer].bytes);
    }
  }
  for (const Launch& launch : plan.launches) {
    if (limits_.contains(launch.dispatch->workgroups)) workgroups_.push_back(launch.dispatch->workgroups);
    auto block = std::ranges::find(blocks_, launch.dispatch->parameters, &Block::parameters);
    if (block == blocks_.end()) {
      block = blocks_.insert(block, {launch.dispatch->parameters, parameter_bytes_});
      parameter_bytes_ += rounded_up(parameter_bytes_of(*launch.dispatch), alignment);
    }
    offsets_.emplace(launch.dispatch, block->offset);
  }
}

bool PlanCapacity::allows(expr::DimensionValues& value) const {
  return std::ranges::all_of(limits_, [&](const auto& limit) {
    const int64_t needed = value(limit.first);
    return limit.second > 0 ? needed > 0 && needed <= limit.second : needed <= 0;
  });
}

bool PlanCapacity::wastes_little(expr::DimensionValues& value) const {
  // Each of these takes about as long as recording one dispatch.
  constexpr int64_t kFreeBytes = 64 << 10;
  constexpr int64_t kFreeWorkgroups = 256;
  const auto is_close = [&](const std::vector<Expr>& sizes, int64_t slack) {
    int64_t planned = 0;
    int64_t needed = 0;
    for (const Expr& size : sizes) {
      planned += limits_.at(size);
      needed += value(size);
    }
    return planned <= needed + (needed / 4) + slack;
  };
  return is_close(copied_bytes_, kFreeBytes) && is_close(workgroups_, kFreeWorkgroups);
}

void PlanCapacity::write_parameters(expr::DimensionValues& value, std::span<std::byte> buffer) const {
  for (const auto& [parameters, offset] : blocks_) {
    for (size_t i = 0; i < parameters.size(); ++i) {
      const auto word = static_cast<uint32_t>(value(parameters[i]));
      std::memcpy(&buffer[offset + (i * sizeof word)], &word, sizeof word);
    }
  }
}

}  // namespace pumice::plan
