#include "passes/narrow.hpp"

#include <algorithm>

#include "expr/walk.hpp"
#include "support/element_type.hpp"

namespace pumice::passes {
namespace {

/// Unlike a pooling window, which moves with the outer axes.
bool runs_along_whole_axis(const Expr& load, const Kernel& kernel) {
  return std::ranges::any_of(load.operands(), [&](const Expr& index) {
    return index.axes() != 0 && (index.axes() & ~axes_in(kernel.inner)) == 0;
  });
}

bool may_narrow(ElementType type, bool float32_may_narrow) {
  return type == ElementType::float16 || (type == ElementType::float32 && float32_may_narrow);
}

bool computes_any(const Kernel& kernel, const std::unordered_set<Tensor>& tensors) {
  return std::ranges::any_of(kernel.fused, [&](const Tensor& tensor) { return tensors.contains(tensor); });
}

void choose_product_types(std::vector<Kernel>& kernels, const std::unordered_set<Tensor>& kept_wide,
                          bool float32_may_narrow) {
  std::unordered_set<Tensor> wide_results;
  const auto is_wide = [&](const Expr& load) { return wide_results.contains(Tensor::read_by(load)); };
  for (Kernel& kernel : kernels) {
    if (computes_any(kernel, kept_wide)) {
      wide_results.insert(kernel.output);
    } else if (kernel.factors) {
      const Stage& product = kernel.stages.front();
      kernel.multiplies_halves = may_narrow(product.result.type().element, float32_may_narrow) &&
                                 std::ranges::none_of(expr::loads_in(product.body), is_wide);
    }
  }
}

/// The tensors at products, less those that need their range.
std::unordered_set<Tensor> worth_narrowing(const std::vector<Kernel>& kernels,
                                           const std::unordered_set<Tensor>& kept_wide) {
  std::unordered_set<Tensor> at_products;
  std::unordered_set<Tensor> wide;
  for (const Kernel& kernel : kernels) {
    if (computes_any(kernel, kept_wide)) {
      wide.insert(kernel.output);
      for (const Expr& load : loads_of(kernel)) wide.insert(Tensor::read_by(load));
    }
    if (kernel.factors) at_products.insert(kernel.output);
    for (const Stage& stage : kernel.stages) {
      for (const Expr& load : expr::loads_in(stage.body)) {
        if (kernel.factors) {
          at_products.insert(Tensor::read_by(load));
        } else if (runs_along_whole_axis(load, kernel)) {
          wide.insert(Tensor::read_by(load));
        }
      }
    }
  }
  for (const Tensor& tensor : wide) at_products.erase(tensor);
  return at_products;
}

}  // namespace

void choose_types(std::vector<Kernel>& kernels, const std::unordered_set<Tensor>& results,
                  const std::unordered_set<Tensor>& kept_wide, bool float32_may_narrow, StorageMap& storage) {
  choose_product_types(kernels, kept_wide, float32_may_narrow);
  const std::unordered_set<Tensor> candidates = worth_narrowing(kernels, kept_wide);
  for (const Kernel& kernel : kernels) {
    const Tensor& tensor = kernel.output;
    const bool is_narrowable = may_narrow(tensor.type(), float32_may_narrow);
    if (results.contains(tensor) || !(is_narrowable || is_half(tensor.type()))) continue;
    const bool narrows = is_narrowable && candidates.contains(tensor);
    storage.set(tensor, {.type = narrows ? ElementType::float16 : ElementType::float32});
  }
}

}  // namespace pumice::passes
