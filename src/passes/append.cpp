#include "passes/append.hpp"

#include <algorithm>
#include <bit>

#include "expr/walk.hpp"
#include "ir/builder.hpp"
#include "support/element_type.hpp"

namespace pumice::passes {
namespace {

using expr::Op;
using ir::Expr;
using ir::Tensor;

/// A cache's capacity grows by up to this many slices at a time. Growing copies the cache, which costs about
/// as much as two steps that read it, so once in 256 steps is negligible. Caches with large slices grow by
/// fewer, to save memory.
constexpr int64_t kMostSpareSlices = 256;
constexpr int64_t kMostSpareElements = int64_t{1} << 22;

std::optional<Continuation> as_continuation(const Tensor& output, size_t position) {
  const auto* map = output.as<ir::Map>();
  if (map == nullptr || map->body.op() != Op::select || bit_size(output.type()) < 8) return std::nullopt;
  const Expr& is_old = map->body[0];
  const Expr& old = map->body[1];
  if (is_old.op() != Op::less || is_old[0].op() != Op::axis || (is_old[1].axes() & is_old[0].axes()) != 0 ||
      old.op() != Op::load || old.operands() != ir::axes_of(output.shape())) {
    return std::nullopt;
  }
  const Tensor input = Tensor::read_by(old);
  const auto axis = static_cast<size_t>(is_old[0].payload().integer);
  ir::Shape shape = input.shape();
  const Expr added = output.shape()[axis] - shape[axis];
  if (shape[axis].as_int())
    return std::nullopt;  // With a fixed length, the longer output could not be the next input.
  const bool may_keep_all = is_old[1] == shape[axis] || is_old[1].uses_data();
  shape[axis] = output.shape()[axis];
  if (input.as<ir::Input>() == nullptr || ir::example_shape(shape) != ir::example_shape(output.shape()) ||
      !may_keep_all || added.bounds().low < 0 || added.bounds().high == 0) {
    return std::nullopt;
  }
  return Continuation{position, input.as<ir::Input>()->position, axis};
}

/// The shape of the slices that one run appends.
ir::Shape added_shape(const ir::Graph& graph, const Continuation& continuation) {
  ir::Shape shape = graph.outputs[continuation.output].shape();
  Expr& length = shape[continuation.axis];
  length = length - graph.inputs[continuation.input].shape()[continuation.axis];
  return shape;
}

std::vector<Expr> symbols_in(std::span<const Expr> sizes) {
  std::vector<Expr> symbols = expr::nodes_of(sizes);
  std::erase_if(symbols, [](const Expr& node) { return node.op() != Op::symbol; });
  return symbols;
}

/// The unit to which capacities are rounded up. All caches use the same unit, so that equal lengths give
/// equal capacities.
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
  Appender(const ir::Graph& graph, std::span<const Continuation> continuations) : graph_(graph) {
    const int64_t unit = spare_slices(graph, continuations);
    for (const Continuation& continuation : continuations) {
      const Tensor& old = graph.inputs[continuation.input];
      ir::Shape shape = graph.outputs[continuation.output].shape();
      shape[continuation.axis] = expr::round_up(shape[continuation.axis], unit);
      const Tensor cache = ir::input(continuation.input, old.type(), shape).with_origin(old.origin());
      caches_.emplace(old, cache);
      continuations_.emplace(graph.outputs[continuation.output], continuation);
    }
  }

  ir::Graph run() && {
    ir::Graph result = ir::rebuild(graph_, [&](const Tensor& original, const ir::Replacements& replacements) {
      return replaced(original, ir::rebuilt(original, replacements));
    });
    for (Tensor& input : result.inputs) {
      if (caches_.contains(input)) input = caches_.at(input);
    }
    for (const auto& [output, appended] : appended_) result.outputs[output] = appended;
    for (const Tensor& broken : broken_assumptions_) result.checks.push_back({broken, ""});
    return result;
  }

