#include "onnx/host_context.hpp"

#include <algorithm>

#include "eval/evaluate.hpp"
#include "ir/builder.hpp"
#include "onnx/node_context.hpp"
#include "support/element_type.hpp"
#include "support/random_seeds.hpp"

namespace pumice::onnx {
namespace {

/// The surroundings for lowering a node whose inputs are all constants, so that any tensor that the lowering
/// asks for can be computed at once.
class Immediate final : public Surroundings {
 public:
  std::vector<ir::Expr> elements_of(const ir::Tensor& tensor,
                                    std::span<ir::Tensor* const> /*kept*/) override {
    return ir::known_elements(ir::constant(eval::value_of(tensor))).value();
  }
  std::vector<ir::Tensor> inline_subgraph(const Graph& /*graph*/,
                                          std::span<const ir::Tensor> /*inputs*/) override {
    throw NeedsHost();
  }
  ir::Recurrence lower_loop(const std::vector<ir::Tensor>& /*initial*/, const ir::Expr& /*iterations*/,
                            const ir::StepFunction& /*iterate*/) override {
    throw NeedsHost();
  }
  ir::Expr run_seed() override { return expr::literal(ElementType::uint32, next_random_seed()); }
  ir::Expr iteration() override { return expr::literal(ElementType::uint32, 0); }
};

/// Converts a node's strings to int64 numbers that sort in the same order, and back. It holds views of the
/// strings, so the node's inputs must outlive it.
class StringNumbers {
 public:
  explicit StringNumbers(const HostContext& node) {
    for (const Value& input : node.inputs()) {
      if (input.kind() == ValueKind::tensor && input.type() == ElementType::string) {
        sorted_.insert(sorted_.end(), input.strings().begin(), input.strings().end());
      }
    }
    std::ranges::sort(sorted_);
  }

  [[nodiscard]] Value numbered(const Value& tensor) const {
    std::vector<int64_t> numbers;
    for (const std::string_view string : tensor.strings())
      numbers.push_back(std::ranges::lower_bound(sorted_, string) - sorted_.begin());
    return {tensor.shape(), numbers};
  }

  [[nodiscard]] Value spelled(const Value& numbers) const {
    std::vector<std::string> strings;
    for (int64_t i = 0; i < numbers.size(); ++i) strings.emplace_back(sorted_.at(element_as_int(numbers, i)));
    return {numbers.shape(), std::move(strings)};
  }

 private:
  std::vector<std::string_view> sorted_{""};
};

}  // namespace

HostContext::HostContext(const NodeView& view, OptionalOperands inputs, PreparedNodes& prepared,
                         DeviceAccess& device, RunSubgraph run_subgraph)
    : NodeView(view),
      inputs_(std::move(inputs)),
      values_(inputs_.size()),
      outputs_(output_count()),
      prepared_(prepared),
      device_(device),
      run_subgraph_(std::move(run_subgraph)) {}

const Operand& HostContext::operand(size_t position) const {
  if (position >= inputs_.size() || !inputs_[position])
    fail<ModelError>("its input {} is missing", input_name(position));
  return *inputs_[position];
}

const Value& HostContext::input(size_t position) const {
  const Operand& given = operand(position);
  std::optional<Value>& value = values_[position];
  return value ? *value : value.emplace(device_.value_of(given));
}

std::vector<Value> HostContext::inputs() const {
  std::vector<Value> given;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i]) given.push_back(input(i));
  }
  return given;
}

void HostContext::set_operand(Operand operand, size_t position) {
  if (position < outputs_.size()) outputs_[position] = std::move(operand);
}

void evaluate_on_host(HostContext& node, const std::function<void(NodeContext&)>& lower) {
  const StringNumbers strings(node);
  OptionalTensors inputs(node.node().inputs.size());
  std::vector<ValueType> types(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!node.has_input(i)) continue;
    const Value& value = node.input(i);
    if (value.kind() != ValueKind::tensor)
      fail<ModelError>("its input {} must be a tensor", node.input_name(i));
    inputs[i] = ir::constant(is_numeric_tensor(value) ? value : strings.numbered(value));
    types[i].element = value.type();
  }
  const SignatureMatch matched = require_match(node.signature(), node.node(), types);
  Immediate surroundings;
  NodeContext lowered(node, std::move(inputs), surroundings);
  lower(lowered);
  for (const ir::DataCheck& check : lowered.checks()) {
    if (element_as_int(eval::value_of(check.failed), 0) != 0) throw ArgumentError(check.message);
  }
  for (size_t i = 0; i < node.output_count(); ++i) {
    if (node.node().outputs[i].empty()) continue;
    const Value result = eval::value_of(lowered.outputs()[i].value());
    node.set_output(matched.output_types[i].element == ElementType::string ? strings.spelled(result) : result,
                    i);
  }
}

}  // namespace pumice::onnx
