#include "codegen/loops.hpp"

#include <algorithm>
#include <bit>
#include <ranges>

#include "codegen/lanes.hpp"
#include "codegen/spelling.hpp"
#include "support/format.hpp"

namespace pumice::codegen {
namespace {

using passes::Kernel;
using passes::Stage;

constexpr int kMostLanes = 8;
constexpr int kInvocations = 128;
/// The most steps that one invocation takes alone when there are items enough to fill the device.
constexpr int64_t kShortLoop = 32;
/// Neighbouring windows overlap, so an invocation that computes several loads less for each.
constexpr int kWindowsAtOnce = 4;

constexpr const char* kCompareAndSwap = R"(for (uint held = {0};;) {{
    uint wanted = {1}({2});
    uint found = wanted == held ? held : atomicCompSwap({0}, held, wanted);
    if (found == held) break;
    held = found;
  }})";

bool is_vector_axis_among(const Kernel& kernel, const ir::Indices& axes) {
  return kernel.vector_axis && std::ranges::count(axes, *kernel.vector_axis) > 0;
}

bool stores_rows(const Kernel& kernel) {
  return (passes::axes_in(kernel.output_index) & passes::axes_in(kernel.inner)) != 0;
}

/// So many that one store writes 16 bytes, or that a product reads a word of the narrowest weights.
int lanes_of(const Kernel& kernel, const passes::StorageMap& storage) {
  if (as_matrix_product(kernel) && is_vector_axis_among(kernel, kernel.inner))
    return ((*kernel.vector_axis)[0] % kMostLanes).as_int() == 0 ? kMostLanes : 4;
  if (storage.of(kernel.output).type != ElementType::float16 || !kernel.vector_axis) return 4;
  const bool fills_vectors = ((*kernel.vector_axis)[0] % kMostLanes).as_int() == 0;
  return fills_vectors || spare_lanes_are_padding(kernel, storage, kMostLanes) ? kMostLanes : 4;
}

Counter counter_over(const Kernel& kernel, ir::Indices axes, int lanes) {
  if (!is_vector_axis_among(kernel, axes)) return Counter(std::move(axes));
  std::ranges::stable_partition(axes, [&](const Expr& axis) { return axis != kernel.vector_axis; });
  return Counter(std::move(axes), lanes, lanes);
}

/// The last outer axis along which a small window slides, other than the vector axis.
std::optional<Expr> sliding_axis_of(const Kernel& kernel) {
  constexpr int64_t kLargestWindow = 49;
  if (kernel.stages.size() != 1 ||
      expr::product(passes::extents_of(kernel.inner)).bounds().high > kLargestWindow ||
      !is_vector_axis_among(kernel, kernel.outer)) {
    return std::nullopt;
  }
  for (const Expr& axis : std::views::reverse(kernel.outer)) {
    if (axis == kernel.vector_axis || axis[0].bounds().high <= kWindowsAtOnce) continue;
    for (const Expr& load : expr::loads_in(kernel.stages.front().body)) {
      const auto slides = [&](const Expr& index) {
        return (index.axes() & axis.axes()) != 0 && (index.axes() & passes::axes_in(kernel.inner)) != 0;
      };
      if (std::ranges::any_of(load.operands(), slides)) return axis;
    }
  }
  return std::nullopt;
}

struct Schedule {
  int team = 1;
  /// If set, an item is `kWindowsAtOnce` neighbours along this axis.
  std::optional<Expr> sliding_axis{};

  /// What counts the items along it.
  [[nodiscard]] Expr coarse_axis() const {
    return expr::axis(expr::kMostAxes - 1, expr::ceil_div(sliding_axis.value()[0], kWindowsAtOnce));
  }
  [[nodiscard]] ir::Indices item_axes(ir::Indices outer) const {
    if (sliding_axis) std::ranges::replace(outer, *sliding_axis, coarse_axis());
    return outer;
  }
};

