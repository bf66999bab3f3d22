#include "codegen/loops.hpp"

#include <algorithm>
#include <bit>

#include "codegen/code_block.hpp"
#include "codegen/spelling.hpp"
#include "schedule/column_groups.hpp"
#include "schedule/loops.hpp"
#include "support/fail.hpp"

namespace pumice::codegen {
namespace {

using passes::Kernel;
using passes::Reduction;
using schedule::LinearIndex;
using schedule::LoopMapping;
using schedule::Point;

constexpr const char* kCompareAndSwap = R"(for (uint held = {0};;) {{
    uint wanted = {1};
    uint found = wanted == held ? held : atomicCompSwap({0}, held, wanted);
    if (found == held) break;
    held = found;
  }})";

/// Every point of some axes of fixed extents. Without axes, that is one empty point.
std::vector<Point> points_of(const ir::Indices& axes) {
  std::vector<Point> points(passes::count_of(axes).as_int().value());
  for (size_t i = 0; i < points.size(); ++i) LinearIndex(axes).place(i, 0, points[i]);
  return points;
}

/// In the printed shader, `point` is the flattened index of the outer axes, and `iteration` that of the inner
/// axes. Each counts vectors if the kernel's vector axis is among them. `index_in_cluster` tells apart the
/// invocations that share a point.
class LoopPrinter {
 public:
  LoopPrinter(const Kernel& kernel, const LoopMapping& mapping, ShaderBuilder& builder)
      : kernel_(kernel),
        reductions_(reductions_of(kernel)),
        mapping_(mapping),
        builder_(builder),
        outer_(schedule::index_over(kernel, mapped_outer_axes(kernel, mapping), mapping.vector_width)),
        inner_(schedule::index_over(kernel, mapped_inner_axes(kernel, mapping), mapping.vector_width)),
        iterations_(kernel.split ? kernel.split->length / inner_.width() : inner_.vectors()),
        point_(expr::axis(0, outer_.vectors())),
        iteration_(expr::axis(1, iterations_)),
        cluster_size_(mapping.cluster_size),
        clusters_(mapping.workgroup_size / mapping.cluster_size),
        coarsening_(mapping.coarsened_axis ? mapping.coarsening : 1),
        names_(argument_names({point_, iteration_}, {"point", "iteration"})) {
    ensure(std::has_single_bit<unsigned>(cluster_size_) && std::has_single_bit<unsigned>(clusters_),
           "masks and shifts can tell a workgroup's clusters apart");
  }

  /// `prologue` is the text of the function `prologue()`, or empty.
  Shader print(const std::string& prologue) {
    if (!prologue.empty()) code_ += "  prologue();\n";
    print_start();
    for (const Reduction& reduction : reductions_) print_reduction(reduction);
    if (const auto* scatter = kernel_.as<passes::Scatter>()) {
      print_scatter(scatter->reducer);
    } else {
      print_store();
    }
    return builder_.finish(mapping_.workgroup_size, prologue + "void main() {\n" + code_ + "}\n",
                           expr::ceil_div(outer_.vectors(), clusters_));
  }

  /// Returns the body of `prologue()`. The workgroup must have a cluster for each point. Any further cluster
  /// computes the last point again.
  std::string print_as_prologue() {
    code_ += text("  int invocation = {}, index_in_cluster = invocation & {};\n",
                  builder_.invocation_for_shuffles(), cluster_size_ - 1);
    code_ += text("  int point = min(invocation >> {}, {});\n", std::countr_zero<unsigned>(cluster_size_),
                  outer_.vectors() - 1);
    for (const Reduction& reduction : reductions_) print_reduction(reduction);
    print_loop(stores());
    return code_ + "  barrier();\n";
  }

 private:
  /// Neighbouring invocations go along the vector axis, so that their loads coalesce. If that is an inner
  /// axis, a cluster is a run of neighbours. If it is an outer axis, neighbours belong to different clusters.
  [[nodiscard]] bool cluster_is_contiguous() const { return outer_.width() == 1; }

