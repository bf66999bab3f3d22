#include "onnx/node_context.hpp"

#include <algorithm>

#include "expr/walk.hpp"
#include "ir/builder.hpp"
#include "onnx/registry.hpp"

namespace pumice::onnx {
namespace {

using ir::Expr;

ir::Indices as_indices(const std::vector<Expr>& values) {
  ir::Indices indices;
  for (const Expr& value : values) indices.push_back(expr::cast(expr::kIndex, value));
  return indices;
}

}  // namespace

NodeContext::NodeContext(const NodeView& view, OptionalTensors inputs, Surroundings& surroundings)
    : NodeView(view), surroundings_(surroundings), inputs_(std::move(inputs)), outputs_(output_count()) {}

std::string NodeContext::describe() const {
  std::vector<std::string> described;
  for (const ir::Tensor& tensor : inputs())
    described.push_back(text("{}{}", tensor.type(), example_shape(tensor.shape())));
  return identify() + (described.empty() ? "" : " on " + join(described, ", "));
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

void NodeContext::require_one_element(size_t position) {
  require(equal(input(position).size(), 1), "its input {} must have one element", input_name(position));
}

Expr NodeContext::scalar(size_t position) {
  require_one_element(position);
  return input(position)(ir::Indices(input(position).rank(), 0));
}

std::vector<Expr> NodeContext::read_back(const ir::Tensor& tensor, const std::vector<ir::Tensor*>& kept) {
  const std::vector<int64_t> sizes = freeze(tensor.shape());
  if (expr::example_value(tensor.size()) > ir::kMostKnownElements) {
    fail<UnsupportedError>("a tensor that decides a shape has the shape {}, but may have at most {} elements",
                           sizes, ir::kMostKnownElements);
  }
  const ir::Shape fixed(sizes.begin(), sizes.end());
  return surroundings_.elements_of(fixed == tensor.shape() ? tensor : ir::map(fixed, tensor), kept);
}

Expr NodeContext::known_scalar(size_t position) {
  require_one_element(position);
  return known_values(position).front();
}

ir::Indices NodeContext::known_indices(size_t position) { return as_indices(known_values(position)); }

ir::Shape NodeContext::known_sizes(size_t position) {
  ir::Shape sizes = known_indices(position);
  for (const Expr& size : sizes) {
    require(less_equal(0, size), "its input {} has the negative size {}", input_name(position),
            expr::example_value(size));
  }
  return sizes;
}

ir::Indices NodeContext::list(std::string_view attribute, size_t position) {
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

ir::Tensor NodeContext::apply(const std::string& op_type, OptionalTensors inputs,
                              std::vector<Attribute> attributes) {
  const Operator* entry = Registry::standard().find("", op_type, kNewestOpset);
  ensure(entry != nullptr && entry->lower, "an operator is defined by others that can be lowered");
  Node part{.name = label(node()),
            .op_type = op_type,
            .opset = kNewestOpset,
            .outputs = {"output"},
            .attributes = std::move(attributes)};
  for (const std::optional<ir::Tensor>& input : inputs) part.inputs.emplace_back(input ? "input" : "");
  NodeContext inner({part, entry->signature}, std::move(inputs), surroundings_);
  inner.outer_ = this;
  entry->lower(inner);
  return inner.outputs_.front().value();
}

// Tensors with equal definitions are the same tensor. Marking a copy keeps the permission from another node
// that has the same weights.
ir::Tensor NodeContext::allow_int8_activations(const ir::Tensor& weights) {
  if (outer_ != nullptr) return outer_->allow_int8_activations(weights);
  return weights_for_int8_.emplace_back(ir::map(weights.shape(), weights));
}

Expr NodeContext::random_seed() {
  if (!has_attribute("seed")) return surroundings_.run_seed();
  // The attribute `seed` is an integer for Dropout, and a float for the other random operators.
  const std::string seed = std::holds_alternative<float>(*node().attribute("seed"))
                               ? text("{}", attribute<float>("seed"))
                               : text("{}", integer("seed"));
  return surroundings_.iteration() + (digest_of(seed).low & UINT32_MAX);
}

void NodeContext::set_output(ir::Tensor tensor, size_t position) {
  if (position < outputs_.size()) outputs_[position] = std::move(tensor);
}

void NodeContext::check_data(const ir::Tensor& failed, std::string_view fault) {
  if (outer_ != nullptr) return outer_->check_data(failed, fault);
  checks_.push_back({failed.with_origin(label(node())), text("{}: {}", identify(), fault)});
}

}  // namespace pumice::onnx
