#include "passes/polyphase.hpp"

#include <algorithm>

#include "passes/kernel.hpp"
#include "passes/view.hpp"

namespace pumice::passes {
namespace {

using ir::Indices;

/// Finding the phases takes a substitution for each phase and tap.
constexpr int64_t kMostPhases = 16;
constexpr int64_t kMostTaps = 32;

/// A contraction while it is being rewritten. Its axes keep their numbers, and each phase gets a new one.
struct UpsamplingConvolution {
  Indices outer;
  Indices inner;
  /// For each outer axis, its phase, or the literal 0.
  Indices phases;
  Expr image;
  Expr weight;
};

/// The taps of one phase that meet the same input element, which lies `shift` steps from a fixed one.
struct TapGroup {
  int64_t shift;
  int64_t first_tap;
  int64_t taps;
};

Expr with_views_inlined(const Expr& operand) {
  return expr::Rewriter([](const Expr& node, expr::Rewriter& again) -> std::optional<Expr> {
    if (node.op() != expr::Op::load || !is_view(Tensor::read_by(node))) return std::nullopt;
    return again(expr::substitute_axes(ir::element_of(Tensor::read_by(node)), again(node.operands())));
  })(operand);
}

/// The divisor of an index that depends on both axes, or 1 if there is no such index.
int64_t upsampling_of(const Expr& image, const Expr& position, const Expr& tap) {
  const uint64_t both = position.axes() | tap.axes();
  for (const Expr& node : expr::nodes_of(image)) {
    if (node.op() == expr::Op::floor_divide && node.axes() == both) return node[1].as_int().value_or(1);
  }
  return 1;
}

/// Rewrites each a < b that depends on both axes as (a - b) / stride < 0. The padding of taps that meet the
/// same input is then the same expression: 2q - 1 < 0 and 2q - 2 < 0 both become q - 1 < 0.
Expr with_comparisons_in_steps(const Expr& image, uint64_t both, int64_t stride) {
  return expr::Rewriter([&](const Expr& node, expr::Rewriter&) -> std::optional<Expr> {
    if (node.op() != expr::Op::less || node.axes() != both || node[0].type() != expr::kIndex)
      return std::nullopt;
    return less((node[0] - node[1]) / stride, 0);
  })(image);
}

/// `values[index]` as an expression.
Expr looked_up(const std::vector<int64_t>& values, const Expr& index) {
  Expr value = values.back();
  for (int64_t i = std::ssize(values) - 2; i >= 0; --i) {
    if (values[i] != values[i + 1]) value = select(less_equal(index, i), values[i], value);
  }
  return value;
}

/// Splits one outer axis, along which one inner axis counts the taps.
class PhaseSplitter {
 public:
  PhaseSplitter(const UpsamplingConvolution& conv, size_t outer, size_t inner, int64_t stride)
      : conv_(conv),
        outer_(outer),
        inner_(inner),
        stride_(stride),
        taps_(conv.inner[inner][0].as_int().value()),
        step_(expr::axis(static_cast<int>(outer), conv.outer[outer][0] / stride)) {
    conv_.image =
        with_comparisons_in_steps(conv.image, conv.outer[outer].axes() | conv.inner[inner].axes(), stride);
  }

