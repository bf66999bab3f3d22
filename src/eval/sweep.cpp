// The expression is compiled into a list of steps, each with a buffer that holds its values for one block of
// points. A step is recomputed only when an axis that it depends on has changed. So index arithmetic on the
// inner loops alone is done only once, and a step that is constant within a block is computed for a single
// point.
#include "eval/sweep.hpp"

#include <algorithm>
#include <array>
#include <ranges>

#include "eval/elements.hpp"
#include "expr/walk.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::eval {
namespace {

using expr::Expr;
using expr::Op;
using expr::Scalar;

uint64_t bit(int axis) { return uint64_t{1} << static_cast<unsigned>(axis); }

/// A cast from one such value to another changes nothing; see `Op`.
bool is_computed_in_float32(const Expr& value) {
  return value.type() == ElementType::float32 || is_16_bit_float(value.type().element);
}

/// Cuts a loop nest into blocks and iterates over them. A block spans `chunk_` iterations of the loop at
/// level `split_`, and the whole of every loop inside that loop.
class Blocking {
 public:
  Blocking(const Loops& loops, int64_t block_size) : loops_(loops), split_(loops.size() - 1) {
    while (split_ > 0 && loops_[split_].extent <= block_size / inner_size_)
      inner_size_ *= loops_[split_--].extent;
    chunk_ = std::min(loops_[split_].extent, block_size / inner_size_);
  }

  [[nodiscard]] size_t capacity() const { return chunk_ * inner_size_; }
  [[nodiscard]] size_t size() const {
    return std::min(chunk_, loops_[split_].extent - counters_[split_]) * inner_size_;
  }

  /// A bit mask of the axes that vary within a block.
  [[nodiscard]] uint64_t block_axes() const {
    uint64_t axes = 0;
    for (size_t level = chunk_ > 1 ? split_ : split_ + 1; level < loops_.size(); ++level)
      axes |= bit(loops_[level].axis);
    return axes;
  }

  [[nodiscard]] int64_t start() const {
    int64_t position = 0;
    for (size_t level = 0; level <= split_; ++level)
      position = (position * loops_[level].extent) + counters_[level];
    return position * inner_size_;
  }

  /// Fills `values` with the index along `axis` of each of the block's first `values.size()` points.
  void fill_axis(int64_t axis, std::span<Scalar> values) const {
    int64_t run = 1;
    size_t level = loops_.size() - 1;
    for (; loops_[level].axis != axis; --level) run *= loops_[level].extent;
    int64_t index = counters_[level];
    int64_t left_in_run = run;
    for (Scalar& value : values) {
      value.integer = index;
      if (--left_in_run > 0) continue;
      left_in_run = run;
      if (++index == loops_[level].extent) index = 0;
    }
  }

  /// Moves to the next block, and returns a bit mask of the axes that changed, or 0 after the last block. The
  /// outermost loop advances fastest and the split loop slowest. Most steps depend only on the axes within a
  /// block, and in this order those steps are recomputed least often.
  uint64_t advance() {
    uint64_t moved = 0;
    for (size_t level = 0; level <= split_; ++level) {
      moved |= bit(loops_[level].axis);
      counters_[level] += level == split_ ? chunk_ : 1;
      if (counters_[level] < loops_[level].extent) return moved;
      counters_[level] = 0;
    }
    return 0;
  }

 private:
  Loops loops_;
  size_t split_;
  int64_t inner_size_ = 1;
  int64_t chunk_ = 1;
  std::vector<int64_t> counters_ = std::vector<int64_t>(loops_.size());
};

bool is_consecutive(std::span<const Scalar> values) {
  const auto skips = [](Scalar a, Scalar b) {
    return static_cast<uint64_t>(b.integer) - static_cast<uint64_t>(a.integer) != 1;
  };
  return std::ranges::adjacent_find(values, skips) == values.end();
}

struct Step {
  enum class Kind : uint8_t {
    constant,  // The value `parameter`.
    axis,      // The index along the axis whose number is `parameter`.
    offset,    // operands[0] + operands[1] * `parameter`.
    /// Reads `tensor` at the position operands[0] + operands[1]. operands[0] is the same for the whole block.
    load,
    compute,  // The operation of `node`, applied to the operands.
  };

