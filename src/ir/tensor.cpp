#include "ir/tensor.hpp"

#include <algorithm>
#include <iterator>

#include "expr/walk.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::ir {
namespace {

Digest digest_of_tensor(ElementType type, const Shape& shape, const Definition& definition) {
  std::vector<Digest> parts{{static_cast<uint64_t>(type), shape.size()}, {definition.index(), 0}};
  for (const Expr& size : shape) parts.push_back(size.digest());
  for (const Expr& expression : expressions_in(definition)) parts.push_back(expression.digest());
  if (const auto* input = std::get_if<Input>(&definition)) parts.push_back({input->position, 0});
  if (const auto* constant = std::get_if<Constant>(&definition)) parts.push_back(constant->value.digest());
  if (const auto* reshape = std::get_if<Reshape>(&definition)) parts.push_back(reshape->source.digest());
  if (const auto* reduce = std::get_if<Reduce>(&definition))
    parts.push_back({static_cast<uint64_t>(reduce->reducer), 0});
  if (const auto* scatter = std::get_if<Scatter>(&definition)) {
    parts.insert(parts.end(), {{static_cast<uint64_t>(scatter->reducer), 0},
                               scatter->positions.digest(),
                               scatter->updates.digest()});
  }
  if (const auto* recur = std::get_if<Recur>(&definition)) {
    parts.insert(parts.end(), {recur->steps.digest(), {recur->which, recur->states.size()}});
    for (const auto& [initial, next, keeps_history] : recur->states)
      parts.insert(parts.end(), {initial.digest(), next.digest(), {keeps_history ? 1U : 0U, 0}});
    for (const Tensor& argument : recur->arguments) parts.push_back(argument.digest());
  }
  if (const auto* append = std::get_if<Append>(&definition))
    parts.insert(parts.end(), {append->cache.digest(), {append->axis, 0}});
  if (const auto* scratch = std::get_if<Scratch>(&definition)) parts.push_back(scratch->identity);
  return digest_of(std::as_bytes(std::span(parts)));
}

std::vector<Tensor> tensors_read_by(const Definition& definition) {
  if (const auto* reshape = std::get_if<Reshape>(&definition)) return {reshape->source};
  std::vector<Tensor> tensors;
  const auto add = [&](const Tensor& tensor) {
    if (std::ranges::find(tensors, tensor) == tensors.end()) tensors.push_back(tensor);
  };
  if (const auto* scatter = std::get_if<Scatter>(&definition)) {
    add(scatter->positions);
    add(scatter->updates);
  } else if (const auto* recur = std::get_if<Recur>(&definition)) {
    std::ranges::for_each(recur->states, add, &Recur::State::initial);
    std::ranges::for_each(recur->arguments, add);
  } else if (const auto* append = std::get_if<Append>(&definition)) {
    add(append->cache);
  }
  for (const Expr& node : expr::nodes_of(expressions_in(definition))) {
    if (node.op() == expr::Op::load) add(Tensor::read_by(node));
  }
  return tensors;
}

}  // namespace

struct Tensor::Node final : expr::Source {
  Node(ElementType type, Shape sizes, Definition how)
      : type(type),
        shape(std::move(sizes)),
        definition(std::move(how)),
        operands(tensors_read_by(definition)),
        content(digest_of_tensor(type, shape, definition)),
        is_constant(!std::holds_alternative<Input>(definition) &&
                    !std::holds_alternative<Recur>(definition) &&
                    !std::holds_alternative<Scratch>(definition) &&
                    std::ranges::none_of(shape, &Expr::uses_symbols) &&
                    std::ranges::none_of(expressions_in(definition), &Expr::uses_symbols) &&
                    std::ranges::all_of(operands, &Tensor::is_constant)) {}

  Node(const Node&) = default;
  Node& operator=(const Node&) = delete;

  /// Destroying a long chain of tensors recursively would overflow the stack. So only the outermost
  /// destructor on a thread releases operands, in a loop. The destructors that it triggers add their operands
  /// to its list instead of releasing them.
  ~Node() override {
    static thread_local std::vector<Tensor>* to_release = nullptr;
    definition = Input{};
    if (to_release != nullptr) {
      try {
        std::ranges::move(operands, std::back_inserter(*to_release));
      } catch (const std::bad_alloc&) {
        // The list cannot grow, so release the operands by recursion. Their destructors try the list again.
        operands.clear();
      }
      return;
    }
    to_release = &operands;
    while (!operands.empty()) {
      const Tensor last = std::move(operands.back());
      operands.pop_back();
    }
    to_release = nullptr;
  }

  [[nodiscard]] Digest digest() const override { return content; }
  [[nodiscard]] ElementType element_type() const override { return type; }

