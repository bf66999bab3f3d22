#include "onnx/ops/forest_scores.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "onnx/ops/ml.hpp"
#include "support/limits.hpp"

namespace pumice::onnx::ops {
namespace {

using Aggregate = Forest::Aggregate;
using TreeNode = Forest::TreeNode;

/// Features are compared as integer keys that sort as they do. So a threshold is exact whatever its own type,
/// on a device that has no float64 or that flushes subnormal numbers. The key of a float is its bits without
/// the sign, negated if the float is negative.
class FeatureKeys {
 public:
  explicit FeatureKeys(ElementType features)
      : compared_(is_float(features) ? real_type(features) : features),
        highest_(compared_ == float32   ? std::bit_cast<int32_t>(std::numeric_limits<float>::infinity())
                 : compared_ == float64 ? std::bit_cast<int64_t>(std::numeric_limits<double>::infinity())
                                        : expr::highest(compared_).payload().integer) {}

  [[nodiscard]] ElementType type() const { return bit_size(compared_) == 64 ? int64 : int32; }
  [[nodiscard]] int64_t highest() const { return highest_; }

  /// NaN has the lowest integer for its key, which no number has.
  [[nodiscard]] Expr of(const Expr& feature) const {
    if (!is_float(compared_)) return feature;
    const Expr bits = bit_cast(type(), cast(compared_, feature));
    const Expr magnitude = bit_and(bits, expr::highest(type()));
    return select(less(highest_, magnitude), expr::lowest(type()),
                  select(less(bits, 0), -magnitude, magnitude));
  }

  [[nodiscard]] Expr is_of_nan(const Expr& key) const {
    return is_float(compared_) ? equal(key, expr::lowest(type())) : expr::boolean(false);
  }

  /// The greatest key whose feature is below `threshold`, or also equal to it. Nothing if there is none.
  [[nodiscard]] std::optional<int64_t> last_below(double threshold, bool or_equal) const {
    const auto is_below = [&](int64_t key) {
      return or_equal ? feature_of(key) <= threshold : feature_of(key) < threshold;
    };
    int64_t low = is_float(compared_) ? -highest_ : -highest_ - 1;
    if (!is_below(low)) return std::nullopt;
    for (int64_t high = highest_; low < high;) {
      const int64_t middle = std::midpoint(high, low);  // It rounds towards `high`.
      if (is_below(middle)) {
        low = middle;
      } else {
        high = middle - 1;
      }
    }
    return low;
  }

 private:
  [[nodiscard]] double feature_of(int64_t key) const {
    if (!is_float(compared_)) return static_cast<double>(key);
    const double magnitude = compared_ == float64 ? std::bit_cast<double>(std::abs(key))
                                                  : std::bit_cast<float>(static_cast<int32_t>(std::abs(key)));
    return key < 0 ? -magnitude : magnitude;
  }

  ElementType compared_;
  int64_t highest_;
};

/// Any test cuts the keys into ranges that alternately pass and fail it. Each cut is the last key of a range.
struct KeyRanges {
  bool first_passes;
  std::vector<int64_t> cuts{};

  [[nodiscard]] bool passes(size_t range) const { return first_passes == (range % 2 == 0); }
};

KeyRanges ranges_of(const TreeNode& node, const FeatureKeys& keys) {
  using enum Forest::Test;
  const bool is_ordering = node.test < equal;
  std::vector<double> values = node.test == member ? node.members : std::vector{node.threshold};
  std::erase_if(values, [](double value) { return std::isnan(value); });
  std::ranges::sort(values);
  values.erase(std::ranges::unique(values).begin(), values.end());

  KeyRanges ranges{node.test == unequal || (!values.empty() && (node.test == at_most || node.test == below))};
  const auto cut = [&](double value, bool or_equal) {
    if (const std::optional<int64_t> key = keys.last_below(value, or_equal)) {
      ranges.cuts.push_back(*key);
    } else {
      ranges.first_passes = !ranges.first_passes;
    }
  };
  for (const double value : values) {
    if (!is_ordering || node.test == below || node.test == at_least) cut(value, false);
    if (!is_ordering || node.test == at_most || node.test == above) cut(value, true);
  }
  // No number lies beyond this cut, but NaN may need a range with the other outcome.
  if (ranges.cuts.empty()) ranges.cuts.push_back(keys.highest());
  return ranges;
}

/// A node with all that lies below it.
struct Subtree {
  /// A row of `ForestTables::splits`, or for a leaf the complement of a row of `ForestTables::leaves`.
  int64_t start = 0;
  int64_t depth = 0;
  /// All its votes are for targets from `first_target` to `end_target` - 1.
  int64_t first_target = INT32_MAX;
  int64_t end_target = 0;
};

void require_modest_table(int64_t entries) {
  if (entries > kMostFoldedElements)
    fail<UnsupportedError>("its trees need a table of more than {} entries", kMostFoldedElements);
}

/// A forest in which every test is `key <= cut`. A test for equality or membership becomes a binary search.
class ForestTables {
 public:
  /// Rows have four columns so that a shader reads each with one load.
  using Row = std::array<int64_t, 4>;

