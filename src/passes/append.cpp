#include "passes/append.hpp"

#include <algorithm>
#include <bit>

#include "expr/walk.hpp"
#include "ir/builder.hpp"
#include "ir/cache_update.hpp"
#include "support/element_type.hpp"

namespace pumice::passes {
namespace {

using expr::Op;
using ir::Expr;
using ir::Tensor;

/// A cache's capacity grows by up to this many slices at a time, since growing allocates and copies it.
/// Caches with large slices grow by fewer, to save memory.
constexpr int64_t kMostSpareSlices = 256;
constexpr int64_t kMostSpareElements = int64_t{1} << 22;
/// A step of a batch up to this size gets a program of its own, whose GEMVs can have prologues.
constexpr int64_t kLargestFixedBatch = 4;

/// The input and the axis, if the tensor begins with all the slices of another and has more.
std::optional<std::pair<Tensor, size_t>> as_concatenation(const Tensor& output) {
  const auto* map = output.as<ir::Map>();
  if (map == nullptr || map->body.op() != Op::select) return std::nullopt;
  const Expr& is_old = map->body[0];
  const Expr& old = map->body[1];
  if (is_old.op() != Op::less || is_old[0].op() != Op::axis || old.op() != Op::load ||
      old.operands() != ir::axes_of(output.shape())) {
    return std::nullopt;
  }
  const Tensor input = Tensor::read_by(old);
  const auto axis = static_cast<size_t>(is_old[0].payload().integer);
  const expr::Interval added = (output.shape()[axis] - input.shape()[axis]).bounds();
  if (is_old[1] != input.shape()[axis] || added.low < 0 || added.high == 0) return std::nullopt;
  return std::pair(input, axis);
}

std::optional<Continuation> as_continuation(const Tensor& output, size_t position) {
  std::optional<std::pair<Tensor, size_t>> found = as_concatenation(output);
  if (const auto update = found ? std::nullopt : ir::as_cache_update(output))
    found.emplace(update->past, update->axis);
  if (!found || bit_size(output.type()) < 8) return std::nullopt;
  const auto& [input, axis] = *found;
  ir::Shape shape = input.shape();
  // With a fixed length, a longer output could not be the next input.
  if (shape[axis].as_int() && shape[axis] != output.shape()[axis]) return std::nullopt;
  shape[axis] = output.shape()[axis];
  if (input.as<ir::Input>() == nullptr || ir::example_shape(shape) != ir::example_shape(output.shape()))
    return std::nullopt;
  return Continuation{position, input.as<ir::Input>()->position, axis};
}

int64_t spare_slices(const ir::Graph& graph, std::span<const Continuation> continuations) {
  int64_t slices = kMostSpareSlices;
  for (const Continuation& continuation : continuations) {
    ir::Shape slice = added_shape(graph, continuation);
    slice[continuation.axis] = 1;
    const int64_t elements = std::max<int64_t>(expr::example_value(expr::product(slice)), 1);
    slices = std::clamp<int64_t>(kMostSpareElements / elements, 1, slices);
  }
  return static_cast<int64_t>(std::bit_floor<uint64_t>(slices));
}

/// Rebuilds the graph, with each continued input and output replaced by a view of one cache tensor.
class Appender {
 public:
  Appender(const ir::Graph& graph, std::span<const Continuation> continuations, const Expr& reserved,
           bool expects_padding)
      : graph_(graph), inputs_(graph.inputs), guards_(graph.guards) {
    plan_.capacity_unit = spare_slices(graph, continuations);
    for (const Continuation& continuation : continuations) {
      const auto& [output, input, axis] = continuation;
      const Tensor& old = graph.inputs[input];
      ir::Shape shape = graph.outputs[output].shape();
      for (size_t other = 0; other < shape.size(); ++other) {
        if (other != axis) guards_.decide(expr::equal(old.shape()[other], shape[other]));
      }
      const Expr if_appended = old.shape()[axis] + added_shape(graph, continuation)[axis];
      const bool is_direct = shape[axis] == if_appended && can_append(continuation, expects_padding);
      const Expr longest = shape[axis] == old.shape()[axis] ? shape[axis] : expr::max(shape[axis], reserved);
      shape[axis] = expr::round_up(expr::max(longest, if_appended), plan_.capacity_unit);
      inputs_[input] = ir::input(input, old.type(), shape).with_origin(old.origin());
      if (is_direct) {
        plan_append(continuation);
      } else {
        plan_deferred_write(continuation);
      }
    }
  }