 private:
  Tensor replaced(const Tensor& original, const Tensor& rebuilt) {
    const auto view_of = [&](const Tensor& whole) {
      return ir::map(original.shape(), whole).with_origin(original.origin());
    };
    if (const auto cache = caches_.find(original); cache != caches_.end()) return view_of(cache->second);
    const auto found = continuations_.find(original);
    if (found == continuations_.end()) return rebuilt;
    return view_of(appended_.emplace_back(found->second.output, append(rebuilt, found->second)).second);
  }

  Tensor append(const Tensor& output, const Continuation& continuation) {
    const Tensor& old = graph_.inputs[continuation.input];
    const Expr& start = old.shape()[continuation.axis];
    const Expr& body = output.as<ir::Map>()->body;
    const Expr& kept = body[0][1];
    if (kept != start) assume(output.shape(), expr::equal(kept, start));

    const ir::Shape added = added_shape(graph_, continuation);
    ir::Indices at = ir::axes_of(added);
    at[continuation.axis] = at[continuation.axis] + start;
    const Tensor& cache = caches_.at(old);
    return Tensor(old.type(), cache.shape(),
                  ir::Append{cache, continuation.axis, start, added[continuation.axis],
                             expr::substitute_axes(body[2], at)})
        .with_origin(output.origin());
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
  ir::Replacements caches_;
  std::unordered_map<Tensor, Continuation> continuations_;
  std::vector<std::pair<size_t, Tensor>> appended_;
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

ir::Graph with_appends(const ir::Graph& graph, std::span<const Continuation> continuations) {
  ir::Graph appending = Appender(graph, continuations).run();
  for (const auto& [output, input, axis] : continuations) {
    const ir::Shape& shape = graph.inputs[input].shape();
    for (size_t other = 0; other < shape.size(); ++other) {
      if (other != axis)
        appending.guards.decide(expr::equal(shape[other], graph.outputs[output].shape()[other]));
    }
  }
  const auto is_recurrence = [](const Tensor& tensor) { return tensor.as<ir::Recur>() != nullptr; };
  if (std::ranges::any_of(ir::topological_order(ir::results_of(graph)), is_recurrence)) return appending;

  ir::SymbolValues ones;
  for (const Continuation& continuation : continuations) {
    for (const Expr& symbol : symbols_in(added_shape(graph, continuation))) {
      if (appending.guards.decide(expr::equal(symbol, 1))) ones.emplace(symbol, 1);
    }
  }
  return ones.empty() ? appending : ir::specialised(std::move(appending), ones);
}

Growth::Growth(const ir::Graph& graph, const ir::Graph& appending,
               std::span<const Continuation> continuations) {
  for (const Continuation& continuation : continuations) {
    const auto& [output, input, axis] = continuation;
    const ir::Shape lengths{graph.inputs[input].shape()[axis], graph.outputs[output].shape()[axis],
                            appending.inputs[input].shape()[axis]};
    if (std::ranges::count(lengths_, lengths) == 0) lengths_.push_back(lengths);
    ir::Shape steady_sizes = added_shape(graph, continuation);
    std::ranges::remove_copy(graph.inputs[input].shape(), std::back_inserter(steady_sizes), lengths.front());
    for (const Expr& symbol : symbols_in(steady_sizes)) {
      if (std::ranges::count(steady_, symbol.payload().integer) == 0)
        steady_.push_back(symbol.payload().integer);
    }
  }
}

std::vector<int64_t> Growth::when_full(std::span<const int64_t> symbol_values) const {
  std::vector<int64_t> raised(symbol_values.begin(), symbol_values.end());
  for (const ir::Shape& each : lengths_) {
    const std::vector<int64_t> lengths = ir::evaluate(each, symbol_values);
    for (int64_t symbol = 0; symbol < std::ssize(raised); ++symbol) {
      const int64_t value = symbol_values[symbol];
      if ((value == lengths[0] || value == lengths[1]) && std::ranges::count(steady_, symbol) == 0)
        raised[symbol] = value + lengths[2] - lengths[1];
    }
  }
  return raised;
}

}  // namespace pumice::passes
