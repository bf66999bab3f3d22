// The support-vector machines of ai.onnx.ml. ONNX barely specifies them; their attributes have the meanings
// that libsvm gives them.
#include <algorithm>
#include <cmath>

#include "onnx/ops/ml.hpp"

namespace pumice::onnx::ops {
namespace {

using Reals = std::vector<float>;

Tensor matrix_attribute(const NodeView& node, std::string_view name, int64_t rows) {
  const auto numbers = node.attribute<Reals>(name);
  if (numbers.empty() || std::ssize(numbers) % rows != 0)
    fail<ModelError>("its {} has {} numbers, which are not {} rows", name, numbers.size(), rows);
  return ir::constant(Value({rows, std::ssize(numbers) / rows}, numbers));
}

/// Evaluates the SVM kernel function, such as "RBF", for every pair of a row of `x` and a row of `vectors`.
Tensor kernel_values(const NodeView& node, const Tensor& x, const Tensor& vectors, std::string_view kernel) {
  const Expr& features = vectors.shape()[1];
  if (expr::example_value(x.shape()[1]) != features.as_int())
    fail<ArgumentError>("it takes {} features, but is given {}", expr::example_value(features),
                        expr::example_value(x.shape()[1]));
  auto parameters = node.attribute<Reals>("kernel_params");
  if (parameters.empty()) parameters.resize(3);
  require_count(parameters.size(), 3, "kernel_params");
  const double gamma = parameters[0];
  const double offset = parameters[1];
  const double degree = parameters[2];
  const Tensor sums = ir::reduce(Reducer::sum, {x.shape()[0], vectors.shape()[0]}, {features},
                                 [&](const Indices& at, const Indices& over) {
                                   const Expr own = cast(float32, x({at[0], over[0]}));
                                   return kernel == "RBF" ? pow(own - vectors({at[1], over[0]}), 2)
                                                          : own * vectors({at[1], over[0]});
                                 });
  return map_elements(sums, [&](const Expr& sum) {
    if (kernel == "RBF") return exp(sum * -gamma);
    if (kernel == "POLY") return pow((sum * gamma) + offset, degree);
    return kernel == "SIGMOID" ? tanh((sum * gamma) + offset) : sum;
  });
}

/// If the node has no support vectors, it is a linear model, and `coefficients` holds the features' weights.
void lower_svm_regressor(NodeContext& node) {
  const Tensor x = as_rows(node.input(0));
  node.guards().freeze(x.shape()[1]);
  const Tensor coefficients = matrix_attribute(node, "coefficients", 1);
  const Tensor terms =
      node.integer("n_supports") == 0
          ? x
          : kernel_values(node, x, matrix_attribute(node, "support_vectors", node.count("n_supports")),
                          node.string("kernel_type", "LINEAR"));
  const Tensor sums = kernel_values(node, terms, coefficients, "LINEAR");
  node.set_output(map_elements(sums, [&](const Expr& sum) {
    const Expr score = sum + matrix_attribute(node, "rho", 1)({0, 0});
    return node.flag("one_class") ? select(less(0, score), expr::literal(float32, 1), -1) : score;
  }));
}

/// Combines pairwise probabilities into one probability for each class. `wins[i][j]` is the probability of
/// class i in a choice between only i and j. This is the second method of Wu, Lin and Weng (2004), with
/// libsvm's stopping rule so that the results agree with libsvm's.
std::vector<double> coupled_probabilities(const std::vector<std::vector<double>>& wins) {
  const size_t count = wins.size();
  std::vector<double> shares(count, 1 / static_cast<double>(count));
  // The method minimises the quadratic form p'Qp, where p is `shares` and the matrix Q follows from `wins`.
  // `gradient(i)` is element i of Qp, and `objective()` is p'Qp.
  const auto gradient = [&](size_t i) {
    double sum = 0;
    for (size_t j = 0; j < count; ++j)
      sum += wins[j][i] * ((wins[j][i] * shares[i]) - (wins[i][j] * shares[j]));
    return sum;
  };
  const auto objective = [&] {
    double sum = 0;
    for (size_t i = 0; i < count; ++i) sum += shares[i] * gradient(i);
    return sum;
  };
  for (size_t sweep = 0; sweep < std::max<size_t>(count, 100); ++sweep) {
    const double level = objective();
    const auto is_settled = [&](size_t i) {
      return std::abs(gradient(i) - level) < 0.005 / static_cast<double>(count);
    };
    if (std::ranges::all_of(axis_range(0, count), is_settled)) break;
    for (size_t i = 0; i < count; ++i) {
      double curvature = 0;
      for (size_t j = 0; j < count; ++j) curvature += wins[j][i] * wins[j][i];
      const double step = (objective() - gradient(i)) / curvature;
      shares[i] += step;
      for (double& share : shares) share /= 1 + step;
    }
  }
  return shares;
}

/// A one-against-one classifier: it evaluates a decision function for each pair of classes, and predicts the
/// class that wins the most pairs.
class SvmClassifier {
 public:
  explicit SvmClassifier(const NodeView& node)
      : labels_(class_labels(node.node())),
        classes_(labels_.size()),
        coefficients_(node.attribute<Reals>("coefficients")),
        offsets_(node.attribute<Reals>("rho")),
        platt_slopes_(node.attribute<Reals>("prob_a")),
        platt_offsets_(node.attribute<Reals>("prob_b")) {
    for (const int64_t count : node.integers("vectors_per_class")) {
      if (count < 0 || count > INT32_MAX) fail<ModelError>("a class cannot have {} support vectors", count);
      starts_.push_back(starts_.back() + count);
    }
    if (starts_.back() == 0 || classes_ < 2)
      fail<UnsupportedError>(
          "it needs support vectors and two classes or more; use LinearClassifier instead");
    if (classes_ == 2 && platt_slopes_.empty() && node.string("post_transform", "NONE") != "NONE")
      fail<UnsupportedError>("a post_transform of the only score of two classes is not supported");
    const size_t pairs = classes_ * (classes_ - 1) / 2;
    require_count(starts_.size() - 1, classes_, "vectors_per_class");
    require_count(coefficients_.size(), (classes_ - 1) * starts_.back(), "coefficients");
    require_count(offsets_.size(), pairs, "rho");
    if (!platt_slopes_.empty()) require_count(platt_slopes_.size(), pairs, "prob_a");
    require_count(platt_offsets_.size(), platt_slopes_.size(), "prob_b");
    vectors_ = matrix_attribute(node, "support_vectors", static_cast<int64_t>(starts_.back()));
  }

