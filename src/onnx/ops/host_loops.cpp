// Runs the iterations of a loop one at a time. The host only decides how often the body runs. The body's
// nodes run on the device, and large tensors stay there.
#include <algorithm>

#include "onnx/ops/loops.hpp"
#include "onnx/ops/operand_stacking.hpp"
#include "onnx/ops/stacking.hpp"

namespace pumice::onnx::ops {
namespace {

Operands inputs_between(const HostContext& node, size_t first, size_t end) {
  Operands operands;
  for (size_t i = first; i < end; ++i) operands.push_back(node.operand(i));
  return operands;
}

/// What stacking no items along `axis` gives. Its type and other sizes come from `example` if that is given,
/// and otherwise from the declaration of the body's output.
Value empty_stack(int64_t axis, const Declaration& declared, const Operand* example = nullptr) {
  if (example == nullptr && !declared.has_type)
    fail<ModelError>("its body never ran, and does not state the type of {}", quote(declared.info.name));
  const ElementType type = example != nullptr ? example->type() : declared.info.type;
  if (example == nullptr && !declared.info.shape) return zeros(type, {0});
  std::vector<int64_t> shape;
  if (example != nullptr) {
    shape = example->shape();
  } else {
    for (const Dimension& size : *declared.info.shape) shape.push_back(size.size.value_or(0));
  }
  shape.insert(shape.begin() + static_cast<ptrdiff_t>(resolve_axis(axis, shape.size() + 1)), 0);
  return zeros(type, shape);
}

Operand shaped_as_declared(const Value& number, const Graph& body, size_t input) {
  return {Value::copy_of(number.type(), std::vector<int64_t>(is_declared_as_vector(body, input) ? 1 : 0, 1),
                         number.bytes())};
}

/// The type of a value. An empty optional has an unknown type, which conflicts with no other type.
ValueType type_of(const Operand& operand) {
  return operand.kind() == ValueKind::none ? ValueType{} : ValueType{operand.type(), operand.kind()};
}

/// Throws ModelError if a value that enters or leaves a loop's body has the wrong type. This is checked at
/// run time because the check of the model assumes that the body's declarations are right, and that
/// loop-carried values keep their types.
void require_type(const Operand& value, const ValueType& expected, const Declaration& of) {
  if (const ValueType actual = type_of(value); conflict(actual, expected))
    fail<ModelError>("its body's value {} must be {}, but is {}", quote(of.info.name), expected, actual);
}

void require_declared_types(const Operands& values, const std::vector<Declaration>& declarations) {
  for (size_t i = 0; i < std::min(values.size(), declarations.size()); ++i) {
    const Declaration& declared = declarations[i];
    if (declared.has_type) require_type(values[i], {declared.info.type, declared.info.kind}, declared);
  }
}

/// The body of a loop, with the loop-carried values. The body's first outputs become those values for the
/// next iteration, and the rest are its scan outputs.
class LoopBody {
 public:
  LoopBody(const HostContext& node, Operands carried)
      : node_(node), body_(node.subgraph("body")), carried_(std::move(carried)) {
    if (body_.outputs.size() < carried_.size())
      fail<ModelError>("its body has {} outputs, but must give {} at least", body_.outputs.size(),
                       carried_.size());
    scan_outputs_.resize(body_.outputs.size() - carried_.size(), ScanOutput(node.device()));
  }

  [[nodiscard]] const Operands& carried() const { return carried_; }
  [[nodiscard]] size_t scan_output_count() const { return scan_outputs_.size(); }

  /// Runs one iteration, and returns its scan outputs. The body's inputs are `before`, the carried values,
  /// and `after`.
  Operands run(Operands before, const Operands& after) {
    before.insert(before.end(), carried_.begin(), carried_.end());
    before.insert(before.end(), after.begin(), after.end());
    require_declared_types(before, body_.inputs);
    Operands results = node_.run_subgraph(body_, std::move(before), carried_.size());
    for (size_t i = 0; i < carried_.size(); ++i) {
      require_type(results[i], type_of(carried_[i]), body_.outputs[i]);
      carried_[i] = std::move(results[i]);
    }
    results.erase(results.begin(), results.begin() + std::ssize(carried_));
    return results;
  }

  void collect(const Operands& items) {
    for (size_t i = 0; i < items.size(); ++i) scan_outputs_[i].append(items[i]);
  }

