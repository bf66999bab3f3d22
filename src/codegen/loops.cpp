#include "codegen/loops.hpp"

#include <algorithm>
#include <bit>

#include "codegen/lanes.hpp"
#include "codegen/spelling.hpp"
#include "support/format.hpp"

namespace pumice::codegen {
namespace {

using passes::Kernel;
using passes::Stage;

constexpr int kLanes = 4;
constexpr int kInvocations = 128;
/// The most steps that one invocation takes alone when there are items enough to fill the device.
constexpr int64_t kShortLoop = 32;

constexpr const char* kCompareAndSwap = R"(for (uint held = {0};;) {{
    uint wanted = {1}({2});
    uint found = wanted == held ? held : atomicCompSwap({0}, held, wanted);
    if (found == held) break;
    held = found;
  }})";

bool is_vector_axis_among(const Kernel& kernel, const ir::Indices& axes) {
  return kernel.vector_axis && std::ranges::count(axes, *kernel.vector_axis) > 0;
}

Counter counter_over(const Kernel& kernel, ir::Indices axes) {
  if (!is_vector_axis_among(kernel, axes)) return Counter(std::move(axes));
  std::ranges::stable_partition(axes, [&](const Expr& axis) { return axis != kernel.vector_axis; });
  return Counter(std::move(axes), kLanes, kLanes);
}

class LoopWriter {
 public:
  LoopWriter(const Kernel& kernel, const passes::StorageMap& storage, const Target& target, int team)
      : kernel_(kernel),
        interface_(kernel.output, storage, target),
        items_(counter_over(kernel, kernel.outer)),
        steps_(counter_over(kernel, kernel.inner)),
        item_(expr::axis(0, items_.vectors())),
        step_(expr::axis(1, steps_.vectors())),
        team_(team) {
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
    Shader shader = interface_.finish(kInvocations, "", shared_ + "void main() {\n" + code_ + "}\n");
    shader.groups = expr::ceil_div(items_.vectors(), kInvocations / team_);
    shader.work = items_.elements() * (steps_.elements() + 1) * (kernel_.stages.size() + 8);
    shader.summary = text("{} items by {} steps, team of {}", items_.elements(), steps_.elements(), team_);
    return shader;
  }

 private:
  /// Neighbouring invocations go along the vector axis, so that their accesses coalesce.
  [[nodiscard]] bool members_are_neighbours() const { return items_.lanes() == 1; }

  [[nodiscard]] Block new_block() { return {interface_, names_}; }

  /// Where a stage's result is kept: once for each lane if the lanes are different items.
  [[nodiscard]] Expr total_of(const Stage& stage, int lane) const {
    const int64_t number = (stage.result.payload().integer * kLanes) + (lane % items_.lanes());
    return expr::variable(static_cast<int>(number), stage.result.type());
  }

  struct Point {
    expr::Rewriter rewrite;
    Expr item_is_valid;
    Expr step_is_valid;
  };

  [[nodiscard]] Point point_of(int lane) const {
    std::unordered_map<Expr, Expr> point;
    const Expr item_is_valid = items_.place(item_, lane % items_.lanes(), point);
    const Expr step_is_valid = steps_.place(step_, lane % steps_.lanes(), point);
    for (const Stage& stage : kernel_.stages) point.emplace(stage.result, total_of(stage, lane));
    return {at_point(std::move(point)), item_is_valid, step_is_valid};
  }

  void write_start() {
    const int per_group = kInvocations / team_;
    Block block = new_block();
    block.statement("int invocation = int(gl_LocalInvocationIndex);");
    const std::string low = text("invocation & {}", (members_are_neighbours() ? team_ : per_group) - 1);
    const std::string high =
        text("invocation >> {}", std::countr_zero<unsigned>(members_are_neighbours() ? team_ : per_group));
    block.statement(text("int member = {};", members_are_neighbours() ? low : high));
    block.statement(
        text("int item = group_number() * {} + ({});", per_group, members_are_neighbours() ? high : low));
    const std::string count = block.value(items_.vectors());
    // Invocations beyond the end repeat the last item, since they must reach the barriers.
    block.statement(text("bool is_spare = item >= {};", count));
    block.statement(team_ == 1 ? "if (is_spare) return;" : text("item = min(item, {} - 1);", count));
    code_ += block.code();
  }

  void write_loop(const Block& body) {
    Block bounds = new_block();
    const bool unrolls = team_ == 1 && steps_.vectors().as_int().value_or(INT64_MAX) <= kShortLoop / 2;
    bounds.statement(text("{}for (int step = {}; step < {}; step += {}) {{", unrolls ? "[[unroll]] " : "",
                          team_ == 1 ? "0" : "member", bounds.value(steps_.vectors()), team_));
    code_ += bounds.code() + body.code() + "  }\n";
  }

