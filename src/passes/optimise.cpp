#include "passes/optimise.hpp"

#include "passes/fuse.hpp"
#include "passes/layout.hpp"
#include "passes/narrow.hpp"
#include "passes/simplify.hpp"

namespace pumice::passes {
namespace {

/// A result that is an input or a constant gets a kernel that copies it.
std::vector<Tensor> computed_results(const ir::Graph& graph) {
  std::vector<Tensor> results = ir::results_of(graph);
  for (Tensor& result : results) {
    if (result.as<ir::Input>() != nullptr || result.as<ir::Constant>() != nullptr) {
      result = ir::map(result.shape(), result);
    }
  }
  return results;
}

}  // namespace

KernelGraph optimise(const ir::Graph& graph, const Options& options) {
  KernelGraph optimised{.inputs = graph.inputs, .results = computed_results(simplify(graph))};
  const std::unordered_set<Tensor> results(optimised.results.begin(), optimised.results.end());
  optimised.kernels = fuse(optimised.results, options.most_buffers);
  choose_types(optimised.kernels, results, options.float32_may_narrow, optimised.storage);
  choose_layouts(optimised.kernels, results, optimised.storage);
  return optimised;
}

}  // namespace pumice::passes