  /// For a loop that runs zero iterations, finds the types and shapes of its scan outputs, by running the
  /// body once and discarding the results. This is skipped if the body declares them all.
  void dry_run(const Operands& before, const Operands& after) {
    const auto is_declared = [](const Declaration& output) { return output.has_type && output.info.shape; };
    if (std::ranges::all_of(std::span(body_.outputs).subspan(carried_.size()), is_declared)) return;
    try {
      examples_ = LoopBody(node_, carried_).run(before, after);
    } catch (const ArgumentError&) {  // NOLINT(bugprone-empty-catch)
      // The model never asked for this iteration, so the body may well fail, for example on an empty input.
      // The error is ignored, and the body's declarations are used instead.
    } catch (const ModelError&) {  // NOLINT(bugprone-empty-catch)
    }
  }

  /// The loop's outputs: the carried values, and then each scan output, stacked along its entry in `axes`. It
  /// is reversed if its entry in `directions` is not 0. Both lists are zeros if they are empty.
  [[nodiscard]] Operands results(std::vector<int64_t> axes = {}, std::vector<int64_t> directions = {}) const {
    axes.resize(scan_outputs_.size());
    directions.resize(scan_outputs_.size());
    Operands outputs = carried_;
    for (size_t i = 0; i < scan_outputs_.size(); ++i) {
      outputs.push_back(scan_outputs_[i].is_empty()
                            ? Operand{empty_stack(axes[i], body_.outputs[carried_.size() + i],
                                                  examples_.empty() ? nullptr : &examples_[i])}
                            : scan_outputs_[i].stacked(axes[i], directions[i] != 0));
    }
    return outputs;
  }

