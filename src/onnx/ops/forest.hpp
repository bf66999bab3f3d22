// An ensemble of decision trees, read from the attributes of an ai.onnx.ml node: either TreeEnsemble, or the
// older TreeEnsembleRegressor and TreeEnsembleClassifier.
#pragma once

#include "onnx/node_view.hpp"

namespace pumice::onnx::ops {

class Forest {
 public:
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
  };

  /// Throws ModelError if an index in the attributes is out of range. A cycle in a tree is not detected here.
  explicit Forest(const NodeView& node);

  [[nodiscard]] const std::vector<TreeNode>& nodes() const { return nodes_; }
  [[nodiscard]] const std::vector<size_t>& roots() const { return roots_; }
  [[nodiscard]] Aggregate aggregate() const { return aggregate_; }
  /// The least number of features that a row must have.
  [[nodiscard]] int64_t feature_count() const { return feature_count_; }
  [[nodiscard]] int64_t target_count() const { return target_count_; }
  /// If all the leaves vote for the same target (an output column or class), returns that target.
  [[nodiscard]] std::optional<int64_t> only_target() const;
  [[nodiscard]] bool has_negative_votes() const;

 private:
  void read_tests(const NodeView& node, const std::vector<int64_t>& tests);
  void read_by_ids(const NodeView& node);
  void read_by_positions(const NodeView& node);
  void add_vote(size_t leaf, int64_t target, double weight);

  std::vector<TreeNode> nodes_;
  std::vector<size_t> roots_;
  Aggregate aggregate_ = Aggregate::sum;
  int64_t target_count_;
  int64_t feature_count_ = 0;
};

}  // namespace pumice::onnx::ops
