// The tree ensembles of ai.onnx.ml.
#include <array>

#include "onnx/ops/forest_scores.hpp"
#include "onnx/ops/ml.hpp"

namespace pumice::onnx::ops {
namespace {

Tensor with_base(const NodeView& node, const Tensor& votes) {
  const std::optional<Value> given = first_given(node.node(), {"base_values", "base_values_as_tensor"});
  if (!given) return votes;
  if (given->size() > 1) require_count(given->size(), expr::example_value(votes.shape()[1]), "base_values");
  // Converted on the host, so that the node does not need a device with float64.
  const Tensor base = ir::constant(value_of(converted(flattened(ir::constant(*given)), votes.type())));
  return ir::map(votes.shape(),
                 [&](const Indices& at) { return votes(at) + base({given->size() > 1 ? at[1] : 0}); });
}

void lower_tree_regressor(NodeContext& node) {
  const Tensor scores = with_base(node, forest_scores(node, Forest(node)));
  node.set_output(converted(post_transformed(scores, node.string("post_transform", "NONE")), float32));
}

/// With two classes, the trees may vote for only one target, and that score then belongs to the second class.
/// The score s is a probability, so that the first class gets 1 - s, unless votes can be negative or a
/// post_transform follows. In that case s is a margin, and the first class gets -s.
Tensor class_scores(NodeContext& node, const std::string& transform) {
  const Forest forest(node);
  Tensor scores = with_base(node, forest_scores(node, forest));
  const std::optional<int64_t> only_target = forest.target_count() == 2 ? forest.only_target() : std::nullopt;
  if (!only_target) return scores;
  // PROBIT is the one transform whose input is a probability, not a margin.
  const bool is_margin = transform != "PROBIT" && (forest.has_negative_votes() || transform != "NONE");
  return ir::map(scores.shape(), [&](const Indices& at) {
    const Expr second = scores({at[0], *only_target});
    return select(equal(at[1], 1), second, is_margin ? -second : 1 - second);
  });
}

/// The labels are integers; see class_labels.hpp.
void lower_tree_classifier(NodeContext& node) {
  const std::string transform = node.string("post_transform", "NONE");
  const Tensor scores = class_scores(node, transform);
  const Tensor best = node.apply("ArgMax", {scores}, {{"axis", int64_t{1}}, {"keepdims", int64_t{0}}});
  const Tensor labels = ir::constant(class_labels(node.node()));
  node.set_output(map_elements(best, [&](const Expr& number) { return labels({to_index(number)}); }));
  node.set_output(converted(post_transformed(scores, transform), float32), 1);
}

void lower_tree_ensemble(NodeContext& node) {
  constexpr std::array kTransforms{"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"};
  const Tensor scores =
      post_transformed(forest_scores(node, Forest(node)), kTransforms.at(node.integer("post_transform")));
  node.set_output(converted(scores, node.input(0).type()));
}

std::vector<AttributeRule> tree_attributes(std::vector<AttributeRule> own, bool is_by_ids) {
  own.insert(own.end(), {{"nodes_falsenodeids", Kind::integers},
                         {"nodes_featureids", Kind::integers},
                         {"nodes_missing_value_tracks_true", Kind::integers},
                         {"nodes_truenodeids", Kind::integers}});
  if (!is_by_ids) return own;
  own.insert(own.end(), {{"base_values", Kind::reals},
                         {"base_values_as_tensor", Kind::tensor},
                         {"nodes_hitrates", Kind::reals},
                         {"nodes_hitrates_as_tensor", Kind::tensor},
                         {"nodes_modes", Kind::strings},
                         {"nodes_nodeids", Kind::integers},
                         {"nodes_treeids", Kind::integers},
                         {"nodes_values", Kind::reals},
                         {"nodes_values_as_tensor", Kind::tensor},
                         kPostTransform});
  return own;
}

}  // namespace

void add_ml_trees(Registry& registry) {
  constexpr Parameter kFeatures{"X", kFeatureTypes};
  constexpr AttributeRule kTargets{"n_targets", Kind::integer};
  const auto regressor = tree_attributes({kTargets,
                                          {"aggregate_function", Kind::string, "AVERAGE|SUM|MIN|MAX"},
                                          {"target_ids", Kind::integers},
                                          {"target_nodeids", Kind::integers},
                                          {"target_treeids", Kind::integers},
                                          {"target_weights", Kind::reals},
                                          {"target_weights_as_tensor", Kind::tensor}},
                                         true);
  add_ml(registry, {.name = "TreeEnsembleRegressor",
                    .signature = {{kFeatures}, {{"Y", {float32}}}, regressor},
                    .lower = lower_tree_regressor});
  const auto classifier = tree_attributes({{"class_ids", Kind::integers, "", required},
                                           {"class_nodeids", Kind::integers},
                                           {"class_treeids", Kind::integers},
                                           {"class_weights", Kind::reals},
                                           {"class_weights_as_tensor", Kind::tensor},
                                           {"classlabels_int64s", Kind::integers},
                                           {"classlabels_strings", Kind::strings}},
                                          true);
  add_ml(registry,
         {.name = "TreeEnsembleClassifier",
          .signature = {{kFeatures}, {{"Y", kInt64 | kString}, {"Z", {float32}}}, classifier, label_type},
          .lower = lower_tree_classifier});
  const auto ensemble = tree_attributes({kTargets,
                                         {"aggregate_function", Kind::integer, "0|1|2|3"},
                                         {"post_transform", Kind::integer, "0|1|2|3|4"},
                                         {"leaf_targetids", Kind::integers},
                                         {"leaf_weights", Kind::tensor},
                                         {"membership_values", Kind::tensor},
                                         {"nodes_falseleafs", Kind::integers},
                                         {"nodes_trueleafs", Kind::integers},
                                         {"nodes_hitrates", Kind::tensor},
                                         {"nodes_modes", Kind::tensor},
                                         {"nodes_splits", Kind::tensor, "", required},
                                         {"tree_roots", Kind::integers, "", required}},
                                        false);
  add_ml(registry, {.name = "TreeEnsemble",
                    .since = 5,
                    .signature = unary_signature(kFloats, ensemble),
                    .lower = lower_tree_ensemble});
}

}  // namespace pumice::onnx::ops
