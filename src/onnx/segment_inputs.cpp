#include "onnx/segment_inputs.hpp"

#include <algorithm>

#include "ir/builder.hpp"
#include "onnx/host_evaluation.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::onnx {
namespace {

using ir::Expr;
using ir::Tensor;

/// The largest input whose elements each become a symbol. The limit is enough for the pads of eight axes, and
/// is kept low because each symbol may take up a push constant.
constexpr int64_t kMostSymbolicElements = 16;

const ValueInfo* find_declared(const std::vector<Declaration>& declarations, const std::string& name) {
  const auto found =
      std::ranges::find_if(declarations, [&](const Declaration& one) { return one.info.name == name; });
  return found == declarations.end() ? nullptr : &found->info;
}

bool is_marked(uint64_t axes, size_t axis) { return axis < 64 && ((axes >> axis) & 1U) != 0; }

/// Follows reshapes and pure views, such as transposes and broadcasts, back to the tensor that supplies the
/// elements.
Tensor origin_of_elements(Tensor tensor) {
  while (tensor.as<ir::Reshape>() != nullptr ||
         (tensor.as<ir::Map>() != nullptr && tensor.as<ir::Map>()->body.op() == expr::Op::load &&
          tensor.operands().size() == 1)) {
    tensor = Tensor(tensor.operands().front());
  }
  return tensor;
}

/// Puts floats together again from the 16-bit pieces that `integers_in` makes of them.
std::vector<Expr> floats_from(ElementType type, const std::vector<Expr>& pieces) {
  using enum ElementType;
  const size_t per_float = bit_size(type) / 16;
  const ElementType bits_type = per_float == 1 ? uint16 : per_float == 2 ? uint32 : uint64;
  std::vector<Expr> floats;
  for (size_t first = 0; first < pieces.size(); first += per_float) {
    Expr bits = cast(bits_type, pieces[first]);
    for (size_t i = 1; i < per_float; ++i)
      bits = bits + (cast(bits_type, pieces[first + i]) * (int64_t{1} << (16 * i)));
    floats.push_back(bit_cast(type, bits));
  }
  return floats;
}

}  // namespace

Tensor SegmentInputs::operand(const std::string& name) {
  const Operand* operand = scope_.find(name);
  if (operand == nullptr) {
    if (find_declared(model_.graph.defaulted_inputs, name) != nullptr)
      segment_.constants_read.emplace_back(name, std::nullopt);
    return ir::constant(scope_.initializer(name)).with_origin(name);
  }
  if (const auto* constant = std::get_if<Tensor>(&operand->content)) {
    segment_.constants_read.emplace_back(name, constant->digest());
    return *constant;
  }
  const Tensor input = add({.name = name}, operand->type(),
                           shape_of(name, operand->shape(), operand->dynamic_axes), operand->on_host());
  return operand->is_float16_as_float32 ? ir::converted(input, ElementType::float16) : input;
}

Tensor SegmentInputs::read_back(size_t request, size_t position) {
  const Operands& entry = scope_.read_backs.at(request);
  ensure(position < entry.size(), "a node keeps the same tensors each time that it is lowered");
  const Operand& operand = entry[position];
  ir::Shape shape;
  for (const int64_t size : operand.shape())
    shape.push_back(is_marked(operand.dynamic_axes, shape.size()) ? symbol("", size) : size);
  return add({.source = SegmentInput::Source::read_back, .request = request, .position = position},
             operand.type(), std::move(shape), operand.on_host());
}

Expr SegmentInputs::number(SegmentInput::Source source) {
  const auto found = std::ranges::find(segment_.inputs, source, &SegmentInput::source);
  if (found != segment_.inputs.end()) return segment_.graph.inputs[found - segment_.inputs.begin()]({});
  return add({.source = source}, ElementType::uint32, {}, nullptr)({});
}

Tensor SegmentInputs::add(SegmentInput input, ElementType type, ir::Shape shape, const Value* value) {
  segment_.graph.inputs.push_back(ir::input(values_.size(), type, std::move(shape)).with_origin(input.name));
  segment_.inputs.push_back(std::move(input));
  values_.push_back(value);
  return segment_.graph.inputs.back();
}

ir::Shape SegmentInputs::shape_of(const std::string& name, const std::vector<int64_t>& sizes,
                                  uint64_t dynamic_axes) {
  const ValueInfo* info = find_declared(model_.graph.inputs, name);
  if (info == nullptr) info = find_declared(model_.graph.defaulted_inputs, name);
  const bool has_axes = info != nullptr && info->shape && info->shape->size() == sizes.size();
  ir::Shape shape;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const Dimension declared = has_axes ? (*info->shape)[axis] : Dimension();
    const bool is_dynamic = info != nullptr ? !declared.size : is_marked(dynamic_axes, axis);
    shape.push_back(is_dynamic || was_seen_to_vary(name, sizes, axis) ? symbol(declared.name, sizes[axis])
                                                                      : sizes[axis]);
  }
  return shape;
}

