// Normalisation operators. Means and variances are never kept in float16, where large values would overflow.
// A variance is computed from the deviations from the mean, not as E[x^2] - E[x]^2, so that a large mean does
// not cancel its digits.
#include <algorithm>

#include "onnx/ops/rows.hpp"

namespace pumice::onnx::ops {
namespace {

constexpr float kDefaultEpsilon = 1e-5F;

Tensor mean_square(const Tensor& x, const Rows& rows) {
  return rows.mean([&](const Indices& at) { return pow(widened(x(at)), 2); });
}

Tensor inverse_root(const NodeContext& node, const Tensor& variance) {
  return map_elements(
      variance, [&](const Expr& value) { return 1 / sqrt(value + node.real("epsilon", kDefaultEpsilon)); });
}

struct Centred {
  Tensor mean;
  /// The input minus its mean.
  Tensor deviations;
};

Centred centre(const Tensor& x, const Rows& rows) {
  const Tensor mean = rows.mean([&](const Indices& at) { return widened(x(at)); });
  return {mean,
          ir::map(x.shape(), [&](const Indices& at) { return widened(x(at)) - mean(rows.row_of(at)); })};
}

Tensor scale_rows(const Tensor& x, const Rows& rows, const Tensor& factors) {
  return ir::map(x.shape(), [&](const Indices& at) { return widened(x(at)) * factors(rows.row_of(at)); });
}

Tensor standardize(const NodeContext& node, const Tensor& x, const std::vector<size_t>& axes) {
  const Rows rows(x.shape(), axes);
  const Tensor deviations = centre(x, rows).deviations;
  return scale_rows(deviations, rows, inverse_root(node, mean_square(deviations, rows)));
}

/// Computes `x * scale + bias` and casts it to `type`. `scale` and `bias` are broadcast to the shape of `x`.
Tensor affine(NodeContext& node, const Tensor& x, const Tensor& scale, const std::optional<Tensor>& bias,
              ElementType type) {
  return ir::map(x.shape(), [&](const Indices& at) {
    const Expr element = widened(x(at));
    const auto load = [&](const Tensor& tensor) {
      return cast(element.type(), ir::load_broadcast(node.guards(), tensor, x.shape(), at));
    };
    const Expr scaled = element * load(scale);
    return cast(type, bias ? scaled + load(*bias) : scaled);
  });
}

/// Applies a scale and a bias for each channel: their first axis is aligned with axis 1 of `x`.
Tensor channel_affine(NodeContext& node, const Tensor& x, const Tensor& scale, const Tensor& bias) {
  return affine(node, x, with_trailing_axes(scale, x.rank() - 1), with_trailing_axes(bias, x.rank() - 1),
                node.input(0).type());
}

void require_parameters(NodeContext& node, const Shape& shape) {
  const std::vector<Tensor> inputs = node.inputs();
  for (const Tensor& parameter : std::span(inputs).subspan(1))
    require_shape(node, parameter, shape, "a parameter");
}

/// BatchNormalization in training mode, which normalises with the batch's own statistics. It also outputs the
/// running mean and variance, updated with those statistics. Before opset 14 there are two more outputs: the
/// batch's mean, and `saved_var`, which as in ONNX Runtime holds the inverse of the standard deviation.
void normalize_by_batch(NodeContext& node, const Tensor& x) {
  std::vector<size_t> axes = axis_range(1, x.rank());
  axes.front() = 0;
  const Rows rows(x.shape(), axes);
  const auto [mean, deviations] = centre(x, rows);
  const Tensor variance = mean_square(deviations, rows);
  const Tensor factors = inverse_root(node, variance);
  const Tensor standard = scale_rows(deviations, rows, factors);
  node.set_output(
      ir::reshape(channel_affine(node, standard, node.input(1), node.input(2)), node.input(0).shape()));
  const double momentum = node.real("momentum", 0.9F);
  const auto moved = [&](const Expr& running, const Expr& own) {
    return cast(running.type(), (cast(own.type(), running) * momentum) + (own * (1 - momentum)));
  };
  node.set_output(combine(node, node.input(3), flattened(mean), moved), 1);
  node.set_output(combine(node, node.input(4), flattened(variance), moved), 2);
  node.set_output(converted(flattened(mean), node.input(3).type()), 3);
  node.set_output(converted(flattened(factors), node.input(4).type()), 4);
}

void lower_batch_norm(NodeContext& node) {
  require_rank(node.input(0), 1);
  const Tensor x = with_trailing_axes(node.input(0), 2);
  const Shape shape = part(x.shape(), 1, node.flag("spatial", true) ? 2 : x.rank());
  require_parameters(node, shape);
  const auto parameter = [&](size_t position, const Indices& at) {
    return cast(real_type(x.type()), node.input(position)(at));
  };
  const bool gives_statistics =
      std::ranges::any_of(axis_range(1, 5), [&](size_t position) { return has_output(node, position); });
  // Before opset 14 there is no attribute training_mode: a node is in training mode if it has outputs for the
  // statistics.
  if (node.flag("training_mode", gives_statistics && node.opset() < 14 && !node.flag("is_test"))) {
    if (shape.size() > 1) fail<UnsupportedError>("training mode is supported only where spatial is 1");
    return normalize_by_batch(node, x);
  }
  if (gives_statistics) fail<ModelError>("it has running statistics only in training mode");
  // The scale and the shift are separate tensors so that they can be folded into constants, and then into the
  // weights of a preceding convolution.
  const Tensor scale = ir::map(shape, [&](const Indices& at) {
    return parameter(1, at) / sqrt(parameter(4, at) + node.real("epsilon", kDefaultEpsilon));
  });
  const Tensor shift =
      ir::map(shape, [&](const Indices& at) { return parameter(2, at) - (parameter(3, at) * scale(at)); });
  node.set_output(ir::reshape(channel_affine(node, x, scale, shift), node.input(0).shape()));
}

void lower_instance_norm(NodeContext& node) {
  const Tensor& x = node.input(0);
  require_rank(x, 3);
  require_parameters(node, {x.shape()[1]});
  node.set_output(
      channel_affine(node, standardize(node, x, axis_range(2, x.rank())), node.input(1), node.input(2)));
}

void lower_group_norm(NodeContext& node) {
  const Tensor& x = node.input(0);
  require_rank(x, 2);
  const int64_t groups = node.count("num_groups");
  const Expr& channels = x.shape()[1];
  node.require(equal(channels % groups, 0), "the channels do not divide into {} groups", groups);
  const Tensor grouped =
      ir::reshape(x, joined({{x.shape()[0], groups, channels / groups}, part(x.shape(), 2)}));
  const Tensor standard = standardize(node, grouped, axis_range(2, grouped.rank()));
  // Before opset 21, the scale and the bias have one element for each group; from 21 on, one for each
  // channel.
  const Tensor to_scale = node.opset() < 21 ? standard : ir::reshape(standard, x.shape());
  require_parameters(node, {to_scale.shape()[1]});
  node.set_output(ir::reshape(channel_affine(node, to_scale, node.input(1), node.input(2)), x.shape()));
}

Rows trailing_rows(const NodeContext& node) {
  const Tensor& x = node.input(0);
  return {x.shape(), axis_range(resolve_axis(node.integer("axis", -1), x.rank()), x.rank())};
}

void lower_layer_norm(NodeContext& node) {
  const Rows rows = trailing_rows(node);
  const auto [mean, deviations] = centre(node.input(0), rows);
  const Tensor factors = inverse_root(node, mean_square(deviations, rows));
  const std::optional<Tensor> bias = optional_input(node, 2);
  node.set_output(
      affine(node, scale_rows(deviations, rows, factors), node.input(1), bias, node.input(1).type()));
  const ElementType stashed = type_attribute(node.node(), "stash_type").value_or(float32);
  node.set_output(converted(mean, stashed), 1);
  node.set_output(converted(factors, stashed), 2);
}

void lower_rms_norm(NodeContext& node) {
  const Tensor& x = node.input(0);
  const Rows rows = trailing_rows(node);
  const Tensor factors = inverse_root(node, mean_square(x, rows));
  node.set_output(
      affine(node, scale_rows(x, rows, factors), node.input(1), std::nullopt, node.input(1).type()));
  node.set_output(converted(factors, float32), 1);
}

void lower_mean_variance_norm(NodeContext& node) {
  const Tensor& x = node.input(0);
  std::vector<size_t> axes = resolve_axes(node.integers("axes", {0, 2, 3}), x.rank());
  if (axes.empty() || node.flag("across_channels")) axes = axis_range(0, x.rank());
  const Rows rows(x.shape(), axes);
  const Tensor deviations = centre(x, rows).deviations;
  if (!node.flag("normalize_variance", true)) return node.set_output(converted(deviations, x.type()));
  const Tensor factors = map_elements(mean_square(deviations, rows), [&](const Expr& variance) {
    return 1 / (sqrt(variance) + node.real("epsilon", 1e-9F));
  });
  node.set_output(converted(scale_rows(deviations, rows, factors), x.type()));
}

void lower_lp_norm(NodeContext& node) {
  const Tensor& x = node.input(0);
  const int64_t order = node.integer("p", 2);
  const Rows rows(x.shape(), {resolve_axis(node.integer("axis", -1), x.rank())});
  const Tensor sums =
      rows.reduce(Reducer::sum, [&](const Indices& at) { return pow(abs(widened(x(at))), order); });
  node.set_output(ir::map(x.shape(), [&](const Indices& at) {
    const Expr sum = sums(rows.row_of(at));
    return cast(x.type(), select(equal(sum, 0), 0, widened(x(at)) / (order == 1 ? sum : sqrt(sum))));
  }));
}

void lower_local_response_norm(NodeContext& node) {
  const Tensor& x = node.input(0);
  require_rank(x, 2);
  const int64_t size = node.count("size");
  const Tensor squares =
      ir::reduce(Reducer::sum, x.shape(), {size}, [&](const Indices& at, const Indices& over) {
        const Expr channel = at[1] + over[0] - ((size - 1) / 2);
        return select(in_range(channel, x.shape()[1]), pow(widened(x(replaced(at, 1, channel))), 2), 0);
      });
  node.set_output(ir::map(x.shape(), [&](const Indices& at) {
    const Expr base =
        (squares(at) * (node.real("alpha", 1e-4F) / static_cast<double>(size))) + node.real("bias", 1);
    return cast(x.type(), widened(x(at)) / pow(base, node.real("beta", 0.75F)));
  }));
}

}  // namespace

void add_normalizations(Registry& registry) {
  constexpr AttributeRule kEpsilon{"epsilon", Kind::real};
  constexpr AttributeRule kAxis{"axis", Kind::integer};
  // The attribute stash_type is accepted but does not change the arithmetic: statistics are always computed
  // in float32 or wider.
  constexpr AttributeRule kStashType{"stash_type", Kind::element_type};
  const std::vector<Parameter> scaled{{"X", kFloatT}, {"scale", kFloatT}, {"bias", kFloatT}};
  const std::vector<Parameter> result{{"Y", kFloatT}};

  constexpr Types kStatistic = kFloats.as('S');
  Signature batch{
      {{"X", kFloatT}, {"scale", kFloats}, {"B", kFloats}, {"mean", kStatistic}, {"var", kStatistic}},
      {{"Y", kFloatT}, {"running_mean", kStatistic, optional}, {"running_var", kStatistic, optional}},
      {kEpsilon, {"momentum", Kind::real}, {"training_mode", Kind::integer}}};
  registry.add({"BatchNormalization", 14, batch, lower_batch_norm});
  batch.outputs.insert(batch.outputs.end(),
                       {{"saved_mean", kStatistic, optional}, {"saved_var", kStatistic, optional}});
  batch.attributes = {
      kEpsilon, {"momentum", Kind::real}, {"spatial", Kind::integer}, {"is_test", Kind::integer, "1"}};
  registry.add({"BatchNormalization", 6, batch, lower_batch_norm});
  registry.add({"InstanceNormalization", 6, {scaled, result, {kEpsilon}}, lower_instance_norm});
  registry.add({"GroupNormalization",
                18,
                {scaled, result, {kEpsilon, kStashType, {"num_groups", Kind::integer, "", required}}},
                lower_group_norm});
  // LayerNormalization is standard only from opset 17 on, but ONNX Runtime's optimiser also writes it into
  // older models. In those models, the input may have another type than the scale.
  registry.add({"LayerNormalization",
                1,
                {{{"X", kFloats}, {"Scale", kFloatT}, {"B", kFloatT, optional}},
                 {{"Y", kFloatT}, {"Mean", kFloats, optional}, {"InvStdDev", kFloats, optional}},
                 {kAxis, kEpsilon, kStashType}},
                lower_layer_norm});
  registry.add({"RMSNormalization",
                23,
                {{{"X", kFloats}, {"scale", kFloatT}}, result, {kAxis, kEpsilon, kStashType}},
                lower_rms_norm});
  // SimplifiedLayerNormalization is not standard ONNX, but ONNX Runtime's optimiser writes it into the
  // default domain.
  registry.add({"SimplifiedLayerNormalization",
                1,
                {{{"X", kFloats}, {"scale", kFloatT}},
                 {{"Y", kFloatT}, {"inv_std_var", {float32}, optional}},
                 {kAxis, kEpsilon, kStashType}},
                lower_rms_norm});
  registry.add(
      {"MeanVarianceNormalization", 1,
       unary_signature(kFloats, {{"across_channels", Kind::integer}, {"normalize_variance", Kind::integer}}),
       lower_mean_variance_norm});
  registry.add({"MeanVarianceNormalization", 9,
                unary_signature(kFloats, {{"axes", Kind::integers}, kEpsilon}), lower_mean_variance_norm});
  registry.add(
      {"LpNormalization", 1, unary_signature(kFloats, {kAxis, {"p", Kind::integer, "1|2"}}), lower_lp_norm});
  registry.add({"LRN", 1,
                unary_signature(kFloats, {{"alpha", Kind::real},
                                          {"beta", Kind::real},
                                          {"bias", Kind::real},
                                          {"size", Kind::integer, "", required}}),
                lower_local_response_norm});
}

}  // namespace pumice::onnx::ops
