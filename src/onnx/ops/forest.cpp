#include "onnx/ops/forest.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "onnx/ops/ml.hpp"

namespace pumice::onnx::ops {
namespace {

std::vector<int64_t> integer_column(const NodeView& node, const std::string& name, size_t count) {
  std::vector<int64_t> column = node.integers(name);
  require_count(column.size(), count, name);
  return column;
}

std::vector<double> real_column(const NodeView& node, const std::string& name, size_t count) {
  const std::optional<Value> given = first_given(node.node(), {name, name + "_as_tensor"});
  std::vector<double> column = given ? reals_of(*given) : std::vector<double>();
  require_count(column.size(), count, name);
  return column;
}

template <size_t count>
int64_t position_of(const std::array<std::string_view, count>& names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) fail<ModelError>("{} is none of {}", quote(name), join(names, ", "));
  return found - names.begin();
}

size_t checked(int64_t position, size_t count) {
  if (position < 0 || static_cast<size_t>(position) >= count)
    fail<ModelError>("its trees refer to entry {} of a list of {}", position, count);
  return position;
}

}  // namespace

Forest::Forest(const NodeView& node)
    : target_count_(node.has_attribute("class_ids") ? class_labels(node.node()).size()
                                                    : node.count("n_targets")) {
  if (node.has_attribute("tree_roots")) {
    read_by_positions(node);
  } else {
    read_by_ids(node);
  }
}

void Forest::read_tests(const NodeView& node, const std::vector<int64_t>& tests) {
  const std::vector<int64_t> features = integer_column(node, "nodes_featureids", tests.size());
  const std::vector<double> thresholds =
      real_column(node, node.has_attribute("nodes_splits") ? "nodes_splits" : "nodes_values", tests.size());
  std::vector<int64_t> missing = node.integers("nodes_missing_value_tracks_true");
  missing.resize(tests.size());
  for (size_t i = 0; i < tests.size(); ++i) {
    nodes_.push_back({static_cast<Test>(checked(tests[i], static_cast<size_t>(Test::leaf) + 1)),
                      missing[i] != 0, features[i], thresholds[i]});
    if (nodes_.back().test != Test::leaf)
      feature_count_ = std::max<int64_t>(feature_count_, checked(features[i], INT32_MAX) + 1);
  }
}

/// Reads the attributes of TreeEnsembleRegressor and TreeEnsembleClassifier, which identify each tree node by
/// a tree id and a node id. The first node listed for a tree is its root.
void Forest::read_by_ids(const NodeView& node) {
  constexpr std::array<std::string_view, 8> kTests{"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE",    "BRANCH_GT",
                                                   "BRANCH_EQ",  "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF"};
  constexpr std::array<std::string_view, 4> kAggregates{"AVERAGE", "SUM", "MIN", "MAX"};
  aggregate_ = static_cast<Aggregate>(position_of(kAggregates, node.string("aggregate_function", "SUM")));
  std::vector<int64_t> tests;
  for (const std::string& mode : node.attribute<std::vector<std::string>>("nodes_modes"))
    tests.push_back(position_of(kTests, mode));
  read_tests(node, tests);

  const std::vector<int64_t> trees = integer_column(node, "nodes_treeids", tests.size());
  const std::vector<int64_t> ids = integer_column(node, "nodes_nodeids", tests.size());
  std::map<std::pair<int64_t, int64_t>, size_t> positions;
  std::map<int64_t, size_t> roots;
  for (size_t i = 0; i < tests.size(); ++i) {
    positions.emplace(std::pair(trees[i], ids[i]), i);
    if (roots.emplace(trees[i], i).second) roots_.push_back(i);
  }
  const auto find = [&](int64_t tree, int64_t id) {
    const auto found = positions.find({tree, id});
    if (found == positions.end()) fail<ModelError>("its tree {} has no node {}", tree, id);
    return found->second;
  };
  const std::vector<int64_t> if_true = integer_column(node, "nodes_truenodeids", tests.size());
  const std::vector<int64_t> if_false = integer_column(node, "nodes_falsenodeids", tests.size());
  for (size_t i = 0; i < tests.size(); ++i) {
    if (nodes_[i].test == Test::member) fail<UnsupportedError>("only TreeEnsemble can test for members");
    if (nodes_[i].test == Test::leaf) continue;
    nodes_[i].if_true = find(trees[i], if_true[i]);
    nodes_[i].if_false = find(trees[i], if_false[i]);
  }

  const std::string prefix = node.has_attribute("class_ids") ? "class_" : "target_";
  const std::vector<int64_t> targets = node.integers(prefix + "ids");
  const std::vector<int64_t> vote_trees = integer_column(node, prefix + "treeids", targets.size());
  const std::vector<int64_t> vote_ids = integer_column(node, prefix + "nodeids", targets.size());
  const std::vector<double> weights = real_column(node, prefix + "weights", targets.size());
  for (size_t i = 0; i < targets.size(); ++i)
    add_vote(find(vote_trees[i], vote_ids[i]), targets[i], weights[i]);
}

