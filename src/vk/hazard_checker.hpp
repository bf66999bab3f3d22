// A second opinion on barriers, for what the validation layer misses: two dispatches that write the same
// bytes, buffers that alias, and writes that the host will read.
//
// It shares no logic with the barrier tracker. It is told what went into the command buffers, with
// Vulkan's own flags and the driver's own memory blocks, and compares commands pair by pair.
#pragma once

#include "vk/barrier.hpp"
#include "vk/validation.hpp"

namespace pumice::vk::detail {

class HazardChecker {
 public:
  struct Access {
    /// A VkDeviceMemory, or an adopted VkBuffer.
    const void* block;
    uint64_t offset;
    uint64_t size;
    /// One bit each.
    VkPipelineStageFlags stage;
    VkAccessFlags kind;
    bool is_host_visible;

    bool operator==(const Access&) const = default;
  };

  explicit HazardChecker(ValidationLog& log) : log_(log) {}

  void on_command(std::string label, std::vector<Access> accesses);
  void on_barrier(const Barrier& barrier);
  void on_end();

 private:
  struct Command {
    std::string label;
    std::vector<Access> accesses;
    size_t barriers_before;
  };

  [[nodiscard]] bool is_ordered(const Access& earlier, size_t barriers_before, const Access& later) const;
  void check_against_earlier_submissions(const std::string& label, const Access& access);
  void check_against_earlier_commands(const std::string& label, const Access& access);

  ValidationLog& log_;
  std::vector<Command> commands_;
  /// Each distinct access, and the last command that made it. A barrier after that one is after the others
  /// too, so a loop's iterations need not all be compared.
  std::vector<std::pair<Access, size_t>> last_accesses_;
  /// For each distinct barrier, how many came before its last occurrence.
  std::vector<std::pair<Barrier, size_t>> last_barriers_;
  size_t barriers_ = 0;
};

}  // namespace pumice::vk::detail
