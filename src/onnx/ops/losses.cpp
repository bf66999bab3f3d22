// Loss operators. They are needed for inference too, since models use them to score a given answer.
#include "onnx/ops/rows.hpp"

namespace pumice::onnx::ops {
namespace {

Tensor negative_log_likelihood(NodeContext& node, const Tensor& log_probabilities) {
  const Tensor& targets = node.input(1);
  const Shape& shape = log_probabilities.shape();
  require_shape(node, targets, joined({{shape[0]}, part(shape, 2)}), "the target");
  if (node.has_input(2)) require_shape(node, node.input(2), {shape[1]}, "the weight");
  const auto is_ignored = [&](const Indices& at) {
    return expr::boolean(node.has_attribute("ignore_index")) &&
           equal(cast(int64, targets(at)), expr::literal(int64, node.integer("ignore_index")));
  };
  check_all(
      node, targets.shape(),
      [&](const Indices& at) { return is_ignored(at) || in_range(to_index(targets(at)), shape[1]); },
      "a target is not one of the classes");
  const auto weight = [&](const Indices& at) {
    return select(is_ignored(at), 0,
                  node.has_input(2) ? widened(node.input(2)({to_index(targets(at))}))
                                    : expr::literal(real_type(log_probabilities.type()), 1));
  };
  const auto loss = [&](const Indices& at) {
    return select(
        is_ignored(at), 0,
        -widened(log_probabilities(joined({{at[0], to_index(targets(at))}, part(at, 1)}))) * weight(at));
  };
  const std::string reduction = node.string("reduction", "mean");
  if (reduction == "none") return ir::map(targets.shape(), loss);
  const Rows all(targets.shape(), axis_range(0, targets.rank()), false);
  Tensor total = all.reduce(Reducer::sum, loss);
  return reduction == "sum" ? total : scalar_tensor(total({}) / all.reduce(Reducer::sum, weight)({}));
}

template <bool takes_scores>
void lower_loss(NodeContext& node) {
  const Tensor& x = node.input(0);
  require_rank(x, 2);
  const Tensor log_probabilities = takes_scores ? node.apply("LogSoftmax", {x}, {{"axis", int64_t{1}}}) : x;
  node.set_output(converted(negative_log_likelihood(node, log_probabilities), x.type()));
  node.set_output(log_probabilities, 1);
}

}  // namespace

void add_losses(Registry& registry) {
  Signature signature{{{"input", kFloatT}, {"target", kIndexTypes}, {"weight", kFloatT, optional}},
                      {{"loss", kFloatT}},
                      {{"ignore_index", Kind::integer}, {"reduction", Kind::string, "none|sum|mean"}}};
  registry.add({"NegativeLogLikelihoodLoss", 12, signature, lower_loss<false>});
  signature.outputs.push_back({"log_prob", kFloatT, optional});
  registry.add({"SoftmaxCrossEntropyLoss", 12, signature, lower_loss<true>});
}

}  // namespace pumice::onnx::ops
