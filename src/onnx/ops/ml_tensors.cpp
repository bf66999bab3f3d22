// The operators of ai.onnx.ml that are arithmetic on tensors: scalers and linear models.
#include <algorithm>
#include <numbers>

#include "onnx/ops/activations.hpp"
#include "onnx/ops/ml.hpp"
#include "onnx/ops/rows.hpp"

namespace pumice::onnx::ops {
namespace {

/// The inverse of the standard normal CDF, computed from Winitzki's approximation of the inverse of erf and
/// refined by two Newton steps.
Expr probit(const Expr& probability) {
  constexpr double kA = 0.147;
  const Expr target = abs((probability * 2) - 1);
  const Expr logarithm = log(probability * (1 - probability) * 4);
  const Expr middle = (logarithm * 0.5) + (2 / (std::numbers::pi * kA));
  Expr root = sqrt(max(sqrt((middle * middle) - (logarithm / kA)) - middle, 0));
  for (int step = 0; step < 2; ++step) {
    root = select(less(target, 0.9999),
                  root - ((expr::apply(Op::erf, {root}) - target) * exp(root * root) *
                          (0.5 / std::numbers::inv_sqrtpi)),
                  root);
  }
  return select(equal(target, 1), highest(root.type()), root) *
         select(less(probability, 0.5), expr::literal(root.type(), -std::numbers::sqrt2),
                std::numbers::sqrt2);
}

/// The value of a list attribute for the feature at `at`. The list holds either one number for all features,
/// or one for each feature. Returns `fallback` if the node has none of the attributes in `names`.
Expr per_feature(NodeContext& node, std::initializer_list<std::string_view> names, const Indices& at,
                 double fallback) {
  const std::optional<Value> list = first_given(node.node(), names);
  return list ? ir::load_broadcast(node.guards(), ir::constant(*list), node.input(0).shape(), at)
              : expr::literal(float32, fallback);
}

void lower_scaler(NodeContext& node) {
  const Tensor& x = node.input(0);
  const ElementType type = real_type(x.type());
  node.set_output(ir::map(x.shape(), [&](const Indices& at) {
    return cast(float32, (cast(type, x(at)) - cast(type, per_feature(node, {"offset"}, at, 0))) *
                             cast(type, per_feature(node, {"scale"}, at, 1)));
  }));
}

void lower_normalizer(NodeContext& node) {
  const Tensor x = converted(node.input(0), float32);
  require_rank(x, 1, 2);
  const std::string norm = node.string("norm", "MAX");
  const Rows rows(x.shape(), {x.rank() - 1});
  const Tensor totals =
      norm == "MAX" ? rows.reduce(Reducer::max, x) : rows.reduce(Reducer::sum, [&](const Indices& at) {
        return norm == "L1" ? abs(x(at)) : x(at) * x(at);
      });
  node.set_output(ir::map(x.shape(), [&](const Indices& at) {
    const Expr total = totals(rows.row_of(at));
    return select(equal(total, 0), x(at), x(at) / (norm == "L2" ? sqrt(total) : total));
  }));
}

void lower_binarizer(NodeContext& node) {
  const ElementType type = node.input(0).type();
  node.set_output(map_elements(node.input(0), [&](const Expr& x) {
    return cast(type, less(node.real("threshold"), cast(real_type(type), x)));
  }));
}

void lower_imputer(NodeContext& node) {
  const Tensor& x = node.input(0);
  const Expr replaced_value = is_float(x.type())
                                  ? expr::literal(x.type(), node.real("replaced_value_float"))
                                  : expr::literal(x.type(), node.integer("replaced_value_int64"));
  node.set_output(ir::map(x.shape(), [&](const Indices& at) {
    const Expr is_missing = proven(is_nan(replaced_value)) ? is_nan(x(at)) : equal(x(at), replaced_value);
    return select(is_missing,
                  cast(x.type(), per_feature(node, {"imputed_value_floats", "imputed_value_int64s"}, at, 0)),
                  x(at));
  }));
}

void lower_feature_extractor(NodeContext& node) {
  const Tensor& x = node.input(0);
  node.set_output(node.apply("Gather", {x.rank() < 2 ? as_rows(x) : x, flattened(node.input(1))},
                             {{"axis", int64_t{-1}}}));
}

/// Concatenates the inputs' features. Each input is first truncated or padded with zeros to its width in the
/// attribute `inputdimensions`.
void lower_feature_vectorizer(NodeContext& node) {
  const std::vector<int64_t> widths = sizes_attribute(node, "inputdimensions", node.inputs().size(), 0);
  OptionalTensors parts;
  for (const Tensor& input : node.inputs()) {
    const Tensor rows =
        converted(input.rank() < 2 ? as_rows(input) : node.apply("Flatten", {input}), float32);
    parts.emplace_back(ir::map({rows.shape()[0], widths[parts.size()]},
                               [&](const Indices& at) { return load_or_zero(rows, at); }));
  }
  node.set_output(node.apply("Concat", std::move(parts), {{"axis", int64_t{1}}}));
}

Tensor linear_scores(const NodeView& node, const Tensor& input) {
  const Tensor x = converted(as_rows(input), float32);
  const std::optional<Value> coefficients = first_given(node.node(), {"coefficients"});
  const std::optional<Value> intercepts = first_given(node.node(), {"intercepts"});
  const int64_t features = expr::example_value(x.shape()[1]);
  if (!coefficients || features == 0 || coefficients->size() % features != 0)
    fail<ArgumentError>("its coefficients are not for {} features", features);
  const int64_t count = coefficients->size() / features;
  if (intercepts) require_count(intercepts->size(), count, "intercepts");
  const Tensor weights = ir::reshape(ir::constant(*coefficients), {count, features});
  const Tensor sums =
      ir::contract({x.shape()[0], count}, {features}, [&](const Indices& at, const Indices& over) {
        return ir::Factors{x({at[0], over[0]}), weights({at[1], over[0]})};
      });
  return intercepts
             ? ir::map(sums.shape(),
                       [&](const Indices& at) { return sums(at) + ir::constant(*intercepts)({at[1]}); })
             : sums;
}

void lower_linear_regressor(NodeContext& node) {
  node.guards().freeze(as_rows(node.input(0)).shape()[1]);
  const Tensor scores = linear_scores(node, node.input(0));
  node.require(equal(scores.shape()[1], node.count("targets")), "its coefficients are not for {} features",
               expr::example_value(node.input(0).shape().back()));
  node.set_output(post_transformed(scores, node.string("post_transform", "NONE")));
}

/// Sets a classifier's two outputs: the label with the highest score in each row, and the scores after the
/// node's `post_transform`.
void set_classes(HostContext& node, const Value& labels, const Tensor& scores) {
  const Value computed = value_of(scores);
  if (computed.shape()[1] != labels.size())
    fail<ArgumentError>("it has {} labels, but its input gives {} scores", labels.size(),
                        computed.shape()[1]);
  const std::vector<double> all = reals_of(computed);
  std::vector<int64_t> best;
  for (auto row = all.begin(); row != all.end(); row += labels.size())
    best.push_back(std::max_element(row, row + labels.size()) - row);
  node.set_output(picked(labels, best, {std::ssize(best)}));
  node.set_output(
      value_of(converted(post_transformed(ir::constant(computed), node.string("post_transform", "NONE")),
                         float32)),
      1);
}

/// LinearClassifier runs on the host because its labels may be strings.
void run_linear_classifier(HostContext& node) {
  const Value& labels = node.prepared<Labels>();
  const Tensor scores = linear_scores(node, ir::constant(node.input(0)));
  const bool has_one_score = labels.size() == 2 && scores.shape()[1].as_int() == 1;
  const auto for_both = [&](const Indices& at) {
    return select(equal(at[1], 0), -scores({at[0], 0}), scores({at[0], 0}));
  };
  set_classes(node, labels, has_one_score ? ir::map({scores.shape()[0], 2}, for_both) : scores);
}

}  // namespace

Tensor as_rows(const Tensor& x) {
  require_rank(x, 1, 2);
  return x.rank() == 1 ? ir::reshape(x, {1, x.size()}) : x;
}

Tensor post_transformed(const Tensor& scores, std::string_view name) {
  if (name == "NONE") return scores;
  if (name == "LOGISTIC" || name == "PROBIT")
    return map_elements(scores, name == "PROBIT" ? probit : sigmoid);
  if (name == "SOFTMAX") return masked_softmax(scores);
  return masked_softmax(map_elements(
      scores, [](const Expr& x) { return select(less_equal(abs(x), 1e-7), expr::lowest(x.type()), x); }));
}

Value class_labels(const Node& node) {
  std::optional<Value> labels =
      first_given(node, {"classlabels_strings", "classlabels_int64s", "classlabels_ints"});
  if (!labels) fail<ModelError>("it has no class labels");
  return *labels;
}

KnownType label_type(const Node& node) { return first_given(node, {"classlabels_strings"}) ? string : int64; }

void add_ml_tensors(Registry& registry) {
  const std::vector<Parameter> features{{"X", kFeatureTypes}};
  const std::vector<Parameter> reals{{"Y", {float32}}};
  add_ml(registry,
         {"Scaler", 1, {features, reals, {{"offset", Kind::reals}, {"scale", Kind::reals}}}, lower_scaler});
  add_ml(registry,
         {"Normalizer", 1, {features, reals, {{"norm", Kind::string, "MAX|L1|L2"}}}, lower_normalizer});
  add_ml(registry,
         {"Binarizer", 1, unary_signature(kFeatureTypes, {{"threshold", Kind::real}}), lower_binarizer});
  add_ml(registry, {"Imputer", 1,
                    unary_signature(kFeatureTypes, {{"imputed_value_floats", Kind::reals},
                                                    {"imputed_value_int64s", Kind::integers},
                                                    {"replaced_value_float", Kind::real},
                                                    {"replaced_value_int64", Kind::integer}}),
                    lower_imputer});
  add_ml(
      registry,
      {"ArrayFeatureExtractor", 1, {{{"X", kAnyT}, {"Y", kInt64}}, {{"Z", kAnyT}}}, lower_feature_extractor});
  add_ml(registry,
         {"FeatureVectorizer",
          1,
          {{{"X", kFeatureTypes, variadic}}, reals, {{"inputdimensions", Kind::integers, "", required}}},
          lower_feature_vectorizer});
  std::vector<AttributeRule> linear{
      {"coefficients", Kind::reals}, {"intercepts", Kind::reals}, kPostTransform, {"targets", Kind::integer}};
  add_ml(registry, {"LinearRegressor", 1, {features, reals, linear}, lower_linear_regressor});
  linear.back() = {"multi_class", Kind::integer};
  linear.insert(linear.end(), {{"classlabels_ints", Kind::integers}, {"classlabels_strings", Kind::strings}});
  add_ml(registry, {.name = "LinearClassifier",
                    .signature = {features, {{"Y", kInt64 | kString}, {"Z", {float32}}}, linear, label_type},
                    .run_on_host = run_linear_classifier});
}

}  // namespace pumice::onnx::ops