  ForestTables(const Forest& forest, const FeatureKeys& keys)
      : forest_(forest), keys_(keys), subtrees_(forest.nodes().size()), is_open_(subtrees_.size()) {
    require_modest_table(forest.target_count());
    for (const size_t root : forest.roots()) trees.push_back(add_tree(root));
  }

  std::vector<Subtree> trees;
  /// The feature, or its complement if NaN goes left; the cut; and the starts of the left and right subtrees.
  std::vector<Row> splits;
  /// The first target, the end of the targets, and what to add to a target to get its position in `weights`.
  std::vector<Row> leaves;
  /// Absent for a target that lies between those that its leaf votes for.
  std::vector<std::optional<double>> weights;

 private:
  /// Visits children before their parent, without recursion, since a tree may be very deep.
  Subtree add_tree(size_t root) {
    for (std::vector<size_t> path{root}; !subtrees_[root];) {
      const size_t position = path.back();
      const TreeNode& node = forest_.nodes()[position];
      const bool is_leaf = node.test == Forest::Test::leaf;
      is_open_[position] = true;
      if (is_leaf || (subtrees_[node.if_true] && subtrees_[node.if_false])) {
        subtrees_[position] = is_leaf ? add_leaf(node) : add_test(node);
        path.pop_back();
        continue;
      }
      path.push_back(subtrees_[node.if_true] ? node.if_false : node.if_true);
      if (is_open_[path.back()]) fail<ModelError>("one of its trees has a cycle");
    }
    return subtrees_[root].value();
  }

  Subtree add_leaf(const TreeNode& node) {
    Subtree leaf{.start = ~std::ssize(leaves)};
    for (const Forest::Vote& vote : node.votes) {
      leaf.first_target = std::min(leaf.first_target, vote.target);
      leaf.end_target = std::max(leaf.end_target, vote.target + 1);
    }
    const int64_t first = std::min(leaf.first_target, leaf.end_target);
    const int64_t shift = std::ssize(weights) - first;
    leaves.push_back({first, leaf.end_target, shift, 0});
    require_modest_table(shift + leaf.end_target);
    weights.resize(shift + leaf.end_target);
    for (const auto& [target, weight] : node.votes) {
      std::optional<double>& total = weights[shift + target];
      total = !total                                  ? weight
              : forest_.aggregate() == Aggregate::min ? std::min(*total, weight)
              : forest_.aggregate() == Aggregate::max ? std::max(*total, weight)
                                                      : *total + weight;
    }
    return leaf;
  }

  Subtree add_test(const TreeNode& node) {
    const KeyRanges ranges = ranges_of(node, keys_);
    return add_search(node, ranges, 0, ranges.cuts.size());
  }

  /// Finds a key's range among those from `first` to `last`.
  Subtree add_search(const TreeNode& node, const KeyRanges& ranges, size_t first, size_t last) {
    if (first == last) return subtrees_[ranges.passes(first) ? node.if_true : node.if_false].value();
    const size_t middle = std::midpoint(first, last);
    const Subtree left = add_search(node, ranges, first, middle);
    const Subtree right = add_search(node, ranges, middle + 1, last);
    const bool nan_passes = node.missing_is_true || node.test == Forest::Test::unequal;
    const bool nan_goes_left = first < middle || ranges.passes(first) == nan_passes;
    splits.push_back(
        {nan_goes_left ? ~node.feature : node.feature, ranges.cuts[middle], left.start, right.start});
    return {std::ssize(splits) - 1, std::max(left.depth, right.depth) + 1,
            std::min(left.first_target, right.first_target), std::max(left.end_target, right.end_target)};
  }

