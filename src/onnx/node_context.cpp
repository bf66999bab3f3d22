#include "onnx/node_context.hpp"

#include <algorithm>

#include "expr/walk.hpp"
#include "ir/builder.hpp"

namespace pumice::onnx {
namespace {

using ir::Expr;

ir::Indices as_indices(const std::vector<Expr>& values) {
  ir::Indices indices;
  for (const Expr& value : values) indices.push_back(expr::cast(expr::kIndex, value));
  return indices;
}

std::string identify(const Node& node, int64_t opset) {
  return text("{} (opset {}) at node {}", quote(qualified_name(node.domain, node.op_type)), opset,
              quote(label(node)));
}

}  // namespace

NodeContext::NodeContext(const Node& node, int64_t opset, const Signature& signature, OptionalTensors inputs)
    : node_(node),
      opset_(opset),
      signature_(signature),
      inputs_(std::move(inputs)),
      outputs_(node.outputs.size()) {}

std::string NodeContext::describe() const {
  std::vector<std::string> described;
  for (const ir::Tensor& tensor : inputs())
    described.push_back(text("{}{}", tensor.type(), example_shape(tensor.shape())));
  return identify(node_, opset_) + (described.empty() ? "" : " on " + join(described, ", "));
}

bool NodeContext::has_input(size_t position) const {
  return position < inputs_.size() && inputs_[position].has_value();
}

const ir::Tensor& NodeContext::input(size_t position) const {
  if (position < inputs_.size()) {
    if (const std::optional<ir::Tensor>& given = inputs_[position]) return *given;
  }
  fail<ModelError>("its input {} is missing", input_name(position));
}

std::vector<ir::Tensor> NodeContext::inputs() const {
  std::vector<ir::Tensor> given;
  for (const std::optional<ir::Tensor>& tensor : inputs_) {
    if (tensor) given.push_back(*tensor);
  }
  return given;
}

std::string_view NodeContext::input_name(size_t position) const {
  return signature_.inputs.at(std::min(position, signature_.inputs.size() - 1)).name;
}

void NodeContext::require_one_element(size_t position) {
  require(equal(input(position).size(), 1), "its input {} must have one element", input_name(position));
}

Expr NodeContext::scalar(size_t position) {
  require_one_element(position);
  return input(position)(ir::Indices(input(position).rank(), 0));
}

std::vector<Expr> NodeContext::known_values(size_t position) const {
  std::optional<std::vector<Expr>> values = ir::known_elements(input(position));
  if (!values) {
    fail<UnsupportedError>(
        "its input {} must follow from constants and shapes, not from the data of the model's inputs; make "
        "it "
        "an initializer",
        input_name(position));
  }
  return std::move(*values);
}

Expr NodeContext::known_scalar(size_t position) {
  require_one_element(position);
  return known_values(position).front();
}

ir::Indices NodeContext::known_indices(size_t position) const { return as_indices(known_values(position)); }

ir::Shape NodeContext::known_sizes(size_t position) {
  ir::Shape sizes = known_indices(position);
  for (const Expr& size : sizes) {
    require(less_equal(0, size), "its input {} has the negative size {}", input_name(position),
            expr::example_value(size));
  }
  return sizes;
}

ir::Indices NodeContext::list(std::string_view attribute, size_t position) const {
  if (has_input(position)) return known_indices(position);
  std::vector<Expr> values;
  for (const int64_t value : integers(attribute)) values.push_back(expr::literal(ElementType::int64, value));
  return as_indices(values);
}

std::vector<int64_t> NodeContext::freeze(const ir::Indices& values) {
  std::vector<int64_t> frozen;
  for (const Expr& value : values) frozen.push_back(guards().freeze(value));
  return frozen;
}

int64_t NodeContext::integer(std::string_view name, int64_t fallback) const {
  return attribute(name, fallback);
}

int64_t NodeContext::count(std::string_view name, int64_t fallback) const {
  const int64_t value = integer(name, fallback);
  if (value < 1 || value > INT32_MAX)
    fail<ModelError>("its attribute {} is {}, but must be from 1 to {}", name, value, INT32_MAX);
  return value;
}

bool NodeContext::flag(std::string_view name, bool fallback) const {
  return integer(name, fallback ? 1 : 0) != 0;
}

double NodeContext::real(std::string_view name, float fallback) const { return attribute(name, fallback); }

std::string NodeContext::string(std::string_view name, std::string_view fallback) const {
  return attribute(name, std::string(fallback));
}

std::vector<int64_t> NodeContext::integers(std::string_view name,
                                           const std::vector<int64_t>& fallback) const {
  return attribute(name, fallback);
}

void NodeContext::set_output(ir::Tensor tensor, size_t position) {
  if (position < outputs_.size()) outputs_[position] = std::move(tensor);
}

void NodeContext::check_data(const ir::Tensor& failed, std::string_view fault) {
  checks_.push_back({failed.with_origin(label(node_)), text("{}: {}", identify(node_, opset_), fault)});
}

}  // namespace pumice::onnx