  /// Whether a cluster can span several subgroups, and so must combine its results through shared memory.
  [[nodiscard]] bool has_barriers() const {
    return cluster_size_ > 1 &&
           (cluster_is_contiguous() ? cluster_size_ : mapping_.workgroup_size) > builder_.shuffle_reach();
  }

  [[nodiscard]] CodeBlock new_block() { return {builder_, names_}; }

  /// For each reduction, an invocation has one accumulator for each output element that it works on.
  [[nodiscard]] int accumulator_count() const { return mapping_.rows * coarsening_ * outer_.width(); }

  [[nodiscard]] Expr accumulator_of(const Reduction& reduction, int number) const {
    const int64_t first = reduction.result.payload().integer * accumulator_count();
    return expr::variable(static_cast<int>(first + number), reduction.result.type());
  }

  /// One scalar that an invocation works on in an iteration.
  struct Element {
    /// Expresses the kernel's axes by `point` and `iteration`, and its results by this element's
    /// accumulators.
    expr::Rewriter rewrite;
    int accumulator;
    // Each is false where the element lies beyond the end of those axes. The third is also false for a
    // column that stores no result.
    Expr row_is_valid;
    Expr coarsened_is_valid;
    Expr outer_is_valid;
    Expr inner_is_valid;
  };

  /// `row` counts along the row axis, `neighbour` along the coarsened axis, and `component` along the vector
  /// axis. `point` gives the store axis, if that matters.
  [[nodiscard]] Element element_at(int row, int neighbour, int component, Point point = {}) const {
    const Expr outer_is_valid = outer_.place(point_, component % outer_.width(), point);
    const Expr first_iteration = kernel_.split ? point.at(kernel_.split->axis) * iterations_ : 0;
    const Expr inner_is_valid = inner_.place(first_iteration + iteration_, component % inner_.width(), point);
    Expr coarsened_is_valid = expr::boolean(true);
    if (const auto& axis = mapping_.coarsened_axis) {
      const Expr group = coarse_axis_of(kernel_, mapping_);
      const Expr index = ((group.as_int() ? group : point.at(group)) * coarsening_) + neighbour;
      point.emplace(*axis, index);
      coarsened_is_valid = expr::less(index, (*axis)[0]);
    }
    Expr row_is_valid = expr::boolean(true);
    if (const auto& axis = mapping_.row_axis) {
      const Expr group = schedule::row_group_axis_of(mapping_);
      const Expr index = ((group.as_int() ? group : point.at(group)) * mapping_.rows) + row;
      point.insert_or_assign(*axis, index);
      row_is_valid = expr::less(index, (*axis)[0]);
    }
    const int accumulator =
        (((row * coarsening_) + neighbour) * outer_.width()) + (component % outer_.width());
    for (const Reduction& reduction : reductions_)
      point.emplace(reduction.result, accumulator_of(reduction, accumulator));
    const auto sum_at = [&](int column) { return accumulator_of(reductions_.front(), column); };
    const bool is_stored = schedule::place_column_group(kernel_, accumulator, sum_at, point);
    return {schedule::at_point(std::move(point)),
            accumulator,
            row_is_valid,
            coarsened_is_valid,
            is_stored ? outer_is_valid : expr::boolean(false),
            inner_is_valid};
  }

  void print_start() {
    CodeBlock block = new_block();
    block.statement(text("int invocation = {};", cluster_size_ > 1 ? builder_.invocation_for_shuffles()
                                                                   : "int(gl_LocalInvocationIndex)"));
    const int low_count = cluster_is_contiguous() ? cluster_size_ : clusters_;
    const std::string low = text("invocation & {}", low_count - 1);
    const std::string high = text("invocation >> {}", std::countr_zero<unsigned>(low_count));
    block.statement(text("int index_in_cluster = {};", cluster_is_contiguous() ? low : high));
    block.statement(
        text("int point = group_number() * {} + ({});", clusters_, cluster_is_contiguous() ? high : low));
    const std::string count = block.value(outer_.vectors());
    // Every invocation must reach a barrier. So if there are any, those beyond the last point compute that
    // point again.
    block.statement(text("bool is_spare = point >= {};", count));
    block.statement(!has_barriers() ? "if (is_spare) return;" : text("point = min(point, {} - 1);", count));
    code_ += block.code();
  }