  const Forest& forest_;
  const FeatureKeys& keys_;
  /// Both are by the position in `Forest::nodes`. An open node without a subtree is on the path from the
  /// root.
  std::vector<std::optional<Subtree>> subtrees_;
  std::vector<bool> is_open_;
};

/// An empty list gets one element, since a load needs something to read.
template <class Number>
Tensor list_tensor(ElementType type, std::vector<Number> numbers) {
  numbers.resize(std::max<size_t>(numbers.size(), 1));
  return ir::constant(value_of(converted(ir::constant(Value({std::ssize(numbers)}, numbers)), type)));
}

Tensor table_tensor(ElementType type, const std::vector<ForestTables::Row>& rows) {
  std::vector<int64_t> numbers;
  for (const ForestTables::Row& row : rows) numbers.insert(numbers.end(), row.begin(), row.end());
  numbers.resize(std::max<size_t>(numbers.size(), 4));
  return ir::reshape(list_tensor(type, numbers), {numbers.size() / 4, 4});
}

Expr complement_if_negative(const Expr& value) { return max(value, -1 - value); }

/// For each row and tree, the row of `ForestTables::leaves` that is reached.
Tensor reached_leaves(const Tensor& features, const FeatureKeys& keys, const ForestTables& tables) {
  const Tensor key_of =
      map_elements(flattened(features), [&](const Expr& feature) { return keys.of(feature); });
  const Tensor splits = table_tensor(keys.type(), tables.splits);
  std::vector<int64_t> starts;
  int64_t depth = 0;
  for (const Subtree& tree : tables.trees) {
    starts.push_back(tree.start);
    depth = std::max(depth, tree.depth);
  }
  const Shape shape{features.shape()[0], starts.size()};
  const Tensor roots = list_tensor(int32, starts);
  Tensor reached = ir::map(shape, [&](const Indices& at) { return roots({at[1]}); });
  for (int64_t level = 0; level < depth; ++level) {
    reached = ir::map(shape, [&](const Indices& at) {
      const Expr here = reached(at);
      const auto column = [&](int number) { return splits({to_index(here), number}); };
      const Expr feature = cast(int32, column(0));
      // A sum of indices would order its terms by their digests, and then no two kernels would share a
      // shader.
      const Expr key =
          key_of({to_index(cast(int32, at[0] * features.shape()[1]) + complement_if_negative(feature))});
      const Expr goes_left = less_equal(key, column(1)) && (less(feature, 0) || !keys.is_of_nan(key));
      return select(less(here, 0), here, cast(int32, select(goes_left, column(2), column(3))));
    });
  }
  return map_elements(reached, [](const Expr& start) { return -1 - start; });
}

/// Lists the trees that may vote for each target, since a boosted classifier has separate trees for each
/// class.
struct Voters {
  Voters(const std::vector<Subtree>& all, int64_t target_count) : starts(target_count + 1) {
    int64_t total = 0;
    for (const Subtree& tree : all) total += std::max<int64_t>(tree.end_target - tree.first_target, 0);
    require_modest_table(total);
    for (const Subtree& tree : all) {
      for (int64_t target = tree.first_target; target < tree.end_target; ++target)
        most = std::max(most, ++starts[target]);
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    trees.resize(total);
    for (int64_t tree = std::ssize(all); tree-- > 0;) {
      for (int64_t target = all[tree].first_target; target < all[tree].end_target; ++target)
        trees[--starts[target]] = tree;
    }
  }

  /// Those of target t are in `trees`, from `starts[t]` to `starts[t + 1]` - 1.
  std::vector<int64_t> starts;
  std::vector<int64_t> trees;
  /// The most that any target has.
  int64_t most = 0;
};

/// Float sums depend on their order, so two classes with the same votes from different trees would not tie.
/// This returns the power of two that turns the weights into int64 numbers whose sums cannot overflow. It
/// returns nothing if some weight would be less precise than a float32.
std::optional<int> fixed_point_exponent(const std::vector<std::optional<double>>& weights, int64_t terms) {
  double largest = 0;
  double smallest = std::numeric_limits<double>::infinity();
  for (const std::optional<double>& weight : weights) {
    const double size = std::abs(weight.value_or(0));
    if (!(size < 0x1p60)) return std::nullopt;
    largest = std::max(largest, size);
    if (size > 0) smallest = std::min(smallest, size);
  }
  if (largest < 0x1p-60) return std::nullopt;
  const int exponent = 61 - std::ilogb(largest * static_cast<double>(terms));
  return std::ldexp(smallest, exponent) >= 0x1p23 ? std::optional(exponent) : std::nullopt;
}

class VoteCounter {
 public:
  VoteCounter(const ForestTables& tables, Tensor reached, int64_t target_count)
      : tables_(tables), reached_(std::move(reached)), voters_(tables.trees, target_count) {}

