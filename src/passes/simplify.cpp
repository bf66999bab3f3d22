#include "passes/simplify.hpp"

#include "eval/evaluate.hpp"
#include "expr/walk.hpp"
#include "ir/builder.hpp"
#include "passes/view.hpp"
#include "support/element_type.hpp"

namespace pumice::passes {
namespace {

using ir::Tensor;

/// A folded constant of up to this many elements takes too little memory to matter, even if its sources were
/// smaller.
constexpr int64_t kSmall = 4096;
/// A constant reduction with more iterations than this is not folded. Running it on the GPU in every run
/// costs less than the wait for the host to compute it once.
constexpr double kMostReductionSteps = 1 << 24;

int64_t count(const ir::Expr& size) { return expr::example_value(size); }

int64_t stored_elements_behind(const Tensor& tensor) {
  int64_t total = 0;
  for (const Tensor& source : ir::topological_order({&tensor, 1})) {
    if (source.as<ir::Constant>() != nullptr) total += count(source.size());
  }
  return total;
}

bool is_worth_folding(const Tensor& tensor) {
  if (!tensor.is_constant() || tensor.as<ir::Constant>() != nullptr || tensor.operands().empty())
    return false;
  const int64_t size = count(tensor.size());
  if ((is_view(tensor) && size > 1) || is_dequantised(tensor)) return false;
  for (const Tensor& source : ir::topological_order({&tensor, 1})) {
    if (ir::as_reduction(source) && eval::work_of(source) > kMostReductionSteps) return false;
  }
  return (size <= kSmall || size <= stored_elements_behind(tensor)) && eval::can_fold(tensor);
}

Tensor filled(const Tensor& tensor, const ir::Expr& value) {
  return ir::map(tensor.shape(), [&](const ir::Indices&) { return value; }).with_origin(tensor.origin());
}

/// Inside a kernel, float16 arithmetic has float32's range. So that folding changes no result, a float16
/// constant whose values would overflow is kept as float32.
Tensor folded_without_overflow(const Tensor& tensor) {
  if (tensor.type() != ElementType::float16) return eval::folded(tensor);
  Tensor narrow = eval::folded(tensor);
  if (!narrow.as<ir::Constant>()->value.range().has_non_finite) return narrow;
  const Tensor wide = ir::constant(eval::value_of(converted(tensor, ElementType::float32)));
  const bool fits = wide.as<ir::Constant>()->value.range().largest_finite <= kLargestHalf;
  return fits ? narrow : converted(wide, ElementType::float16);
}

Tensor simplified(const Tensor& tensor) {
  if (tensor.as<ir::Input>() != nullptr) return tensor;
  if (tensor.size().as_int() == 0) return filled(tensor, expr::literal(tensor.type(), 0));
  if (const auto reduction = ir::as_reduction(tensor);
      reduction && expr::product(reduction->extents).as_int() == 0) {
    return filled(tensor, ir::identity_of(reduction->reducer, tensor.type()));
  }
  if (!is_worth_folding(tensor)) return tensor;
  return folded_without_overflow(tensor).with_origin(tensor.origin());
}

}  // namespace

ir::Graph simplify(const ir::Graph& graph) { return ir::transform(graph, simplified); }

}  // namespace pumice::passes
