#include "onnx/node_lowering.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_set>
#include <utility>

#include "eval/evaluate.hpp"
#include "ir/builder.hpp"
#include "onnx/allowance.hpp"
#include "support/element_type.hpp"

namespace pumice::onnx {
namespace {

using ir::Expr;
using ir::Tensor;
using Place = Segment::Place;

/// Refuses a tensor with too many axes or elements. A size that a model computes saturates at INT32_MAX, so a
/// size of INT32_MAX may really be larger, and is refused too.
void require_addressable(const Tensor& tensor) {
  require_modest_rank(tensor.rank());
  const std::vector<int64_t> shape = example_shape(tensor.shape());
  if (std::ranges::any_of(shape, [](int64_t size) { return size >= INT32_MAX; })) {
    fail<UnsupportedError>("its result has an axis of {} elements or more", INT32_MAX);
  }
  element_count(shape);
}

/// A node's outputs and intermediate tensors.
std::vector<Tensor> tensors_made(const OptionalTensors& inputs, const OptionalTensors& outputs) {
  std::unordered_set<Tensor> seen;
  for (const auto& input : inputs) {
    if (input) seen.insert(*input);
  }
  std::vector<Tensor> pending;
  for (const auto& output : outputs) {
    if (output) pending.push_back(*output);
  }
  std::vector<Tensor> made;
  while (!pending.empty()) {
    const Tensor tensor = pending.back();
    pending.pop_back();
    if (!seen.insert(tensor).second) continue;
    made.push_back(tensor);
    std::ranges::copy(tensor.operands(), std::back_inserter(pending));
  }
  return made;
}

bool uses_float64(const OptionalTensors& inputs, const OptionalTensors& outputs) {
  const auto is_float64 = [](const std::optional<Tensor>& tensor) {
    return tensor && tensor->type() == ElementType::float64;
  };
  return std::ranges::any_of(inputs, is_float64) ||
         std::ranges::any_of(tensors_made(inputs, outputs), is_float64);
}

/// Whether a tensor in a loop's body has the same sizes in every iteration.
bool has_steady_sizes(const Tensor& tensor) { return !ir::uses_step(ir::index_ranges(tensor)); }

bool are_constant(const OptionalTensors& tensors) {
  return std::ranges::all_of(tensors, [](const auto& tensor) { return !tensor || tensor->is_constant(); });
}

void keep_guards(NodeContext& context, ir::Graph& graph) {
  for (const Expr& condition : context.guards().conditions()) graph.guards.decide(condition);
}

/// Adds the node's run-time data checks to the graph, except those that the graph already has. A model's
/// layers often check the same positions or lengths, and only the first of those checks would be reported.
void keep_checks(const NodeContext& context, ir::Graph& graph) {
  std::vector<ir::DataCheck>& checks = graph.checks;
  for (const ir::DataCheck& check : context.checks()) {
    if (std::ranges::count(checks, check.failed, &ir::DataCheck::failed) == 0) checks.push_back(check);
  }
}

/// Marks a node's outputs and intermediate tensors as not to be narrowed to float16. The walk stops at
/// tensors that have an origin: those are the results of other nodes, while this node's tensors have no
/// origin yet.
void keep_wide(const OptionalTensors& outputs, ir::Graph& graph) {
  std::unordered_set<Tensor> seen;
  const std::function<void(const Tensor&)> visit = [&](const Tensor& tensor) {
    if (!tensor.origin().empty() || !seen.insert(tensor).second) return;
    graph.kept_float32.push_back(tensor);
    std::ranges::for_each(tensor.operands(), visit);
  };
  for (const auto& output : outputs) {
    if (output) visit(output->with_origin(""));
  }
}

/// What makes a random seed differ between the iterations of a lowered loop. The factor is large and odd, so
/// that the sum does not meet the seed of another node, or of an iteration that the host counts.
Expr step_offset(bool is_in_loop) {
  constexpr uint32_t kFactor = 0x9e3779b1;
  return expr::cast(ElementType::uint32, is_in_loop ? expr::symbol(ir::kStep, 0) : 0) * kFactor;
}

}  // namespace

NodeLowering::NodeLowering(const Definitions& definitions, const Scope& scope, const LowerOptions& options,
                           Segment& segment)
    : definitions_(definitions),
      scope_(scope),
      options_(options),
      graph_(segment.graph),
      inputs_(definitions.model, scope, options.earlier, options.examples, segment) {}

LoweredNode NodeLowering::lower(const Node& node, bool is_first) {
  is_first_ = is_first;
  requests_ = 0;
  return lower_node(node);
}

LoweredNode NodeLowering::lower_node(const Node& node) {
  const Operator& entry = definitions_.operator_of(node);
  if (!entry.lower) throw NeedsHost();
  const OptionalTensors inputs = inputs_of(node);
  NodeContext context(definitions_.view_of(node), inputs, *this);
  const size_t reads_before = data_reads_;
  try {
    std::vector<ValueType> types;
    for (const auto& input : inputs) types.push_back(input ? ValueType{input->type()} : ValueType{});
    // Match the signature again, because the check of the whole model cannot tell every type before a run.
    require_match(entry.signature, node, types);
    entry.lower(context);
    keep_guards(context, collecting());
    keep_checks(context, collecting());
    std::ranges::copy(context.weights_for_int8(), std::back_inserter(collecting().weights_for_int8));
    if (loop_body_ && node.subgraphs().empty()) {
      OptionalTensors results = context.outputs();
      for (const ir::DataCheck& check : context.checks()) results.emplace_back(check.failed);
      if (!std::ranges::all_of(tensors_made(inputs, results), has_steady_sizes)) throw NeedsHost();
    }
    if (definitions_.kept_float32.contains(&node) || options_.float32_nodes.contains(label(node)))
      keep_wide(context.outputs(), collecting());
    return finish_node(node, inputs, context.outputs());
  } catch (const Error&) {
    rethrow_at(context.describe(), !context.guards().conditions().empty() || data_reads_ > reads_before);
  } catch (const std::exception&) {
    keep_guards(context, collecting());
    throw;
  }
}

LoweredNode NodeLowering::finish_node(const Node& node, const OptionalTensors& inputs,
                                      OptionalTensors outputs) const {
  const Place place = place_for(inputs, outputs);
  const bool is_constant = are_constant(outputs);
  for (size_t position = 0; position < outputs.size(); ++position) {
    std::optional<Tensor>& output = outputs[position];
    if (node.outputs[position].empty()) continue;
    if (!output) fail<InternalError>("the operator left its output {} undefined", position);
    require_addressable(*output);
    if (std::ranges::find(inputs, output) != inputs.end()) continue;
    if (is_constant && place == Place::evaluator) output = eval::folded(*output);
    output = output->with_origin(label(node));
  }
  return {std::move(outputs), is_constant ? std::nullopt : std::optional(place)};
}

Place NodeLowering::place_for(const OptionalTensors& inputs, const OptionalTensors& outputs) const {
  return !options_.device_has_float64 && uses_float64(inputs, outputs) ? Place::evaluator : Place::device;
}

Place NodeLowering::place_for(const Node& node, const NeedsData& need) {
  return place_for(inputs_of(node), {need.tensors.begin(), need.tensors.end()});
}

OptionalTensors NodeLowering::inputs_of(const Node& node) {
  OptionalTensors inputs;
  for (const std::string& name : node.inputs)
    inputs.push_back(name.empty() ? std::nullopt : std::optional(value(name)));
  return inputs;
}

Tensor NodeLowering::value(const std::string& name) {
  for (const Names& names : std::views::reverse(names_)) {
    if (const auto found = names.find(name); found != names.end()) return found->second;
  }
  if (!scope_.is_numeric(name)) throw NeedsHost();
  return names_.front().emplace(name, inputs_.operand(name)).first->second;
}

void NodeLowering::define(const Node& node, const OptionalTensors& outputs) {
  for (size_t position = 0; position < outputs.size(); ++position) {
    if (!node.outputs[position].empty())
      names_.back().emplace(node.outputs[position], outputs[position].value());
  }
}

std::vector<Expr> NodeLowering::elements_of(const Tensor& tensor, std::span<Tensor* const> kept) {
  const bool is_nested = names_.size() > 1;
  const size_t request = is_nested ? 0 : requests_++;
  if (auto known = ir::known_elements(tensor)) return std::move(*known);
  if (tensor.is_constant()) return ir::known_elements(eval::folded(tensor)).value();
  ++data_reads_;
  if (!is_nested && is_first_ && scope_.read_backs.contains(request)) {
    // An input has symbols of its own, so a view restores the shape that the node knows.
    for (size_t i = 0; i < kept.size(); ++i)
      *kept[i] = ir::map(kept[i]->shape(), inputs_.read_back(request, i + 1));
    return inputs_.known_elements(inputs_.read_back(request, 0)).value();
  }
  if (auto known = inputs_.known_elements(tensor)) return std::move(*known);
  if (auto known = inputs_.evaluated_elements(tensor)) return std::move(*known);
  if (is_nested) throw NeedsHost();
  std::vector<Tensor> wanted{tensor};
  for (const Tensor* each : kept) wanted.push_back(*each);
  throw NeedsData(std::move(wanted), request);
}

/// Lowers a subgraph into the current segment. If the subgraph would need a segment of its own, this throws
/// NeedsHost, and the node that owns the subgraph is run by the host instead.
std::vector<Tensor> NodeLowering::inline_subgraph(const Graph& graph, std::span<const Tensor> inputs) {
  names_.emplace_back();
  try {
    for (size_t i = 0; i < inputs.size(); ++i) names_.back().emplace(graph.inputs.at(i).info.name, inputs[i]);
    std::vector<Tensor> outputs = lower_subgraph(graph);
    names_.pop_back();
    return outputs;
  } catch (...) {
    names_.pop_back();
    throw;
  }
}

std::vector<Tensor> NodeLowering::lower_subgraph(const Graph& graph) {
  for (const auto& initializer : graph.initializers) {
    if (!initializer.value) continue;
    if (initializer.value->type() == ElementType::string) throw NeedsHost();
    names_.back().emplace(initializer.name, ir::constant(*initializer.value).with_origin(initializer.name));
  }
  for (const Node& node : graph.nodes) {
    const LoweredNode lowered = lower_node(node);
    if (lowered.place == Place::evaluator) throw NeedsHost();
    define(node, lowered.outputs);
  }
  std::vector<Tensor> outputs;
  for (const Declaration& output : graph.outputs) outputs.push_back(value(output.info.name));
  return outputs;
}

bool NodeLowering::keep_loop_guards(const Expr& iterations) {
  Expr in_each_iteration = expr::boolean(true);
  for (const Expr& condition : loop_body_.value().guards.conditions()) {
    if (ir::uses_step(condition)) {
      in_each_iteration = in_each_iteration && condition;
    } else {
      graph_.guards.decide(condition);
    }
  }
  return graph_.guards.decide_for_all_steps(in_each_iteration, iterations);
}

ir::Recurrence NodeLowering::lower_loop(const std::vector<Tensor>& initial, const Expr& iterations,
                                        const ir::StepFunction& iterate) {
  if (loop_body_) throw NeedsHost();  // The host runs the outer loop, and its body then lowers this one.
  const auto with_checks = [&](const std::vector<Tensor>& states, const Expr& step) {
    ir::StepResults results = iterate(states, step);
    for (const ir::DataCheck& check : loop_body_.value().checks) results.collected.push_back(check.failed);
    return results;
  };
  loop_body_.emplace();
  std::optional<ir::Recurrence> loop;
  // The host runs a body that has a recurrence of its own. It also meets any fault in the body again, but
  // only if an iteration really reaches it.
  try {
    loop = ir::recur(initial, iterations, with_checks);
  } catch (const NeedsHost&) {         // NOLINT(bugprone-empty-catch)
  } catch (const ArgumentError&) {     // NOLINT(bugprone-empty-catch)
  } catch (const UnsupportedError&) {  // NOLINT(bugprone-empty-catch)
  } catch (const ModelError&) {        // NOLINT(bugprone-empty-catch)
  }
  const bool holds = keep_loop_guards(iterations);
  const ir::Graph body = std::exchange(loop_body_, std::nullopt).value();
  if (!loop || !holds) throw NeedsHost();

  const auto first_check = loop->collected.end() - std::ssize(body.checks);
  for (ptrdiff_t i = 0; i < std::ssize(body.checks); ++i) {
    const Tensor failed =
        ir::reduce(ir::Reducer::max, {}, {iterations}, [&](const ir::Indices&, const ir::Indices& at) {
          return expr::cast(ElementType::int32, !expr::equal(first_check[i](at), 0));
        });
    graph_.checks.push_back({failed.with_origin(body.checks[i].failed.origin()), body.checks[i].message});
  }
  loop->collected.erase(first_check, loop->collected.end());

  // A recurrence is kept in float32 as a whole. What was moved out of the loop is kept by itself.
  if (!body.kept_float32.empty()) {
    const std::unordered_set<Tensor> wide(body.kept_float32.begin(), body.kept_float32.end());
    std::vector<Tensor> results = loop->last;
    results.insert(results.end(), loop->collected.begin(), loop->collected.end());
    keep_wide({results.begin(), results.end()}, graph_);
    std::ranges::copy_if(ir::topological_order(results), std::back_inserter(graph_.kept_float32),
                         [&](const Tensor& tensor) { return wide.contains(tensor); });
  }
  return std::move(*loop);
}

Expr NodeLowering::run_seed() {
  return inputs_.number(SegmentInput::Source::random_seed) + seeds_taken_++ +
         step_offset(loop_body_.has_value());
}

Expr NodeLowering::iteration() {
  return step_offset(loop_body_.has_value()) + (scope_.is_main()
                                                    ? expr::literal(ElementType::uint32, 0)
                                                    : inputs_.number(SegmentInput::Source::iteration));
}

}  // namespace pumice::onnx
