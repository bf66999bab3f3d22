#include "schedule/decode_attention.hpp"

#include <algorithm>
#include <bit>

#include "schedule/split.hpp"
#include "support/format.hpp"

namespace pumice::schedule {
namespace {

using passes::Attention;
using passes::count_of;

bool is_decode_attention(const Kernel& kernel) {
  const auto* attention = kernel.as<Attention>();
  return attention != nullptr && has_few_queries(count_of(roles_of(*attention, kernel.outer).m));
}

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
    if (append == nullptr) return computed;
    return expr::select(expr::less(at[append->axis], append->start), append->cache(at), computed);
  });
  rewrite_all(reader, rewrite);
  if (append == nullptr) prepend_origins(reader, source);
  reader.fused.insert(reader.fused.end(), source.fused.begin(), source.fused.end());
  return reader;
}

/// Inlines `source` into `reader` if that is decode attention, and `source` computes its query or appends one
/// slice to its KV cache. Returns whether it did.
bool try_to_inline(const Kernel& source, Kernel& reader, const passes::KernelGraph& graph) {
  if (!is_decode_attention(reader) || !is_elementwise(source)) return false;
  const auto* append = source.output.as<ir::Append>();
  const bool suits = append != nullptr ? append->count.as_int() == 1
                                       : !graph.pinned.contains(source.output) &&
                                             is_query_of(*reader.as<Attention>(), source);
  if (!suits) return false;
  Kernel changed = with_inlined(source, reader);
  if (passes::tensors_in(loads_of(changed)).size() >= graph.most_tensors) return false;
  reader = std::move(changed);
  return true;
}

/// Enough splits to give each core a workgroup, but at most 8: if the merge becomes a prologue, every
/// workgroup of the next GEMV reads all the partial results.
int64_t splits_for(const Kernel& kernel, const Context& context) {
  const int64_t wanted = context.cores / std::max<int64_t>(example_value(scratch_rows(kernel)), 1);
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp<int64_t>(wanted, 2, 8)));
}

}  // namespace

bool has_few_queries(const Expr& queries) {
  constexpr int64_t kFewestForATile = 8;
  return queries.bounds().high < kFewestForATile;
}

bool decode_attention_fits(const passes::AttentionShape& shape) {
  constexpr int64_t kMostElements = 2048;
  return shape.head_size + shape.value_size <= kMostElements;
}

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

void split_decode_attention(passes::KernelGraph& graph, const Context& context) {
  std::vector<Kernel> kernels;
  for (Kernel& kernel : graph.kernels) {
    if (is_decode_attention(kernel)) {
      const int64_t splits = splits_for(kernel, context);
      auto [partial, merge] =
          split_reduction(kernel, {splits, expr::ceil_div(count_of(kernel.inner), splits)}, graph.storage);
      kernels.push_back(std::move(partial));
      kernel = std::move(merge);
    }
    kernels.push_back(std::move(kernel));
  }
  graph.kernels = std::move(kernels);
}

Candidates decode_attention_candidates(const Kernel& kernel, const Context& context) {
  constexpr int64_t kLargestCluster = 32;
  const Attention& attention = *kernel.as<Attention>();
  const passes::MatmulAxes axes = roles_of(attention, kernel.outer);
  const Expr splits = kernel.split.value().axis[0];
  const int64_t vectors = example_value(expr::ceil_div(max(count_of(attention.head_axes), count_of(axes.n)),
                                                       DecodeAttentionMapping::kVectorWidth));
  const bool is_small = context.model.minimises_compile_time;
  const DecodeAttentionMapping mapping{
      .workgroup_size = is_small                                      ? 64
                        : context.device.limits.workgroup_size >= 256 ? 256
                                                                      : 128,
      .cluster_size = static_cast<int>(std::bit_ceil<uint64_t>(std::min(vectors, kLargestCluster))),
      // Several keys at a time hide the latency of their loads, if an invocation holds only one vector of
      // each.
      .keys_per_iteration = vectors > kLargestCluster ? 1
                            : is_small                ? 2
                                                      : 4};
  Summary summary{"attention",
                  {count_of(axes.batch), count_of(axes.m) / splits, count_of(kernel.inner),
                   count_of(attention.head_axes)},
                  text("in {} splits", splits)};
  return {{expr::boolean(true), {{kernel, mapping, context.device.features, std::move(summary)}}}};
}

}  // namespace pumice::schedule
