#include "onnx/lower.hpp"

#include <algorithm>
#include <unordered_map>

#include "ir/builder.hpp"
#include "onnx/node_context.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::onnx {
namespace {

using ir::Expr;
using ir::Tensor;

/// A size that a model computes saturates at 32 bits, so the largest one is not to be trusted.
void require_addressable(const Tensor& tensor) {
  const std::vector<int64_t> shape = example_shape(tensor.shape());
  element_count(shape);
  if (std::ranges::any_of(shape, [](int64_t size) { return size >= INT32_MAX; })) {
    fail<UnsupportedError>("its result has an axis of {} elements or more", INT32_MAX);
  }
}

class Lowering {
 public:
  Lowering(const Model& model, const Registry& registry) : model_(model), registry_(registry) {}

  ir::Graph run(const InputShapes& input_shapes) && {
    for (const Declaration& input : model_.graph.inputs) {
      const auto fed = input_shapes.find(input.info.name);
      if (fed == input_shapes.end()) fail<ArgumentError>("the input {} is missing", quote(input.info.name));
      add_input(input.info, fed->second);
    }
    for (const Declaration& input : model_.graph.defaulted_inputs) {
      if (const auto fed = input_shapes.find(input.info.name); fed != input_shapes.end())
        add_input(input.info, fed->second);
    }
    for (const StoredTensor& initializer : model_.graph.initializers) {
      if (initializer.value && !values_.contains(initializer.name)) {
        values_.emplace(initializer.name, ir::constant(*initializer.value).with_origin(initializer.name));
      }
    }
    for (const Node& node : model_.graph.nodes) add_node(node);
    for (const Declaration& output : model_.graph.outputs) graph_.outputs.push_back(value(output.info.name));
    return std::move(graph_);
  }

 private:
  [[nodiscard]] const Tensor& value(const std::string& name) const {
    const auto found = values_.find(name);
    ensure(found != values_.end(), "a checked model defines every value that it reads");
    return found->second;
  }

  Expr dimension(const Dimension& declared, int64_t example) {
    if (declared.size) return *declared.size;
    if (declared.name.empty()) return expr::symbol(symbol_count_++, example);
    const auto [named, is_new] = named_symbols_.try_emplace({declared.name, example}, symbol_count_);
    if (is_new) ++symbol_count_;
    return expr::symbol(named->second, example);
  }

  void add_input(const ValueInfo& info, const std::vector<int64_t>& sizes) {
    const std::vector<Dimension> declared = info.shape.value_or(std::vector<Dimension>(sizes.size()));
    ensure(declared.size() == sizes.size(), "a feed has the declared rank");
    ir::Shape shape;
    for (size_t axis = 0; axis < sizes.size(); ++axis)
      shape.push_back(dimension(declared[axis], sizes[axis]));
    graph_.inputs.push_back(
        ir::input(graph_.inputs.size(), info.type, std::move(shape)).with_origin(info.name));
    values_.emplace(info.name, graph_.inputs.back());
  }

  void add_node(const Node& node) {
    const int64_t opset = model_.opsets.at(node.domain);
    const Operator* entry = registry_.find(node.domain, node.op_type, opset);
    ensure(entry != nullptr, "a checked model has only known operators");
    OptionalTensors inputs;
    for (const std::string& name : node.inputs) {
      inputs.push_back(name.empty() ? std::nullopt : std::optional(value(name)));
    }
    NodeContext context(node, opset, entry->signature, inputs);
    try {
      entry->lower(context);
      add_outputs(node, inputs, context.outputs());
    } catch (const UnsupportedError& error) {
      fail<UnsupportedError>("{}: {}", context.describe(), error.what());
    } catch (const InternalError& error) {
      fail<InternalError>("{}: {}", context.describe(), error.what());
    } catch (const Error& error) {
      if (context.guards().conditions().empty()) fail<ModelError>("{}: {}", context.describe(), error.what());
      fail<ArgumentError>("{}: {}; check the shapes of the model's inputs", context.describe(), error.what());
    }
    for (const Expr& condition : context.guards().conditions()) graph_.guards.decide(condition);
    graph_.checks.insert(graph_.checks.end(), context.checks().begin(), context.checks().end());
  }

  void add_outputs(const Node& node, const OptionalTensors& inputs, const OptionalTensors& outputs) {
    for (size_t position = 0; position < node.outputs.size(); ++position) {
      if (node.outputs[position].empty()) continue;
      const std::optional<Tensor>& output = outputs[position];
      if (!output) fail<InternalError>("the operator left its output {} undefined", position);
      require_addressable(*output);
      const bool passed_through = std::ranges::find(inputs, output) != inputs.end();
      values_.emplace(node.outputs[position], passed_through ? *output : output->with_origin(label(node)));
    }
  }

  const Model& model_;
  const Registry& registry_;
  ir::Graph graph_;
  std::unordered_map<std::string_view, Tensor> values_;
  std::map<std::pair<std::string, int64_t>, int> named_symbols_;
  int symbol_count_ = 0;
};

}  // namespace

ir::Graph lower(const Model& model, const Registry& registry, const InputShapes& input_shapes) {
  return Lowering(model, registry).run(input_shapes);
}

}  // namespace pumice::onnx
