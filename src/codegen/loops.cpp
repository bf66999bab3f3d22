#include "codegen/loops.hpp"

#include <algorithm>
#include <bit>

#include "codegen/loop_schedules.hpp"
#include "codegen/spelling.hpp"
#include "support/format.hpp"

namespace pumice::codegen {
namespace {

using passes::Kernel;
using passes::Stage;

constexpr const char* kCompareAndSwap = R"(for (uint held = {0};;) {{
    uint wanted = {1};
    uint found = wanted == held ? held : atomicCompSwap({0}, held, wanted);
    if (found == held) break;
    held = found;
  }})";

class LoopWriter {
 public:
  LoopWriter(const Kernel& kernel, Interface& interface, const Schedule& schedule)
      : kernel_(kernel),
        interface_(interface),
        schedule_(schedule),
        items_(counter_over(kernel, schedule.item_axes(kernel.outer), interface.storage())),
        steps_(counter_over(kernel, kernel.inner, interface.storage())),
        item_(expr::axis(0, items_.vectors())),
        step_(expr::axis(1, steps_.vectors())),
        invocations_(schedule.invocations),
        team_(schedule.team),
        windows_(schedule.coarsened_axis ? kNeighboursAtOnce : 1),
        subgroup_(team_ > 1 && interface.target().has_shuffles ? interface.target().subgroup_size : 1) {
    for (const auto& [axis, name] : {std::pair(item_, "item"), std::pair(step_, "step")}) {
      if (axis.op() == expr::Op::axis) names_.emplace(axis, name);
    }
  }

  Shader write() {
    const std::string prologue = kernel_.prologue ? write_prologue(kernel_, interface_, invocations_) : "";
    if (kernel_.prologue) code_ += "  prologue();\n";
    write_start();
    for (const Stage& stage : kernel_.stages) write_stage(stage);
    if (kernel_.accumulates) {
      write_accumulation(*kernel_.accumulates);
    } else {
      write_store();
    }
    Shader shader = interface_.finish(invocations_, "", prologue + "void main() {\n" + code_ + "}\n");
    shader.groups = expr::ceil_div(items_.vectors(), invocations_ / team_);
    shader.summary = {
        "loops",
        {expr::product(passes::extents_of(kernel_.outer)), expr::product(passes::extents_of(kernel_.inner))},
        text("in teams of {}{}", team_, windows_ > 1 ? text(", {} at once", windows_) : "")};
    return shader;
  }

  /// For a team that is the whole workgroup.
  std::string write_as_prologue() {
    code_ += text("  int invocation = {}, member = invocation;\n", interface_.invocation_for_shuffles());
    for (const Stage& stage : kernel_.stages) write_stage(stage);
    write_loop(stores());
    return code_ + "  barrier();\n";
  }

 private:
  /// Neighbouring invocations go along the vector axis, so that their accesses coalesce.
  [[nodiscard]] bool members_are_neighbours() const { return items_.lanes() == 1; }

  [[nodiscard]] bool has_barriers() const {
    return team_ > 1 && (members_are_neighbours() ? team_ : invocations_) > subgroup_;
  }

  [[nodiscard]] Block new_block() { return {interface_, names_}; }

  /// An invocation has a total for each lane of each window, if the lanes are different items.
  [[nodiscard]] int totals_per_stage() const { return windows_ * items_.lanes(); }

  [[nodiscard]] Expr total_of(const Stage& stage, int number) const {
    const int64_t first = stage.result.payload().integer * totals_per_stage();
    return expr::variable(static_cast<int>(first + number), stage.result.type());
  }

  struct Element {
    expr::Rewriter rewrite;
    int total;
    Expr window_is_valid;
    Expr item_is_valid;
    Expr step_is_valid;
  };

  [[nodiscard]] Element element_at(int window, int lane) const {
    Point point;
    const Expr item_is_valid = items_.place(item_, lane % items_.lanes(), point);
    const Expr step_is_valid = steps_.place(step_, lane % steps_.lanes(), point);
    Expr window_is_valid = expr::boolean(true);
    if (const auto& axis = schedule_.coarsened_axis) {
      const Expr index = (point.at(schedule_.coarse_axis()) * windows_) + window;
      point.emplace(*axis, index);
      window_is_valid = expr::less(index, (*axis)[0]);
    }
    const int total = (window * items_.lanes()) + (lane % items_.lanes());
    for (const Stage& stage : kernel_.stages) point.emplace(stage.result, total_of(stage, total));
    return {at_point(std::move(point)), total, window_is_valid, item_is_valid, step_is_valid};
  }

