#include "passes/restructure.hpp"

#include <algorithm>

#include "expr/walk.hpp"
#include "passes/kernel.hpp"
#include "passes/view.hpp"

namespace pumice::passes {
namespace {

using expr::example_value;

/// The steps that each partial result takes.
constexpr int64_t kPartSteps = 512;
constexpr int64_t kFewestStepsOverChannels = 2048;
constexpr int64_t kFewestSteps = 32768;
/// More results fill a device by themselves.
constexpr int64_t kMostResults = 256;

/// The size of a channel, if `steps` along `axes` run through several of them in a reshaped tensor, as in a
/// group norm.
std::optional<Expr> channel_size_in(const Expr& value, uint64_t axes, const Expr& steps, int levels) {
  for (const Expr& load : expr::loads_in(value)) {
    const Tensor tensor = Tensor::read_by(load);
    if ((load.axes() & axes) == 0 || !is_computed_by_element(tensor) || levels == 0) continue;
    const auto* reshape = tensor.as<ir::Reshape>();
    if (reshape != nullptr && reshape->source.rank() > 2) {
      Expr size = expr::product(std::span(reshape->source.shape()).subspan(2));
      const bool holds_several = (steps / size).as_int() > 1 && (steps % size).as_int() == 0;
      if (holds_several) return size;
    }
    const Expr element = expr::substitute_axes(ir::element_of(tensor), load.operands());
    if (auto size = channel_size_in(element, axes, steps, levels - 1)) return size;
  }
  return std::nullopt;
}

/// Counts the steps as `channels` runs of `run`, and reduces a piece of one run at a time. In the partial
/// results the channels join the last axis that has groups, which gives back the source's own channel axis.
Tensor partial_results(const Tensor& tensor, const Expr& channels, const Expr& run, size_t group_axis) {
  const ir::Reduce& reduce = *tensor.as<ir::Reduce>();
  ir::Shape shape = tensor.shape();
  if (!shape.empty()) shape[group_axis] = shape[group_axis] * channels;
  const Expr piece = expr::min(run, kPartSteps).as_int().value_or(kPartSteps);
  shape.push_back(expr::ceil_div(run, piece));
  return ir::reduce(reduce.reducer, shape, {piece},
                    [&](ir::Indices at, const ir::Indices& over) {
                      const Expr step = (at.back() * piece) + over[0];
                      at.pop_back();
                      Expr position = expr::min(step, expr::max(run, 1) - 1);
                      if (!at.empty()) {
                        position = ((at[group_axis] % channels) * run) + position;
                        at[group_axis] = at[group_axis] / channels;
                      }
                      for (const Expr& index : ir::unflatten(position, reduce.extents)) at.push_back(index);
                      return expr::select(expr::less(step, run), expr::substitute_axes(reduce.body, at),
                                          ir::identity_of(reduce.reducer, tensor.type()));
                    })
      .with_origin(tensor.origin());
}

class Restructurer {
 public:
  Tensor operator()(const Tensor& tensor) {
    if (tensor.as<ir::Reduce>() != nullptr) return in_two_stages(tensor);
    return tensor.as<ir::Contract>() != nullptr ? on_copied_input(tensor) : tensor;
  }

  std::vector<Tensor> stored;

 private:
  Tensor in_two_stages(const Tensor& tensor) {
    const ir::Reduce& reduce = *tensor.as<ir::Reduce>();
    const Expr steps = expr::product(reduce.extents);
    if (example_value(steps) < kFewestStepsOverChannels) return tensor;
    size_t group_axis = std::max<size_t>(tensor.rank(), 1) - 1;
    while (group_axis > 0 && tensor.shape()[group_axis].as_int() == 1) --group_axis;
    const uint64_t inner = axes_in(ir::axes_of(reduce.extents, tensor.rank()));
    const auto channel_size =
        tensor.rank() > 0 ? channel_size_in(reduce.body, inner, steps, 4) : std::nullopt;
    if (!channel_size && (example_value(steps) < kFewestSteps || example_value(tensor.size()) > kMostResults))
      return tensor;

    const Expr channels = channel_size ? steps / *channel_size : 1;
    const Tensor parts =
        stored.emplace_back(partial_results(tensor, channels, channel_size.value_or(steps), group_axis));
    return ir::reduce(reduce.reducer, tensor.shape(), {parts.shape().back(), channels},
                      [&](ir::Indices at, const ir::Indices& over) {
                        if (!at.empty()) at[group_axis] = (at[group_axis] * channels) + over[1];
                        at.push_back(over[0]);
                        return parts(at);
                      })
        .with_origin(tensor.origin());
  }

  Tensor on_copied_input(const Tensor& tensor) {
    constexpr int64_t kFewestVisits = 2;
    const ir::Contract& contract = *tensor.as<ir::Contract>();
    const ir::Indices inner = without_unit_axes(ir::axes_of(contract.extents, tensor.rank()));
    const std::vector<Expr> loads = expr::loads_in(contract.left);
    if (inner.size() < 2 || loads.size() != 1) return tensor;
    const Tensor image = Tensor::read_by(loads.front());
    const ir::Indices& index = loads.front().operands();
    if (image.as<ir::Input>() == nullptr || !expr::is_float(image.type()) ||
        std::find(index.begin(), index.end() - 1, inner.back()) == index.end() - 1) {
      return tensor;
    }
    int64_t visits = example_value(expr::product(contract.extents));
    for (const Expr& axis : ir::axes_of(tensor.shape())) {
      if ((axis.axes() & contract.left.axes()) != 0) visits *= example_value(axis[0]);
    }
    if (visits < kFewestVisits * example_value(image.size())) return tensor;
    ir::Replacements replacements;
    for (const Tensor& operand : tensor.operands()) replacements.emplace(operand, operand);
    replacements.at(image) = stored.emplace_back(ir::map(image.shape(), image).with_origin(tensor.origin()));
    return ir::rebuilt(tensor, replacements);
  }
};

}  // namespace

Restructured restructure(const ir::Graph& graph) {
  Restructurer restructurer;
  ir::Graph rewritten = ir::transform(graph, std::ref(restructurer));
  return {std::move(rewritten), std::move(restructurer.stored)};
}

}  // namespace pumice::passes