  Appending run() && {
    ir::Graph result = ir::rebuild(graph_, [&](const Tensor& original, const ir::Replacements& replacements) {
      if (const auto past = pasts_.find(original); past != pasts_.end()) return past->second;
      const Tensor rebuilt = ir::rebuilt(original, replacements);
      const auto present = presents_.find(original);
      return present == presents_.end() ? rebuilt : present->second(rebuilt).with_origin(original.origin());
    });
    result.inputs = inputs_;
    result.guards = guards_;
    for (const auto& [output, cache] : written_caches_) result.outputs[output] = cache;
    result.outputs.insert(result.outputs.end(), added_outputs_.begin(), added_outputs_.end());
    plan_.added_outputs = added_outputs_.size();
    for (const Tensor& broken : broken_assumptions_) result.checks.push_back({broken, ""});
    return {std::move(result), std::move(plan_)};
  }

 private:
  /// Whether each row's new slices should begin at the end of the past.
  bool can_append(const Continuation& continuation, bool expects_padding) {
    const Tensor& output = graph_.outputs[continuation.output];
    if (as_concatenation(output)) return true;
    if (!expects_padding && guards_.decide(expr::equal(output.shape()[0], 1)))
      return plan_.assumes_no_padding = true;
    return guards_.decide(expr::equal(graph_.inputs[continuation.input].shape()[continuation.axis], 0));
  }

  void plan_append(const Continuation& continuation) {
    plan_.appended.push_back(continuation);
    const Tensor& old = graph_.inputs[continuation.input];
    pasts_.emplace(old, ir::map(old.shape(), inputs_[continuation.input]).with_origin(old.origin()));
    presents_.emplace(graph_.outputs[continuation.output],
                      [this, continuation](const Tensor& present) { return append(present, continuation); });
  }

  Tensor append(const Tensor& present, const Continuation& continuation) {
    const auto& [output, input, axis] = continuation;
    const Expr& length = graph_.inputs[input].shape()[axis];
    const Expr& body = present.as<ir::Map>()->body;
    const Expr& start = body[0][1];
    if (start != length) assume(present.shape(), expr::equal(start, length));

    const ir::Shape added = added_shape(graph_, continuation);
    ir::Indices at = ir::axes_of(added);
    at[axis] = at[axis] + length;
    const Expr element = expr::substitute_axes(expr::substitute(body[2], start, length), at);
    const Tensor cache = written(input, axis, length, added[axis], element, present);
    written_caches_.emplace_back(output, cache);
    return ir::map(present.shape(), cache);
  }

  void plan_deferred_write(const Continuation& continuation) {
    const auto& [output, input, axis] = continuation;
    const Tensor& present = graph_.outputs[output];
    const ir::CacheUpdate update = ir::as_cache_update(present).value();
    const ir::Shape& added = update.added.shape();
    const ir::Shape key{update.start, added[0], added[axis]};
    const auto group = static_cast<size_t>(std::ranges::find(group_keys_, key) - group_keys_.begin());
    if (group == group_keys_.size()) {
      group_keys_.push_back(key);
      plan_.deferred.push_back({add_handover(ElementType::int32, {added[0]}, present)});
    }
    const Handover starts = plan_.deferred[group].starts;
    const Handover slices = add_handover(present.type(), added, present);
    plan_.deferred[group].caches.push_back({continuation, update.keeps_rest, slices});

    const ir::Indices at = ir::axes_of(added);
    const Expr start =
        expr::clamp(start_in(starts.previous, at), 0, inputs_[input].shape()[axis] - added[axis]);
    const Tensor cache = written(input, axis, start, added[axis], inputs_[slices.previous](at), present);
    written_caches_.emplace_back(output, cache);
    const Tensor past = ir::map(update.past.shape(), [&](const ir::Indices& in_past) {
      const Expr is_written = expr::less(in_past[axis] - added[axis], start_in(starts.previous, in_past));
      return update.keeps_rest ? cache(in_past) : expr::select(is_written, cache(in_past), 0);
    });
    pasts_.emplace(update.past, past.with_origin(update.past.origin()));
    presents_.emplace(present,
                      [=, this](const Tensor& rebuilt) { return defer(rebuilt, cache, starts, slices); });
  }

  Tensor defer(const Tensor& present, const Tensor& cache, Handover starts, Handover slices) {
    ir::CacheUpdate update = ir::as_cache_update(present).value();
    const ir::Shape added = update.added.shape();
    const ir::Indices at = ir::axes_of(added);
    const Expr& count = added[update.axis];
    // Where the past has zeros, the buffer has anything, so no row may take those slices for its own.
    if (!update.keeps_rest)
      assume(added, expr::less_equal(update.start - count, start_in(starts.previous, at)));
    add_output(written(starts.next, 0, 0, added[0], expr::cast(ElementType::int32, update.start), present));
    update.added = add_output(written(slices.next, update.axis, 0, count, update.added(at), present));
    update.past = cache;
    return ir::updated(update, present.shape());
  }

