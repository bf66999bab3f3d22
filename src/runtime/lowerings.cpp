#include "runtime/lowerings.hpp"

#include <algorithm>

#include "support/fail.hpp"

namespace pumice::runtime {
namespace {

constexpr size_t kMostForms = 16;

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

BoundLowering Lowerings::find_or_make(const onnx::Scope& scope, size_t start,
                                      const std::set<std::string>& kept) {
  const Key key{&scope.graph(), start, scope.read_backs.size()};
  if (auto found = find(key, scope, kept)) return std::move(*found);
  const std::scoped_lock making(make_mutex_);
  if (auto found = find(key, scope, kept)) return std::move(*found);

  onnx::Segment segment = lower(key, scope);
  auto symbol_values = onnx::bind(std::as_const(segment), scope);
  ensure(symbol_values.has_value(), "a segment is valid for the values that it was lowered for");
  return {load(key, std::move(segment), kept), std::move(symbol_values).value()};
}

void Lowerings::prepare(const onnx::Scope& scope) {
  const Key key{&scope.graph(), 0, 0};
  const std::scoped_lock making(make_mutex_);
  onnx::Segment segment = lower(key, scope);
  // A run may be able to take from its feeds what this would read back, or leave to the host.
  const auto& nodes = scope.graph().nodes;
  const bool is_final = segment.end == nodes.size() || !definitions_.operator_of(nodes[segment.end]).lower;
  if (is_final) load(key, std::move(segment), {});
}

std::optional<BoundLowering> Lowerings::find(const Key& key, const onnx::Scope& scope,
                                             const std::set<std::string>& kept) {
  const std::scoped_lock listing(list_mutex_);
  Forms& forms = forms_[key];
  for (auto entry = forms.begin(); entry != forms.end(); ++entry) {
    if (entry->lowering->appends != entry->lowering->appends_for(kept)) continue;
    auto symbol_values = onnx::bind(entry->lowering->segment, scope);
    if (!symbol_values || (symbol_values != entry->last_fit && !entry->lowering->holds_for(*symbol_values)))
      continue;
    entry->last_fit = symbol_values;
    forms.splice(forms.begin(), forms, entry);
    return BoundLowering{entry->lowering, std::move(*symbol_values)};
  }
  return std::nullopt;
}

/// Only the holder of `make_mutex_` drops a form, so the earlier ones stay alive.
onnx::Segment Lowerings::lower(const Key& key, const onnx::Scope& scope) {
  std::vector<const onnx::Segment*> earlier;
  {
    const std::scoped_lock listing(list_mutex_);
    for (const auto& form : forms_[key]) earlier.push_back(&form.lowering->segment);
  }
  return onnx::lower(
      definitions_, scope, std::get<1>(key),
      {.device_has_float64 = runner_ == nullptr || runner_->target().has_float64, .earlier = earlier});
}

void Lowerings::compile(Lowering& lowering, const std::set<std::string>& kept) {
  ir::Graph& graph = lowering.segment.graph;
  lowering.continuations = passes::find_continuations(graph);
  lowering.appends = lowering.appends_for(kept);
  if (lowering.appends.empty()) {
    lowering.loaded = runner_->load(graph);
    return;
  }
  const ir::Graph appending = passes::with_appends(graph, lowering.appends);
  graph.guards = appending.guards;
  lowering.growth = {graph, appending, lowering.appends};
  lowering.loaded = runner_->load(appending);
}

std::shared_ptr<const Lowering> Lowerings::load(const Key& key, onnx::Segment segment,
                                                const std::set<std::string>& kept) {
  auto lowering = std::make_shared<Lowering>(std::move(segment));
  const ir::Graph& graph = lowering->segment.graph;
  if (lowering->segment.place != onnx::Segment::Place::host) ++count_;
  if (runner_ != nullptr && lowering->segment.place == onnx::Segment::Place::device &&
      !results_of(graph).empty()) {
    compile(*lowering, kept);
  }
  const std::scoped_lock listing(list_mutex_);
  Forms& forms = forms_[key];
  if (forms.size() == kMostForms) forms.pop_back();
  forms.push_front({lowering});
  return lowering;
}

}  // namespace pumice::runtime
