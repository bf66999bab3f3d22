#include "eval/evaluate.hpp"

#include <algorithm>
#include <unordered_set>

#include "eval/elements.hpp"
#include "eval/reduce.hpp"
#include "eval/sweep.hpp"
#include "expr/walk.hpp"
#include "ir/builder.hpp"
#include "ir/graph.hpp"
#include "support/bytes.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"
#include "support/limits.hpp"

namespace pumice::eval {
namespace {

using expr::Scalar;
using ir::Tensor;

Value reshaped(const Value& value, std::vector<int64_t> shape) {
  return {value.type(), std::move(shape), value.bytes(), std::make_shared<const Value>(value)};
}

/// The number of elements in `shape` for the symbols' example values, as a double so that it cannot overflow.
double points_in(const ir::Shape& shape) {
  double points = 1;
  for (const expr::Expr& size : shape) points *= static_cast<double>(expr::example_value(size));
  return points;
}

/// `stored` is the writer's type.
SweptBody written_to(TensorWriter& writer, const expr::Expr& body, ElementType stored) {
  // Skip a final cast or rounding from one float type to the stored float type, because the writer rounds to
  // that type anyway. Rounding twice would account for a third of the time that packing weights takes.
  const bool only_rounds = (body.op() == expr::Op::cast || body.op() == expr::Op::round_to_type) &&
                           body.type() == stored && is_float(stored) && is_float(body[0].type());
  return {only_rounds ? body[0] : body,
          [&writer](int64_t start, std::span<const Scalar> values) { writer.write(start, values); }};
}

class Evaluator {
 public:
  Evaluator(std::span<const Value> inputs, std::span<const int64_t> symbols,
            const std::function<bool()>* is_cancelled)
      : inputs_(inputs), bindings_{.symbols = symbols, .is_cancelled = is_cancelled} {}

  std::vector<Value> run(std::span<const Tensor> roots) {
    const std::vector<Tensor> order = ir::topological_order(roots);
    const std::unordered_set<Tensor> kept(roots.begin(), roots.end());
    std::unordered_map<Tensor, int> readers;
    for (const Tensor& tensor : order) {
      for (const Tensor& operand : tensor.operands()) ++readers[operand];
    }
    for (const Tensor& tensor : order) {
      const bool widen = is_16_bit_float(tensor.type()) && readers[tensor] > 0;
      bindings_.tensors.emplace(tensor, compute(tensor, widen ? ElementType::float32 : tensor.type()));
      for (const Tensor& operand : tensor.operands()) {
        if (--readers[operand] == 0 && !kept.contains(operand)) bindings_.tensors.erase(operand);
      }
    }
    std::vector<Value> results;
    for (const Tensor& root : roots) results.push_back(in_own_type(root));
    return results;
  }

 private:
  /// Computes one tensor, whose operands have been computed already. The elements are stored as the type
  /// `stored`, which may be wider than the tensor's own type.
  [[nodiscard]] Value compute(const Tensor& tensor, ElementType stored) {
    std::vector<int64_t> shape = ir::evaluate(tensor.shape(), bindings_.symbols);
    if (const auto* input = tensor.as<ir::Input>()) {
      ensure(input->position < inputs_.size() && inputs_[input->position].type() == tensor.type() &&
                 inputs_[input->position].shape() == shape,
             "the evaluator's inputs fit the graph");
      return inputs_[input->position];
    }
    if (const auto* constant = tensor.as<ir::Constant>()) return constant->value.read();
    if (const auto* reshape = tensor.as<ir::Reshape>()) {
      return reshaped(bindings_.tensors.at(reshape->source), std::move(shape));
    }
    stop_if_cancelled(bindings_);
    try {
      if (element_count(shape) > kMostHostElements) throw std::bad_alloc();
      if (const auto* map = tensor.as<ir::Map>()) return compute_map(map->body, stored, shape);
      if (const auto* recur = tensor.as<ir::Recur>()) {
        if (!states_.contains(tensor)) run_recurrence(*recur);
        return std::move(states_.extract(tensor).mapped());
      }
      TensorWriter writer(stored, shape);
      writer.write(0, compute_reduction(tensor, shape));
      return std::move(writer).finish();
    } catch (const std::bad_alloc&) {
      fail<UnsupportedError>("the host has too little memory for the {} tensor of shape {} at node {}",
                             tensor.type(), shape, quote(tensor.origin()));
    }
  }

  [[nodiscard]] Value compute_map(const expr::Expr& body, ElementType stored,
                                  const std::vector<int64_t>& shape) const {
    TensorWriter writer(stored, shape);
    sweep(std::array{written_to(writer, body, stored)}, loops_over(shape), bindings_);
    return std::move(writer).finish();
  }

  [[nodiscard]] std::vector<Scalar> compute_reduction(const Tensor& tensor,
                                                      std::span<const int64_t> shape) const {
    if (const auto* updates = tensor.as<ir::Scatter>()) return scatter(*updates, shape.front(), bindings_);
    const auto* contraction = tensor.as<ir::Contract>();
    if (contraction != nullptr && is_float(tensor.type())) return contract(*contraction, shape, bindings_);
    const std::optional<ir::Reduce> reduction = ir::as_reduction(tensor);
    if (!reduction) fail<InternalError>("internal error, please report it: the evaluator lacks a primitive");
    return reduce(*reduction, shape, bindings_);
  }

