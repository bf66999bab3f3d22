#include "passes/attention_operands.hpp"

#include <algorithm>

#include "expr/walk.hpp"

namespace pumice::passes {
namespace {

/// A workgroup loads its query once, so that adds no work to speak of.
bool is_query_of(const Attention& attention, const Kernel& source) {
  const auto reads_it = [&](const Expr& part) {
    return tensors_in(expr::loads_in(part)).contains(source.output);
  };
  return source.output.as<ir::Map>() != nullptr &&
         source.output_index == ir::axes_of(source.output.shape()) && !reads_it(attention.factors.right) &&
         !reads_it(attention.score) && !reads_it(attention.value);
}

Kernel with_inlined(const Kernel& source, Kernel reader) {
  const auto* append = source.output.as<ir::Append>();
  expr::Rewriter rewrite([&](const Expr& node, expr::Rewriter& again) -> std::optional<Expr> {
    if (node.op() != expr::Op::load || Tensor::read_by(node) != source.output) return std::nullopt;
    const ir::Indices at = again(node.operands());
    Expr computed = expr::substitute_axes(source.value, at);
    if (append == nullptr) return computed;
    return expr::select(expr::less(at[append->axis], append->start), append->room(at), computed);
  });
  rewrite_all(reader, rewrite);
  if (append == nullptr) put_origins_before(reader, source);
  reader.fused.insert(reader.fused.end(), source.fused.begin(), source.fused.end());
  return reader;
}

/// False if `reader` stays as it is.
bool absorb(Kernel& reader, const Kernel& source, bool is_result, size_t most_buffers) {
  if (!reader.attention || reader.attention->parts == 1 || !source.stages.empty()) return false;
  const auto* append = source.output.as<ir::Append>();
  if (append != nullptr ? append->count.as_int() != 1 : is_result || !is_query_of(*reader.attention, source))
    return false;
  Kernel changed = with_inlined(source, reader);
  if (tensors_in(loads_of(changed)).size() >= most_buffers) return false;
  reader = std::move(changed);
  return true;
}

}  // namespace

void absorb_attention_operands(std::vector<Kernel>& kernels, const std::unordered_set<Tensor>& results,
                               size_t most_buffers) {
  std::unordered_map<Tensor, std::vector<size_t>> readers;
  for (size_t i = 0; i < kernels.size(); ++i) {
    for (const Tensor& tensor : tensors_in(loads_of(kernels[i]))) readers[tensor].push_back(i);
  }
  std::vector<Kernel> ordered;
  std::vector<std::vector<Kernel>> following(kernels.size());
  for (size_t i = 0; i < kernels.size(); ++i) {
    Kernel& kernel = kernels[i];
    const std::vector<size_t>& own_readers = readers[kernel.output];
    if (own_readers.size() != 1 ||
        !absorb(kernels[own_readers.front()], kernel, results.contains(kernel.output), most_buffers)) {
      ordered.push_back(std::move(kernel));
      std::ranges::move(following[i], std::back_inserter(ordered));
    } else if (kernel.output.as<ir::Append>() != nullptr) {
      following[own_readers.front()].push_back(std::move(kernel));
    }
  }
  kernels = std::move(ordered);
}

}  // namespace pumice::passes
