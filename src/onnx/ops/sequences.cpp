// Operators on sequences and optionals. These values live on the host, and share the memory of their tensors
// instead of copying it.
#include <algorithm>
#include <numeric>

#include "onnx/ops/host_values.hpp"
#include "onnx/ops/stacking.hpp"

namespace pumice::onnx::ops {
namespace {

using Values = std::vector<Value>;

Values items_of(const Value& sequence) { return {sequence.items().begin(), sequence.items().end()}; }

/// Reads a position in the sequence from the input `input`; a negative position counts from the end. `last`
/// is the greatest position allowed, and also the default if the input is absent.
int64_t position_in(const HostContext& node, size_t input, int64_t last) {
  const int64_t length = std::ssize(node.input(0).items());
  const int64_t given =
      node.has_input(input) ? element_as_int(only_number(node.input(input), "its position"), 0) : last;
  if (given < -length || given > last)
    fail<ArgumentError>("the position {} is out of range for a sequence of {}", given, length);
  return given < 0 ? given + length : given;
}

void run_at(HostContext& node) {
  const auto items = node.input(0).items();
  node.set_output(items[position_in(node, 1, std::ssize(items) - 1)]);
}

void run_insert(HostContext& node) {
  Values items = items_of(node.input(0));
  items.insert(items.begin() + position_in(node, 2, std::ssize(items)), node.input(1));
  node.set_output(Value::sequence(node.input(0).type(), std::move(items)));
}

void run_erase(HostContext& node) {
  Values items = items_of(node.input(0));
  items.erase(items.begin() + position_in(node, 1, std::ssize(items) - 1));
  node.set_output(Value::sequence(node.input(0).type(), std::move(items)));
}

std::vector<int64_t> part_lengths(const HostContext& node, int64_t whole) {
  std::vector<int64_t> lengths = node.has_input(1) ? integers_of(node.input(1)) : std::vector<int64_t>{1};
  if (!node.has_input(1) || node.input(1).shape().empty()) {
    const int64_t each = lengths.front();
    if (each < 1) fail<ArgumentError>("the length {} of its parts is not positive", each);
    lengths.assign(whole / each, each);
    if (whole % each != 0) lengths.push_back(whole % each);
  }
  const bool are_lengths =
      std::ranges::all_of(lengths, [&](int64_t length) { return length >= 0 && length <= whole; });
  if (!are_lengths || std::reduce(lengths.begin(), lengths.end()) != whole)
    fail<ArgumentError>("the parts {} do not add up to {}", lengths, whole);
  return lengths;
}

void run_split(HostContext& node) {
  const Value& x = node.input(0);
  const size_t axis = resolve_axis(node.integer("axis"), x.shape().size());
  const bool drops_axis = !node.has_input(1) && !node.flag("keepdims", true);
  node.set_output(Value::sequence(
      x.type(), drops_axis ? unstack(x, axis) : split(x, axis, part_lengths(node, x.shape()[axis]))));
}

void run_concat(HostContext& node) {
  const auto items = node.input(0).items();
  if (items.empty()) fail<ArgumentError>("its sequence is empty");
  const size_t rank = items.front().shape().size();
  const int64_t axis = node.integer("axis");
  node.set_output(node.flag("new_axis") ? stack(items, resolve_axis(axis, rank + 1))
                                        : concatenate(items, resolve_axis(axis, rank)));
}

KnownType empty_type(const Node& node) { return type_attribute(node, "dtype").value_or(float32); }

void add_optionals(Registry& registry) {
  constexpr Types kHeld = kAnyValue.as('T');
  registry.add_on_host(
      "Optional", 15, {{{"input", kHeld, optional}}, {{"output", kHeld}}, {{"type", Kind::type}}},
      [](HostContext& node) { node.set_output(node.has_input(0) ? node.input(0) : Value::none()); });
  // An optional that holds a numeric tensor is represented by the tensor itself. So the next two operators
  // can be lowered for numeric tensors, and run on the host only for other values.
  registry.add(
      {.name = "OptionalHasElement",
       .since = 15,
       .signature = {{{"input", kAnyValue, optional}}, {{"output", kBoolean}}},
       .lower = [](NodeContext& node) { node.set_output(scalar_tensor(expr::boolean(node.has_input(0)))); },
       .run_on_host =
           [](HostContext& node) {
             node.set_output(booleans({}, {node.input(0).kind() != ValueKind::none}));
           }});
  registry.add(
      {.name = "OptionalGetElement",
       .since = 15,
       .signature = {{{"input", kHeld}},
                     {{"output", kHeld.in({ValueKind::tensor, ValueKind::sequence, ValueKind::map})}}},
       .lower = [](NodeContext& node) { node.set_output(node.input(0)); },
       .run_on_host =
           [](HostContext& node) {
             if (node.input(0).kind() == ValueKind::none) fail<ArgumentError>("its optional is empty");
             node.set_output(node.input(0));
           }});
}

}  // namespace

void add_sequences(Registry& registry) {
  constexpr Parameter kSequence{"sequence", kAnyT.sequences()};
  constexpr Parameter kTensor{"tensor", kAnyT};
  constexpr Parameter kPosition{"position", kIndexTypes, optional};
  registry.add_on_host(
      "SequenceEmpty", 11, {{}, {kSequence}, {{"dtype", Kind::element_type}}, empty_type},
      [](HostContext& node) { node.set_output(Value::sequence(empty_type(node.node()).value(), {})); });
  registry.add_on_host(
      "SequenceConstruct", 11, {{{"inputs", kAnyT, variadic}}, {kSequence}},
      [](HostContext& node) { node.set_output(Value::sequence(node.input(0).type(), node.inputs())); });
  registry.add_on_host("SequenceLength", 11, {{kSequence}, {{"length", kInt64}}}, [](HostContext& node) {
    node.set_output(Value({}, std::vector<int64_t>{std::ssize(node.input(0).items())}));
  });
  registry.add_on_host("SequenceAt", 11, {{kSequence, {"position", kIndexTypes}}, {kTensor}}, run_at);
  registry.add_on_host("SequenceInsert", 11, {{kSequence, kTensor, kPosition}, {kSequence}}, run_insert);
  registry.add_on_host("SequenceErase", 11, {{kSequence, kPosition}, {kSequence}}, run_erase);
  registry.add_on_host("SplitToSequence", 11,
                       {{kTensor, {"split", kIndexTypes, optional}},
                        {kSequence},
                        {{"axis", Kind::integer}, {"keepdims", Kind::integer}}},
                       run_split);
  registry.add_on_host(
      "ConcatFromSequence", 11,
      {{kSequence}, {kTensor}, {{"axis", Kind::integer, "", required}, {"new_axis", Kind::integer}}},
      run_concat);
  add_optionals(registry);
}

}  // namespace pumice::onnx::ops