  void write_start() {
    const int per_group = invocations_ / team_;
    Block block = new_block();
    block.statement(text("int invocation = {};",
                         team_ > 1 ? interface_.invocation_for_shuffles() : "int(gl_LocalInvocationIndex)"));
    const std::string low = text("invocation & {}", (members_are_neighbours() ? team_ : per_group) - 1);
    const std::string high =
        text("invocation >> {}", std::countr_zero<unsigned>(members_are_neighbours() ? team_ : per_group));
    block.statement(text("int member = {};", members_are_neighbours() ? low : high));
    block.statement(
        text("int item = group_number() * {} + ({});", per_group, members_are_neighbours() ? high : low));
    const std::string count = block.value(items_.vectors());
    // Invocations beyond the end repeat the last item, since they must reach the barriers.
    block.statement(text("bool is_spare = item >= {};", count));
    block.statement(!has_barriers() ? "if (is_spare) return;" : text("item = min(item, {} - 1);", count));
    code_ += block.code();
  }

  /// A short loop is unrolled, so that all its loads are in flight at once, and later loops find them in
  /// registers.
  void write_loop(const Block& body) {
    const int64_t most_turns = team_ > 1 ? 8 : windows_ > 1 ? INT32_MAX : kShortLoop;
    const auto turns = expr::ceil_div(steps_.vectors(), team_).as_int();
    Block head = new_block();
    const std::string count = head.value(steps_.vectors());
    if (turns && *turns <= most_turns) {
      head.statement(text("EACH(turn, {}) {{", *turns));
      head.statement(team_ == 1 ? "int step = turn;" : text("int step = member + turn * {};", team_));
      if ((steps_.vectors() % team_).as_int() != 0) head.statement(text("if (step >= {}) break;", count));
    } else {
      head.statement(
          text("for (int step = {}; step < {}; step += {}) {{", team_ == 1 ? "0" : "member", count, team_));
    }
    code_ += head.code() + body.code() + "  }\n";
  }

  void write_stage(const Stage& stage) {
    const Expr identity = ir::identity_of(stage.reducer, stage.result.type());
    std::vector<Expr> totals;
    std::vector<std::string> names;
    for (int number = 0; number < totals_per_stage(); ++number) {
      totals.push_back(total_of(stage, number));
      names_.emplace(totals.back(), names.emplace_back(interface_.fresh_name()));
      code_ += text("  {} {} = {};\n", glsl_type(identity.type()), names.back(), glsl_literal(identity));
    }
    for (int window = 0; window < windows_; ++window) {
      for (int lane = 0; lane < std::max(items_.lanes(), steps_.lanes()); ++lane) {
        Element element = element_at(window, lane);
        const Expr value = expr::select(element.step_is_valid, element.rewrite(stage.body), identity);
        totals[element.total] = expr::apply(ir::operation_of(stage.reducer), {totals[element.total], value});
      }
    }
    Block body = new_block();
    for (size_t i = 0; i < totals.size(); ++i)
      body.statement(text("{} = {};", names[i], body.value(totals[i])));
    write_loop(body);
    if (team_ > 1) write_combine(stage, names);
  }

  static std::string combined(const Stage& stage, const std::string& a, const std::string& b) {
    return glsl_operation(
        expr::apply(ir::operation_of(stage.reducer), {stage.result, expr::variable(-1, stage.result.type())}),
        {a, b});
  }

  /// Gives every member the team's totals: by shuffles as far as a subgroup reaches, then through shared
  /// memory.
  void write_combine(const Stage& stage, const std::vector<std::string>& totals) {
    int stride = members_are_neighbours() ? 1 : invocations_ / team_;
    int parts = team_;
    for (; parts > 1 && stride < subgroup_; parts /= 2, stride *= 2) {
      for (const std::string& total : totals) {
        code_ += text("  {{ {} other = subgroupShuffleXor({}, {}u); {} = {}; }}\n",
                      glsl_type(stage.result.type()), total, stride, total, combined(stage, total, "other"));
      }
    }
    if (parts > 1) write_shared_combine(stage, totals, parts, stride);
  }

  /// The parts lie `stride` invocations apart. They are halved until few are left, which each member then
  /// reads. Stages of one type share an array, so shared memory does not grow with their number.
  void write_shared_combine(const Stage& stage, const std::vector<std::string>& totals, int parts,
                            int stride) {
    const std::string type = glsl_type(stage.result.type());
    const std::string name = text("parts_of_{}_{}", totals.size(), type);
    if (!interface_.declare(text("shared {} {}[{}][{}];", type, name, totals.size(), invocations_)))
      code_ += "  barrier();\n";
    const int few = std::min(parts, 4);
    const std::string mine = text("(invocation & {})", stride * (parts - 1));
    std::string publish;
    std::string halve;
    std::string collect;
    for (size_t i = 0; i < totals.size(); ++i) {
      const std::string array = text("{}[{}]", name, i);
      const auto part = [&](std::string_view number) {
        return text("{}[invocation - {} + {} * {}]", array, mine, number, stride);
      };
      publish += text("  {}[invocation] = {};\n", array, totals[i]);
      halve += text(" {}[invocation] = {} = {};", array, totals[i],
                    combined(stage, totals[i], text("{}[invocation + rest]", array)));
      collect += text("  {0} = {1};\n  EACH(other, {2}) {0} = {3};\n", totals[i], part("0"), few - 1,
                      combined(stage, totals[i], part("(other + 1)")));
    }
    code_ += publish;
    if (parts > few) {
      code_ += text(
          "  [[unroll]] for (int rest = {}; rest >= {}; rest >>= 1) {{\n    barrier();\n    if ({} < rest) "
          "{{{} }}\n  }}\n",
          stride * parts / 2, stride * few, mine, halve);
    }
    code_ += "  barrier();\n" + collect;
  }