  /// Computes all the states, and leaves them in `states_`.
  void run_recurrence(const ir::Recur& recur) {
    const std::vector<Tensor> tensors = ir::states_of(recur);
    std::vector<std::vector<std::byte>> slots(tensors.size());
    std::vector<Tensor> next;
    std::vector<Value> current;
    std::vector<Value> inputs;
    for (size_t i = 0; i < tensors.size(); ++i) {
      next.push_back(recur.states[i].next);
      const std::vector<int64_t> shape = ir::evaluate(tensors[i].shape(), bindings_.symbols);
      slots[i].resize(current.emplace_back(in_own_type(recur.states[i].initial)).bytes().size() *
                      shape.front());
      inputs.emplace_back(tensors[i].type(), shape, slots[i]);
    }
    for (const Tensor& argument : recur.arguments) inputs.push_back(in_own_type(argument));
    const int64_t steps = expr::evaluate(recur.steps, bindings_.symbols);
    std::vector<int64_t> symbols(bindings_.symbols.begin(), bindings_.symbols.end());
    for (int64_t& step = symbols.emplace_back(0);; ++step) {
      for (size_t i = 0; i < tensors.size(); ++i) {
        const int64_t slot = expr::evaluate(slot_of(recur.states[i], step), {});
        copy_bytes(current[i].bytes(), std::span(slots[i]).subspan(slot * current[i].bytes().size()));
      }
      if (step >= steps) break;
      current = Evaluator(inputs, symbols, bindings_.is_cancelled).run(next);
    }
    for (size_t i = 0; i < tensors.size(); ++i)
      states_.insert_or_assign(tensors[i],
                               adopt_bytes(tensors[i].type(), inputs[i].shape(), std::move(slots[i])));
  }

  [[nodiscard]] Value in_own_type(const Tensor& root) const {
    const Value& value = bindings_.tensors.at(root);
    if (value.type() == root.type()) return value;
    return compute_map(root(ir::axes_of(root.shape())), root.type(), value.shape());
  }

  std::span<const Value> inputs_;
  Bindings bindings_;
  /// The states of recurrences that were computed along with another state, and have not been asked for yet.
  std::unordered_map<Tensor, Value> states_;
};

}  // namespace

std::vector<Value> evaluate(std::span<const Tensor> roots, std::span<const Value> inputs,
                            std::span<const int64_t> symbols, const std::function<bool()>& is_cancelled) {
  return Evaluator(inputs, symbols, is_cancelled ? &is_cancelled : nullptr).run(roots);
}

bool can_share_a_sweep(const Tensor& a, const Tensor& b) {
  const auto is_stored = [](const Tensor& operand) { return operand.as<ir::Constant>() != nullptr; };
  return a.as<ir::Map>() != nullptr && b.as<ir::Map>() != nullptr && a.shape() == b.shape() &&
         std::ranges::is_permutation(a.operands(), b.operands()) &&
         std::ranges::all_of(a.operands(), is_stored);
}

std::vector<Value> values_in_one_sweep(std::span<const Tensor> maps) {
  const Bindings bindings = bindings_of_constants(maps.front().operands());
  const std::vector<int64_t> shape = ir::example_shape(maps.front().shape());
  std::vector<TensorWriter> writers;
  for (const Tensor& map : maps) writers.emplace_back(map.type(), shape);
  std::vector<SweptBody> bodies;
  for (size_t i = 0; i < maps.size(); ++i)
    bodies.push_back(written_to(writers[i], ir::element_of(maps[i]), maps[i].type()));
  sweep(bodies, loops_over(shape), bindings);
  std::vector<Value> values;
  for (TensorWriter& writer : writers) values.push_back(std::move(writer).finish());
  return values;
}

double work_of(const Tensor& tensor) {
  if (tensor.as<ir::Constant>() != nullptr || tensor.as<ir::Reshape>() != nullptr) return 0;
  const auto reduction = ir::as_reduction(tensor);
  return points_in(tensor.shape()) * (reduction ? std::max(1.0, points_in(reduction->extents)) : 1);
}

bool can_fold(const Tensor& tensor) {
  if (!tensor.is_constant()) return false;
  double steps = 0;
  for (const Tensor& part : ir::topological_order({&tensor, 1})) {
    if (work_of(part) > 0 && points_in(part.shape()) > kMostFoldedElements) return false;
    steps += work_of(part);
  }
  return steps <= kMostFoldingSteps;
}

Tensor folded(const Tensor& constant) {
  if (!can_fold(constant)) {
    fail<UnsupportedError>("it needs a constant that takes over {} elements or {} steps to compute",
                           kMostFoldedElements, kMostFoldingSteps);
  }
  return ir::constant(value_of(constant));
}

}  // namespace pumice::eval
