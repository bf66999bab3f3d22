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

}  // namespace

bool may_narrow(ElementType type, bool float32_may_narrow) {
  return type == ElementType::float16 || (type == ElementType::float32 && float32_may_narrow);
}

void choose_types(const std::vector<Kernel>& kernels, const std::unordered_set<Tensor>& results,
                  bool float32_may_narrow, StorageMap& storage) {
  std::unordered_set<Tensor> at_products;
  std::unordered_set<Tensor> summed;
  for (const Kernel& kernel : kernels) {
    if (kernel.factors) at_products.insert(kernel.output);
    for (const Stage& stage : kernel.stages) {
      for (const Expr& load : expr::loads_in(stage.body)) {
        if (kernel.factors) {
          at_products.insert(Tensor::read_by(load));
        } else if (runs_along_whole_axis(load, kernel)) {
          summed.insert(Tensor::read_by(load));
        }
      }
    }
  }
  for (const Kernel& kernel : kernels) {
    const Tensor& tensor = kernel.output;
    const bool is_narrowable = may_narrow(tensor.type(), float32_may_narrow);
    if (results.contains(tensor) || !(is_narrowable || is_half(tensor.type()))) continue;
    const bool narrows = is_narrowable && at_products.contains(tensor) && !summed.contains(tensor);
    storage.set(tensor, {.type = narrows ? ElementType::float16 : ElementType::float32});
  }
}

}  // namespace pumice::passes
