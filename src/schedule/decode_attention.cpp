#include "schedule/decode_attention.hpp"

#include <algorithm>
#include <bit>

#include "schedule/split.hpp"
#include "support/format.hpp"

namespace pumice::schedule {
namespace {

using passes::Attention;
using passes::count_of;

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

bool is_decode_attention(const Kernel& kernel) {
  const auto* attention = kernel.as<Attention>();
  return attention != nullptr && has_few_queries(count_of(roles_of(*attention, kernel.outer).m));
}

bool decode_attention_fits(const passes::AttentionShape& shape) {
  constexpr int64_t kMostElements = 2048;
  return shape.head_size + shape.value_size <= kMostElements;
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
