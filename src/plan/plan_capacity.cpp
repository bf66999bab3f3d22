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
  for (const Launch& launch : plan.launches) {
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

void PlanCapacity::write_parameters(expr::DimensionValues& value, std::span<std::byte> buffer) const {
  for (const auto& [parameters, offset] : blocks_) {
    for (size_t i = 0; i < parameters.size(); ++i) {
      const auto word = static_cast<uint32_t>(value(parameters[i]));
      std::memcpy(&buffer[offset + (i * sizeof word)], &word, sizeof word);
    }
  }
}

}  // namespace pumice::plan