class LoopWriter {
 public:
  LoopWriter(const Kernel& kernel, const passes::StorageMap& storage, const Target& target,
             const Schedule& schedule)
      : kernel_(kernel),
        interface_(kernel.output, storage, target),
        schedule_(schedule),
        items_(counter_over(kernel, schedule.item_axes(kernel.outer), lanes_of(kernel, storage))),
        steps_(counter_over(kernel, kernel.inner, lanes_of(kernel, storage))),
        item_(expr::axis(0, items_.vectors())),
        step_(expr::axis(1, steps_.vectors())),
        team_(schedule.team),
        windows_(schedule.sliding_axis ? kWindowsAtOnce : 1),
        subgroup_(team_ > 1 && target.has_shuffles ? target.subgroup_size : 1) {
    for (const auto& [axis, name] : {std::pair(item_, "item"), std::pair(step_, "step")}) {
      if (axis.op() == expr::Op::axis) names_.emplace(axis, name);
    }
  }

  Shader write() {
    write_start();
    for (const Stage& stage : kernel_.stages) write_stage(stage);
    if (kernel_.accumulates) {
      write_accumulation(*kernel_.accumulates);
    } else {
      write_store();
    }
    Shader shader = interface_.finish(
        kInvocations, subgroup_ > 1 ? "#extension GL_KHR_shader_subgroup_shuffle : require\n" : "",
        shared_ + "void main() {\n" + code_ + "}\n");
    shader.subgroup_size = subgroup_ > 1 ? subgroup_ : 0;
    shader.groups = expr::ceil_div(items_.vectors(), kInvocations / team_);
    shader.summary = {
        "loops",
        {expr::product(passes::extents_of(kernel_.outer)), expr::product(passes::extents_of(kernel_.inner))},
        windows_ > 1 ? text("{} windows at once", windows_) : text("in teams of {}", team_)};
    return shader;
  }

 private:
  /// Neighbouring invocations go along the vector axis, so that their accesses coalesce.
  [[nodiscard]] bool members_are_neighbours() const { return items_.lanes() == 1; }

  [[nodiscard]] bool has_barriers() const {
    return team_ > 1 && (members_are_neighbours() ? team_ : kInvocations) > subgroup_;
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
    if (const auto& axis = schedule_.sliding_axis) {
      const Expr index = (point.at(schedule_.coarse_axis()) * windows_) + window;
      point.emplace(*axis, index);
      window_is_valid = expr::less(index, (*axis)[0]);
    }
    const int total = (window * items_.lanes()) + (lane % items_.lanes());
    for (const Stage& stage : kernel_.stages) point.emplace(stage.result, total_of(stage, total));
    return {at_point(std::move(point)), total, window_is_valid, item_is_valid, step_is_valid};
  }

