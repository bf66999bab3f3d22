#include "passes/unread.hpp"

#include <algorithm>
#include <ranges>

#include "expr/walk.hpp"
#include "ir/builder.hpp"

namespace pumice::passes {
namespace {

using ir::Expr;
using ir::Tensor;

/// For each axis of a tensor, the only index that is read along it, or nothing if several may be.
using ReadIndices = std::vector<std::optional<Expr>>;

bool is_one_slice(const ReadIndices& read) {
  return std::ranges::any_of(read, [](const std::optional<Expr>& index) { return index.has_value(); });
}

/// The axis of a Reshape's source that is the same as the result's `axis`, if the Reshape keeps it whole.
std::optional<size_t> axis_in_source(const Tensor& reshaped, size_t axis) {
  const std::span<const Expr> shape = reshaped.shape();
  const std::span<const Expr> source = reshaped.as<ir::Reshape>()->source.shape();
  for (size_t other = 0; other < source.size(); ++other) {
    if (source[other] == shape[axis] &&
        expr::product(source.first(other)) == expr::product(shape.first(axis)))
      return other;
  }
  return std::nullopt;
}

void rewrite_loops(ir::Definition& definition, expr::Rewriter& rewrite) {
  if (auto* map = std::get_if<ir::Map>(&definition)) map->body = rewrite(map->body);
  if (auto* reduce = std::get_if<ir::Reduce>(&definition)) reduce->body = rewrite(reduce->body);
  if (auto* contract = std::get_if<ir::Contract>(&definition))
    *contract = {contract->extents, rewrite(contract->left), rewrite(contract->right)};
}

bool is_defined_by_loops(const Tensor& tensor) {
  return tensor.as<ir::Map>() != nullptr || tensor.as<ir::Reduce>() != nullptr ||
         tensor.as<ir::Contract>() != nullptr;
}

class Shrinker {
 public:
  /// Visits the tensors from the results backwards, so that all readers of a tensor are known at its turn.
  explicit Shrinker(const ir::Graph& graph) {
    const std::vector<Tensor> results = ir::results_of(graph);
    for (const Tensor& result : results) note_whole(result);
    const std::vector<Tensor> order = ir::topological_order(results);
    for (const Tensor& tensor : std::views::reverse(order)) {
      if (reads_.contains(tensor)) note_reads_by(tensor);
    }
  }

  [[nodiscard]] Tensor shrunk(const Tensor& tensor, const ir::Replacements& replacements) const {
    const auto found = reads_.find(tensor);
    if (found == reads_.end()) return tensor;  // Nothing reads it any longer.
    const ReadIndices& read = found->second;
    const auto is_shrunk = [&](const Tensor& operand) {
      return replacements.at(operand).shape() != operand.shape();
    };
    if (!is_one_slice(read) && std::ranges::none_of(tensor.operands(), is_shrunk))
      return ir::rebuilt(tensor, replacements);

    ir::Shape shape = tensor.shape();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (read[axis]) shape[axis] = 1;
    }
    if (const auto* reshape = tensor.as<ir::Reshape>()) {
      const Tensor source = slice_of(reshape->source, read_in_source(tensor), replacements);
      return ir::reshape(source, shape).with_origin(tensor.origin());
    }
    ir::Definition definition = definition_of_slice(tensor);
    expr::Rewriter redirect([&](const Expr& node, expr::Rewriter& again) -> std::optional<Expr> {
      if (!node.uses_data()) return node;
      if (node.op() != expr::Op::load) return std::nullopt;
      return load_from(Tensor::read_by(node), again(node.operands()), replacements);
    });
    rewrite_loops(definition, redirect);
    return Tensor(tensor.type(), shape, definition).with_origin(tensor.origin());
  }

