#include "onnx/ops/expert_routing.hpp"

#include "onnx/ops/parallel.hpp"

namespace pumice::onnx::ops {
namespace {

/// 1 if the token prefers `rival` to `expert`, and otherwise 0. Of equal logits the last is preferred, as in
/// ONNX Runtime on the CPU. A NaN ranks first, so that it reaches the result.
Expr is_preferred(const Tensor& logits, const Expr& token, const Expr& rival, const Expr& expert) {
  const auto key = [&](const Expr& which) {
    const Expr logit = logits({token, which});
    return select(is_nan(logit), expr::highest(float32), logit);
  };
  return cast(int32,
              less(key(expert), key(rival)) || (equal(key(expert), key(rival)) && less(expert, rival)));
}

/// Ranking every expert by counting takes one dispatch, where a sort would take several.
Tensor ranks_of(const Tensor& logits) {
  return ir::reduce(
      Reducer::sum, logits.shape(), {logits.shape()[1]},
      [&](const Indices& at, const Indices& rival) { return is_preferred(logits, at[0], rival[0], at[1]); });
}

/// The experts' matmuls wait for this. With few experts it counts their ranks again, unrolled, which is
/// quicker than a barrier after `ranks`.
Tensor chosen_experts(const Tensor& logits, const Tensor& ranks, int64_t choices) {
  constexpr int64_t kMostUnrolledExperts = 32;
  const Shape& shape = logits.shape();
  const int64_t count = shape[1].as_int().value_or(INT64_MAX);
  const auto rank_of = [&](const Expr& token, const Expr& expert) {
    if (count > kMostUnrolledExperts) return ranks({token, expert});
    Expr rank = expr::literal(int32, 0);
    for (int64_t rival = 0; rival < count; ++rival) rank = rank + is_preferred(logits, token, rival, expert);
    return rank;
  };
  return ir::reduce(
      Reducer::sum, {shape[0], choices}, {shape[1]}, [&](const Indices& at, const Indices& expert) {
        return cast(int32, select(equal(to_index(rank_of(at[0], expert[0])), at[1]), expert[0], 0));
      });
}

/// The share of each choice, as 1 / sum(exp(logit - chosen logit)) over the experts that compete with it.
/// That is its softmax among them, and needs no maximum: a term that overflows gives the right share of 0.
Tensor softmax_shares(const NodeContext& node, const Tensor& logits, const Tensor& ranks,
                      const Tensor& experts) {
  const Tensor totals = ir::reduce(
      Reducer::sum, experts.shape(), {logits.shape()[1]}, [&](const Indices& at, const Indices& other) {
        const Expr own = logits({at[0], to_index(experts(at))});
        const Expr rival = logits({at[0], other[0]});
        const Expr rank = to_index(ranks({at[0], other[0]}));
        Expr competes =
            node.flag("normalize_routing_weights") ? less(rank, experts.shape()[1]) : expr::boolean(true);
        if (node.flag("use_sparse_mixer")) {
          // In Phi's SparseMixer, a choice competes with the later ones whose logits are within 2% of its
          // own.
          competes = less_equal(at[1], rank) && !less(max(abs(rival), own) * 0.02, own - rival);
        }
        // Experts that are ruled out may have the logit -inf, and two such logits have no difference.
        return select(competes, exp(select(equal(rival, own), 0, rival - own)), 0);
      });
  return map_elements(totals, [](const Expr& total) { return 1 / total; });
}

Tensor given_shares(const NodeContext& node, const Tensor& weights, const Tensor& experts) {
  Tensor chosen =
      ir::map(experts.shape(), [&](const Indices& at) { return weights({at[0], to_index(experts(at))}); });
  if (!node.flag("normalize_routing_weights")) return chosen;
  const Tensor totals =
      ir::reduce(Reducer::sum, {experts.shape()[0]}, {experts.shape()[1]},
                 [&](const Indices& at, const Indices& choice) { return chosen({at[0], choice[0]}); });
  return ir::map(experts.shape(), [&](const Indices& at) {
    return select(equal(totals({at[0]}), 0), 0, chosen(at) / totals({at[0]}));
  });
}

/// Sorts the choices by expert, with a counting sort, and pads each expert's choices to whole groups. The
/// number of groups is the most that any routing can need, so the host need not wait to learn it.
ExpertRows grouped_rows(const Routing& routing, const Expr& group_size) {
  const Expr& tokens = routing.ranks.shape()[0];
  const Expr& experts = routing.ranks.shape()[1];
  const Expr& choices = routing.experts.shape()[1];
  const Expr groups = ((tokens * choices) + (experts * (group_size - 1))) / group_size;

  const Tensor is_chosen = ir::map({experts, tokens}, [&](const Indices& at) {
    return cast(int32, less(to_index(routing.ranks({at[1], at[0]})), choices));
  });
  const Tensor earlier_tokens = prefixes(Reducer::sum, is_chosen, false);
  const Tensor counts =
      ir::reduce(Reducer::sum, {experts}, {tokens},
                 [&](const Indices& at, const Indices& token) { return is_chosen({at[0], token[0]}); });
  const Tensor first_groups =
      ir::reduce(Reducer::sum, {experts}, {experts}, [&](const Indices& at, const Indices& other) {
        return cast(int32, select(less(other[0], at[0]), ceil_div(to_index(counts(other)), group_size), 0));
      });
  const Tensor expert_of_group =
      ir::reduce(Reducer::max, {groups}, {experts}, [&](const Indices& at, const Indices& expert) {
        return cast(int32, select(less_equal(to_index(first_groups(expert)), at[0]), expert[0], 0));
      });
  const Tensor places = ir::map(routing.experts.shape(), [&](const Indices& at) {
    const Expr expert = to_index(routing.experts(at));
    return cast(int32,
                (to_index(first_groups({expert})) * group_size) + to_index(earlier_tokens({expert, at[0]})));
  });
  // Padding rows get token 0, and nothing reads their results.
  const Tensor token_of_place =
      ir::scatter(Reducer::sum, groups * group_size, places,
                  ir::map(places.shape(), [](const Indices& at) { return cast(int32, at[0]); }));
  return {{groups, group_size},
          [=](const Indices& row) { return to_index(token_of_place({(row[0] * group_size) + row[1]})); },
          [=](const Indices& row) { return to_index(expert_of_group({row[0]})); },
          [=](const Expr& token, const Expr& choice) {
            const Expr place = to_index(places({token, choice}));
            return Indices{place / group_size, place % group_size};
          }};
}

}  // namespace

Routing routed(NodeContext& node, const Tensor& logits, const std::optional<Tensor>& weights) {
  const int64_t choices = node.count("k");
  const Shape& shape = logits.shape();
  node.require(less_equal(choices, shape[1]), "its k is {}, but there are only {} experts", choices,
               expr::example_value(shape[1]));
  if (node.flag("use_sparse_mixer") && (choices != 2 || weights || node.flag("normalize_routing_weights")))
    fail<UnsupportedError>(
        "use_sparse_mixer needs a k of 2, without router_weights or normalize_routing_weights");
  const Tensor wide = converted(logits, float32);
  const Tensor ranks = ranks_of(wide);
  const Tensor experts = chosen_experts(wide, ranks, choices);
  if (!weights) return {ranks, experts, softmax_shares(node, wide, ranks, experts)};
  require_shape(node, *weights, shape, "the input router_weights");
  return {ranks, experts, given_shares(node, converted(*weights, float32), experts)};
}

ExpertRows rows_for(NodeContext& node, const Routing& routing) {
  // Groups read the weights of every expert at least once, which pays only if each has several tokens.
  constexpr int64_t kFewestTokensToGroup = 4;
  const Expr tokens_per_expert = routing.experts.size() / max(routing.ranks.shape()[1], 1);
  if (node.decide(less(tokens_per_expert, kFewestTokensToGroup))) {
    return {routing.experts.shape(), [](const Indices& row) { return row[0]; },
            [experts = routing.experts](const Indices& row) { return to_index(experts(row)); },
            [](const Expr& token, const Expr& choice) { return Indices{token, choice}; }};
  }
  // Larger groups read and unpack the weights less often, but have more padding.
  const Expr group_size =
      select(less(tokens_per_expert, 16), 16,
             select(less(tokens_per_expert, 64), 32, select(less(tokens_per_expert, 256), 64, 128)));
  return grouped_rows(routing, group_size);
}

}  // namespace pumice::onnx::ops
