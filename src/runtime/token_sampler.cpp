#include "runtime/token_sampler.hpp"

#include "onnx/ops/random.hpp"

namespace pumice::runtime {
namespace {

using namespace onnx::ops;

Tensor over_all(Reducer reducer, const Tensor& list, const std::function<Expr(const Indices&)>& body) {
  return ir::reduce(reducer, {}, list.shape(),
                    [&](const Indices&, const Indices& over) { return body(over); });
}

/// The bits of the least weight in the nucleus: the largest threshold at or above which the weights make up
/// `share` of their sum. The weights lie from 0 to 1, so their bits are in order and 30 at most. Each round
/// finds 6 of them, which is quicker than a sort.
Expr nucleus_threshold(const Tensor& weights, const Expr& share) {
  constexpr int kBitsInARound = 6;
  Expr threshold = expr::literal(int32, 0);
  std::optional<Expr> wanted;
  for (int shift = 30 - kBitsInARound; shift >= 0; shift -= kBitsInARound) {
    const auto candidate = [&](const Expr& digit) { return threshold + cast(int32, digit * (1 << shift)); };
    const Tensor sums = ir::reduce(
        Reducer::sum, {1 << kBitsInARound}, weights.shape(), [&](const Indices& digit, const Indices& token) {
          return select(less(bit_cast(int32, weights(token)), candidate(digit[0])), 0, weights(token));
        });
    if (!wanted) wanted = sums({0}) * share;
    threshold = over_all(Reducer::max, sums, [&](const Indices& digit) {
      return select(less(0, sums(digit)) && less_equal(*wanted, sums(digit)), candidate(digit[0]), threshold);
    })({});
  }
  return threshold;
}

/// Scores whose largest is a draw from the nucleus, by Gumbel's trick.
Tensor noisy_scores(onnx::NodeContext& node, const Tensor& logits, const Expr& largest) {
  const Tensor scaled =
      map_elements(logits, [&](const Expr& logit) { return (logit - largest) / node.scalar(2); });
  const Tensor weights = map_elements(scaled, [](const Expr& score) { return min(exp(score), 1); });
  const Expr share = node.scalar(3);
  const Expr threshold = select(less(share, 1), nucleus_threshold(weights, share), 0);
  return ir::map(logits.shape(), [&](const Indices& at) {
    return select(less(bit_cast(int32, weights(at)), threshold), expr::lowest(float32),
                  scaled(at) - log(-log(uniform_at(node.scalar(4), at[0]))));
  });
}

void lower_sampler(onnx::NodeContext& node, ElementType ids) {
  const Tensor& all = node.input(0);
  node.require(less(0, all.size()), "the logits are empty");
  const Tensor logits = ir::map({all.shape()[2]}, [&](const Indices& at) {
    return cast(float32, all({0, all.shape()[1] - 1, at[0]}));
  });
  const Expr largest = over_all(Reducer::max, logits, logits)({});
  node.check_data(scalar_tensor(cast(int32, !less(abs(largest), expr::highest(float32)))),
                  "the logits are not finite; if that is only so in fp16, `pumice verify` finds the node");
  const Tensor token =
      node.apply("ArgMax", {node.has_input(2) ? noisy_scores(node, logits, largest) : logits});
  node.set_output(token);
  node.set_output(ir::reshape(converted(token, ids), {1, 1}), 1);

  const Tensor& mask = node.input(1);
  const Tensor one = ir::map({1, 1}, [&](const Indices&) { return expr::literal(mask.type(), 1); });
  node.set_output(node.apply("Concat", {mask, one}, {{"axis", int64_t{1}}}), 2);
}

}  // namespace

ModelWithOperators token_sampler(const SamplerForm& form) {
  const auto [logits, mask, ids, is_greedy] = form;
  const auto declared = [](std::string name, ElementType type, std::vector<Dimension> shape = {}) {
    return onnx::Declaration{{std::move(name), type, std::move(shape)}, true};
  };
  onnx::Model model;
  onnx::Graph& graph = model.graph;
  graph.inputs = {declared("logits", logits, {{1}, {}, {}}), declared("attention_mask", mask, {{1}, {}})};
  if (!is_greedy) {
    graph.inputs.insert(graph.inputs.end(), {declared("temperature", float32), declared("top_p", float32),
                                             declared("seed", uint32)});
  }
  graph.outputs = {declared("token", int64, {{1}}), declared("next_ids", ids, {{1}, {1}}),
                   declared("longer_mask", mask, {{1}, {}})};
  onnx::Node& node = graph.nodes.emplace_back(
      onnx::Node{.op_type = "NextToken", .opset = 1, .outputs = {"token", "next_ids", "longer_mask"}});
  for (const onnx::Declaration& input : graph.inputs) node.inputs.push_back(input.info.name);

  auto registry = std::make_shared<onnx::Registry>();
  const onnx::Parameter tensors{"tensors", onnx::Types::every(), any_number};
  registry->add({node.op_type, 1, {{tensors}, {tensors}}, [form](onnx::NodeContext& context) {
                   lower_sampler(context, form.ids);
                 }});
  return {std::move(model), std::move(registry)};
}

}  // namespace pumice::runtime
