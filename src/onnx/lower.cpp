#include "onnx/lower.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "eval/evaluate.hpp"
#include "ir/builder.hpp"
#include "onnx/allowance.hpp"
#include "onnx/node_context.hpp"
#include "onnx/segment_inputs.hpp"
#include "support/element_type.hpp"

namespace pumice::onnx {
namespace {

using ir::Expr;
using ir::Tensor;
using Place = Segment::Place;
using Names = std::unordered_map<std::string_view, Tensor>;

/// Ends a segment, which then computes `tensor` for the node that asked.
struct NeedsData : std::exception {
  explicit NeedsData(Tensor wanted) : tensor(std::move(wanted)) {}
  Tensor tensor;
};

/// A size that a model computes saturates at 32 bits, so the largest one is not to be trusted.
void require_addressable(const Tensor& tensor) {
  require_modest_rank(tensor.rank());
  const std::vector<int64_t> shape = example_shape(tensor.shape());
  if (std::ranges::any_of(shape, [](int64_t size) { return size >= INT32_MAX; })) {
    fail<UnsupportedError>("its result has an axis of {} elements or more", INT32_MAX);
  }
  element_count(shape);
}

bool are_constant(const OptionalTensors& tensors) {
  return std::ranges::all_of(tensors, [](const auto& tensor) { return !tensor || tensor->is_constant(); });
}

bool is_large_weight(const std::optional<Tensor>& tensor) {
  const auto* constant = tensor ? tensor->as<ir::Constant>() : nullptr;
  return constant != nullptr && constant->value.bytes().size() >= size_t{1} << 20;
}

class Lowering final : Surroundings {
 public:
  Lowering(const Definitions& definitions, const Scope& scope, size_t start, const LowerOptions& options)
      : definitions_(definitions),
        scope_(scope),
        start_(start),
        options_(options),
        inputs_(definitions.model, scope, options.earlier, options.examples, segment_) {}

  Segment run() && {
    const std::vector<Node>& nodes = scope_.graph().nodes;
    segment_.end = start_;
    while (segment_.end < nodes.size() && try_to_add(nodes[segment_.end])) ++segment_.end;
    add_outputs();
    return std::move(segment_);
  }

 private:
  struct Lowered {
    OptionalTensors outputs;
    /// Absent if there is nothing to compute.
    std::optional<Place> place;
  };

  bool try_to_add(const Node& node) {
    const size_t checks_before = segment_.graph.checks.size();
    requests_ = 0;
    try {
      const Lowered lowered = lower_node(node);
      if (!lowered.place || settle(*lowered.place)) {
        segment_.computed_nodes += lowered.place ? 1 : 0;
        define(node, lowered.outputs);
        return true;
      }
    } catch (const NeedsHost&) {
      if (segment_.end == start_) segment_.place = Place::host;
    } catch (const NeedsData& need) {
      if (settle(place_for(inputs_of(node), {need.tensor}))) {
        segment_.read_back = requests_ - 1;
        read_back_ = need.tensor;
      }
    }
    auto& checks = segment_.graph.checks;
    checks.erase(checks.begin() + static_cast<ptrdiff_t>(checks_before), checks.end());
    return false;
  }

  /// Whether the segment runs at `place`, which its first computed node decides.
  bool settle(Place place) {
    if (segment_.computed_nodes == 0) segment_.place = place;
    return segment_.place == place;
  }

  [[nodiscard]] Place place_for(const OptionalTensors& inputs, const OptionalTensors& outputs) const {
    const auto is_lacking = [](const auto& tensor) {
      return tensor && tensor->type() == ElementType::float64;
    };
    const bool has_float64 =
        std::ranges::any_of(inputs, is_lacking) || std::ranges::any_of(outputs, is_lacking);
    return has_float64 && !options_.device_has_float64 ? Place::evaluator : Place::device;
  }

  Lowered lower_node(const Node& node) {
    const Operator& entry = definitions_.operator_of(node);
    if (!entry.lower) throw NeedsHost();
    const OptionalTensors inputs = inputs_of(node);
    NodeContext context(definitions_.view_of(node), inputs, *this);
    const size_t reads_before = data_reads_;
    try {
      std::vector<ValueType> types;
      for (const auto& input : inputs) types.push_back(input ? ValueType{input->type()} : ValueType{});
      require_match(entry.signature, node, types);  // The check cannot tell every type before a run.
      entry.lower(context);
      keep_guards(context);
      keep_checks(context);
      if (std::ranges::any_of(inputs, is_large_weight)) release_pages(definitions_.model.files);
      if (definitions_.kept_wide.contains(&node)) keep_wide(context.outputs());
      return finish_node(node, inputs, context.outputs());
    } catch (const Error&) {
      rethrow_at(context.describe(), !context.guards().conditions().empty() || data_reads_ > reads_before);
    } catch (const std::exception&) {
      keep_guards(context);
      throw;
    }
  }

  void keep_guards(NodeContext& context) {
    for (const Expr& condition : context.guards().conditions()) segment_.graph.guards.decide(condition);
  }

  /// Layers often check the same positions or lengths, and the first of them would fail.
  void keep_checks(const NodeContext& context) {
    std::vector<ir::DataCheck>& checks = segment_.graph.checks;
    for (const ir::DataCheck& check : context.checks()) {
      if (std::ranges::count(checks, check.failed, &ir::DataCheck::failed) == 0) checks.push_back(check);
    }
  }

