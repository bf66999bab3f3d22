// The tree ensembles of ai.onnx.ml. Walking down a tree is serial work, so these operators run on the host.
#include <array>

#include "onnx/ops/forest.hpp"
#include "onnx/ops/ml.hpp"

namespace pumice::onnx::ops {
namespace {

Tensor votes_of(const Forest& forest, const Value& features) {
  const std::vector<double> scores = forest.scores(features);
  return ir::constant(Value{{std::ssize(scores) / forest.target_count(), forest.target_count()}, scores});
}

std::optional<Value> base_values(const NodeView& node) {
  return first_given(node.node(), {"base_values", "base_values_as_tensor"});
}

Tensor with_base(const NodeView& node, const Tensor& votes) {
  const std::optional<Value> base = base_values(node);
  if (!base) return votes;
  if (base->size() > 1) require_count(base->size(), expr::example_value(votes.shape()[1]), "base_values");
  return ir::map(votes.shape(), [&](const Indices& at) {
    return votes(at) + cast(float64, flattened(ir::constant(*base))({base->size() > 1 ? at[1] : 0}));
  });
}

void run_regressor(HostContext& node) {
  const Tensor scores = with_base(node, votes_of(node.prepared<Forest>(), node.input(0)));
  node.set_output(
      value_of(converted(post_transformed(scores, node.string("post_transform", "NONE")), float32)));
}

/// A TreeEnsembleClassifier. With two classes, the trees may vote for only one target, and that score then
/// belongs to the second class. The score s is a probability, so that the first class gets 1 - s, unless
/// votes can be negative or a post_transform follows. In that case s is a margin, and the first class gets
/// -s.
struct Classifier {
  explicit Classifier(const NodeView& node)
      : forest(node),
        labels(class_labels(node.node())),
        only_target(labels.size() == 2 ? forest.only_target() : std::nullopt),
        gives_margin(forest.has_negative_votes() || node.string("post_transform", "NONE") != "NONE") {
    // PROBIT is the one transform whose input is a probability, not a margin.
    if (node.string("post_transform", "NONE") == "PROBIT") gives_margin = false;
  }

  Forest forest;
  Value labels;
  std::optional<int64_t> only_target;
  bool gives_margin;
};

void run_classifier(HostContext& node) {
  const auto& classifier = node.prepared<Classifier>();
  const Tensor scores = with_base(node, votes_of(classifier.forest, node.input(0)));
  if (!classifier.only_target) return set_classes(node, classifier.labels, scores);
  set_classes(node, classifier.labels, ir::map(scores.shape(), [&](const Indices& at) {
                const Expr second = scores({at[0], *classifier.only_target});
                return select(equal(at[1], 1), second, classifier.gives_margin ? -second : 1 - second);
              }));
}

void run_ensemble(HostContext& node) {
  constexpr std::array kTransforms{"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"};
  const Tensor scores = post_transformed(votes_of(node.prepared<Forest>(), node.input(0)),
                                         kTransforms.at(node.integer("post_transform")));
  node.set_output(value_of(converted(scores, node.input(0).type())));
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
                    .run_on_host = run_regressor});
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
          .run_on_host = run_classifier});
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
                    .run_on_host = run_ensemble});
}

}  // namespace pumice::onnx::ops
