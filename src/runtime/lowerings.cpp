#include "runtime/lowerings.hpp"

#include <algorithm>

#include "passes/verify.hpp"
#include "support/fail.hpp"
#include "support/rounding.hpp"

namespace pumice::runtime {
namespace {

constexpr size_t kMostForms = 16;

/// The name under which a compiled file lists a segment's example values. Segments of different subgraphs may
/// get the same name, which costs at most one wasted lowering.
std::string place_of(const onnx::Scope& scope, size_t start) {
  return text("{} {} {}", start, scope.read_backs.size(), label(scope.graph().nodes[start]));
}

/// Rounding gives the same values, and so the same recording, to all that ask for one capacity.
void add_reservation(std::vector<int64_t>& symbol_values, const Lowering& lowering, const Appendable& kept) {
  if (!lowering.appends.empty())
    symbol_values.push_back(rounded_up(kept.reserved_slices, lowering.caches.capacity_unit));
}

}  // namespace

bool Lowering::holds_for(std::span<const int64_t> symbol_values) const {
  return segment.graph.guards.hold_for(symbol_values) &&
         (!loaded || loaded->program.size_guards.hold_for(symbol_values));
}

std::vector<passes::Continuation> Lowering::appends_for(const std::set<std::string>& kept) const {
  std::vector<passes::Continuation> chosen;
  for (const passes::Continuation& each : continuations) {
    const bool is_kept = each.output < segment.outputs.size() && kept.contains(segment.outputs[each.output]);
    if (is_kept && std::ranges::count(chosen, each.input, &passes::Continuation::input) == 0)
      chosen.push_back(each);
  }
  return chosen;
}

BoundLowering Lowerings::find_or_make(const onnx::Scope& scope, size_t node, const Appendable& kept,
                                      const IsCancelled& is_cancelled) {
  const SegmentStart start{&scope.graph(), node, scope.read_backs.size()};
  if (auto found = find(start, scope, kept)) return std::move(*found);
  const std::scoped_lock making(make_mutex_);
  if (auto found = find(start, scope, kept)) return std::move(*found);

  std::optional<Lowering> precompiled = lower_as_precompiled(start, scope, kept.outputs);
  return load(precompiled ? std::move(*precompiled) : lower(start, scope), scope, kept, is_cancelled);
}

void Lowerings::prepare(const onnx::Scope& scope, const IsCancelled& is_cancelled) {
  const std::scoped_lock making(make_mutex_);
  Lowering lowering = lower({.graph = &scope.graph()}, scope);
  // Without data, the segment may have ended early, at a node that a real run can lower from its feeds. Such
  // a segment is not worth compiling.
  const auto& nodes = scope.graph().nodes;
  const size_t end = lowering.segment.end;
  const bool is_final = end == nodes.size() || !definitions_.operator_of(nodes[end]).lower;
  if (is_final) load(std::move(lowering), scope, {}, is_cancelled);
}

void Lowerings::widen(const Lowering& lowering, std::span<const size_t> overflows, Widening least) {
  ++overflow_count_;
  const std::scoped_lock listing(list_mutex_);
  forms_[lowering.start].remove_if([&](const Form& form) { return form.lowering.get() == &lowering; });
  Widened& widened = widened_[lowering.start];
  if (lowering.widenings < widened.count) return;  // Another run has widened this segment meanwhile.

  const bool was_whole = widened.reach == Widening::whole_segment;
  if (!was_whole) widened.reach = std::max(static_cast<Widening>(static_cast<int>(widened.reach) + 1), least);
  const size_t known = float32_nodes_.size();
  float32_nodes_.merge(
      nodes_to_widen(widened.reach, lowering.segment.graph, lowering.loaded->program, overflows));
  ensure(!was_whole || float32_nodes_.size() > known, "a segment whose nodes are all wide cannot overflow");
  ++widened.count;
}

void Lowerings::expect_padding(const Lowering& lowering) {
  expects_padding_ = true;
  const std::scoped_lock listing(list_mutex_);
  forms_[lowering.start].remove_if([&](const Form& form) { return form.lowering.get() == &lowering; });
}

std::optional<BoundLowering> Lowerings::find(const SegmentStart& start, const onnx::Scope& scope,
                                             const Appendable& kept) {
  const std::scoped_lock listing(list_mutex_);
  Forms& forms = forms_[start];
  for (auto entry = forms.begin(); entry != forms.end(); ++entry) {
    if (entry->lowering->appends != entry->lowering->appends_for(kept.outputs)) continue;
    auto symbol_values = onnx::bind(entry->lowering->segment, scope);
    if (!symbol_values) continue;
    add_reservation(*symbol_values, *entry->lowering, kept);
    if (symbol_values != entry->last_fit && !entry->lowering->holds_for(*symbol_values)) continue;
    entry->last_fit = symbol_values;
    forms.splice(forms.begin(), forms, entry);
    return BoundLowering{entry->lowering, std::move(*symbol_values)};
  }
  return std::nullopt;
}

Lowering Lowerings::lower(const SegmentStart& start, const onnx::Scope& scope,
                          std::span<const int64_t> examples) {
  std::unique_lock listing(list_mutex_);
  const Forms earlier_forms = forms_[start];
  const int widenings = widened_[start].count;
  onnx::LowerOptions options{.examples = examples, .float32_nodes = float32_nodes_};
  listing.unlock();

  std::vector<const onnx::Segment*> earlier;
  for (const Form& form : earlier_forms) earlier.push_back(&form.lowering->segment);
  options.earlier = earlier;
  options.device_has_float64 =
      discovery_ ? discovery_->has_float64 : runner_ == nullptr || runner_->facts().features.float64;
  return {onnx::lower(definitions_, scope, start.node, options), start, widenings};
}

// A program is found by the digest of its graph, in which each symbol has an example value.
std::optional<Lowering> Lowerings::lower_as_precompiled(const SegmentStart& start, const onnx::Scope& scope,
                                                        const std::set<std::string>& kept) {
  if (runner_ == nullptr) return std::nullopt;
  for (const std::vector<int64_t>& examples :
       runner_->precompiled().examples_at(place_of(scope, start.node))) {
    Lowering trial;
    try {
      trial = lower(start, scope, examples);
    } catch (const Error&) {
      continue;  // These examples are for inputs of other types or ranks.
    }
    const ir::Graph& graph = trial.segment.graph;
    trial.continuations = passes::find_continuations(graph);
    const auto values = onnx::bind(std::as_const(trial.segment), scope);
    if (!values || !trial.holds_for(*values) || !trial.appends_for(kept).empty()) continue;
    const std::optional<plan::Program> program = runner_->precompiled_program(graph);
    if (program && program->size_guards.hold_for(*values)) return trial;
  }
  return std::nullopt;
}

void Lowerings::compile(Lowering& lowering, std::vector<int64_t>& symbol_values, const Appendable& kept,
                        const IsCancelled& is_cancelled) {
  ir::Graph& graph = lowering.segment.graph;
  passes::finish_pass("lower", graph, runner_->compile_options());
  lowering.continuations = passes::find_continuations(graph);
  lowering.appends = lowering.appends_for(kept.outputs);
  if (lowering.appends.empty()) {
    lowering.loaded = runner_->load(graph, is_cancelled);
    return;
  }
  const ir::Expr reserved = expr::symbol(static_cast<int>(symbol_values.size()), kept.reserved_slices);
  auto [appending, plan] = passes::with_appends(graph, lowering.appends, reserved, expects_padding_);
  passes::finish_pass("append", appending, runner_->compile_options());
  graph.guards = appending.guards;
  lowering.growth = std::make_shared<CacheGrowth>(graph, lowering.appends, plan.capacity_unit);
  lowering.caches = std::move(plan);
  add_reservation(symbol_values, lowering, kept);
  lowering.loaded = runner_->load(appending, is_cancelled);
}

BoundLowering Lowerings::load(Lowering made, const onnx::Scope& scope, const Appendable& kept,
                              const IsCancelled& is_cancelled) {
  auto lowering = std::make_shared<Lowering>(std::move(made));
  const onnx::Segment& lowered = lowering->segment;
  auto symbol_values = onnx::bind(lowered, scope);
  ensure(symbol_values.has_value(), "a segment is valid for the values that it was lowered for");
  if (lowered.place != onnx::Segment::Place::host) ++count_;
  if (lowered.place == onnx::Segment::Place::device && !results_of(lowered.graph).empty()) {
    if (discovery_) {
      discovery_->on_segment({lowered, place_of(scope, lowering->start.node), symbol_values.value(),
                              scope.is_main() && lowered.end == scope.graph().nodes.size()});
    }
    if (runner_ != nullptr) compile(*lowering, symbol_values.value(), kept, is_cancelled);
  }
  const std::scoped_lock listing(list_mutex_);
  Forms& forms = forms_[lowering->start];
  if (forms.size() == kMostForms) forms.pop_back();
  forms.push_front({lowering});
  return {lowering, std::move(symbol_values).value()};
}

}  // namespace pumice::runtime
