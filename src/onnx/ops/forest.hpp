// An ensemble of decision trees, read from the attributes of an ai.onnx.ml node: either TreeEnsemble, or the
// older TreeEnsembleRegressor and TreeEnsembleClassifier.
#pragma once

#include "onnx/node_view.hpp"

namespace pumice::onnx::ops {

class Forest {
 public:
  /// Throws ModelError if an index in the attributes is out of range. A cycle in a tree is not detected here,
  /// but only when the evaluation of an input row runs into it.
  explicit Forest(const NodeView& node);

  [[nodiscard]] int64_t target_count() const { return target_count_; }
  /// If all the leaves vote for the same target (an output column or class), returns that target.
  [[nodiscard]] std::optional<int64_t> only_target() const;
  [[nodiscard]] bool has_negative_votes() const;

  /// Runs every tree on each row of `features` and aggregates the leaves' votes. Returns a row-major matrix
  /// with a row for each input row and a column for each target. A target that gets no vote scores 0.
  [[nodiscard]] std::vector<double> scores(const Value& features) const;

 private:
  /// The test that a tree node makes. The values match the numbers in TreeEnsemble's attribute nodes_modes.
  enum class Test : uint8_t { at_most, below, at_least, above, equal, unequal, member, leaf };
  enum class Aggregate : uint8_t { average, sum, min, max };

  struct Vote {
    int64_t target;
    double weight;
  };

  struct TreeNode {
    Test test = Test::leaf;
    bool missing_is_true = false;
    int64_t feature = 0;
    double threshold = 0;
    size_t if_true = 0;
    size_t if_false = 0;
    std::vector<double> members{};
    std::vector<Vote> votes{};

    [[nodiscard]] bool holds_for(double value) const;
  };

  void read_tests(const NodeView& node, const std::vector<int64_t>& tests);
  void read_by_ids(const NodeView& node);
  void read_by_positions(const NodeView& node);
  void add_vote(size_t leaf, int64_t target, double weight);
  [[nodiscard]] const TreeNode& leaf_for(size_t root, std::span<const double> row) const;

  std::vector<TreeNode> nodes_;
  std::vector<size_t> roots_;
  Aggregate aggregate_ = Aggregate::sum;
  int64_t target_count_;
  int64_t feature_count_ = 0;
};

}  // namespace pumice::onnx::ops