  /// Prints the inner loop around `body`. The invocations of a cluster take its iterations in rotation.
  void print_loop(const CodeBlock& body) {
    const auto rounds = expr::ceil_div(iterations_, cluster_size_).as_int();
    CodeBlock head = new_block();
    const std::string count = head.value(iterations_);
    if (rounds && *rounds <= mapping_.most_unrolled_iterations) {
      head.statement(text("EACH(unrolled, {}) {{", *rounds));
      head.statement(cluster_size_ == 1
                         ? "int iteration = unrolled;"
                         : text("int iteration = index_in_cluster + unrolled * {};", cluster_size_));
      if ((iterations_ % cluster_size_).as_int() != 0)
        head.statement(text("if (iteration >= {}) break;", count));
    } else {
      head.statement(text("{}for (int iteration = {}; iteration < {}; iteration += {}) {{",
                          mapping_.driver_may_unroll ? "" : "[[dont_unroll]] ",
                          cluster_size_ == 1 ? "0" : "index_in_cluster", count, cluster_size_));
    }
    code_ += head.code() + body.code() + "  }\n";
  }

  void print_reduction(const Reduction& reduction) {
    const Expr identity = ir::identity_of(reduction.reducer, reduction.result.type());
    std::vector<Expr> updated;
    std::vector<std::string> accumulators;
    for (int number = 0; number < accumulator_count(); ++number) {
      updated.push_back(accumulator_of(reduction, number));
      names_.emplace(updated.back(), accumulators.emplace_back(builder_.fresh_name()));
      code_ +=
          text("  {} {} = {};\n", glsl_type(identity.type()), accumulators.back(), glsl_literal(identity));
    }
    std::vector<Element> elements;
    for (int point = 0; point < mapping_.rows * coarsening_; ++point) {
      for (int component = 0; component < std::max(outer_.width(), inner_.width()); ++component)
        elements.push_back(element_at(point / coarsening_, point % coarsening_, component));
    }
    for (const Point& written_out : points_of(mapping_.written_out_axes)) {
      const Expr at_tap =
          written_out.empty() ? reduction.term : schedule::at_point(written_out)(reduction.term);
      for (Element& element : elements) {
        const Expr term = expr::select(element.inner_is_valid, element.rewrite(at_tap), identity);
        updated[element.accumulator] =
            expr::apply(ir::operation_of(reduction.reducer), {updated[element.accumulator], term});
      }
    }
    CodeBlock body = new_block();
    for (size_t i = 0; i < updated.size(); ++i)
      body.statement(text("{} = {};", accumulators[i], body.value(updated[i])));
    print_loop(body);
    if (cluster_size_ > 1) print_all_reduce(reduction, accumulators);
  }

  static std::string combined(const Reduction& reduction, const std::string& a, const std::string& b) {
    const Expr other = expr::variable(-1, reduction.result.type());
    return glsl_operation(expr::apply(ir::operation_of(reduction.reducer), {reduction.result, other}),
                          {a, b});
  }

  /// Combines the accumulators of a cluster, and leaves the totals in every invocation of it. It uses
  /// shuffles within a subgroup, and shared memory between subgroups.
  void print_all_reduce(const Reduction& reduction, const std::vector<std::string>& accumulators) {
    int stride = cluster_is_contiguous() ? 1 : clusters_;
    int partials = cluster_size_;
    for (; partials > 1 && stride < builder_.shuffle_reach(); partials /= 2, stride *= 2) {
      for (const std::string& accumulator : accumulators) {
        code_ += text("  {{ {} other = subgroupShuffleXor({}, {}u); {} = {}; }}\n",
                      glsl_type(reduction.result.type()), accumulator, stride, accumulator,
                      combined(reduction, accumulator, "other"));
      }
    }
    if (partials > 1) print_shared_all_reduce(reduction, accumulators, partials, stride);
  }