  /// Takes the outputs and the steps that lead to them, which unlike other nodes' results have no origin.
  void keep_wide(const OptionalTensors& outputs) {
    std::unordered_set<Tensor> seen;
    const std::function<void(const Tensor&)> visit = [&](const Tensor& tensor) {
      if (!tensor.origin().empty() || !seen.insert(tensor).second) return;
      segment_.graph.kept_wide.push_back(tensor);
      std::ranges::for_each(tensor.operands(), visit);
    };
    for (const auto& output : outputs) {
      if (output) visit(output->with_origin(""));
    }
  }

  [[nodiscard]] Lowered finish_node(const Node& node, const OptionalTensors& inputs,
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

  OptionalTensors inputs_of(const Node& node) {
    OptionalTensors inputs;
    for (const std::string& name : node.inputs)
      inputs.push_back(name.empty() ? std::nullopt : std::optional(value(name)));
    return inputs;
  }

  Tensor value(const std::string& name) {
    for (const Names& names : std::views::reverse(names_)) {
      if (const auto found = names.find(name); found != names.end()) return found->second;
    }
    if (!scope_.is_numeric(name)) throw NeedsHost();
    return names_.front().emplace(name, inputs_.operand(name)).first->second;
  }

  void define(const Node& node, const OptionalTensors& outputs) {
    for (size_t position = 0; position < outputs.size(); ++position) {
      if (!node.outputs[position].empty())
        names_.back().emplace(node.outputs[position], outputs[position].value());
    }
  }

  std::vector<Expr> elements_of(const Tensor& tensor) override {
    const bool is_nested = names_.size() > 1;
    const size_t request = is_nested ? 0 : requests_++;
    if (auto known = ir::known_elements(tensor)) return std::move(*known);
    if (tensor.is_constant()) return ir::known_elements(eval::folded(tensor)).value();
    ++data_reads_;
    if (auto known = inputs_.known_elements(tensor)) return std::move(*known);
    if (is_nested) throw NeedsHost();
    if (segment_.end > start_ || !scope_.read_backs.contains(request)) throw NeedsData(tensor);
    return inputs_.known_elements(inputs_.read_back(request)).value();
  }

  /// A subgraph that would need a segment of its own makes its node run on the host.
  std::vector<Tensor> inline_subgraph(const Graph& graph) override {
    names_.emplace_back();
    try {
      std::vector<Tensor> outputs = lower_subgraph(graph);
      names_.pop_back();
      return outputs;
    } catch (...) {
      names_.pop_back();
      throw;
    }
  }

  std::vector<Tensor> lower_subgraph(const Graph& graph) {
    for (const auto& initializer : graph.initializers) {
      if (!initializer.value) continue;
      if (!is_numeric_tensor(*initializer.value)) throw NeedsHost();
      names_.back().emplace(initializer.name, ir::constant(*initializer.value).with_origin(initializer.name));
    }
    for (const Node& node : graph.nodes) {
      const Lowered lowered = lower_node(node);
      if (lowered.place == Place::evaluator) throw NeedsHost();
      define(node, lowered.outputs);
    }
    std::vector<Tensor> outputs;
    for (const Declaration& output : graph.outputs) outputs.push_back(value(output.info.name));
    return outputs;
  }

  Expr run_seed() override { return inputs_.number(SegmentInput::Source::random_seed) + seeds_taken_++; }

  Expr turn() override {
    return scope_.is_main() ? expr::literal(ElementType::uint32, 0)
                            : inputs_.number(SegmentInput::Source::turn);
  }

  /// A constant that is an output of the graph is computed too, since the caller wants its elements.
  void add_outputs() {
    const Graph& graph = scope_.graph();
    std::unordered_set<std::string_view> returned;
    for (const Declaration& output : graph.outputs) returned.insert(output.info.name);
    std::unordered_set<std::string_view> read_later;
    for (const Node& node : std::span(graph.nodes).subspan(segment_.end)) {
      read_later.insert(node.inputs.begin(), node.inputs.end());
      read_later.insert(node.captures.begin(), node.captures.end());
    }
    for (const Node& node : std::span(graph.nodes).subspan(start_, segment_.end - start_)) {
      for (const std::string& name : node.outputs) {
        if (name.empty() || (!returned.contains(name) && !read_later.contains(name))) continue;
        const Tensor& tensor = names_.front().at(name);
        if (tensor.is_constant() && (!returned.contains(name) || tensor.as<ir::Constant>() != nullptr)) {
          segment_.constants.emplace_back(name, tensor);
        } else {
          segment_.outputs.push_back(name);
          segment_.graph.outputs.push_back(tensor);
        }
      }
    }
    if (read_back_) segment_.graph.outputs.push_back(*read_back_);
  }

  const Definitions& definitions_;
  const Scope& scope_;
  size_t start_;
  const LowerOptions& options_;
  Segment segment_;
  SegmentInputs inputs_;
  /// Of the scope's graph, and then of each subgraph that is being inlined.
  std::vector<Names> names_ = std::vector<Names>(1);
  /// How many tensors' elements the present node has asked for.
  size_t requests_ = 0;
  size_t data_reads_ = 0;
  int seeds_taken_ = 0;
  std::optional<Tensor> read_back_;
};

}  // namespace

const Operator& Definitions::operator_of(const Node& node) const {
  const Operator* entry = registry.find(node.domain, node.op_type, node.opset);
  ensure(entry != nullptr, "a checked model has only known operators");
  return *entry;
}

NodeView Definitions::view_of(const Node& node) const { return {node, operator_of(node).signature}; }

Segment lower(const Definitions& definitions, const Scope& scope, size_t start, const LowerOptions& options) {
  return Lowering(definitions, scope, start, options).run();
}

}  // namespace pumice::onnx