  void write_start() {
    const int per_group = kInvocations / team_;
    Block block = new_block();
    block.statement(
        subgroup_ > 1
            ? text("int invocation = int(gl_SubgroupID) * {} + int(gl_SubgroupInvocationID);", subgroup_)
            : "int invocation = int(gl_LocalInvocationIndex);");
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
    int stride = members_are_neighbours() ? 1 : kInvocations / team_;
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
    const std::string declaration =
        text("shared {0} parts_{0}[{1}][{2}];\n", type, totals.size(), kInvocations);
    if (shared_.find(declaration) == std::string::npos) {
      shared_ += declaration;
    } else {
      code_ += "  barrier();\n";
    }
    const int few = std::min(parts, 4);
    const std::string mine = text("(invocation & {})", stride * (parts - 1));
    std::string publish;
    std::string halve;
    std::string collect;
    for (size_t i = 0; i < totals.size(); ++i) {
      const std::string array = text("parts_{}[{}]", type, i);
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

  void write_store() {
    const bool stores_rows = codegen::stores_rows(kernel_);
    const int lane_count = std::max(items_.lanes(), stores_rows ? steps_.lanes() : 1);
    Block block = new_block();
    for (int window = 0; window < windows_; ++window) {
      std::vector<Lane> lanes;
      for (int lane = 0; lane < lane_count; ++lane) {
        Element element = element_at(window, lane);
        if (lane == 0 && !expr::proven(element.window_is_valid))
          block.statement(text("if (!{}) return;", block.value(element.window_is_valid)));
        lanes.push_back(
            {element.rewrite(kernel_.output_index), element.rewrite(kernel_.value),
             stores_rows ? element.item_is_valid && element.step_is_valid : element.item_is_valid});
      }
      block.store(kernel_.output, lanes, spare_lanes_are_padding(kernel_, interface_.storage(), lane_count));
    }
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
    const std::string held = text("{}(held)", is_real ? "uintBitsToFloat" : glsl_type(update.type()));
    block.statement(interface_.write(kernel_.output, 1, block.value(position), [&](const std::string& word) {
      if (reducer == ir::Reducer::sum && !is_real) return text("atomicAdd({}, uint({}));", word, value);
      return text(kCompareAndSwap, word, is_real ? "floatBitsToUint" : "uint",
                  glsl_operation(combined, {held, value}));
    }));
    code_ += block.code();
  }

  const Kernel& kernel_;
  Interface interface_;
  Schedule schedule_;
  Counter items_;
  Counter steps_;
  Expr item_;
  Expr step_;
  int team_;
  int windows_;
  /// The invocations that shuffles reach.
  int subgroup_;
  std::unordered_map<Expr, std::string> names_;
  std::string shared_;
  std::string code_;
};

struct Choice {
  Expr is_best;
  Schedule schedule;
};

/// A team pays where a loop is long, or where there are too few items to fill the device.
std::vector<Choice> schedules_for(const Kernel& kernel, int lanes, const Target& target) {
  const Expr always = expr::boolean(true);
  const Expr steps = counter_over(kernel, kernel.inner, lanes).vectors();
  const Expr items = counter_over(kernel, kernel.outer, lanes).vectors();
  const Expr fills_device = expr::less_equal(target.cores * kInvocations, items);
  if (steps.bounds().high <= 4) return {{always, {1}}};
  if (is_vector_axis_among(kernel, kernel.inner)) {
    int small = static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(steps.bounds().high, 32)));
    if (steps.as_int() < 128 && (steps % 32).as_int() == 16)
      small = 16;  // No member is then idle in the last turn.
    const Expr small_teams_fill = expr::less_equal(target.cores * kInvocations * 4, items * small);
    return {{expr::less_equal(steps, 128) || small_teams_fill, {small}}, {always, {kInvocations}}};
  }
  // These two stream a matrix, so a group's items must stay wide enough to use whole memory transactions.
  const bool weighs_values = kernel.stages.size() > 1 && !stores_rows(kernel);
  if (as_matrix_product(kernel) || weighs_values) {
    const Expr small_teams_fill = expr::less_equal(target.cores * kInvocations * 4, items * 16);
    return {{expr::less_equal(steps, 64) || small_teams_fill, {16}}, {always, {kInvocations / 2}}};
  }
  const std::optional<Expr> sliding_axis = sliding_axis_of(kernel);
  return {{sliding_axis ? expr::less_equal(target.cores * kInvocations * kWindowsAtOnce * 2, items) : !always,
           {1, sliding_axis}},
          {expr::less_equal(steps, kShortLoop) || (fills_device && expr::less_equal(steps, 128)), {1}},
          {expr::less_equal(steps, 1024), {16}},
          {always, {kInvocations}}};
}

}  // namespace

std::vector<Variant> generate_loops(const Kernel& kernel, const passes::StorageMap& storage,
                                    const Target& target) {
  std::vector<Variant> variants;
  for (const auto& [is_best, schedule] : schedules_for(kernel, lanes_of(kernel, storage), target)) {
    if (is_best.as_int() == 0) continue;
    variants.push_back({is_best, LoopWriter(kernel, storage, target, schedule).write()});
    if (expr::proven(is_best)) break;
  }
  return variants;
}

}  // namespace pumice::codegen
