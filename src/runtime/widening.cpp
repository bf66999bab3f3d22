#include "runtime/widening.hpp"

#include <algorithm>
#include <unordered_set>

namespace pumice::runtime {

std::set<std::string> nodes_to_widen(Widening reach, const ir::Graph& graph, const plan::Program& program,
                                     std::span<const size_t> overflows) {
  std::set<std::string> nodes;
  std::set<size_t> shaders;
  for (size_t position = 0; position < program.overflow_checks.size(); ++position) {
    const plan::OverflowCheck& check = program.overflow_checks[position];
    if (std::ranges::binary_search(overflows, position)) shaders.insert(check.shader);
    if (shaders.contains(check.shader)) nodes.insert(check.nodes.begin(), check.nodes.end());
  }
  if (reach == Widening::same_kernels) return nodes;

  std::unordered_set<ir::Tensor> wide;
  for (const ir::Tensor& tensor : ir::topological_order(ir::results_of(graph))) {
    const bool is_wide =
        reach == Widening::whole_segment || nodes.contains(tensor.origin()) ||
        std::ranges::any_of(tensor.operands(), [&](const auto& each) { return wide.contains(each); });
    if (is_wide) wide.insert(tensor);
  }
  for (const ir::Tensor& tensor : wide) {
    if (!tensor.origin().empty()) nodes.insert(tensor.origin());
  }
  return nodes;
}

}  // namespace pumice::runtime