  void write_stage(const Stage& stage) {
    const Expr identity = ir::identity_of(stage.reducer, stage.result.type());
    for (int lane = 0; lane < items_.lanes(); ++lane) {
      const std::string name = interface_.fresh_name();
      names_.emplace(total_of(stage, lane), name);
      code_ += text("  {} {} = {};\n", glsl_type(identity.type()), name, glsl_literal(identity));
    }
    std::unordered_map<Expr, Expr> totals;
    for (int lane = 0; lane < std::max(items_.lanes(), steps_.lanes()); ++lane) {
      Point point = point_of(lane);
      Expr& total = totals.try_emplace(total_of(stage, lane), total_of(stage, lane)).first->second;
      const Expr element = expr::select(point.step_is_valid, point.rewrite(stage.body), identity);
      total = expr::apply(ir::operation_of(stage.reducer), {total, element});
    }
    Block body = new_block();
    for (int lane = 0; lane < items_.lanes(); ++lane) {
      const Expr total = total_of(stage, lane);
      body.statement(text("{} = {};", names_.at(total), body.value(totals.at(total))));
    }
    write_loop(body);
    if (team_ > 1) write_combine(stage);
  }

  /// Halves the team until its first member has the total, which all then read. Stages of one type share
  /// an array, so shared memory does not grow with their number.
  void write_combine(const Stage& stage) {
    const std::string type = glsl_type(stage.result.type());
    const std::string declaration =
        text("shared {0} parts_{0}[{1}][{2}];\n", type, items_.lanes(), kInvocations);
    if (shared_.find(declaration) == std::string::npos) {
      shared_ += declaration;
    } else {
      code_ += "  barrier();\n";
    }
    const int stride = members_are_neighbours() ? 1 : kInvocations / team_;
    const Expr combined =
        expr::apply(ir::operation_of(stage.reducer), {stage.result, expr::variable(-1, stage.result.type())});
    std::string publish;
    std::string halve;
    std::string collect;
    for (int lane = 0; lane < items_.lanes(); ++lane) {
      const std::string& total = names_.at(total_of(stage, lane));
      const std::string parts = text("parts_{}[{}]", type, lane);
      publish += text("  {}[invocation] = {};\n", parts, total);
      halve += text(" {}[invocation] = {} = {};", parts, total,
                    glsl_operation(combined, {total, text("{}[invocation + rest * {}]", parts, stride)}));
      collect += text("  {} = {}[invocation - member * {}];\n", total, parts, stride);
    }
    code_ += text(
        "{}  [[unroll]] for (int rest = {}; rest > 0; rest >>= 1) {{\n    barrier();\n"
        "    if (member < rest) {{{} }}\n  }}\n  barrier();\n{}",
        publish, team_ / 2, halve, collect);
  }

  void write_store() {
    const bool stores_rows = (passes::axes_in(kernel_.output_index) & passes::axes_in(kernel_.inner)) != 0;
    const int lane_count = std::max(items_.lanes(), stores_rows ? steps_.lanes() : 1);
    std::vector<Lane> lanes;
    for (int lane = 0; lane < lane_count; ++lane) {
      Point point = point_of(lane);
      lanes.push_back({point.rewrite(kernel_.output_index), point.rewrite(kernel_.value),
                       stores_rows ? point.item_is_valid && point.step_is_valid : point.item_is_valid});
    }
    Block block = new_block();
    block.store(kernel_.output, lanes, spare_lanes_are_padding(kernel_, interface_.storage(), lane_count));
    if (team_ > 1) code_ += text("  if (is_spare{}) return;\n", stores_rows ? "" : " || member != 0");
    if (stores_rows) {
      write_loop(block);
    } else {
      code_ += block.code();
    }
  }

  /// Only a sum of integers has an atomic operation that every device offers on a word.
  void write_accumulation(ir::Reducer reducer) {
    Point point = point_of(0);
    const Expr position = point.rewrite(kernel_.output_index.front());
    const Expr update = point.rewrite(kernel_.value);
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
  Counter items_;
  Counter steps_;
  Expr item_;
  Expr step_;
  int team_;
  std::unordered_map<Expr, std::string> names_;
  std::string shared_;
  std::string code_;
};

struct TeamChoice {
  Expr is_best;
  int team;
};

/// A team pays where a loop is long, or where there are too few items to fill the device.
std::vector<TeamChoice> teams_for(const Kernel& kernel, const Target& target) {
  const Expr always = expr::boolean(true);
  const Expr steps = counter_over(kernel, kernel.inner).vectors();
  const Expr items = counter_over(kernel, kernel.outer).vectors();
  const Expr fills_device = expr::less_equal(target.cores * kInvocations, items);
  if (steps.bounds().high <= 4) return {{always, 1}};
  if (is_vector_axis_among(kernel, kernel.inner)) {
    const int small = static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(steps.bounds().high, 32)));
    return {{expr::less_equal(steps, 64) || fills_device, small}, {always, kInvocations}};
  }
  return {{expr::less_equal(steps, kShortLoop) || (fills_device && expr::less_equal(steps, 1024)), 1},
          {expr::less_equal(steps, 1024), 16},
          {always, kInvocations}};
}

}  // namespace

std::vector<Variant> generate_loops(const Kernel& kernel, const passes::StorageMap& storage,
                                    const Target& target) {
  std::vector<Variant> variants;
  for (const auto& [is_best, team] : teams_for(kernel, target)) {
    if (is_best.as_int() == 0) continue;
    variants.push_back({is_best, LoopWriter(kernel, storage, target, team).write()});
    if (expr::proven(is_best)) break;
  }
  return variants;
}

}  // namespace pumice::codegen