  /// Windows that have a single lane make one vector between them.
  Block stores() {
    const bool stores_rows = codegen::stores_rows(kernel_);
    const bool windows_are_lanes = windows_ > 1 && items_.lanes() == 1;
    const int lane_count =
        windows_are_lanes ? windows_ : std::max(items_.lanes(), stores_rows ? steps_.lanes() : 1);
    Block block = new_block();
    for (int window = 0; window < (windows_are_lanes ? 1 : windows_); ++window) {
      std::vector<Lane> lanes;
      for (int lane = 0; lane < lane_count; ++lane) {
        Element element = windows_are_lanes ? element_at(lane, 0) : element_at(window, lane);
        if (lane == 0 && !expr::proven(element.window_is_valid))
          block.statement(text("if (!{}) return;", block.value(element.window_is_valid)));
        Expr is_valid = element.item_is_valid;
        if (stores_rows) is_valid = is_valid && element.step_is_valid;
        if (windows_are_lanes) is_valid = is_valid && element.window_is_valid;
        lanes.push_back({element.rewrite(kernel_.output_index), element.rewrite(kernel_.value), is_valid});
      }
      block.store(kernel_.output, lanes, spare_lanes_are_padding(kernel_, interface_.storage(), lane_count));
    }
    return block;
  }

  void write_store() {
    const bool stores_rows = codegen::stores_rows(kernel_);
    const Block block = stores();
    if (has_barriers()) code_ += "  if (is_spare) return;\n";
    if (team_ > 1 && !stores_rows) code_ += "  if (member != 0) return;\n";
    if (stores_rows) {
      write_loop(block);
    } else {
      code_ += block.code();
    }
  }

  /// Only a sum of integers has an atomic operation that every device offers on a word.
  void write_accumulation(ir::Reducer reducer) {
    Element element = element_at(0, 0);
    const Expr position = element.rewrite(kernel_.output_index.front());
    const Expr update = element.rewrite(kernel_.value);
    Block block = new_block();
    block.statement(text("if (!{}) return;", block.value(expr::in_range(position, kernel_.output.size()))));
    const std::string value = block.value(update);
    const bool is_real = is_float(update.type());
    const Expr combined = expr::apply(ir::operation_of(reducer),
                                      {expr::variable(0, update.type()), expr::variable(1, update.type())});
    const std::string held = glsl_from_bits(update.type().element, "held");
    block.statement(interface_.write(kernel_.output, 1, block.value(position), [&](const std::string& word) {
      if (reducer == ir::Reducer::sum && !is_real) return text("atomicAdd({}, uint({}));", word, value);
      return text(kCompareAndSwap, word,
                  glsl_to_bits(update.type().element, glsl_operation(combined, {held, value})));
    }));
    code_ += block.code();
  }

  const Kernel& kernel_;
  Interface& interface_;
  Schedule schedule_;
  Counter items_;
  Counter steps_;
  Expr item_;
  Expr step_;
  int invocations_;
  int team_;
  int windows_;
  /// The invocations that shuffles reach.
  int subgroup_;
  std::unordered_map<Expr, std::string> names_;
  std::string code_;
};

}  // namespace

std::vector<Variant> generate_loops(const Kernel& kernel, const passes::StorageMap& storage,
                                    const Target& target) {
  std::vector<Variant> variants;
  for (const auto& [is_best, schedule] : schedules_for(kernel, storage, target)) {
    if (is_best.as_int() == 0) continue;
    Interface interface(kernel.output, storage, target);
    variants.push_back({is_best, LoopWriter(kernel, interface, schedule).write()});
    if (expr::proven(is_best)) break;
  }
  return variants;
}

std::string write_prologue(const Kernel& kernel, Interface& interface, int invocations) {
  if (!kernel.prologue) return "void prologue() {}\n";
  interface.keep_in_shared_memory(kernel.prologue->output);
  LoopWriter writer(*kernel.prologue, interface, {.team = invocations, .invocations = invocations});
  return "void prologue() {\n" + writer.write_as_prologue() + "}\n";
}

int prologue_bytes(const Kernel& kernel, const passes::StorageMap& storage, const Target& target) {
  if (!kernel.prologue) return 0;
  std::set<std::string> types;
  for (const Stage& stage : kernel.prologue->stages) types.insert(glsl_type(stage.result.type()));
  const int64_t for_stages = std::ssize(types) * target.group_invocations * 8;
  return static_cast<int>(storage.bytes(kernel.prologue->output).as_int().value() + for_stages);
}

}  // namespace pumice::codegen
