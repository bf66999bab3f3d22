#include "plan/print.hpp"

#include "support/format.hpp"

namespace pumice::plan {
namespace {

/// Adds the label of each dispatch in `step` to the comment of its shader.
void note_dispatches(const Step& step, std::vector<std::string>& comments) {
  const auto note_all = [&](const std::vector<Step>& steps) {
    for (const Step& each : steps) note_dispatches(each, comments);
  };
  if (const auto* sequence = std::get_if<Sequence>(&step)) note_all(sequence->steps);
  if (const auto* barrier_group = std::get_if<BarrierGroup>(&step)) note_all(barrier_group->steps);
  if (const auto* branch = std::get_if<Branch>(&step)) note_all({*branch->if_true, *branch->if_false});
  if (const auto* repeat = std::get_if<Repeat>(&step)) note_dispatches(*repeat->body, comments);
  if (const auto* dispatch = std::get_if<Dispatch>(&step))
    comments[dispatch->shader] += text("// {}\n", dispatch->label);
}

}  // namespace

std::string describe_shaders(const Program& program) {
  std::vector<std::string> comments(program.shaders.size());
  note_dispatches(program.root, comments);
  std::string lines;
  for (size_t i = 0; i < comments.size(); ++i)
    lines += text("// ---- shader {} ----\n{}{}\n", i, comments[i], program.shaders[i].glsl);
  return lines;
}

std::string describe_memory(const Program& program, const RunPlan& plan) {
  std::string lines =
      text("arena: {} bytes, of which at most {} are live at once\n", plan.arena_bytes, plan.live_bytes);
  for (size_t i = 0; i < program.buffers.size(); ++i) {
    const Buffer& buffer = program.buffers[i];
    const auto& [offset, bytes] = plan.slots[i];
    const std::string place = offset ? text("at {}", *offset) : buffer.weight ? "of weights" : "unused";
    lines += text("buffer {}: {} bytes {}{}\n", i, bytes, place,
                  buffer.tensor.origin().empty() ? "" : "  # " + quote(buffer.tensor.origin()));
  }
  for (const Launch& launch : plan.launches) {
    const Dispatch& dispatch = *launch.dispatch;
    lines += text("barrier group {}: shader {} on the grid {} writes {} from {}  # {}\n",
                  launch.barrier_group, dispatch.shader, launch.grid, dispatch.buffers.front(),
                  std::span(dispatch.buffers).subspan(1), dispatch.label);
  }
  return lines;
}

}  // namespace pumice::plan