  /// The cluster still has `partials` partial results, in invocations that are `stride` apart. A tree
  /// reduction halves their number until at most four are left, and every invocation then combines those for
  /// itself.
  void print_shared_all_reduce(const Reduction& reduction, const std::vector<std::string>& accumulators,
                               int partials, int stride) {
    const std::string type = glsl_type(reduction.result.type());
    // Reductions of one type share an array, so that shared memory does not grow with their number. Before
    // the array is used again, a barrier waits for its last readers.
    const std::string name = text("partials_{}_{}", accumulators.size(), type);
    if (!builder_.declare(
            text("shared {} {}[{}][{}];", type, name, accumulators.size(), mapping_.workgroup_size)))
      code_ += "  barrier();\n";
    const int few = std::min(partials, 4);
    const std::string own_offset = text("(invocation & {})", stride * (partials - 1));
    std::string publish;
    std::string halve;
    std::string collect;
    for (size_t i = 0; i < accumulators.size(); ++i) {
      const std::string& accumulator = accumulators[i];
      const std::string array = text("{}[{}]", name, i);
      const auto partial = [&](std::string_view number) {
        return text("{}[invocation - {} + {} * {}]", array, own_offset, number, stride);
      };
      publish += text("  {}[invocation] = {};\n", array, accumulator);
      halve += text(" {}[invocation] = {} = {};", array, accumulator,
                    combined(reduction, accumulator, text("{}[invocation + rest]", array)));
      collect += text("  {0} = {1};\n  EACH(other, {2}) {0} = {3};\n", accumulator, partial("0"), few - 1,
                      combined(reduction, accumulator, partial("(other + 1)")));
    }
    code_ += publish;
    if (partials > few) {
      code_ += text(
          "  [[unroll]] for (int rest = {}; rest >= {}; rest >>= 1) {{\n    barrier();\n    if ({} < rest) "
          "{{{} }}\n  }}\n",
          stride * partials / 2, stride * few, own_offset, halve);
    }
    code_ += "  barrier();\n" + collect;
  }

  /// Returns the statements that store an invocation's results, or one iteration's results if the kernel
  /// stores rows.
  CodeBlock stores() {
    CodeBlock block = new_block();
    for (int row = 0; row < mapping_.rows; ++row) {
      const Expr is_valid = element_at(row, 0, 0).row_is_valid;
      if (!expr::proven(is_valid)) block.statement(text("if (!{}) return;", block.value(is_valid)));
      for (const Point& point :
           points_of(kernel_.store_axis ? ir::Indices{*kernel_.store_axis} : ir::Indices()))
        add_stores(row, point, block);
    }
    return block;
  }

  /// Whether the neighbours along the coarsened axis are stored together as one vector. That is so if the
  /// points are not vectors already, or if an elementwise kernel's output lies along that axis.
  [[nodiscard]] bool neighbours_form_vectors() const {
    if (coarsening_ == 1 || outer_.width() == 1) return coarsening_ > 1;
    return reductions_.empty() && builder_.storage().is_contiguous(kernel_.output(kernel_.output_index),
                                                                   mapping_.coarsened_axis.value());
  }