  void run(HostContext& node) const {
    const Value kernels = value_of(kernel_values(node, as_rows(ir::constant(node.input(0))), vectors_.value(),
                                                 node.string("kernel_type", "LINEAR")));
    const std::vector<double> all = reals_of(kernels);
    std::vector<int64_t> winners;
    Reals scores;
    for (size_t first = 0; first < all.size(); first += starts_.back())
      winners.push_back(classify(std::span(all).subspan(first, starts_.back()), scores));
    const int64_t rows = std::ssize(winners);
    const auto width =
        static_cast<int64_t>(platt_slopes_.empty() && classes_ > 2 ? offsets_.size() : classes_);
    node.set_output(picked(labels_, winners, {rows}));
    node.set_output(value_of(post_transformed(ir::constant(Value({rows, width}, scores)),
                                              node.string("post_transform", "NONE"))),
                    1);
  }

 private:
  /// The part that the support vectors of class `own` contribute to the decision function between the classes
  /// `own` and `other`.
  [[nodiscard]] double contribution(std::span<const double> kernels, size_t own, size_t other) const {
    const size_t row = (other < own ? other : other - 1) * starts_.back();
    double sum = 0;
    for (size_t vector = starts_[own]; vector < starts_[own + 1]; ++vector)
      sum += coefficients_[row + vector] * kernels[vector];
    return sum;
  }

  /// Classifies one row, given its kernel values, and returns the index of the winning class. Appends the
  /// class probabilities to `scores` if the model has Platt scaling, and otherwise the pairwise decision
  /// values.
  int64_t classify(std::span<const double> kernels, Reals& scores) const {
    constexpr double kLeastChance = 1e-7;
    std::vector<int> votes(classes_);
    std::vector<std::vector<double>> wins(classes_, std::vector<double>(classes_));
    size_t pair = 0;
    for (size_t i = 0; i < classes_; ++i) {
      for (size_t j = i + 1; j < classes_; ++j, ++pair) {
        const double decision = contribution(kernels, i, j) + contribution(kernels, j, i) + offsets_[pair];
        ++votes[decision > 0 ? i : j];
        if (platt_slopes_.empty()) {
          if (classes_ == 2) scores.push_back(static_cast<float>(-decision));
          scores.push_back(static_cast<float>(decision));
        } else {
          const double chance = 1 / (1 + std::exp((decision * platt_slopes_[pair]) + platt_offsets_[pair]));
          wins[i][j] = std::clamp(chance, kLeastChance, 1 - kLeastChance);
          wins[j][i] = 1 - wins[i][j];
        }
      }
    }
    if (!platt_slopes_.empty()) {
      for (const double share : coupled_probabilities(wins)) scores.push_back(static_cast<float>(share));
    }
    return std::ranges::max_element(votes) - votes.begin();
  }

  Value labels_;
  size_t classes_;
  /// The index of each class's first support vector, followed by the total number of support vectors.
  std::vector<size_t> starts_{0};
  std::optional<Tensor> vectors_;
  /// A row-major matrix with one column for each support vector. A column holds that vector's coefficient
  /// against each of the other classes.
  Reals coefficients_;
  // Each of these three lists has one entry for each pair of classes. The Platt lists are empty if the model
  // gives no probabilities.
  Reals offsets_;
  Reals platt_slopes_;
  Reals platt_offsets_;
};

}  // namespace

void add_ml_svm(Registry& registry) {
  const auto with_shared = [](std::vector<AttributeRule> own) {
    own.insert(own.end(), {{"coefficients", Kind::reals, "", required},
                           {"kernel_params", Kind::reals},
                           {"kernel_type", Kind::string, "LINEAR|POLY|RBF|SIGMOID"},
                           {"rho", Kind::reals, "", required},
                           {"support_vectors", Kind::reals}});
    return own;
  };
  add_ml(registry, {"SVMRegressor",
                    1,
                    {{{"X", kFeatureTypes}},
                     {{"Y", {float32}}},
                     with_shared({{"n_supports", Kind::integer},
                                  {"one_class", Kind::integer},
                                  {"post_transform", Kind::string, "NONE"}})},
                    lower_svm_regressor});
  add_ml(registry, {.name = "SVMClassifier",
                    .signature = {{{"X", kFeatureTypes}},
                                  {{"Y", kInt64 | kString}, {"Z", {float32}}},
                                  with_shared({{"classlabels_ints", Kind::integers},
                                               {"classlabels_strings", Kind::strings},
                                               kPostTransform,
                                               {"prob_a", Kind::reals},
                                               {"prob_b", Kind::reals},
                                               {"vectors_per_class", Kind::integers}}),
                                  label_type},
                    .run_on_host = [](HostContext& node) { node.prepared<SvmClassifier>().run(node); }});
}

}  // namespace pumice::onnx::ops