  Kind kind = Kind::constant;
  uint64_t axes = 0;
  std::vector<size_t> operands;
  Scalar parameter{};
  const Value* tensor = nullptr;
  std::optional<Expr> node;
  /// The step's results. Holds a value for each point of a block if the step varies within a block or is read
  /// by a step that does, and otherwise a single value. Empty if the result does not depend on the step.
  std::vector<Scalar> values{};
  /// For an offset: whether each of its values is one more than the one before.
  bool is_consecutive = false;
};

class Program {
 public:
  Program(std::span<const SweptBody> bodies, const Bindings& bindings, const Blocking& blocking)
      : bindings_(bindings), blocking_(blocking), block_axes_(blocking.block_axes()) {
    zero_ = add({});
    for (const SweptBody& each : bodies) {
      for (const Expr& node : expr::nodes_of(each.body)) {
        if (!step_of_.contains(node)) step_of_.emplace(node, add_node(node));
      }
      results_.push_back(step_of_.at(each.body));
    }
    allocate_values();
  }

  /// Computes the current block. Only the steps that depend on an axis in the bit mask `moved` are
  /// recomputed, except that the first call computes every step.
  void run(uint64_t moved) {
    const size_t size = blocking_.size();
    for (Step& step : steps_) {
      if (step.values.empty() || (has_run_ && (step.axes & moved) == 0)) continue;
      const auto results = std::span(step.values).first(varies(step) ? size : 1);
      execute(step, results);
      if (!varies(step)) std::ranges::fill(step.values, Scalar(step.values.front()));
      if (step.kind == Step::Kind::offset) step.is_consecutive = is_consecutive(results);
    }
    has_run_ = true;
  }

  [[nodiscard]] std::span<const Scalar> values_of(size_t body) const {
    return std::span(steps_[results_[body]].values).first(blocking_.size());
  }

 private:
  [[nodiscard]] bool varies(const Step& step) const { return (step.axes & block_axes_) != 0; }

  /// Goes from the results back to the leaves, so that each step has seen all its readers.
  void allocate_values() {
    for (const size_t result : results_) steps_[result].values.resize(blocking_.capacity());
    for (Step& step : std::views::reverse(steps_)) {
      if (step.values.empty()) continue;
      if (varies(step)) step.values.resize(blocking_.capacity());
      for (size_t position = 0; position < step.operands.size(); ++position) {
        const bool is_base = step.kind == Step::Kind::load && position == 0;
        std::vector<Scalar>& values = steps_[step.operands[position]].values;
        values.resize(std::max(values.size(), varies(step) && !is_base ? blocking_.capacity() : 1));
      }
    }
  }

  size_t add(Step step) {
    for (const size_t operand : step.operands) step.axes |= steps_[operand].axes;
    steps_.push_back(std::move(step));
    return steps_.size() - 1;
  }

  size_t add_node(const Expr& node) {
    switch (node.op()) {
      case Op::literal: return add({.parameter = node.payload()});
      case Op::symbol: return add({.parameter = {.integer = expr::evaluate(node, bindings_.symbols)}});
      case Op::axis:
        return add({.kind = Step::Kind::axis,
                    .axes = bit(static_cast<int>(node.payload().integer)),
                    .parameter = node.payload()});
      case Op::load: return add_load(node);
      default: break;
    }
    if (node.op() == Op::cast && is_computed_in_float32(node) && is_computed_in_float32(node[0]))
      return step_of_.at(node[0]);
    ensure(node.op() != Op::variable, "a definition has no kernel variable");
    Step step{.kind = Step::Kind::compute, .node = node};
    for (const Expr& operand : node.operands()) step.operands.push_back(step_of_.at(operand));
    return add(std::move(step));
  }

  /// The values of a step, times a factor.
  struct Term {
    size_t step;
    uint64_t factor;
  };

  /// Takes an index apart if it adds a part that varies within a block to one that changes between blocks, as
  /// the indices of a packed weight do. Computing it whole would take several passes over every block.
  void add_terms(const Expr& index, uint64_t factor, std::vector<Term>& terms) const {
    const bool is_mixed =
        index.type().is_index && (index.axes() & block_axes_) != 0 && (index.axes() & ~block_axes_) != 0;
    if (is_mixed && index.op() == Op::add) {
      for (const Expr& operand : index.operands()) add_terms(operand, factor, terms);
    } else {
      terms.push_back({step_of_.at(index), factor});
    }
  }