  [[nodiscard]] std::optional<Expr> known_element(std::span<const Expr> indices) const override {
    const auto* constant = std::get_if<Constant>(&definition);
    if (constant == nullptr) return std::nullopt;
    const int64_t count = constant->value.size();
    if (count == 0) return expr::literal(type, 0);
    if (count > 1 && !std::ranges::all_of(indices, &Expr::is_dimension)) return std::nullopt;
    const auto position = count == 1 ? 0 : flatten({indices.begin(), indices.end()}, shape).as_int();
    if (!position) return std::nullopt;
    const int64_t at = std::clamp<int64_t>(*position, 0, count - 1);
    const Value value = constant->value.read();
    if (pumice::is_float(type)) return Expr(type, {.real = element_as_double(value, at)});
    return Expr(type, {.integer = element_as_int(value, at)});
  }

  ElementType type;
  Shape shape;
  Definition definition;
  std::vector<Tensor> operands;
  Digest content;
  bool is_constant;
  std::string origin;
};

Tensor::Tensor(ElementType type, Shape shape, Definition definition) {
  for (const Expr& size : shape)
    ensure(size.type() == expr::kIndex && size.is_dimension(), "sizes are dimensions");
  node_ = std::make_shared<Node>(type, std::move(shape), std::move(definition));
}

Tensor Tensor::read_by(const Expr& load) {
  return Tensor(std::static_pointer_cast<const Node>(load.source()));
}

ElementType Tensor::type() const { return node_->type; }
const Shape& Tensor::shape() const { return node_->shape; }
const Definition& Tensor::definition() const { return node_->definition; }
const std::vector<Tensor>& Tensor::operands() const { return node_->operands; }
bool Tensor::is_constant() const { return node_->is_constant; }
const std::string& Tensor::origin() const { return node_->origin; }
Digest Tensor::digest() const { return node_->content; }

Tensor Tensor::with_origin(std::string origin) const {
  auto copy = std::make_shared<Node>(*node_);
  copy->origin = std::move(origin);
  return Tensor(std::move(copy));
}

Expr Tensor::operator()(Indices indices) const {
  ensure(indices.size() == rank(), "a load has one index for each axis");
  return expr::load(node_, std::move(indices));
}

Expr element_of(const Tensor& tensor) {
  if (const auto* map = tensor.as<Map>()) return map->body;
  const auto* reshape = tensor.as<Reshape>();
  ensure(reshape != nullptr, "the tensor is a Map or a Reshape");
  return reshape->source(reshape_indices(axes_of(tensor.shape()), tensor.shape(), reshape->source.shape()));
}

std::optional<Reduce> as_reduction(const Tensor& tensor) {
  if (const auto* reduce = tensor.as<Reduce>()) return *reduce;
  if (const auto* contract = tensor.as<Contract>()) {
    return Reduce{Reducer::sum, contract->extents, contract->left * contract->right};
  }
  return std::nullopt;
}

std::vector<Tensor> states_of(Recur recur) {
  std::vector<Tensor> tensors;
  for (recur.which = 0; recur.which < recur.states.size(); ++recur.which) {
    const Recur::State& state = recur.states[recur.which];
    const Expr slots = state.keeps_history ? recur.steps + 1 : 2;
    tensors.emplace_back(state.initial.type(), joined({{slots}, state.initial.shape()}), recur);
  }
  return tensors;
}

std::vector<Tensor> inputs_of_step(const Recur& recur) {
  std::vector<Tensor> inputs = states_of(recur);
  inputs.insert(inputs.end(), recur.arguments.begin(), recur.arguments.end());
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = {inputs[i].type(), inputs[i].shape(), Input{i}};
  return inputs;
}

std::vector<Expr> expressions_in(const Definition& definition) {
  if (const auto* map = std::get_if<Map>(&definition)) return {map->body};
  if (const auto* append = std::get_if<Append>(&definition))
    return {append->start, append->count, append->element};
  std::vector<Expr> expressions;
  if (const auto* reduce = std::get_if<Reduce>(&definition)) {
    expressions = reduce->extents;
    expressions.push_back(reduce->body);
  } else if (const auto* contract = std::get_if<Contract>(&definition)) {
    expressions = contract->extents;
    expressions.insert(expressions.end(), {contract->left, contract->right});
  }
  return expressions;
}

expr::Op operation_of(Reducer reducer) {
  switch (reducer) {
    case Reducer::sum: return expr::Op::add;
    case Reducer::product: return expr::Op::multiply;
    case Reducer::min: return expr::Op::min;
    case Reducer::max: break;
  }
  return expr::Op::max;
}

Expr identity_of(Reducer reducer, expr::Type type) {
  switch (reducer) {
    case Reducer::sum: return expr::literal(type, 0);
    case Reducer::product: return expr::literal(type, 1);
    case Reducer::min: return expr::highest(type);
    case Reducer::max: break;
  }
  return expr::lowest(type);
}

}  // namespace pumice::ir
