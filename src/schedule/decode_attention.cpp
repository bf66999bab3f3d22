#include "schedule/decode_attention.hpp"

#include <algorithm>
#include <bit>

#include "schedule/split.hpp"
#include "support/format.hpp"
#include "support/rounding.hpp"

namespace pumice::schedule {
namespace {

using passes::Attention;
using passes::count_of;

/// Tries to divide a batch axis into groups of `size` heads that have the same keys and values. The heads of
/// a group then count as queries.
bool try_to_group_heads(Kernel& kernel, const Expr& heads, int64_t size) {
  const Expr group = expr::axis(static_cast<int>(heads.payload().integer), heads[0] / size);
  const Expr member = unused_axis(kernel, size);
  expr::Rewriter rewrite = at_point({{heads, (group * size) + member}});
  const Attention& attention = *kernel.as<Attention>();
  if (((rewrite(attention.key).axes() | rewrite(attention.value).axes()) & member.axes()) != 0) return false;
  rewrite_all(kernel, rewrite);
  const auto place = std::ranges::find(kernel.outer, heads);
  *place = member;
  kernel.outer.insert(place, group);
  return true;
}

/// In grouped-query attention, head h reads the keys and values of head h / size. This finds that size.
void group_heads(Kernel& kernel) {
  constexpr int64_t kLargestGroup = 64;
  for (const Expr& axis : roles_of(*kernel.as<Attention>(), kernel.outer).batch) {
    const int64_t heads = axis == kernel.vector_axis ? 1 : axis[0].as_int().value_or(1);
    for (int64_t size = std::min(heads / 2, kLargestGroup); size > 1; --size) {
      if (heads % size == 0 && try_to_group_heads(kernel, axis, size)) return;
    }
  }
}

/// Estimates an invocation's registers, with so many queries and so many keys in flight.
int decode_registers(int queries, int keys) { return 24 + (queries * 26) + (keys * 14); }

DecodeAttentionMapping mapping_for(const Kernel& kernel, const Expr& queries, const Context& context) {
  constexpr int64_t kLargestCluster = 32;
  constexpr int kWidth = DecodeAttentionMapping::kVectorWidth;
  const Attention& attention = *kernel.as<Attention>();
  const Expr longest = max(count_of(attention.head_axes), count_of(roles_of(attention, kernel.outer).n));
  const int64_t vectors = example_value(expr::ceil_div(longest, kWidth));
  const bool is_small = context.model.minimises_compile_time;
  DecodeAttentionMapping mapping{
      .workgroup_size = is_small                                      ? 64
                        : context.device.limits.workgroup_size >= 256 ? 256
                                                                      : 128,
      .cluster_size = static_cast<int>(std::bit_ceil<uint64_t>(std::min(vectors, kLargestCluster))),
      .keys_per_iteration = 1,
      .queries = 1};
  if (vectors > kLargestCluster) return mapping;

  // Two queries halve the loads. Four take so many registers that too few subgroups are left to hide the
  // latency. The workgroups of a group's other heads run at the same time, and find its keys in the cache.
  const auto fits = [&](int own_queries, int keys) {
    return decode_registers(own_queries, keys) <= context.device.cores.registers_per_invocation;
  };
  mapping.queries = example_value(queries) > 1 && fits(2, 2) ? 2 : 1;
  mapping.keys_per_iteration = fits(mapping.queries, 4) && !is_small ? 4 : fits(mapping.queries, 2) ? 2 : 1;
  const int64_t bytes_per_invocation = mapping.queries * ((kWidth * 4) + units_for(8, mapping.cluster_size));
  while (mapping.workgroup_size * bytes_per_invocation > context.device.limits.shared_bytes)
    mapping.workgroup_size /= 2;
  return mapping;
}

/// Enough splits to give each core two workgroups. But a model with few heads has a short step, in which
/// it gains more if the merge is small enough to be the prologue of the next GEMV.
int64_t splits_for(const Kernel& kernel, const Context& context) {
  const passes::MatmulAxes axes = roles_of(*kernel.as<Attention>(), kernel.outer);
  const Expr workgroups = count_of(axes.batch) *
                          ceil_div(count_of(axes.m), mapping_for(kernel, count_of(axes.m), context).queries);
  const int64_t wanted = 2 * context.cores / std::max<int64_t>(example_value(workgroups), 1);
  constexpr int64_t kMostSplits = 32;
  const int64_t bytes_per_split = example_value(scratch_rows(kernel) * scratch_columns(kernel)) * 4;
  const bool may_be_prologue =
      bytes_per_split * kMostWrittenOutSplits <= context.model.most_bytes_in_prologue;
  const int64_t most = may_be_prologue ? kMostWrittenOutSplits : kMostSplits;
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp<int64_t>(wanted, 2, most)));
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
      group_heads(kernel);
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
  const Attention& attention = *kernel.as<Attention>();
  const passes::MatmulAxes axes = roles_of(attention, kernel.outer);
  const Expr splits = kernel.split.value().axis[0];
  const Expr queries = count_of(axes.m) / splits;
  DecodeAttentionMapping mapping = mapping_for(kernel, queries, context);
  // A large batch fills the device by itself, and a smaller workgroup then has fewer clusters to merge.
  constexpr int kFewestInvocations = 64;
  constexpr int64_t kInvocationsPerCore = 512;
  const int64_t workgroups =
      example_value(count_of(axes.batch) * splits * ceil_div(queries, mapping.queries));
  while (mapping.workgroup_size > kFewestInvocations &&
         workgroups * mapping.workgroup_size / 2 >= context.cores * kInvocationsPerCore * 15 / 16)
    mapping.workgroup_size /= 2;
  Summary summary{"attention",
                  {count_of(axes.batch), queries, count_of(kernel.inner), count_of(attention.head_axes)},
                  text("in {} splits", splits)};
  return {{expr::boolean(true), {{kernel, mapping, context.device.features, std::move(summary)}}}};
}

}  // namespace pumice::schedule
