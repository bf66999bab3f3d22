#include "passes/single_rows.hpp"

#include <algorithm>

#include "passes/cost.hpp"

namespace pumice::passes {
namespace {

/// Each workgroup repeats a prologue. Beyond these that takes longer than a dispatch.
constexpr int64_t kMostColumns = 16384;
constexpr int64_t kMostBytesMoved = 64 << 10;
constexpr int64_t kMostOperations = 128 << 10;

/// What a product of a single row has for that row.
std::optional<Tensor> row_of(const Kernel& kernel) {
  const std::optional<ProductAxes> axes = as_matrix_product(kernel);
  if (!axes || !axes->rows.empty() || !axes->batch.empty()) return std::nullopt;
  const std::vector<Expr> loads = expr::loads_in(kernel.factors.value().left);
  return loads.size() == 1 ? std::optional(Tensor::read_by(loads.front())) : std::nullopt;
}

bool is_at_most(const Expr& size, int64_t most) { return size.bounds().high <= most; }

/// Invocations then share no vector of shared memory, which some drivers write whole.
bool stores_whole_vectors(const Kernel& kernel, const StorageMap& storage) {
  const auto [type, innermost] = storage.of(kernel.output);
  return (type == ElementType::float16 || type == ElementType::float32) && innermost &&
         kernel.output_index[*innermost] == kernel.vector_axis && kernel.vector_axis.value()[0].as_int() > 4;
}

bool suits_a_prologue(const Kernel& kernel, const StorageMap& storage, int64_t most_bytes) {
  const bool is_one_row = kernel.stages.empty() || kernel.outer.empty();
  if (!is_one_row || !stores_whole_vectors(kernel, storage)) return false;
  const Cost cost = cost_of(kernel, storage);
  return storage.bytes(kernel.output).as_int().value_or(INT64_MAX) <= most_bytes &&
         is_at_most(cost.bytes, kMostBytesMoved) && is_at_most(cost.operations, kMostOperations);
}

bool can_take(const Kernel& product, const Kernel& prologue, size_t most_buffers) {
  if (row_of(product) != prologue.output ||
      !is_at_most(expr::product(extents_of(product.outer)), kMostColumns))
    return false;
  // The product's output takes the place of the prologue's.
  std::unordered_set<Tensor> tensors = tensors_in(loads_of(product));
  tensors.merge(tensors_in(loads_of(prologue)));
  return tensors.size() <= most_buffers;
}

void put_before(Kernel& product, Kernel prologue) {
  if (prologue.stages.empty()) std::swap(prologue.outer, prologue.inner);
  put_origins_before(product, prologue);
  product.prologue = std::make_shared<const Kernel>(std::move(prologue));
}

}  // namespace

void separate_gates(std::vector<Kernel>& kernels) {
  std::unordered_map<Tensor, std::optional<Tensor>> rows;
  std::vector<Kernel> separated;
  for (const Kernel& kernel : kernels) {
    const std::optional<Tensor> row = rows[kernel.output] = row_of(kernel);
    const auto is_gate = [&](const Expr& load) { return rows[Tensor::read_by(load)] == row; };
    Kernel& product = separated.emplace_back(kernel);
    if (!row || std::ranges::none_of(expr::loads_in(kernel.value), is_gate)) continue;
    product.value = kernel.stages.front().result;
    product.output = {product.value.type().element, extents_of(kernel.outer),
                      ir::Interim{kernel.output.digest()}};
    product.output_index = kernel.outer;
    separated.push_back(
        epilogue_of(kernel, expr::substitute(kernel.value, product.value, product.output(kernel.outer))));
  }
  kernels = std::move(separated);
}

void make_prologues(std::vector<Kernel>& kernels, const std::unordered_set<Tensor>& results,
                    const StorageMap& storage, size_t most_buffers, int64_t most_bytes) {
  std::unordered_map<Tensor, std::unordered_set<Kernel*>> readers;
  for (Kernel& kernel : kernels) {
    for (const Expr& load : loads_of(kernel)) readers[Tensor::read_by(load)].insert(&kernel);
  }
  std::unordered_set<Tensor> moved;
  for (const Kernel& kernel : kernels) {
    const auto takes_it = [&](const Kernel* reader) { return can_take(*reader, kernel, most_buffers); };
    if (results.contains(kernel.output) || !std::ranges::all_of(readers[kernel.output], takes_it) ||
        !suits_a_prologue(kernel, storage, most_bytes))
      continue;
    for (Kernel* reader : readers[kernel.output]) put_before(*reader, kernel);
    moved.insert(kernel.output);
  }
  std::erase_if(kernels, [&](const Kernel& kernel) { return moved.contains(kernel.output); });
}

}  // namespace pumice::passes
