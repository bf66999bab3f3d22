#include "passes/kernel_builder.hpp"

#include <algorithm>

#include "expr/walk.hpp"
#include "passes/view.hpp"

namespace pumice::passes {
namespace {

/// Bounds the time that a driver takes to compile a kernel, and the depth of our own recursion.
constexpr size_t kMostNodes = 600;

Tensor written_elements_of(const Tensor& tensor) {
  const auto* append = tensor.as<ir::Append>();
  if (append == nullptr) return tensor;
  ir::Shape shape = tensor.shape();
  shape[append->axis] = append->count;
  return Tensor(tensor.type(), shape, ir::Map{append->element}).with_origin(tensor.origin());
}

}  // namespace

KernelBuilder::KernelBuilder(Tensor stored)
    : stored_(std::move(stored)), output_(written_elements_of(stored_)) {}

PendingLoad KernelBuilder::first_load() const {
  const ir::Indices axes = ir::axes_of(output_.shape());
  return {output_(axes), Place::value, axes};
}

std::vector<PendingLoad> KernelBuilder::fuse_inline(const PendingLoad& pending) {
  const Tensor tensor = Tensor::read_by(pending.load);
  const Expr element = ir::element_of(tensor);
  expr::Rewriter in_kernel_axes = expr::axis_substitution(pending.load.operands());
  const Expr inlined = in_kernel_axes(element);
  replace(pending, inlined);

  std::vector<PendingLoad> added = note_loads_in(inlined, pending.place);
  if (!pending.inverse) return added;
  for (const Expr& load : expr::loads_in(element)) {
    const auto step_back = inverse_of(tensor, load);
    const auto found = std::ranges::find(added, in_kernel_axes(load), &PendingLoad::load);
    if (step_back && found != added.end())
      found->inverse = expr::axis_substitution(*step_back)(*pending.inverse);
  }
  return added;
}

bool KernelBuilder::can_fuse_as_root(const PendingLoad& pending) const {
  return results_of(body_).empty() && pending.place == Place::value && pending.inverse.has_value();
}

ir::Indices KernelBuilder::start_root(const PendingLoad& pending, const ir::Shape& extents) {
  const ir::Indices outer = ir::axes_of(Tensor::read_by(pending.load).shape(), output_.rank());
  const ir::Indices inner = ir::axes_of(extents, output_.rank() + outer.size());
  root_ = {.outer = without_unit_axes(outer),
           .output_index = expr::axis_substitution(outer)(pending.inverse.value())};
  inner_ = without_unit_axes(inner);
  return ir::joined({outer, inner});
}

std::vector<PendingLoad> KernelBuilder::fuse_attention(const PendingLoad& pending,
                                                       const FoundAttention& found) {
  const ir::Indices axes = start_root(pending, Tensor::read_by(pending.load).as<ir::Contract>()->extents);
  ir::Shape head_extents;
  for (const Expr& axis : found.attention.head_axes)
    head_extents.push_back(axis.op() == expr::Op::axis ? axis[0] : 1);
  const ir::Indices head_axes = ir::axes_of(head_extents, output_.rank() + axes.size());
  const Expr result = replace_by_result(pending);
  Attention& attention = body_.emplace<Attention>(found.attention);
  expr::Rewriter in_kernel_axes = expr::axis_substitution(ir::joined({axes, head_axes}));
  rewrite_all(body_, in_kernel_axes);
  attention.head_axes = without_unit_axes(head_axes);
  attention.result = result;
  assign_roles(attention, root_.value().outer);

  for (const Tensor& tensor : found.tensors) note_fused(tensor);
  std::vector<PendingLoad> added;
  for (const Expr& each : expressions_of(body_))
    std::ranges::move(note_loads_in(each, Place::operand), std::back_inserter(added));
  return added;
}

std::vector<PendingLoad> KernelBuilder::fuse_as_root(const PendingLoad& pending) {
  const Tensor tensor = Tensor::read_by(pending.load);
  const ir::Reduce reduction = ir::as_reduction(tensor).value();
  expr::Rewriter in_kernel_axes = expr::axis_substitution(start_root(pending, reduction.extents));
  const Expr term = in_kernel_axes(reduction.body);
  if (const auto* contract = tensor.as<ir::Contract>()) {
    body_ = Contraction{in_kernel_axes(contract->left), in_kernel_axes(contract->right),
                        replace_by_result(pending)};
    return note_loads_in(term, Place::operand);
  }
  add_reduction(pending, reduction.reducer, term);
  return note_loads_in(term, Place::reduction);
}

std::optional<ir::Indices> KernelBuilder::row_axes_for(const PendingLoad& pending) const {
  const Tensor tensor = Tensor::read_by(pending.load);
  const auto* reduction = tensor.as<ir::Reduce>();
  if (root_ || reduction == nullptr) return std::nullopt;
  ir::Indices row_axes = without_unit_axes(ir::axes_of(output_.shape()));
  for (size_t i = 0; i < tensor.rank(); ++i) {
    const Expr& index = pending.load[i];
    if (tensor.shape()[i].as_int() == 1 && index.as_int() == 0) continue;
    if (std::erase(row_axes, index) == 0 || index[0] != tensor.shape()[i]) return std::nullopt;
  }
  const bool is_whole_row =
      extents_of(row_axes) == extents_of(without_unit_axes(ir::axes_of(reduction->extents)));
  if (row_axes.empty() || !is_whole_row || (!inner_.empty() && row_axes != inner_)) return std::nullopt;
  return row_axes;
}

std::vector<PendingLoad> KernelBuilder::fuse_along_rows(const PendingLoad& pending) {
  const ir::Reduce reduction = ir::as_reduction(Tensor::read_by(pending.load)).value();
  inner_ = row_axes_for(pending).value();
  ir::Indices indices = pending.load.operands();
  size_t next_axis = 0;
  for (const Expr& extent : reduction.extents)
    indices.push_back(extent.as_int() == 1 ? 0 : inner_[next_axis++]);
  const Expr term = expr::substitute_axes(reduction.body, indices);
  add_reduction(pending, reduction.reducer, term);
  return note_loads_in(term, Place::row_reduction);
}

bool KernelBuilder::can_take(const Tensor& tensor, size_t most_tensors) const {
  const auto added =
      std::ranges::count_if(tensor.operands(), [&](const Tensor& one) { return !loaded_.contains(one); });
  // The limit is on the tensors that the kernel reads and writes. `loaded_` has one too many, since `tensor`
  // will no longer be loaded, and one too few, since it lacks the output. So its size needs no correction.
  return node_count_ < kMostNodes && loaded_.size() + added <= most_tensors;
}

bool KernelBuilder::can_take(const Attention& attention, size_t most_tensors) const {
  const std::unordered_set<Tensor> added = tensors_in(expr::loads_in(expressions_of(Body(attention))));
  return std::max<size_t>(loaded_.size(), 1) + added.size() <= most_tensors;
}

bool KernelBuilder::revisits(const Tensor& tensor) const {
  return example_value(count_of(ir::joined({root_.value().outer, inner_}))) > example_value(tensor.size());
}

Kernel KernelBuilder::finish() const {
  expr::Rewriter expand([&](const Expr& node, expr::Rewriter& again) -> std::optional<Expr> {
    if (!node.uses_data()) return node;
    const auto found = replacements_.find(node);
    return found == replacements_.end() ? std::nullopt : std::optional(again(found->second));
  });
  const ir::Indices axes = ir::axes_of(output_.shape());
  Kernel kernel{.outer = without_unit_axes(axes),
                .inner = inner_,
                .body = body_,
                .output = stored_,
                .output_index = axes,
                .value = expand(output_(axes)),
                .fused = fused_,
                .origins = {origins_.rbegin(), origins_.rend()}};
  rewrite_all(kernel.body, expand);
  for (const Expr& axis : inner_) std::erase(kernel.outer, axis);
  if (root_) {
    kernel.outer = root_->outer;
    kernel.output_index = root_->output_index;
    kernel.value = expr::substitute_axes(kernel.value, kernel.output_index);
  }
  if (const auto* append = stored_.as<ir::Append>())
    kernel.output_index[append->axis] = kernel.output_index[append->axis] + append->start;
  return kernel;
}

void KernelBuilder::replace(const PendingLoad& pending, const Expr& replacement) {
  const Tensor tensor = Tensor::read_by(pending.load);
  replacements_.emplace(pending.load, replacement);
  loaded_[tensor].erase(pending.load);
  if (loaded_[tensor].empty()) loaded_.erase(tensor);
  note_fused(tensor);
}

void KernelBuilder::note_fused(const Tensor& tensor) {
  fused_.push_back(tensor);
  if (!tensor.origin().empty() && std::ranges::count(origins_, tensor.origin()) == 0) {
    origins_.push_back(tensor.origin());
  }
}

Expr KernelBuilder::replace_by_result(const PendingLoad& pending) {
  Expr result = expr::variable(static_cast<int>(results_of(body_).size()), pending.load.type());
  replace(pending, result);
  return result;
}

// Fusion works backwards, so a reduction that is found later has to run earlier.
void KernelBuilder::add_reduction(const PendingLoad& pending, ir::Reducer reducer, const Expr& term) {
  const Expr result = replace_by_result(pending);
  std::vector<Reduction>& reductions = std::get<Loops>(body_).reductions;
  reductions.insert(reductions.begin(), {reducer, term, result});
}

std::vector<PendingLoad> KernelBuilder::note_loads_in(const Expr& expression, Place place) {
  std::vector<PendingLoad> added;
  for (const Expr& node : expr::nodes_of(expression)) {
    if (node.uses_data() || node.type() != expr::kIndex) ++node_count_;
    if (node.op() != expr::Op::load || replacements_.contains(node)) continue;
    loaded_[Tensor::read_by(node)].insert(node);
    added.push_back({node, place, std::nullopt});
  }
  return added;
}

}  // namespace pumice::passes
