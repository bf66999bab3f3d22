#include "passes/draft.hpp"

#include <algorithm>

#include "expr/walk.hpp"
#include "passes/view.hpp"

namespace pumice::passes {
namespace {

/// Bounds the time that a driver takes to compile a kernel, and the depth of our own recursion.
constexpr size_t kMostNodes = 600;

Tensor written_part_of(const Tensor& tensor) {
  const auto* append = tensor.as<ir::Append>();
  if (append == nullptr) return tensor;
  ir::Shape shape = tensor.shape();
  shape[append->axis] = append->count;
  return Tensor(tensor.type(), shape, ir::Map{append->element}).with_origin(tensor.origin());
}

}  // namespace

Draft::Draft(Tensor stored) : stored_(std::move(stored)), output_(written_part_of(stored_)) {}

Need Draft::first_need() const {
  const ir::Indices axes = ir::axes_of(output_.shape());
  return {output_(axes), Place::value, axes};
}

std::vector<Need> Draft::take_inline(const Need& need) {
  const Tensor tensor = Tensor::read_by(need.load);
  const Expr element = ir::element_of(tensor);
  expr::Rewriter in_draft_axes = expr::axis_substitution(need.load.operands());
  const Expr inlined = in_draft_axes(element);
  replace(need, inlined);

  std::vector<Need> needs = needs_of(inlined, need.place);
  if (!need.inverse) return needs;
  for (const Expr& load : expr::loads_in(element)) {
    const auto step_back = inverse_of(tensor, load);
    const auto found = std::ranges::find(needs, in_draft_axes(load), &Need::load);
    if (step_back && found != needs.end())
      found->inverse = expr::axis_substitution(*step_back)(*need.inverse);
  }
  return needs;
}

bool Draft::can_anchor(const Need& need) const {
  return stages_.empty() && need.place == Place::value && need.inverse.has_value();
}

ir::Indices Draft::start_anchor(const Need& need, const ir::Shape& extents) {
  const ir::Indices outer = ir::axes_of(Tensor::read_by(need.load).shape(), output_.rank());
  const ir::Indices inner = ir::axes_of(extents, output_.rank() + outer.size());
  anchor_ = {.outer = without_unit_axes(outer),
             .output_index = expr::axis_substitution(outer)(need.inverse.value())};
  inner_ = without_unit_axes(inner);
  return ir::joined({outer, inner});
}

std::vector<Need> Draft::take_attention(const Need& need, const FoundAttention& found) {
  const ir::Indices axes = start_anchor(need, Tensor::read_by(need.load).as<ir::Contract>()->extents);
  ir::Shape depth_extents;
  for (const Expr& axis : found.attention.depth)
    depth_extents.push_back(axis.op() == expr::Op::axis ? axis[0] : 1);
  const ir::Indices depth = ir::axes_of(depth_extents, output_.rank() + axes.size());
  expr::Rewriter in_draft_axes = expr::axis_substitution(ir::joined({axes, depth}));
  Attention& attention = anchor_.value().attention.emplace(rewritten(found.attention, in_draft_axes));
  attention.depth = without_unit_axes(depth);
  assign_roles(attention, anchor_.value().outer);

  add_stage(need, ir::Reducer::sum, attention.value);
  for (const Tensor& part : found.parts) note_fused(part);
  std::vector<Need> needs;
  for (const Expr& part : expressions_of(attention))
    std::ranges::move(needs_of(part, Place::factor), std::back_inserter(needs));
  return needs;
}

std::vector<Need> Draft::take_anchor(const Need& need) {
  const Tensor tensor = Tensor::read_by(need.load);
  const ir::Reduce reduction = ir::as_reduction(tensor).value();
  expr::Rewriter in_draft_axes = expr::axis_substitution(start_anchor(need, reduction.extents));
  const Expr body = add_stage(need, reduction.reducer, in_draft_axes(reduction.body));
  const auto* contract = tensor.as<ir::Contract>();
  if (contract == nullptr) return needs_of(body, Place::reduction);
  anchor_->factors = {in_draft_axes(contract->left), in_draft_axes(contract->right)};
  return needs_of(body, Place::factor);
}

std::optional<ir::Indices> Draft::row_axes_for(const Need& need) const {
  const Tensor tensor = Tensor::read_by(need.load);
  const auto* reduction = tensor.as<ir::Reduce>();
  if (anchor_ || reduction == nullptr) return std::nullopt;
  ir::Indices row_axes = without_unit_axes(ir::axes_of(output_.shape()));
  for (size_t i = 0; i < tensor.rank(); ++i) {
    const Expr& index = need.load[i];
    if (tensor.shape()[i].as_int() == 1 && index.as_int() == 0) continue;
    if (std::erase(row_axes, index) == 0 || index[0] != tensor.shape()[i]) return std::nullopt;
  }
  const bool is_whole_row =
      extents_of(row_axes) == extents_of(without_unit_axes(ir::axes_of(reduction->extents)));
  if (row_axes.empty() || !is_whole_row || (!stages_.empty() && row_axes != inner_)) return std::nullopt;
  return row_axes;
}

std::vector<Need> Draft::take_stage(const Need& need) {
  const ir::Reduce reduction = ir::as_reduction(Tensor::read_by(need.load)).value();
  inner_ = row_axes_for(need).value();
  ir::Indices indices = need.load.operands();
  size_t next_axis = 0;
  for (const Expr& extent : reduction.extents)
    indices.push_back(extent.as_int() == 1 ? 0 : inner_[next_axis++]);
  const Expr body = add_stage(need, reduction.reducer, expr::substitute_axes(reduction.body, indices));
  return needs_of(body, Place::row_stage);
}

bool Draft::has_room_for(const Tensor& tensor, size_t most_buffers) const {
  const auto added =
      std::ranges::count_if(tensor.operands(), [&](const Tensor& one) { return !loaded_.contains(one); });
  // The output takes the place of `tensor`.
  return node_count_ < kMostNodes && loaded_.size() + added <= most_buffers;
}

bool Draft::has_room_for(const Attention& attention, size_t most_buffers) const {
  const std::unordered_set<Tensor> added = tensors_in(expr::loads_in(expressions_of(attention)));
  return std::max<size_t>(loaded_.size(), 1) + added.size() <= most_buffers;
}

bool Draft::revisits(const Tensor& tensor) const {
  const Expr steps = expr::product(extents_of(ir::joined({anchor_.value().outer, inner_})));
  return expr::example_value(steps) > expr::example_value(tensor.size());
}

Kernel Draft::finish() const {
  expr::Rewriter expand([&](const Expr& node, expr::Rewriter& again) -> std::optional<Expr> {
    if (!node.uses_data()) return node;
    const auto found = replacements_.find(node);
    return found == replacements_.end() ? std::nullopt : std::optional(again(found->second));
  });
  const ir::Indices axes = ir::axes_of(output_.shape());
  Kernel kernel{.outer = without_unit_axes(axes),
                .inner = inner_,
                .stages = {stages_.rbegin(), stages_.rend()},
                .output = stored_,
                .output_index = axes,
                .value = expand(output_(axes)),
                .fused = fused_,
                .origins = {origins_.rbegin(), origins_.rend()}};
  for (Stage& stage : kernel.stages) stage.body = expand(stage.body);
  for (const Expr& axis : inner_) std::erase(kernel.outer, axis);
  if (anchor_) {
    kernel.outer = anchor_->outer;
    kernel.output_index = anchor_->output_index;
    kernel.value = expr::substitute_axes(kernel.value, kernel.output_index);
    if (const auto& factors = anchor_->factors)
      kernel.factors = {expand(factors->left), expand(factors->right)};
    if (const auto& attention = anchor_->attention) kernel.attention = rewritten(*attention, expand);
  }
  if (const auto* append = stored_.as<ir::Append>())
    kernel.output_index[append->axis] = kernel.output_index[append->axis] + append->start;
  return kernel;
}

void Draft::replace(const Need& need, const Expr& replacement) {
  const Tensor tensor = Tensor::read_by(need.load);
  replacements_.emplace(need.load, replacement);
  loaded_[tensor].erase(need.load);
  if (loaded_[tensor].empty()) loaded_.erase(tensor);
  note_fused(tensor);
}

void Draft::note_fused(const Tensor& tensor) {
  fused_.push_back(tensor);
  if (!tensor.origin().empty() && std::ranges::count(origins_, tensor.origin()) == 0) {
    origins_.push_back(tensor.origin());
  }
}

Expr Draft::add_stage(const Need& need, ir::Reducer reducer, const Expr& body) {
  stages_.push_back({reducer, body, expr::variable(static_cast<int>(stages_.size()), need.load.type())});
  replace(need, stages_.back().result);
  return body;
}

std::vector<Need> Draft::needs_of(const Expr& expression, Place place) {
  std::vector<Need> needs;
  for (const Expr& node : expr::nodes_of(expression)) {
    if (node.uses_data() || node.type() != expr::kIndex) ++node_count_;
    if (node.op() != expr::Op::load || replacements_.contains(node)) continue;
    loaded_[Tensor::read_by(node)].insert(node);
    needs.push_back({node, place, std::nullopt});
  }
  return needs;
}

}  // namespace pumice::passes