 private:
  const HostContext& node_;
  const Graph& body_;
  Operands carried_;
  std::vector<ScanOutput> scan_outputs_;
  Operands examples_;
};

/// Calls `visit` for each position in the lists, with one item from each. The lists must be equally long.
void step_through(const std::vector<Operands>& lists, const std::function<void(const Operands&)>& visit) {
  for (const Operands& list : lists) {
    if (list.size() != lists.front().size()) {
      fail<ArgumentError>("it goes through inputs of the different lengths {} and {}", lists.front().size(),
                          list.size());
    }
  }
  for (size_t step = 0; step < lists.front().size(); ++step) {
    Operands items;
    for (const Operands& list : lists) items.push_back(list[step]);
    visit(items);
  }
}

void reverse_each(std::vector<Operands>& lists, const std::vector<int64_t>& directions) {
  for (size_t i = 0; i < lists.size(); ++i) {
    if (directions[i] != 0) std::ranges::reverse(lists[i]);
  }
}

Operands slices_of(const HostContext& node, const Operand& tensor) {
  return unstack(node.device(), tensor, resolve_axis(0, tensor.shape().size()));
}

/// Runs an opset 8 Scan on one item of the batch, whose inputs are `inputs`. If `length` is given, only that
/// many iterations are run, and the scan outputs are padded with zeros to the full length.
Operands scan_one_of_batch(const HostContext& node, Operands inputs, std::optional<int64_t> length) {
  const size_t scanned = scanned_count(node, inputs.size());
  std::vector<Operands> lists;
  for (const Operand& input : std::span(inputs).last(scanned)) lists.push_back(slices_of(node, input));
  const size_t longest = lists.front().size();
  for (Operands& list : lists) {
    if (!length) break;
    if (*length < 1 || *length > std::ssize(list))
      fail<ArgumentError>("the sequence length {} is not from 1 to {}", *length, list.size());
    list.erase(list.begin() + *length, list.end());
  }
  reverse_each(lists, one_each(node, "directions", scanned));
  inputs.erase(inputs.end() - static_cast<ptrdiff_t>(scanned), inputs.end());
  LoopBody body(node, std::move(inputs));
  Operands last;
  step_through(lists, [&](const Operands& items) { body.collect(last = body.run({}, items)); });
  for (Operand& item : last) item = {zeros(item.type(), item.shape())};
  for (size_t step = lists.front().size(); step < longest; ++step) body.collect(last);
  return body.results();
}

}  // namespace

void run_loop(HostContext& node) {
  const int64_t most_steps =
      node.has_input(0) ? element_as_int(only_number(node.input(0), "its trip count"), 0) : INT64_MAX;
  Operands carried = inputs_between(node, 2, node.node().inputs.size());
  const Graph& graph = node.subgraph("body");
  const bool starts = !node.has_input(1) || is_true(node.input(1));
  carried.insert(carried.begin(), shaped_as_declared(booleans({}, {starts}), graph, 1));
  LoopBody body(node, std::move(carried));
  const auto counter = [&](int64_t step) {
    return shaped_as_declared(Value({}, std::vector{step}), graph, 0);
  };
  if (!starts || most_steps <= 0) body.dry_run({counter(0)}, {});
  // ONNX's specification says to ignore the condition that the body returns if the node has no condition
  // input. ONNX Runtime obeys that condition anyway, and exporters rely on this, so it is obeyed here too.
  for (int64_t step = 0; step < most_steps && is_true(node.device().value_of(body.carried().front())); ++step)
    body.collect(body.run({counter(step)}, {}));
  const Operands results = body.results();
  set_outputs(node, {results.begin() + 1, results.end()});
}

void run_scan(HostContext& node) {
  const size_t scanned = scanned_count(node, node.node().inputs.size());
  const size_t states = node.node().inputs.size() - scanned;
  std::vector<Operands> lists;
  Operands blank_items;
  for (const int64_t given : one_each(node, "scan_input_axes", scanned)) {
    const Operand& input = node.operand(states + lists.size());
    std::vector<int64_t> shape = input.shape();
    const size_t axis = resolve_axis(given, shape.size());
    shape.erase(shape.begin() + static_cast<ptrdiff_t>(axis));
    if (lists.emplace_back(unstack(node.device(), input, axis)).empty())
      blank_items.push_back({zeros(input.type(), shape)});
  }
  reverse_each(lists, one_each(node, "scan_input_directions", scanned));
  LoopBody body(node, inputs_between(node, 0, states));
  step_through(lists, [&](const Operands& items) { body.collect(body.run({}, items)); });
  if (!blank_items.empty()) body.dry_run({}, blank_items);
  set_outputs(node, body.results(one_each(node, "scan_output_axes", body.scan_output_count()),
                                 one_each(node, "scan_output_directions", body.scan_output_count())));
}

void run_batched_scan(HostContext& node) {
  std::vector<Operands> batches;
  for (size_t i = 1; i < node.node().inputs.size(); ++i) {
    batches.push_back(slices_of(node, node.operand(i)));
    require_count(batches.back().size(), batches.front().size(), "the batch axis of an input");
  }
  if (node.has_input(0))
    require_count(node.input(0).size(), batches.front().size(), "its input sequence_lens");
  const std::vector<Declaration>& declared = node.subgraph("body").outputs;
  std::vector<Operands> results(declared.size());
  int64_t item = 0;
  step_through(batches, [&](const Operands& inputs) {
    const auto length =
        node.has_input(0) ? std::optional(element_as_int(node.input(0), item++)) : std::nullopt;
    const Operands outputs = scan_one_of_batch(node, inputs, length);
    for (size_t i = 0; i < outputs.size(); ++i) results[i].push_back(outputs[i]);
  });
  Operands outputs;
  for (size_t i = 0; i < results.size(); ++i)
    outputs.push_back(results[i].empty() ? Operand{empty_stack(0, declared[i])}
                                         : stack(node.device(), results[i], 0));
  set_outputs(node, outputs);
}

void run_sequence_map(HostContext& node) {
  const size_t length = items_of(node.operand(0)).size();
  std::vector<Operands> lists;
  for (const Operand& input : inputs_between(node, 0, node.node().inputs.size())) {
    Operands& list = lists.emplace_back(input.kind() == ValueKind::sequence ? 0 : length, input);
    if (input.kind() != ValueKind::sequence) continue;
    for (const auto& item : items_of(input)) list.push_back(*item);
  }
  LoopBody body(node, {});
  std::vector<Operands> results(body.scan_output_count());
  step_through(lists, [&](const Operands& items) {
    const Operands outputs = body.run({}, items);
    for (size_t i = 0; i < outputs.size(); ++i) results[i].push_back(outputs[i]);
  });
  Operands outputs;
  for (const Operands& items : results) {
    const ElementType declared = node.subgraph("body").outputs[outputs.size()].info.type;
    outputs.push_back(sequence_of(items.empty() ? declared : items.front().type(), items));
  }
  set_outputs(node, outputs);
}

}  // namespace pumice::onnx::ops