/// Reads the attributes of TreeEnsemble, which lists inner nodes and leaves separately and refers to them by
/// position. In `nodes_`, the leaves are stored after the inner nodes.
void Forest::read_by_positions(const NodeView& node) {
  aggregate_ = static_cast<Aggregate>(node.integer("aggregate_function", 1));
  const std::optional<Value> modes = first_given(node.node(), {"nodes_modes"});
  read_tests(node, modes ? integers_of(*modes) : std::vector<int64_t>());
  const size_t count = nodes_.size();
  const std::vector<int64_t> targets = node.integers("leaf_targetids");
  const std::vector<double> weights = real_column(node, "leaf_weights", targets.size());
  nodes_.resize(count + targets.size());
  for (size_t i = 0; i < targets.size(); ++i) add_vote(count + i, targets[i], weights[i]);
  for (const int64_t root : node.integers("tree_roots")) roots_.push_back(checked(root, count));

  const auto link = [&](const std::string& branch, size_t TreeNode::* next) {
    const std::vector<int64_t> ids = integer_column(node, "nodes_" + branch + "nodeids", count);
    const std::vector<int64_t> are_leaves = integer_column(node, "nodes_" + branch + "leafs", count);
    for (size_t i = 0; i < count; ++i)
      nodes_[i].*next = are_leaves[i] != 0 ? count + checked(ids[i], targets.size()) : checked(ids[i], count);
  };
  link("true", &TreeNode::if_true);
  link("false", &TreeNode::if_false);

  // membership_values holds the set of each node that tests for membership, in the order of those nodes. A
  // NaN ends each set.
  const std::optional<Value> sets = first_given(node.node(), {"membership_values"});
  const std::vector<double> members = sets ? reals_of(*sets) : std::vector<double>();
  auto member = members.begin();
  for (TreeNode& each : nodes_) {
    if (each.test != Test::member) continue;
    if (member == members.end()) fail<ModelError>("its membership_values hold too few sets");
    const auto end = std::find_if(member, members.end(), [](double value) { return std::isnan(value); });
    each.members.assign(member, end);
    member = end == members.end() ? end : end + 1;
  }
}

void Forest::add_vote(size_t leaf, int64_t target, double weight) {
  checked(target, target_count_);
  nodes_[leaf].votes.push_back({target, weight});
}

std::optional<int64_t> Forest::only_target() const {
  std::optional<int64_t> target;
  for (const TreeNode& node : nodes_) {
    for (const Vote& vote : node.votes) {
      if (target.value_or(vote.target) != vote.target) return std::nullopt;
      target = vote.target;
    }
  }
  return target;
}

bool Forest::has_negative_votes() const {
  return std::ranges::any_of(nodes_, [](const TreeNode& node) {
    return std::ranges::any_of(node.votes, [](const Vote& vote) { return vote.weight < 0; });
  });
}

}  // namespace pumice::onnx::ops