  [[nodiscard]] Tensor sums(ElementType real) const {
    const auto exponent =
        real == float32 ? fixed_point_exponent(tables_.weights, voters_.most) : std::nullopt;
    if (!exponent)
      return reduced(Reducer::sum, real, [](std::optional<double> weight) { return weight.value_or(0); });
    const Tensor scaled = reduced(Reducer::sum, int64, [&](std::optional<double> weight) {
      return std::round(std::ldexp(weight.value_or(0), *exponent));
    });
    return map_elements(scaled,
                        [&](const Expr& sum) { return cast(real, sum) * std::ldexp(1.0, -*exponent); });
  }

  [[nodiscard]] Tensor extremes(Reducer reducer, ElementType real) const {
    const double identity = ir::identity_of(reducer, real).payload().real;
    const Tensor best =
        reduced(reducer, real, [&](std::optional<double> weight) { return weight.value_or(identity); });
    const Tensor count =
        reduced(Reducer::sum, int32, [](std::optional<double> weight) { return weight ? 1.0 : 0.0; });
    return ir::map(best.shape(), [&](const Indices& at) { return select(less(0, count(at)), best(at), 0); });
  }

 private:
  /// For each row and target, reduces what `term_of` makes of the weights in the leaves that were reached.
  [[nodiscard]] Tensor reduced(Reducer reducer, ElementType type,
                               const std::function<double(std::optional<double>)>& term_of) const {
    std::vector<double> numbers(tables_.weights.size());
    std::ranges::transform(tables_.weights, numbers.begin(), term_of);
    const Tensor terms = list_tensor(type, numbers);
    const Tensor leaves = table_tensor(int32, tables_.leaves);
    const Tensor starts = list_tensor(int32, voters_.starts);
    const Tensor trees = list_tensor(int32, voters_.trees);
    const Shape shape{reached_.shape()[0], voters_.starts.size() - 1};
    return ir::reduce(reducer, shape, {voters_.most}, [&](const Indices& at, const Indices& over) {
      const Expr voter = starts({at[1]}) + cast(int32, over[0]);
      const Expr leaf = to_index(reached_({at[0], to_index(trees({to_index(voter)}))}));
      const Expr target = cast(int32, at[1]);
      const Expr has_weight = less(voter, starts({at[1] + 1})) && less_equal(leaves({leaf, 0}), target) &&
                              less(target, leaves({leaf, 1}));
      return select(has_weight, terms({to_index(leaves({leaf, 2}) + target)}),
                    ir::identity_of(reducer, type));
    });
  }

  const ForestTables& tables_;
  Tensor reached_;
  Voters voters_;
};

Tensor scores_of_rows(const Tensor& features, const Forest& forest, const FeatureKeys& keys,
                      const ForestTables& tables) {
  const VoteCounter votes(tables, reached_leaves(features, keys, tables), forest.target_count());
  const ElementType real = real_type(features.type());
  switch (forest.aggregate()) {
    case Aggregate::min: return votes.extremes(Reducer::min, real);
    case Aggregate::max: return votes.extremes(Reducer::max, real);
    case Aggregate::sum: return votes.sums(real);
    default:
      return map_elements(votes.sums(real),
                          [&](const Expr& sum) { return divide_exactly(sum, forest.roots().size()); });
  }
}

}  // namespace

Tensor forest_scores(NodeContext& node, const Forest& forest) {
  const Tensor features = as_rows(node.input(0));
  node.require(less_equal(forest.feature_count(), features.shape()[1]),
               "its input must have rows of {} features at least", forest.feature_count());
  const FeatureKeys keys(features.type());
  const ForestTables tables(forest, keys);
  // The nodes reached take 4 bytes for each row and tree, so many rows go through in batches.
  constexpr int64_t kMostReachedNodes = 1 << 23;
  const int64_t batch =
      std::max<int64_t>(kMostReachedNodes / std::max<int64_t>(std::ssize(tables.trees), 1), 1);
  const Expr& rows = features.shape()[0];
  if (node.decide(less_equal(rows, batch))) return scores_of_rows(features, forest, keys, tables);
  const auto score_batch = [&](const std::vector<Tensor>&, const Expr& step) {
    const Tensor some = ir::map({batch, features.shape()[1]},
                                [&](const Indices& at) { return features({(step * batch) + at[0], at[1]}); });
    return ir::StepResults{{}, {scores_of_rows(some, forest, keys, tables)}};
  };
  const Tensor batches = ir::recur({}, ceil_div(rows, batch), score_batch).collected.front();
  return ir::map({rows, forest.target_count()},
                 [&](const Indices& at) { return batches({at[0] / batch, at[0] % batch, at[1]}); });
}

}  // namespace pumice::onnx::ops