  /// Adds the steps for a load. The flat position is the sum of each index times its stride, built as two
  /// sums: a base that is constant within a block, and offsets that vary within it. Terms that depend only on
  /// the block's own axes are added first, so that their partial sum is seldom recomputed.
  size_t add_load(const Expr& load) {
    const Value& tensor = bindings_.tensors.at(ir::Tensor::read_by(load));
    std::vector<Term> terms;
    uint64_t stride = 1;
    for (size_t axis = load.operands().size(); axis-- > 0;) {
      add_terms(load[axis], stride, terms);
      stride *= tensor.shape()[axis];
    }
    std::ranges::partition(terms,
                           [&](const auto& term) { return (steps_[term.step].axes & ~block_axes_) == 0; });
    size_t base = zero_;
    size_t offsets = zero_;
    for (const auto& [index, factor] : terms) {
      size_t& sum = varies(steps_[index]) ? offsets : base;
      sum = add({.kind = Step::Kind::offset,
                 .operands = {sum, index},
                 .parameter = {.integer = static_cast<int64_t>(factor)}});
    }
    return add({.kind = Step::Kind::load, .operands = {base, offsets}, .tensor = &tensor});
  }

  void execute(const Step& step, std::span<Scalar> results) const {
    std::array<const Scalar*, 3> operands{};
    for (size_t position = 0; position < step.operands.size(); ++position) {
      operands.at(position) = steps_[step.operands[position]].values.data();
    }
    switch (step.kind) {
      case Step::Kind::constant: results.front() = step.parameter; break;
      case Step::Kind::axis: blocking_.fill_axis(step.parameter.integer, results); break;
      case Step::Kind::offset: add_scaled(operands[0], operands[1], step.parameter.integer, results); break;
      case Step::Kind::load:
        (steps_[step.operands[1]].is_consecutive ? gather_consecutive : gather)(
            *step.tensor, operands[0]->integer, operands[1], results);
        break;
      case Step::Kind::compute: {
        const Expr& node = step.node.value();
        expr::compute(node.op(), node.type(), node.operands().back().type(),
                      std::span(operands).first(step.operands.size()), results);
      }
    }
  }

  /// Computes `sums + terms * factor` in unsigned arithmetic, since an index out of range may make it wrap.
  static void add_scaled(const Scalar* sums, const Scalar* terms, uint64_t factor,
                         std::span<Scalar> results) {
    for (size_t point = 0; point < results.size(); ++point) {
      results[point].integer = static_cast<int64_t>(sums[point].integer + (terms[point].integer * factor));
    }
  }

  const Bindings& bindings_;
  const Blocking& blocking_;
  uint64_t block_axes_;
  std::vector<Step> steps_;
  std::unordered_map<Expr, size_t> step_of_;
  size_t zero_ = 0;
  std::vector<size_t> results_;
  bool has_run_ = false;
};

}  // namespace

Bindings bindings_of_constants(std::span<const ir::Tensor> constants) {
  Bindings bindings;
  for (const ir::Tensor& tensor : constants)
    bindings.tensors.emplace(tensor, tensor.as<ir::Constant>()->value.read());
  return bindings;
}

void stop_if_cancelled(const Bindings& bindings) {
  if (bindings.is_cancelled != nullptr && (*bindings.is_cancelled)())
    fail<CancelledError>("the run was told to terminate");
}

Loops loops_over(std::span<const int64_t> extents, size_t first) {
  Loops loops;
  for (const int64_t extent : extents) loops.push_back({static_cast<int>(first + loops.size()), extent});
  return loops;
}

Loops operator+(Loops outer, const Loops& inner) {
  outer.insert(outer.end(), inner.begin(), inner.end());
  return outer;
}

int64_t point_count(const Loops& loops) {
  std::vector<int64_t> extents;
  for (const Loop& loop : loops) extents.push_back(loop.extent);
  return element_count(extents);
}

void sweep(const Expr& body, const Loops& loops, const Bindings& bindings, const BlockConsumer& consume,
           int64_t block_size) {
  sweep(std::array{SweptBody{body, consume}}, loops, bindings, block_size);
}

void sweep(std::span<const SweptBody> bodies, const Loops& loops, const Bindings& bindings,
           int64_t block_size) {
  if (point_count(loops) == 0) return;
  uint64_t looped = 0;
  for (const Loop& loop : loops) looped |= bit(loop.axis);
  for (const SweptBody& each : bodies)
    ensure((each.body.axes() & ~looped) == 0, "a definition uses only its own axes");

  Blocking blocking(loops.empty() ? Loops{{.axis = 0, .extent = 1}} : loops, block_size);
  Program program(bodies, bindings, blocking);
  constexpr int64_t kBlocksBetweenLooks = 64;
  int64_t blocks = 0;
  for (uint64_t moved = UINT64_MAX; moved != 0; moved = blocking.advance()) {
    if (++blocks % kBlocksBetweenLooks == 0) stop_if_cancelled(bindings);
    program.run(moved);
    for (size_t i = 0; i < bodies.size(); ++i) bodies[i].consume(blocking.start(), program.values_of(i));
  }
}

}  // namespace pumice::eval