  void add_stores(int row, const Point& point, CodeBlock& block) {
    const bool has_rows = stores_rows(kernel_);
    const bool is_transposed = neighbours_form_vectors();
    const int width = std::max(outer_.width(), has_rows ? inner_.width() : 1);
    std::vector<std::vector<StoredElement>> vectors(is_transposed ? width : coarsening_);
    for (int neighbour = 0; neighbour < coarsening_; ++neighbour) {
      for (int component = 0; component < width; ++component) {
        Element element = element_at(row, neighbour, component, point);
        Expr is_valid = element.outer_is_valid;
        if (has_rows) is_valid = is_valid && element.inner_is_valid;
        if (is_transposed) is_valid = is_valid && element.coarsened_is_valid;
        const Expr value = element.rewrite(kernel_.value);
        vectors[is_transposed ? component : neighbour].push_back(
            {element.rewrite(kernel_.output_index), value, is_valid});
        // Drivers do not move a load ahead of a store, so all the neighbours' loads come first.
        if (vectors.size() == 1 || !reductions_.empty()) continue;
        for (const Expr& load : expr::loads_in(value)) block.value(load);
      }
    }
    const bool may_store_padding =
        !is_transposed && schedule::can_store_into_padding(kernel_, builder_.storage(), width);
    for (int i = 0; i < std::ssize(vectors); ++i) {
      const Expr is_valid = element_at(row, is_transposed ? 0 : i, 0).coarsened_is_valid;
      if (!expr::proven(is_valid)) block.statement(text("if (!{}) return;", block.value(is_valid)));
      block.store(kernel_.output, vectors[i], may_store_padding);
    }
  }

  void print_store() {
    const CodeBlock block = stores();
    if (has_barriers()) code_ += "  if (is_spare) return;\n";
    if (stores_rows(kernel_)) {
      print_loop(block);
      return;
    }
    if (cluster_size_ > 1) code_ += "  if (index_in_cluster != 0) return;\n";
    code_ += block.code();
  }

  /// Every device can add integers atomically. All other reducers and types use a compare-and-swap loop.
  void print_scatter(ir::Reducer reducer) {
    Element element = element_at(0, 0, 0);
    const Expr position = element.rewrite(kernel_.output_index.front());
    const Expr update = element.rewrite(kernel_.value);
    CodeBlock block = new_block();
    block.statement(text("if (!{}) return;", block.value(expr::in_range(position, kernel_.output.size()))));
    const std::string value = block.value(update);
    const Expr operation = expr::apply(ir::operation_of(reducer),
                                       {expr::variable(0, update.type()), expr::variable(1, update.type())});
    const std::string held = glsl_from_bits(update.type().element, "held");
    block.statement(builder_.write(kernel_.output, 1, block.value(position), [&](const std::string& word) {
      if (reducer == ir::Reducer::sum && !is_float(update.type()))
        return text("atomicAdd({}, uint({}));", word, value);
      return text(kCompareAndSwap, word,
                  glsl_to_bits(update.type().element, glsl_operation(operation, {held, value})));
    }));
    code_ += block.code();
  }

  const Kernel& kernel_;
  std::vector<Reduction> reductions_;
  const LoopMapping& mapping_;
  ShaderBuilder& builder_;
  LinearIndex outer_;
  LinearIndex inner_;
  /// The number of iterations of one cluster. A split kernel's cluster runs only those of its own split.
  Expr iterations_;
  Expr point_;
  Expr iteration_;
  int cluster_size_;
  /// The number of clusters in a workgroup.
  int clusters_;
  /// The number of neighbouring points that one cluster computes.
  int coarsening_;
  std::unordered_map<Expr, std::string> names_;
  std::string code_;
};

}  // namespace

Shader print_mapping(const schedule::Dispatch& dispatch, const LoopMapping& mapping, ShaderBuilder& builder) {
  const std::string prologue = dispatch.kernel.prologue ? print_prologue(dispatch, builder) : "";
  return LoopPrinter(dispatch.kernel, mapping, builder).print(prologue);
}

std::string print_prologue(const schedule::Dispatch& dispatch, ShaderBuilder& builder) {
  if (!dispatch.prologue_mapping) return "void prologue() {}\n";
  const Kernel& prologue = *dispatch.kernel.prologue;
  builder.keep_in_shared_memory(prologue.output);
  return "void prologue() {\n" +
         LoopPrinter(prologue, *dispatch.prologue_mapping, builder).print_as_prologue() + "}\n";
}

}  // namespace pumice::codegen
