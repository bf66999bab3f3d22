// Operators on sequences and optionals. The host keeps the list of a sequence's items, and the tensors
// themselves stay where they are.
#include <algorithm>
#include <numeric>

#include "onnx/ops/host_values.hpp"
#include "onnx/ops/operand_stacking.hpp"

namespace pumice::onnx::ops {
namespace {

int64_t length_of(const HostContext& node) {
  const DeviceSequence* on_device = node.operand(0).device_sequence();
  return on_device != nullptr ? std::ssize(on_device->items) : std::ssize(node.input(0).items());
}

/// Reads a position in the sequence from the input `input`; a negative position counts from the end. `last`
/// is the greatest position allowed, and also the default if the input is absent.
int64_t position_in(const HostContext& node, size_t input, int64_t last) {
  const int64_t length = length_of(node);
  const int64_t given =
      node.has_input(input) ? element_as_int(only_number(node.input(input), "its position"), 0) : last;
  if (given < -length || given > last)
    fail<ArgumentError>("the position {} is out of range for a sequence of {}", given, length);
  return given < 0 ? given + length : given;
}

void run_at(HostContext& node) {
  const int64_t position = position_in(node, 1, length_of(node) - 1);
  const DeviceSequence* on_device = node.operand(0).device_sequence();
  node.set_operand(on_device != nullptr ? *on_device->items[position]
                                        : Operand{node.input(0).items()[position]});
}

void run_insert(HostContext& node) {
  SequenceItems items = items_of(node.operand(0));
  items.insert(items.begin() + position_in(node, 2, std::ssize(items)),
               std::make_shared<const Operand>(node.operand(1)));
  node.set_operand(sequence_of(node.operand(0).type(), std::move(items)));
}

void run_erase(HostContext& node) {
  SequenceItems items = items_of(node.operand(0));
  items.erase(items.begin() + position_in(node, 1, std::ssize(items) - 1));
  node.set_operand(sequence_of(node.operand(0).type(), std::move(items)));
}

void run_construct(HostContext& node) {
  Operands items;
  while (items.size() < node.node().inputs.size()) items.push_back(node.operand(items.size()));
  node.set_operand(sequence_of(items.front().type(), items));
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
  const Operand& x = node.operand(0);
  const size_t axis = resolve_axis(node.integer("axis"), x.shape().size());
  const bool drops_axis = !node.has_input(1) && !node.flag("keepdims", true);
  node.set_operand(
      sequence_of(x.type(), drops_axis ? unstack(node.device(), x, axis)
                                       : split(node.device(), x, axis, part_lengths(node, x.shape()[axis]))));
}

void run_concat(HostContext& node) {
  Operands items;
  for (const auto& item : items_of(node.operand(0))) items.push_back(*item);
  if (items.empty()) fail<ArgumentError>("its sequence is empty");
  const size_t rank = items.front().shape().size();
  const int64_t axis = node.integer("axis");
  node.set_operand(node.flag("new_axis") ? stack(node.device(), items, resolve_axis(axis, rank + 1))
                                         : concatenate(node.device(), items, resolve_axis(axis, rank)));
}

void add_passing_on(Registry& registry, std::string name, int64_t since, Signature signature,
                    std::function<void(HostContext&)> run) {
  registry.add({.name = std::move(name),
                .since = since,
                .signature = std::move(signature),
                .run_on_host = std::move(run),
                .only_passes_tensors_on = true});
}

KnownType empty_type(const Node& node) { return type_attribute(node, "dtype").value_or(float32); }

void add_optionals(Registry& registry) {
  constexpr Types kHeld = kAnyValue.as('T');
  add_passing_on(registry, "Optional", 15,
                 {{{"input", kHeld, optional}}, {{"output", kHeld}}, {{"type", Kind::type}}},
                 [](HostContext& node) {
                   node.set_operand(node.has_input(0) ? node.operand(0) : Operand{Value::none()});
                 });
  // An optional that holds a numeric tensor is represented by the tensor itself. So the next two operators
  // can be lowered for numeric tensors, and run on the host only for other values.
  registry.add(
      {.name = "OptionalHasElement",
       .since = 15,
       .signature = {{{"input", kAnyValue, optional}}, {{"output", kBoolean}}},
       .lower = [](NodeContext& node) { node.set_output(scalar_tensor(expr::boolean(node.has_input(0)))); },
       .run_on_host =
           [](HostContext& node) {
             node.set_output(booleans({}, {node.operand(0).kind() != ValueKind::none}));
           }});
  registry.add(
      {.name = "OptionalGetElement",
       .since = 15,
       .signature = {{{"input", kHeld}},
                     {{"output", kHeld.in({ValueKind::tensor, ValueKind::sequence, ValueKind::map})}}},
       .lower = [](NodeContext& node) { node.set_output(node.input(0)); },
       .run_on_host =
           [](HostContext& node) {
             if (node.operand(0).kind() == ValueKind::none) fail<ArgumentError>("its optional is empty");
             node.set_operand(node.operand(0));
           }});
}

}  // namespace

void add_sequences(Registry& registry) {
  constexpr Parameter kSequence{"sequence", kAnyT.sequences()};
  constexpr Parameter kTensor{"tensor", kAnyT};
  constexpr Parameter kPosition{"position", kIndexTypes, optional};
  add_passing_on(
      registry, "SequenceEmpty", 11, {{}, {kSequence}, {{"dtype", Kind::element_type}}, empty_type},
      [](HostContext& node) { node.set_output(Value::sequence(empty_type(node.node()).value(), {})); });
  add_passing_on(registry, "SequenceConstruct", 11, {{{"inputs", kAnyT, variadic}}, {kSequence}},
                 run_construct);
  add_passing_on(registry, "SequenceLength", 11, {{kSequence}, {{"length", kInt64}}}, [](HostContext& node) {
    node.set_output(Value({}, std::vector<int64_t>{length_of(node)}));
  });
  add_passing_on(registry, "SequenceAt", 11, {{kSequence, {"position", kIndexTypes}}, {kTensor}}, run_at);
  add_passing_on(registry, "SequenceInsert", 11, {{kSequence, kTensor, kPosition}, {kSequence}}, run_insert);
  add_passing_on(registry, "SequenceErase", 11, {{kSequence, kPosition}, {kSequence}}, run_erase);
  add_passing_on(registry, "SplitToSequence", 11,
                 {{kTensor, {"split", kIndexTypes, optional}},
                  {kSequence},
                  {{"axis", Kind::integer}, {"keepdims", Kind::integer}}},
                 run_split);
  add_passing_on(
      registry, "ConcatFromSequence", 11,
      {{kSequence}, {kTensor}, {{"axis", Kind::integer, "", required}, {"new_axis", Kind::integer}}},
      run_concat);
  add_optionals(registry);
}

}  // namespace pumice::onnx::ops
