#include "schedule/column_groups.hpp"

#include <algorithm>

namespace pumice::schedule {
namespace {

constexpr int kGroupSize = passes::ColumnGroups::kSize;

/// Whether the kernel is a matmul that stores its bare sums, with a fixed number of columns along its last
/// axis.
bool stores_bare_sums(const Kernel& kernel) {
  const std::optional<passes::MatmulAxes> axes = as_matmul(kernel);
  if (!axes || multiplies_int8(kernel) || kernel.value != kernel.as<passes::Contraction>()->result)
    return false;
  return axes->n.size() == 1 && axes->n.front()[0].as_int() &&
         kernel.output_index.back() == axes->n.front() &&
         passes::without_unit_axes(kernel.output_index) == kernel.outer;
}

/// Returns `matmul` with `reader` as its epilogue, if each point of `reader` reads only one group of columns.
std::optional<Kernel> with_epilogue(Kernel matmul, const Kernel& reader) {
  const Expr column = matmul.output_index.back();
  passes::Contraction& contraction = *matmul.as<passes::Contraction>();
  passes::ColumnGroups groups{.stored = 1};
  for (int i = 0; i < kGroupSize; ++i)
    groups.sums.push_back(expr::variable(i + 1, contraction.result.type()));

  std::vector<Expr> loads = loads_of(reader);
  std::erase_if(loads, [&](const Expr& load) { return Tensor::read_by(load) != matmul.output; });
  const auto group_of = [](const Expr& load) {
    ir::Indices group = load.operands();
    group.back() = group.back() / kGroupSize;
    return group;
  };
  const ir::Indices group = group_of(loads.front());
  Point point;
  for (const Expr& load : loads) {
    const std::optional<int64_t> within = (load.operands().back() % kGroupSize).as_int();
    if (!within || group_of(load) != group) return std::nullopt;
    point.emplace(load, groups.sums[*within]);
  }

  // Each axis of the matmul must be an axis of the reader, which may have one more, for the stored columns.
  ir::Indices other_axes = reader.outer;
  for (size_t i = 0; i < group.size(); ++i) {
    const int width = i + 1 == group.size() ? kGroupSize : 1;
    const bool is_axis = std::erase(other_axes, group[i]) > 0;
    if (!is_axis && group[i].as_int() != 0) return std::nullopt;
    if ((is_axis ? group[i][0] : 1) * width != matmul.output.shape()[i]) return std::nullopt;
    if (is_axis) point.emplace(group[i], matmul.output_index[i] / width);
  }
  if (!other_axes.empty()) {
    const int64_t stored = other_axes.front()[0].as_int().value_or(0);
    if (other_axes.size() > 1 || stored < 1 || stored > kGroupSize) return std::nullopt;
    groups.stored = static_cast<int>(stored);
    point.emplace(other_axes.front(), column % kGroupSize);
  }

  contraction.groups = std::move(groups);
  expr::Rewriter in_matmul_axes = at_point(std::move(point));
  matmul.output = reader.output;
  matmul.output_index = in_matmul_axes(reader.output_index);
  matmul.value = in_matmul_axes(reader.value);
  Kernel names = reader;
  prepend_origins(names, matmul);
  matmul.origins = std::move(names.origins);
  return matmul;
}

}  // namespace

void fuse_column_groups(passes::KernelGraph& graph) {
  std::unordered_map<Tensor, std::unordered_set<Kernel*>> readers;
  for (Kernel& kernel : graph.kernels) {
    for (const Expr& load : loads_of(kernel)) readers[Tensor::read_by(load)].insert(&kernel);
  }
  std::unordered_set<Tensor> fused;
  for (const Kernel& kernel : graph.kernels) {
    if (graph.pinned.contains(kernel.output) || readers[kernel.output].size() != 1 ||
        !stores_bare_sums(kernel))
      continue;
    Kernel& reader = **readers[kernel.output].begin();
    std::optional<Kernel> whole = is_elementwise(reader) ? with_epilogue(kernel, reader) : std::nullopt;
    if (!whole || passes::tensors_in(loads_of(*whole)).size() >= graph.most_tensors) continue;
    reader = std::move(*whole);
    fused.insert(kernel.output);
  }
  std::erase_if(graph.kernels, [&](const Kernel& kernel) { return fused.contains(kernel.output); });
}

bool place_column_group(const Kernel& kernel, int column, const std::function<Expr(int)>& sum_at,
                        Point& point) {
  const passes::ColumnGroups* groups = column_groups_of(kernel);
  if (groups == nullptr) return true;
  const int first = column / kGroupSize * kGroupSize;
  for (int i = 0; i < kGroupSize; ++i) point.emplace(groups->sums[i], sum_at(first + i));
  return column - first < groups->stored;
}

}  // namespace pumice::schedule