bool SegmentInputs::was_seen_to_vary(const std::string& name, const std::vector<int64_t>& sizes,
                                     size_t axis) const {
  return std::ranges::any_of(earlier_, [&](const Segment* other) {
    const auto input = std::ranges::find(other->graph.inputs, name, &Tensor::origin);
    return input != other->graph.inputs.end() && input->rank() == sizes.size() &&
           input->shape()[axis].as_int() != sizes[axis];
  });
}

Expr SegmentInputs::symbol(const std::string& name, int64_t value) {
  if (const auto named = named_symbols_.find({name, value}); named != named_symbols_.end())
    return named->second;
  const auto number = static_cast<int>(symbol_values_.size());
  symbol_values_.push_back(value);
  Expr made = expr::symbol(number, number < std::ssize(examples_) ? examples_[number] : value);
  if (!name.empty()) named_symbols_.emplace(std::pair(name, value), made);
  return made;
}

/// The expression that stands for one element of a small input: normally a symbol, negated for a negative
/// number. -1 and numbers at or beyond the 32-bit limits stay literals, because they usually have a special
/// meaning, such as "infer this size" or "to the end of the axis".
Expr SegmentInputs::element_form(int64_t number) {
  if (number == -1 || number >= INT32_MAX || number <= -INT32_MAX)
    return expr::literal(ElementType::int64, number);
  return number < 0 ? -symbol("", -number) : symbol("", number);
}

std::optional<Tensor> SegmentInputs::stand_in(const Tensor& input, bool is_asked_for) {
  if (ir::is_placeholder(input)) return std::nullopt;
  const size_t position = input.as<ir::Input>()->position;
  const Value* value = values_.at(position);
  if (value == nullptr || value->size() > ir::kMostKnownElements) return std::nullopt;
  const bool is_few = value->size() <= kMostSymbolicElements;
  // Unless the input is itself the tensor whose elements were asked for, use only a small integer input of
  // fixed size. Any other input may be data that differs in every run even though the requested elements do
  // not, and assuming its values would force a new lowering each time.
  if (!is_asked_for && (!is_few || is_float(input.type()) || !input.size().as_int())) return std::nullopt;

  SegmentInput& assumed = segment_.inputs[position];
  if (!is_few || value->size() == 0 || (is_float(input.type()) && bit_size(input.type()) < 16)) {
    assumed.fixed = deep_copy(*value);
    return ir::constant(*assumed.fixed);
  }
  if (assumed.elements.empty()) {
    for (const int64_t number : integers_in(*value)) assumed.elements.push_back(element_form(number));
  }
  const Tensor flat = ir::from_elements(
      input.type(), is_float(input.type()) ? floats_from(input.type(), assumed.elements) : assumed.elements);
  return ir::map(input.shape(),
                 [&](const ir::Indices& at) { return flat({ir::flatten(at, input.shape())}); });
}

std::optional<std::vector<Expr>> SegmentInputs::known_elements(const Tensor& tensor) {
  const std::vector<SegmentInput> inputs_before = segment_.inputs;
  const size_t symbols_before = symbol_values_.size();
  const Tensor asked_for = origin_of_elements(tensor);
  if (auto known = ir::known_elements(
          tensor, [&](const Tensor& input) { return stand_in(input, input == asked_for); })) {
    return known;
  }
  segment_.inputs = inputs_before;
  symbol_values_.resize(symbols_before);
  return std::nullopt;
}

std::optional<std::vector<Expr>> SegmentInputs::evaluated_elements(const Tensor& tensor) {
  const std::optional<Tensor> definition = for_host_evaluation(tensor);
  if (!definition) return std::nullopt;
  const auto known = std::ranges::find(segment_.inputs, definition, &SegmentInput::definition);
  if (known != segment_.inputs.end())
    return known_elements(Tensor(segment_.graph.inputs[known - segment_.inputs.begin()]));
  std::optional<Value> value = evaluated_on_host(*definition, values_, symbol_values_);
  if (!value) return std::nullopt;
  return known_elements(add({.source = SegmentInput::Source::evaluated, .definition = definition},
                            tensor.type(), tensor.shape(), &evaluated_.emplace_back(std::move(*value))));
}

}  // namespace pumice::onnx