  [[nodiscard]] Expr start_in(size_t starts, const ir::Indices& at) const {
    return expr::cast(expr::kIndex, inputs_[starts]({at[0]}));
  }

  /// `start` may differ between rows. It may load only from the graph's inputs, since fusion does not see it.
  [[nodiscard]] Tensor written(size_t input, size_t axis, const Expr& start, const Expr& count,
                               const Expr& element, const Tensor& named_like) const {
    const Tensor& target = inputs_[input];
    return Tensor(target.type(), target.shape(), ir::Append{target, axis, start, count, element})
        .with_origin(named_like.origin());
  }

  Handover add_handover(ElementType type, const ir::Shape& shape, const Tensor& named_like) {
    const Handover added{inputs_.size(), inputs_.size() + 1};
    for (const size_t position : {added.previous, added.next})
      inputs_.push_back(ir::input(position, type, shape).with_origin(named_like.origin()));
    return added;
  }

  Tensor add_output(Tensor tensor) {
    if (std::ranges::count(added_outputs_, tensor) == 0) added_outputs_.push_back(tensor);
    return tensor;
  }

  void assume(const ir::Shape& shape, const Expr& condition) {
    const Tensor broken =
        ir::reduce(ir::Reducer::sum, {}, ir::shape_spanned_by(condition, shape),
                   [&](const ir::Indices&, const ir::Indices& over) {
                     return expr::cast(ElementType::int32, !expr::substitute_axes(condition, over));
                   });
    if (std::ranges::count(broken_assumptions_, broken) == 0) broken_assumptions_.push_back(broken);
  }

  const ir::Graph& graph_;
  std::vector<Tensor> inputs_;
  ir::Guards guards_;
  CachePlan plan_;
  /// For each entry of `plan_.deferred`: the start, the number of rows and the number of new slices.
  std::vector<ir::Shape> group_keys_;
  /// The views that replace the continued inputs.
  ir::Replacements pasts_;
  /// For each continued output, makes the view that replaces it, once its operands have been rebuilt.
  std::unordered_map<Tensor, std::function<Tensor(const Tensor&)>> presents_;
  std::vector<std::pair<size_t, Tensor>> written_caches_;
  std::vector<Tensor> added_outputs_;
  std::vector<Tensor> broken_assumptions_;
};

}  // namespace

std::vector<Continuation> find_continuations(const ir::Graph& graph) {
  std::vector<Continuation> found;
  for (size_t position = 0; position < graph.outputs.size(); ++position) {
    if (const auto continuation = as_continuation(graph.outputs[position], position))
      found.push_back(*continuation);
  }
  return found;
}

Appending with_appends(const ir::Graph& graph, std::span<const Continuation> continuations,
                       const Expr& reserved, bool expects_padding) {
  Appending appending = Appender(graph, continuations, reserved, expects_padding).run();
  const auto is_recurrence = [](const Tensor& tensor) { return tensor.as<ir::Recur>() != nullptr; };
  if (std::ranges::any_of(ir::topological_order(ir::results_of(graph)), is_recurrence)) return appending;

  ir::SymbolValues fixed;
  for (const Continuation& continuation : continuations) {
    const ir::Shape added = added_shape(graph, continuation);
    const int64_t most = expr::example_value(added[continuation.axis]) == 1 ? kLargestFixedBatch : 1;
    for (const Expr& symbol : symbols_in(added)) {
      const int64_t value = expr::example_value(symbol);
      ir::Guards& guards = appending.graph.guards;
      if (guards.decide(expr::in_range(symbol - 1, most)) && guards.decide(expr::equal(symbol, value)))
        fixed.emplace(symbol, value);
    }
  }
  if (!fixed.empty()) appending.graph = ir::specialised(std::move(appending.graph), fixed);
  return appending;
}

ir::Shape added_shape(const ir::Graph& graph, const Continuation& continuation) {
  const Tensor& output = graph.outputs[continuation.output];
  if (!as_concatenation(output)) return ir::as_cache_update(output).value().added.shape();
  ir::Shape shape = output.shape();
  Expr& length = shape[continuation.axis];
  length = length - graph.inputs[continuation.input].shape()[continuation.axis];
  return shape;
}

std::vector<Expr> symbols_in(std::span<const Expr> expressions) {
  std::vector<Expr> symbols = expr::nodes_of(expressions);
  std::erase_if(symbols, [](const Expr& node) { return node.op() != Op::symbol; });
  return symbols;
}

}  // namespace pumice::passes
