// NonMaxSuppression, on the device.
//
// A box is kept unless it overlaps a kept box with a higher score. So the boxes are sorted by score, and a
// recurrence settles 32 of them in each step. Each image and class is one row, and all rows advance together.
#include "onnx/ops/parallel.hpp"
#include "onnx/ops/sorting.hpp"

namespace pumice::onnx::ops {
namespace {

enum SuppressionInput : uint8_t { kBoxes, kScores, kMostPerClass, kOverlapThreshold, kScoreThreshold };

/// The boxes that one step settles, one for each bit of a word.
constexpr int kBoxesPerStep = 32;
/// In a box's word, bit j says that it overlaps the earlier box j of its own step. The last bit is never
/// needed for that, and says that a box of an earlier step has suppressed it.
constexpr uint32_t kSuppressed = 1U << 31;
/// The sort key of a box that is below the threshold, or whose score is NaN.
constexpr int32_t kNoCandidate = INT32_MIN;

Expr word(uint32_t bits) { return expr::literal(uint32, bits); }
Expr bit_or(const Expr& a, const Expr& b) { return expr::apply(Op::bit_or, {a, b}); }
Expr bit_if(const Expr& condition, const Expr& position) {
  return select(condition, shift_left(word(1), cast(uint32, position)), 0);
}

/// For each row and box, an int32 that orders as the score does.
Tensor keys_of_scores(NodeContext& node) {
  const Tensor scores = rows_along(node.input(kScores), 2);
  return ir::map(scores.shape(), [&](const Indices& at) {
    const Expr score = scores(at);
    const Expr is_candidate =
        node.has_input(kScoreThreshold) ? less(node.scalar(kScoreThreshold), score) : !is_nan(score);
    const Expr bits = expr::bit_cast(int32, score);
    const Expr magnitude = bit_and(bits, expr::literal(int32, INT32_MAX));
    return select(is_candidate, select(less(bits, 0), -magnitude, magnitude), kNoCandidate);
  });
}

/// Returns [row, corner, box] for the boxes that `order` lists in each row. The corners are the lowest
/// coordinates along both axes, and then the highest.
Tensor corners_of(const NodeContext& node, const Tensor& order) {
  const Expr classes = max(node.input(kScores).shape()[1], 1);
  return ir::map({order.shape()[0], 4, order.shape()[1]}, [&](const Indices& at) {
    const auto given = [&](const Expr& which) {
      return node.input(kBoxes)({at[0] / classes, to_index(order({at[0], at[2]})), which});
    };
    const Expr first = given(at[1] % 2);
    const Expr second = given((at[1] % 2) + 2);
    return node.flag("center_point_box")
               ? select(less(at[1], 2), first - (second * 0.5), first + (second * 0.5))
               : select(less(at[1], 2), min(first, second), max(first, second));
  });
}

/// Each row's boxes, in groups such that no box overlaps one of another group. Within a group they are in
/// order of score.
struct Groups {
  /// For each box in that order, its rank by score. Absent if the whole row is one group.
  std::optional<Tensor> ranks;
  /// For each box in that order, the position at which its group starts.
  std::optional<Tensor> starts;
  Expr longest;
};

/// Detectors shift the boxes of each class far from the others, and suppress them all in one row. The work
/// grows with the boxes times the length of the longest group, so finding such gaps keeps it from growing as
/// a square.
Groups groups_of(NodeContext& node, Sorted& by_score) {
  constexpr int64_t kMostUngrouped = 1024;
  const Shape shape = by_score.origins.shape();
  if (node.decide(less_equal(shape[1], kMostUngrouped))) return {.longest = shape[1]};
  const Tensor corners = corners_of(node, by_score.origins);
  const Sorted by_start =
      sorted(node, ir::map(shape, [&](const Indices& at) { return corners({at[0], 0, at[1]}); }), false);
  const Tensor ends = ir::map(shape, [&](const Indices& at) {
    const Expr end = corners({at[0], 2, to_index(by_start.origins(at))});
    return select(is_nan(end), expr::lowest(float32), end);
  });
  const Tensor reached = prefixes(Reducer::max, ends, false);
  const Tensor follows_gap = ir::map(
      shape, [&](const Indices& at) { return cast(int32, less_equal(reached(at), by_start.keys(at))); });
  const Sorted by_group =
      sorted(node, permuted(prefixes(Reducer::sum, follows_gap, true), by_start.origins), false);
  const Tensor is_first = starts_of_runs(by_group.keys);
  Tensor starts = prefixes(
      Reducer::max,
      ir::map(shape, [&](const Indices& at) { return select(is_first(at), cast(int32, at[1]), 0); }), true);
  Tensor ranks = by_group.origins;
  const Tensor longest = ir::reduce(Reducer::max, {}, shape, [&](const Indices&, const Indices& at) {
    return cast(int32, at[1] + 1) - starts(at);
  });
  const Expr length = node.read_back(map_elements(longest, [](const Expr& x) { return max(x, 0); }),
                                     {&by_score.keys, &by_score.origins, &ranks, &starts})
                          .front();
  return {ranks, starts, max(to_index(length), 0)};
}

/// Returns 1 for each box of `by_score` that no earlier box suppresses, and otherwise 0.
Tensor survivors(NodeContext& node, const Sorted& by_score, const Groups& groups) {
  const Shape& shape = by_score.origins.shape();
  const auto in_groups = [&](const Tensor& x) {
    return !groups.ranks
               ? x
               : ir::map(shape, [&](const Indices& at) { return x({at[0], to_index((*groups.ranks)(at))}); });
  };
  const auto start_of = [&](const Indices& at) { return groups.starts ? to_index((*groups.starts)(at)) : 0; };
  const Tensor corners = corners_of(node, in_groups(by_score.origins));
  const Expr threshold =
      node.has_input(kOverlapThreshold) ? node.scalar(kOverlapThreshold) : expr::literal(float32, 0);
  const auto overlaps = [&](const Indices& at, const Expr& other) {
    const auto corner = [&](const Expr& box, int which) { return corners({at[0], which, box}); };
    const auto shared_along = [&](int axis) {
      return max(min(corner(at[1], axis + 2), corner(other, axis + 2)) -
                     max(corner(at[1], axis), corner(other, axis)),
                 0);
    };
    const auto area = [&](const Expr& box) {
      return (corner(box, 2) - corner(box, 0)) * (corner(box, 3) - corner(box, 1));
    };
    const Expr shared = shared_along(0) * shared_along(1);
    return less(0, shared) && less(threshold, divide_exactly(shared, area(at[1]) + area(other) - shared));
  };
  // For each box, which of the 32 boxes from `first_of` it on come before it and overlap it.
  const auto overlap_bits = [&](const std::function<Expr(const Indices&)>& first_of) {
    return ir::reduce(Reducer::sum, shape, {kBoxesPerStep}, [&](const Indices& at, const Indices& bit) {
      const Expr other = first_of(at) + bit[0];
      return bit_if(less(other, at[1]) && overlaps(at, other), bit[0]);
    });
  };
  const auto own_bit = [&](const Indices& at) { return (at[1] - start_of(at)) % kBoxesPerStep; };
  const Tensor within_step = overlap_bits([&](const Indices& at) { return at[1] - own_bit(at); });
  const Tensor keys = in_groups(by_score.keys);
  const Tensor initial = ir::map(shape, [&](const Indices& at) {
    return select(equal(keys(at), kNoCandidate), word(kSuppressed), within_step(at));
  });

  const auto settle = [&](const std::vector<Tensor>& states, const Expr& step) {
    const Tensor& words = states.front();
    const auto first_of = [&](const Indices& at) { return start_of(at) + (step * kBoxesPerStep); };
    const Tensor overlapping = overlap_bits(first_of);
    return ir::StepResults{{ir::map(shape, [&](const Indices& at) {
      // Beyond the end of a group these bits are wrong, but no box of that group comes after them.
      Expr kept = word(0);
      for (int bit = 0; bit < kBoxesPerStep; ++bit) {
        const Expr obstacles = bit_and(words({at[0], first_of(at) + bit}), bit_or(kept, word(kSuppressed)));
        kept = bit_or(kept, select(equal(obstacles, 0), word(1U << bit), 0));
      }
      return select(equal(bit_and(overlapping(at), kept), 0), words(at), word(kSuppressed));
    })}};
  };
  const Tensor words = ir::recur({initial}, ceil_div(groups.longest, kBoxesPerStep), settle).last.front();
  const Tensor survives =
      map_elements(words, [](const Expr& bits) { return cast(int32, less(bits, word(kSuppressed))); });
  return groups.ranks ? permuted(survives, *groups.ranks) : survives;
}

/// The most candidates in any row. If there is a threshold, that is read back, since it leaves very few.
Expr most_candidates(NodeContext& node, const Tensor& counts) {
  const Expr& boxes = node.input(kScores).shape()[2];
  if (!node.has_input(kScoreThreshold)) return boxes;
  const Tensor most = ir::reduce(Reducer::max, {}, counts.shape(),
                                 [&](const Indices&, const Indices& row) { return counts(row); });
  return clamp(to_index(node.read_back(map_elements(most, [](const Expr& x) { return max(x, 0); })).front()),
               0, boxes);
}

void lower_suppression(NodeContext& node) {
  const Tensor& scores = node.input(kScores);
  require_rank(scores, 3, 3);
  require_shape(node, node.input(kBoxes), {scores.shape()[0], scores.shape()[2], 4}, "the input boxes");
  const Expr limit = node.has_input(kMostPerClass) ? max(to_index(node.known_scalar(kMostPerClass)), 0) : 0;
  const Tensor keys = keys_of_scores(node);
  const Expr& rows = keys.shape()[0];
  const Tensor counts =
      ir::reduce(Reducer::sum, {rows}, {keys.shape()[1]}, [&](const Indices& row, const Indices& box) {
        return cast(int32, !equal(keys({row[0], box[0]}), kNoCandidate));
      });
  const Expr candidates = most_candidates(node, counts);

  // The best few candidates usually fill the limit. If they do not, the run tries again with more.
  for (Expr enough = max(limit * 4, 1024);; enough = enough * 8) {
    const Expr count = min(candidates, enough);
    Sorted by_score = first_sorted(node, keys, count, true);
    const Groups groups = groups_of(node, by_score);
    const Tensor survives = survivors(node, by_score, groups);
    const Tensor so_far = prefixes(Reducer::sum, survives, true);
    Tensor is_selected = flattened(ir::map(survives.shape(), [&](const Indices& at) {
      return equal(survives(at), 1) && less_equal(to_index(so_far(at)), limit);
    }));
    const Tensor total = count_of_true(is_selected);
    const Tensor short_rows = count_of_true(ir::map({rows}, [&](const Indices& row) {
      return less(count, to_index(counts(row))) && less(to_index(so_far({row[0], count - 1})), limit);
    }));
    Tensor boxes = flattened(by_score.origins);
    const Tensor outcome =
        ir::map({2}, [&](const Indices& at) { return select(equal(at[0], 0), total({}), short_rows({})); });
    const std::vector<Expr> read = node.read_back(outcome, {&is_selected, &boxes});
    if (!node.decide(equal(read[1], 0))) continue;

    const Tensor places = positions_of_true(is_selected, max(to_index(read[0]), 0));
    const Expr classes = max(scores.shape()[1], 1);
    node.set_output(ir::map({places.size(), 3}, [&](const Indices& at) {
      const Expr place = to_index(places({at[0]}));
      const Expr row = place / max(count, 1);
      return select(equal(at[1], 0), row / classes,
                    select(equal(at[1], 1), row % classes, to_index(boxes({place}))));
    }));
    return;
  }
}

}  // namespace

void add_non_max_suppression(Registry& registry) {
  constexpr Types kReal{float32};
  registry.add({"NonMaxSuppression",
                10,
                {{{"boxes", kReal},
                  {"scores", kReal},
                  {"max_output_boxes_per_class", kInt64, optional},
                  {"iou_threshold", kReal, optional},
                  {"score_threshold", kReal, optional}},
                 {{"selected_indices", kInt64}},
                 {{"center_point_box", Kind::integer, "0|1"}}},
                lower_suppression});
}

}  // namespace pumice::onnx::ops
