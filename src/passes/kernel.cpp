#include "passes/kernel.hpp"

#include <algorithm>
#include <bit>

#include "passes/int8_matmuls.hpp"
#include "support/fail.hpp"

namespace pumice::passes {
namespace {

/// The one place that knows which expressions each kind of body has. `SomeBody` is Body or const Body.
template <class SomeBody, class Visit>
void for_each_expression(SomeBody& body, const Visit& visit) {
  if (auto* loops = std::get_if<Loops>(&body)) {
    for (auto& reduction : loops->reductions) visit(reduction.term);
  } else if (auto* contraction = std::get_if<Contraction>(&body)) {
    visit(contraction->a);
    visit(contraction->b);
  } else if (auto* attention = std::get_if<Attention>(&body)) {
    for (auto* each : {&attention->query, &attention->key, &attention->score, &attention->value})
      visit(*each);
  }
}

template <class SomeKernel, class Visit>
void for_each_expression_of_kernel(SomeKernel& kernel, const Visit& visit) {
  for_each_expression(kernel.body, visit);
  visit(kernel.value);
  for (auto& index : kernel.output_index) visit(index);
}

}  // namespace

std::vector<Expr> expressions_of(const Body& body) {
  std::vector<Expr> expressions;
  for_each_expression(body, [&](const Expr& each) { expressions.push_back(each); });
  return expressions;
}

std::vector<Expr> expressions_of(const Kernel& kernel) {
  std::vector<Expr> expressions;
  for_each_expression_of_kernel(kernel, [&](const Expr& each) { expressions.push_back(each); });
  return expressions;
}

void rewrite_all(Body& body, expr::Rewriter& rewrite) {
  for_each_expression(body, [&](Expr& each) { each = rewrite(each); });
}

void rewrite_all(Kernel& kernel, expr::Rewriter& rewrite) {
  for_each_expression_of_kernel(kernel, [&](Expr& each) { each = rewrite(each); });
}

std::vector<Expr> loads_of(const Kernel& kernel) {
  std::vector<Expr> loads = expr::loads_in(expressions_of(kernel));
  if (kernel.prologue) {
    std::erase_if(loads, [&](const Expr& load) { return Tensor::read_by(load) == kernel.prologue->output; });
    std::ranges::copy(loads_of(*kernel.prologue), std::back_inserter(loads));
  }
  return loads;
}

std::unordered_set<Tensor> tensors_in(const std::vector<Expr>& loads) {
  std::unordered_set<Tensor> tensors;
  for (const Expr& load : loads) tensors.insert(Tensor::read_by(load));
  return tensors;
}

bool is_elementwise(const Kernel& kernel) {
  const auto* loops = kernel.as<Loops>();
  return loops != nullptr && loops->reductions.empty();
}

bool stores_rows(const Kernel& kernel) { return (axes_in(kernel.output_index) & axes_in(kernel.inner)) != 0; }

std::vector<Reduction> reductions_of(const Kernel& kernel) {
  if (const auto* loops = kernel.as<Loops>()) return loops->reductions;
  if (const auto* sum = kernel.as<Contraction>()) return {{ir::Reducer::sum, sum->a * sum->b, sum->result}};
  return {};
}

std::vector<Expr> results_of(const Body& body) {
  if (const auto* contraction = std::get_if<Contraction>(&body))
    return ir::joined(
        {{contraction->result}, contraction->groups ? contraction->groups->sums : ir::Indices()});
  if (const auto* attention = std::get_if<Attention>(&body)) return {attention->result};
  std::vector<Expr> results;
  if (const auto* loops = std::get_if<Loops>(&body)) {
    for (const Reduction& reduction : loops->reductions) results.push_back(reduction.result);
  }
  return results;
}

const ColumnGroups* column_groups_of(const Kernel& kernel) {
  const auto* contraction = kernel.as<Contraction>();
  return contraction != nullptr && contraction->groups ? &*contraction->groups : nullptr;
}

std::vector<Expr> operand_loads(const Kernel& kernel) {
  if (const auto* attention = kernel.as<Attention>())
    return expr::loads_in(std::vector{attention->query, attention->key, attention->value});
  return kernel.as<Contraction>() != nullptr ? expr::loads_in(expressions_of(kernel.body))
                                             : std::vector<Expr>();
}

bool multiplies_int8(const Kernel& kernel) {
  const auto* contraction = kernel.as<Contraction>();
  return contraction != nullptr && is_int8_operand(contraction->a) && is_int8_operand(contraction->b);
}

// The total is 0 exactly when all scores are minus infinity, or when there are no keys. A sum over no keys is
// 0 in every model, whatever it does about masks.
Expr is_zero_row(const Kernel& kernel, const Expr& total) {
  const Attention::ZeroRows when = std::get<Attention>(kernel.body).zero_rows;
  if (when == Attention::ZeroRows::never) return expr::equal(count_of(kernel.inner), 0);
  const Expr is_masked = expr::equal(total, 0);
  return when == Attention::ZeroRows::if_all_masked ? is_masked
                                                    : is_masked || expr::apply(expr::Op::is_nan, {total});
}

std::optional<MatmulAxes> as_matmul(const Kernel& kernel) {
  constexpr int64_t kFewestColumns = 4;
  const auto* contraction = kernel.as<Contraction>();
  if (contraction == nullptr || kernel.inner.empty()) return std::nullopt;
  const expr::Type type = contraction->a.type();
  if ((!is_float(type) || type == ElementType::float64) && !multiplies_int8(kernel)) return std::nullopt;
  MatmulAxes axes;
  for (const Expr& axis : kernel.outer) {
    if (kernel.split && axis == kernel.split->axis) continue;
    const bool in_a = (contraction->a.axes() & axis.axes()) != 0;
    const bool in_b = (contraction->b.axes() & axis.axes()) != 0;
    (!in_b ? axes.m : in_a ? axes.batch : axes.n).push_back(axis);
  }
  if (count_of(axes.n).bounds().high < kFewestColumns) return std::nullopt;
  return axes;
}

MatmulAxes roles_of(const Attention& attention, const ir::Indices& outer) {
  MatmulAxes axes;
  for (const Expr& axis : outer) {
    const auto is_among = [&](uint64_t bits) { return (bits & axis.axes()) != 0; };
    (is_among(attention.batch_axes)    ? axes.batch
     : is_among(attention.column_axes) ? axes.n
                                       : axes.m)
        .push_back(axis);
  }
  return axes;
}

void assign_roles(Attention& attention, const ir::Indices& outer) {
  const uint64_t of_keys = attention.key.axes();
  const uint64_t of_weights = attention.query.axes() | of_keys | attention.score.axes();
  const uint64_t not_queries = axes_in(outer) & (of_keys | attention.value.axes());
  attention.batch_axes = not_queries & of_weights;
  attention.column_axes = not_queries & ~of_weights;
}

ir::Shape extents_of(const ir::Indices& axes) {
  ir::Shape extents;
  for (const Expr& axis : axes) extents.push_back(axis[0]);
  return extents;
}

Expr count_of(const ir::Indices& axes) { return expr::product(extents_of(axes)); }

ir::Indices without_unit_axes(ir::Indices axes) {
  std::erase_if(axes, [](const Expr& axis) { return axis.op() != expr::Op::axis; });
  return axes;
}

uint64_t axes_in(const std::vector<Expr>& expressions) {
  uint64_t axes = 0;
  for (const Expr& expression : expressions) axes |= expression.axes();
  return axes;
}

Expr unused_axis(const Kernel& kernel, const Expr& extent) {
  const uint64_t used = axes_in(kernel.outer) | axes_in(kernel.inner) | axes_in(expressions_of(kernel));
  // Fusion numbers axes from 0 upwards, so these are taken from the other end.
  const int number = expr::kMostAxes - 1 - std::countl_one(used);
  ensure(number >= 0, "a kernel has an axis number to spare");
  return expr::axis(number, extent);
}

Kernel elementwise_kernel(const Tensor& output, const ir::Indices& axes, ir::Indices index,
                          const Expr& value) {
  return {.outer = without_unit_axes(axes),
          .output = output,
          .output_index = std::move(index),
          .value = value,
          .origins = {output.origin()}};
}

Kernel epilogue_of(const Kernel& whole, const Expr& value) {
  return {.outer = stores_rows(whole) ? ir::joined({whole.outer, whole.inner}) : whole.outer,
          .output = whole.output,
          .output_index = whole.output_index,
          .value = value,
          .vector_axis = whole.vector_axis,
          .fused = whole.fused,
          .origins = whole.origins};
}

void prepend_origins(Kernel& kernel, const Kernel& source) {
  std::vector<std::string> origins = source.origins;
  for (const std::string& origin : kernel.origins) {
    if (std::ranges::count(origins, origin) == 0) origins.push_back(origin);
  }
  kernel.origins = std::move(origins);
}

}  // namespace pumice::passes