  /// Returns nothing unless that saves a quarter of the multiplies.
  std::optional<UpsamplingConvolution> split() {
    std::vector<std::vector<TapGroup>> phases;
    for (int64_t phase = 0; phase < stride_; ++phase) {
      std::optional<std::vector<TapGroup>> groups = groups_of(phase);
      if (!groups) return std::nullopt;
      phases.push_back(std::move(*groups));
    }
    const auto most = std::ssize(std::ranges::max(phases, {}, &std::vector<TapGroup>::size));
    if (most * 4 > taps_ * 3) return std::nullopt;

    const size_t rank = conv_.outer.size();
    const Expr phase = expr::axis(static_cast<int>(rank + conv_.inner.size() + outer_), stride_);
    const Expr group = expr::axis(static_cast<int>(rank + inner_), most);
    std::vector<int64_t> first_shifts;
    std::vector<int64_t> group_counts;
    std::vector<int64_t> first_taps;
    std::vector<int64_t> tap_counts;
    for (std::vector<TapGroup>& groups : phases) {
      first_shifts.push_back(groups.front().shift);
      group_counts.push_back(std::ssize(groups));
      groups.resize(most);
      std::ranges::transform(groups, std::back_inserter(first_taps), &TapGroup::first_tap);
      std::ranges::transform(groups, std::back_inserter(tap_counts), &TapGroup::taps);
    }
    UpsamplingConvolution result = conv_;
    result.outer[outer_] = step_;
    result.inner[inner_] = group;
    result.phases[outer_] = phase;
    // A phase with fewer groups must read no input for the others: an infinity times their zero would be NaN.
    result.image = select(less(group, looked_up(group_counts, phase)),
                          shifted(looked_up(first_shifts, phase) + group), 0);
    const Expr entry = (phase * most) + group;
    for (int64_t i = 0; i < std::ranges::max(tap_counts); ++i) {
      const Expr tap = min(looked_up(first_taps, entry) + i, taps_ - 1);
      const Expr term = select(less(i, looked_up(tap_counts, entry)), at(conv_.weight, 0, tap), 0);
      result.weight = i == 0 ? term : result.weight + term;
    }
    return result;
  }

 private:
  [[nodiscard]] Expr at(const Expr& operand, const Expr& position, const Expr& tap) const {
    return expr::Rewriter([&](const Expr& node, expr::Rewriter&) -> std::optional<Expr> {
      if (node == conv_.outer[outer_]) return position;
      return node == conv_.inner[inner_] ? std::optional(tap) : std::nullopt;
    })(operand);
  }

  /// What the reference tap meets, so many steps further on.
  [[nodiscard]] Expr shifted(const Expr& shift) const {
    return at(conv_.image, (step_ + shift) * stride_, reference_tap_.value());
  }

  /// In the order of their shifts. Taps are grouped only if their expressions are equal, padding included, so
  /// this cannot mistake another contraction for a convolution. Returns nothing unless the shifts, and the
  /// taps of each group, are consecutive.
  std::optional<std::vector<TapGroup>> groups_of(int64_t phase) {
    std::vector<TapGroup> groups;
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const Expr met = at(conv_.image, (step_ * stride_) + phase, tap);
      if (met.as_float() == 0.0) continue;
      if (!reference_tap_) {
        reference_tap_ = tap;
        for (int64_t shift = -taps_; shift <= taps_; ++shift) shifts_.emplace(shifted(shift), shift);
      }
      const auto found = shifts_.find(met);
      if (found == shifts_.end()) return std::nullopt;
      const bool continues = !groups.empty() && groups.back().shift == found->second &&
                             groups.back().first_tap + groups.back().taps == tap;
      if (!continues) groups.push_back({found->second, tap, 0});
      ++groups.back().taps;
    }
    std::ranges::sort(groups, {}, &TapGroup::shift);
    const auto has_gap = [](const TapGroup& a, const TapGroup& b) { return b.shift != a.shift + 1; };
    if (groups.empty() || std::ranges::adjacent_find(groups, has_gap) != groups.end()) return std::nullopt;
    return groups;
  }