 private:
  void note(const Tensor& tensor, const ReadIndices& read) {
    ReadIndices& common = reads_.try_emplace(tensor, read).first->second;
    for (size_t axis = 0; axis < read.size(); ++axis) {
      if (common[axis] != read[axis] || !can_shrink(tensor, axis)) common[axis].reset();
    }
  }
  void note_whole(const Tensor& tensor) { note(tensor, ReadIndices(tensor.rank())); }

  /// A constant stays whole, so that all of a session's programs share one copy of each weight.
  static bool can_shrink(const Tensor& tensor, size_t axis) {
    if (tensor.is_constant() || tensor.shape()[axis].as_int() == 1) return false;
    return tensor.as<ir::Reshape>() != nullptr ? axis_in_source(tensor, axis).has_value()
                                               : is_defined_by_loops(tensor);
  }

  void note_reads_by(const Tensor& tensor) {
    if (const auto* reshape = tensor.as<ir::Reshape>()) return note(reshape->source, read_in_source(tensor));
    if (!is_defined_by_loops(tensor)) {
      for (const Tensor& operand : tensor.operands()) note_whole(operand);
      return;
    }
    for (const Expr& load : expr::loads_in(ir::expressions_in(definition_of_slice(tensor)))) {
      ReadIndices read;
      for (const Expr& index : load.operands())
        read.push_back(index.is_dimension() && !ir::uses_step(index) ? std::optional(index) : std::nullopt);
      note(Tensor::read_by(load), read);
    }
  }

  [[nodiscard]] ReadIndices read_in_source(const Tensor& reshaped) const {
    const ReadIndices& own = reads_.at(reshaped);
    ReadIndices read(reshaped.as<ir::Reshape>()->source.rank());
    for (size_t axis = 0; axis < own.size(); ++axis) {
      if (own[axis]) read[axis_in_source(reshaped, axis).value()] = own[axis];
    }
    return read;
  }

  /// The index of the slice may be out of range, if the reader pads. The loads in the definition are then
  /// out of range too, which is safe, and the reader ignores the result.
  [[nodiscard]] ir::Definition definition_of_slice(const Tensor& tensor) const {
    const ReadIndices& read = reads_.at(tensor);
    ir::Definition definition = tensor.definition();
    if (!is_one_slice(read)) return definition;
    expr::Rewriter fix([&](const Expr& node, expr::Rewriter&) -> std::optional<Expr> {
      if (node.axes() == 0) return node;
      if (node.op() != expr::Op::axis) return std::nullopt;
      const auto axis = static_cast<size_t>(node.payload().integer);
      return axis < read.size() ? read[axis].value_or(node) : node;
    });
    rewrite_loops(definition, fix);
    return definition;
  }

  /// Loads the element that `original` had at these indices.
  [[nodiscard]] Expr load_from(const Tensor& original, ir::Indices at,
                               const ir::Replacements& replacements) const {
    const ReadIndices& read = reads_.at(original);
    for (size_t axis = 0; axis < at.size(); ++axis) {
      if (read[axis]) at[axis] = 0;
    }
    return replacements.at(original)(std::move(at));
  }

  /// One slice of `original`. That is a view, unless the tensor has shrunk to just this slice.
  [[nodiscard]] Tensor slice_of(const Tensor& original, const ReadIndices& slice,
                                const ir::Replacements& replacements) const {
    if (reads_.at(original) == slice) return replacements.at(original);
    ir::Shape shape = original.shape();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (slice[axis]) shape[axis] = 1;
    }
    return ir::map(shape, [&](ir::Indices at) {
      for (size_t axis = 0; axis < at.size(); ++axis) at[axis] = slice[axis].value_or(at[axis]);
      return load_from(original, std::move(at), replacements);
    });
  }

  /// Has every tensor that is still read.
  std::unordered_map<Tensor, ReadIndices> reads_;
};

}  // namespace

ir::Graph without_unread(const ir::Graph& graph) {
  const Shrinker shrinker(graph);
  return ir::rebuild(graph, std::bind_front(&Shrinker::shrunk, &shrinker));
}

}  // namespace pumice::passes
