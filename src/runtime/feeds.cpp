#include "runtime/feeds.hpp"

#include <algorithm>

#include "onnx/type_proto.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::runtime {
namespace {

using Declarations = std::vector<onnx::Declaration>;

std::string names_of(const Declarations& declarations) {
  std::vector<std::string> names;
  for (const onnx::Declaration& declaration : declarations) names.push_back(quote(declaration.info.name));
  return names.empty() ? "none" : join(names, ", ");
}

const onnx::Declaration* find_named(const Declarations& declarations, const std::string& name) {
  const auto found =
      std::ranges::find_if(declarations, [&](const auto& one) { return one.info.name == name; });
  return found == declarations.end() ? nullptr : &*found;
}

std::string describe_shape(const std::vector<Dimension>& shape) {
  std::vector<std::string> sizes;
  sizes.reserve(shape.size());
  for (const auto& [size, name] : shape)
    sizes.push_back(size ? text("{}", *size) : name.empty() ? "any" : quote(name));
  return text("{}", sizes);
}

bool fits(const std::vector<int64_t>& shape, const std::vector<Dimension>& declared) {
  // Programs feed a scalar as a list of one number, since ONNX Runtime lets them.
  if (declared.empty()) return std::ranges::count(shape, 1) == std::ssize(shape);
  return std::ranges::equal(
      shape, declared, [](int64_t size, const Dimension& axis) { return axis.size.value_or(size) == size; });
}

const ValueInfo& declared_input(const onnx::Graph& graph, const std::string& name) {
  const onnx::Declaration* declaration = find_named(graph.inputs, name);
  if (declaration == nullptr) declaration = find_named(graph.defaulted_inputs, name);
  if (declaration == nullptr) {
    fail<ArgumentError>("the model has no input {}; use the names of its inputs: {}", quote(name),
                        names_of(graph.inputs));
  }
  return declaration->info;
}

void check_type(const ValueInfo& declared, const ValueInfo& given) {
  if (given.kind == ValueKind::none && declared.is_optional) return;
  if (given.kind == declared.kind && given.type == declared.type && given.key_type == declared.key_type)
    return;
  fail<ArgumentError>("the input {0} is {1}, but the model takes {2}; convert it to {2}",
                      quote(declared.name), onnx::describe_type(given), onnx::describe_type(declared));
}

void check_shape(const ValueInfo& info, const std::vector<int64_t>& shape) {
  const std::string& name = info.name;
  if (info.shape && !fits(shape, *info.shape)) {
    fail<ArgumentError>("the input {} has the shape {}, but the model takes {}; reshape or resize it to fit",
                        quote(name), shape, describe_shape(*info.shape));
  }
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0 || size > INT32_MAX; })) {
    fail<ArgumentError>("the input {} has the shape {}, but each size must be from 0 to {}", quote(name),
                        shape, INT32_MAX);
  }
}

void check_value(const ValueInfo& declared, const Value& value) {
  ValueInfo given = onnx::type_of(value);
  if (value.kind() == ValueKind::sequence && value.items().empty()) given.key_type = declared.key_type;
  check_type(declared, given);
  if (value.kind() == ValueKind::tensor) check_shape(declared, value.shape());
}

}  // namespace

void check_inputs(const onnx::Graph& graph, const Feeds& feeds,
                  const std::map<std::string, DeviceValue>& bound) {
  for (const auto& [name, value] : feeds) check_value(declared_input(graph, name), value);
  for (const auto& [name, value] : bound) {
    const ValueInfo& declared = declared_input(graph, name);
    check_type(declared, {.type = value.type});
    check_shape(declared, value.shape);
    if (value.type == ElementType::string)
      fail<ArgumentError>("the input {} holds strings; feed it from the host", quote(name));
    if (feeds.contains(name))
      fail<ArgumentError>("the input {} is both fed and bound; give it once", quote(name));
  }
  for (const onnx::Declaration& input : graph.inputs) {
    if (!input.info.is_optional && !feeds.contains(input.info.name) && !bound.contains(input.info.name)) {
      fail<ArgumentError>("the input {} is missing; give a value for each of {}", quote(input.info.name),
                          names_of(graph.inputs));
    }
  }
}

std::optional<InputShapes> fixed_input_shapes(const onnx::Graph& graph) {
  InputShapes shapes;
  for (const onnx::Declaration& input : graph.inputs) {
    const bool holds_numbers = input.info.kind == ValueKind::tensor && !input.info.is_optional &&
                               input.info.type != ElementType::string;
    if (!holds_numbers || !input.info.shape) return std::nullopt;
    std::vector<int64_t>& sizes = shapes[input.info.name];
    for (const Dimension& axis : *input.info.shape) {
      if (!axis.size) return std::nullopt;
      sizes.push_back(*axis.size);
    }
  }
  return shapes;
}

size_t output_position(const onnx::Graph& graph, const std::string& name) {
  const onnx::Declaration* output = find_named(graph.outputs, name);
  if (output == nullptr) {
    fail<ArgumentError>("the model has no output {}; use the names of its outputs: {}", quote(name),
                        names_of(graph.outputs));
  }
  return output - graph.outputs.data();
}

}  // namespace pumice::runtime
