#include "schedule/attention_operands.hpp"

#include <algorithm>

#include "schedule/decode_attention.hpp"

namespace pumice::schedule {
namespace {

using passes::Attention;

/// Whether `source` computes a whole tensor that the attention reads only as its query. A workgroup loads its
/// query just once, so computing it there repeats little work.
bool is_query_of(const Attention& attention, const Kernel& source) {
  const auto reads_it = [&](const Expr& each) {
    return passes::tensors_in(expr::loads_in(each)).contains(source.output);
  };
  return source.output.as<ir::Map>() != nullptr &&
         source.output_index == ir::axes_of(source.output.shape()) && !reads_it(attention.key) &&
         !reads_it(attention.score) && !reads_it(attention.value);
}

Kernel with_inlined(const Kernel& source, Kernel reader) {
  const auto* append = source.output.as<ir::Append>();
  expr::Rewriter rewrite([&](const Expr& node, expr::Rewriter& again) -> std::optional<Expr> {
    if (node.op() != expr::Op::load || Tensor::read_by(node) != source.output) return std::nullopt;
    const ir::Indices at = again(node.operands());
    Expr computed = expr::substitute_axes(source.value, at);
    if (append == nullptr || append->start.as_int() == 0) return computed;
    return expr::select(expr::less(at[append->axis], append->start), append->cache(at), computed);
  });
  rewrite_all(reader, rewrite);
  if (append == nullptr) prepend_origins(reader, source);
  reader.fused.insert(reader.fused.end(), source.fused.begin(), source.fused.end());
  return reader;
}

/// Inlines `source` into `reader` if that is decode attention, and `source` computes its query or appends one
/// slice to its KV cache. A deferred write, whose start is data, is of an older slice and has no barrier to
/// save. Returns whether it did.
bool try_to_inline(const Kernel& source, Kernel& reader, const passes::KernelGraph& graph) {
  if (!is_decode_attention(reader) || !is_elementwise(source)) return false;
  const auto* append = source.output.as<ir::Append>();
  const bool suits = append != nullptr ? append->count.as_int() == 1 && !append->start.uses_data()
                                       : !graph.pinned.contains(source.output) &&
                                             is_query_of(*reader.as<Attention>(), source);
  if (!suits) return false;
  Kernel changed = with_inlined(source, reader);
  if (passes::tensors_in(loads_of(changed)).size() >= graph.most_tensors) return false;
  reader = std::move(changed);
  return true;
}

}  // namespace

void inline_decode_attention_operands(passes::KernelGraph& graph) {
  std::vector<Kernel>& kernels = graph.kernels;
  std::unordered_map<Tensor, std::vector<size_t>> readers;
  for (size_t i = 0; i < kernels.size(); ++i) {
    for (const Tensor& tensor : passes::tensors_in(loads_of(kernels[i]))) readers[tensor].push_back(i);
  }
  std::vector<Kernel> ordered;
  std::vector<std::vector<Kernel>> appends_after(kernels.size());
  for (size_t i = 0; i < kernels.size(); ++i) {
    Kernel& kernel = kernels[i];
    const std::vector<size_t>& own_readers = readers[kernel.output];
    if (own_readers.size() != 1 || !try_to_inline(kernel, kernels[own_readers.front()], graph)) {
      ordered.push_back(std::move(kernel));
      std::ranges::move(appends_after[i], std::back_inserter(ordered));
    } else if (kernel.output.as<ir::Append>() != nullptr) {
      appends_after[own_readers.front()].push_back(std::move(kernel));
    }
  }
  kernels = std::move(ordered);
}

}  // namespace pumice::schedule
