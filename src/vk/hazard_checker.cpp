#include "vk/hazard_checker.hpp"

#include <algorithm>

#include "support/format.hpp"

namespace pumice::vk::detail {
namespace {

using Access = HazardChecker::Access;

constexpr Access kAnyShaderWrite{.stage = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                                 .kind = VK_ACCESS_SHADER_WRITE_BIT};
constexpr Access kAnyTransferWrite{.stage = VK_PIPELINE_STAGE_TRANSFER_BIT,
                                   .kind = VK_ACCESS_TRANSFER_WRITE_BIT};
constexpr Access kHostRead{.stage = VK_PIPELINE_STAGE_HOST_BIT, .kind = VK_ACCESS_HOST_READ_BIT};

bool is_write(const Access& access) {
  return access.kind == VK_ACCESS_SHADER_WRITE_BIT || access.kind == VK_ACCESS_TRANSFER_WRITE_BIT;
}

bool names_stage(VkPipelineStageFlags stages, const Access& access) {
  if ((stages & access.stage) != 0) return true;
  return (stages & VK_PIPELINE_STAGE_ALL_COMMANDS_BIT) != 0 && access.stage != VK_PIPELINE_STAGE_HOST_BIT;
}

bool names_kind(VkAccessFlags kinds, const Access& access) {
  return (kinds &
          (access.kind | (is_write(access) ? VK_ACCESS_MEMORY_WRITE_BIT : VK_ACCESS_MEMORY_READ_BIT))) != 0;
}

/// Stricter than Vulkan, which also accepts a chain of barriers.
bool orders(const Barrier& barrier, const Access& earlier, const Access& later) {
  if (!names_stage(barrier.source_stages, earlier) || !names_stage(barrier.destination_stages, later)) {
    return false;
  }
  return !is_write(earlier) ||
         (names_kind(barrier.source_access, earlier) && names_kind(barrier.destination_access, later));
}

bool conflict(const Access& first, const Access& second) {
  return first.block == second.block && (is_write(first) || is_write(second)) &&
         std::max(first.offset, second.offset) <
             std::min(first.offset + first.size, second.offset + second.size);
}

std::string_view verb(const Access& access) { return is_write(access) ? "write" : "read"; }

}  // namespace

bool HazardChecker::is_ordered(const Access& earlier, size_t barriers_before, const Access& later) const {
  return std::ranges::any_of(last_barriers_, [&](const auto& entry) {
    return entry.second >= barriers_before && orders(entry.first, earlier, later);
  });
}

void HazardChecker::on_barrier(const Barrier& barrier) {
  std::erase_if(last_barriers_, [&](const auto& entry) { return entry.first == barrier; });
  last_barriers_.emplace_back(barrier, barriers_++);
}

void HazardChecker::on_command(std::string label, std::vector<Access> accesses) {
  for (const Access& access : accesses) {
    check_against_earlier_submissions(label, access);
    check_against_earlier_commands(label, access);
  }
  for (const Access& access : accesses) {
    std::erase_if(last_accesses_, [&](const auto& entry) { return entry.first == access; });
    last_accesses_.emplace_back(access, commands_.size());
  }
  commands_.push_back(
      {.label = std::move(label), .accesses = std::move(accesses), .barriers_before = barriers_});
}

void HazardChecker::check_against_earlier_submissions(const std::string& label, const Access& access) {
  if (is_ordered(kAnyShaderWrite, 0, access) && is_ordered(kAnyTransferWrite, 0, access)) return;
  log_.report(text("hazard: no barrier orders command {} ({}) after earlier submissions", commands_.size(),
                   quote(label)));
}

void HazardChecker::check_against_earlier_commands(const std::string& label, const Access& access) {
  for (const auto& [earlier, index] : last_accesses_) {
    const Command& command = commands_[index];
    if (!conflict(earlier, access) || is_ordered(earlier, command.barriers_before, access)) continue;
    log_.report(text("hazard: {} after {}, with no barrier between command {} ({}) and command {} ({})",
                     verb(access), verb(earlier), index, quote(command.label), commands_.size(),
                     quote(label)));
    return;
  }
}

void HazardChecker::on_end() {
  for (size_t index = 0; index < commands_.size(); ++index) {
    const Command& command = commands_[index];
    for (const Access& access : command.accesses) {
      if (is_write(access) && access.is_host_visible &&
          !is_ordered(access, command.barriers_before, kHostRead)) {
        log_.report(text("hazard: host read after write, with no barrier after command {} ({})", index,
                         quote(command.label)));
      }
    }
  }
  commands_ = {};
  last_accesses_ = {};
}

}  // namespace pumice::vk::detail