  UpsamplingConvolution conv_;
  size_t outer_;
  size_t inner_;
  int64_t stride_;
  int64_t taps_;
  /// The position divided by the stride.
  Expr step_;
  /// The first tap of phase 0 that meets an input.
  std::optional<int64_t> reference_tap_;
  std::unordered_map<Expr, int64_t> shifts_;
};

std::optional<UpsamplingConvolution> split_along(const UpsamplingConvolution& conv, size_t outer) {
  const Expr& position = conv.outer[outer];
  if (position.op() != expr::Op::axis || (conv.weight.axes() & position.axes()) != 0) return std::nullopt;
  for (size_t inner = 0; inner < conv.inner.size(); ++inner) {
    const Expr& tap = conv.inner[inner];
    if (tap.op() != expr::Op::axis || tap[0].as_int().value_or(INT64_MAX) > kMostTaps) continue;
    const int64_t stride = upsampling_of(conv.image, position, tap);
    if (stride > 1 && stride <= kMostPhases && (position[0] % stride).as_int() == 0)
      return PhaseSplitter(conv, outer, inner, stride).split();
  }
  return std::nullopt;
}

/// The output channels come last in the contraction, after the phases. Where all phases read the same input,
/// they are all columns of one matmul, whose last axis is the one that is stored in vectors.
Tensor defined(const UpsamplingConvolution& conv, const Tensor& original) {
  Indices axes;
  Indices channels;
  Indices interleaved;
  for (size_t i = 0; i < conv.outer.size(); ++i) {
    const bool is_channel = (conv.outer[i].axes() & conv.image.axes()) == 0;
    (is_channel ? channels : axes).push_back(conv.outer[i]);
    interleaved.insert(interleaved.end(), {conv.outer[i], conv.phases[i]});
  }
  axes = without_unit_axes(ir::joined({axes, conv.phases, channels}));
  interleaved = without_unit_axes(interleaved);
  const auto replacing = [](const Indices& old, const Indices& replacements) {
    return expr::Rewriter([=](const Expr& node, expr::Rewriter&) -> std::optional<Expr> {
      if (node.op() != expr::Op::axis) return std::nullopt;
      return replacements[std::ranges::find(old, node) - old.begin()];
    });
  };
  const Indices inner = without_unit_axes(conv.inner);
  const Tensor sums =
      ir::contract(extents_of(axes), extents_of(inner), [&](const Indices& at, const Indices& over) {
        expr::Rewriter renumber = replacing(ir::joined({axes, inner}), ir::joined({at, over}));
        return ir::Factors{renumber(conv.image), renumber(conv.weight)};
      });
  const Tensor transposed = ir::map(extents_of(interleaved), [&](const Indices& at) {
    return sums.with_origin(original.origin())(replacing(interleaved, at)(axes));
  });
  return ir::reshape(transposed, original.shape()).with_origin(original.origin());
}

/// The weights must be floats that the host can pack, and several output channels must share each input.
bool may_gain(const Tensor& tensor, const ir::Contract& contract) {
  const std::vector<Expr> weights = expr::loads_in(contract.right);
  const uint64_t outer = axes_in(ir::axes_of(tensor.shape()));
  return expr::is_float(tensor.type()) && contract.extents.size() > 1 && weights.size() == 1 &&
         Tensor::read_by(weights.front()).as<ir::Constant>() != nullptr &&
         expr::is_float(weights.front().type()) && !is_quantised_weight(Tensor::read_by(weights.front())) &&
         (outer & contract.right.axes() & ~contract.left.axes()) != 0;
}

}  // namespace

ir::Graph with_polyphase_convolutions(const ir::Graph& graph) {
  return ir::transform(graph, [](const Tensor& tensor) {
    const auto* contract = tensor.as<ir::Contract>();
    if (contract == nullptr || !may_gain(tensor, *contract)) return tensor;
    UpsamplingConvolution conv{ir::axes_of(tensor.shape()), ir::axes_of(contract->extents, tensor.rank()),
                               Indices(tensor.rank(), 0), with_views_inlined(contract->left),
                               contract->right};
    bool has_phases = false;
    for (size_t outer = 0; outer < tensor.rank(); ++outer) {
      const std::optional<UpsamplingConvolution> split = split_along(conv, outer);
      has_phases |= split.has_value();
      conv = split.value_or(conv);
    }
    return has_phases ? defined(conv, tensor) : tensor;
  });
}

}  // namespace pumice::passes
