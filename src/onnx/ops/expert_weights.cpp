#include "onnx/ops/expert_weights.hpp"

#include "onnx/ops/packed_weights.hpp"

namespace pumice::onnx::ops {
namespace {

std::string named_input(const NodeContext& node, size_t position) {
  return text("the input {}", node.input_name(position));
}

/// The length of the vectors between fc1 and fc2, from the number of fc2's weights.
Expr inner_size(const Expr& weights_of_down, const ExpertSizes& sizes) {
  return weights_of_down / max(sizes.experts * sizes.hidden, 1);
}

std::optional<Tensor> expert_bias(NodeContext& node, size_t position, const Shape& shape) {
  if (node.has_input(position))
    require_shape(node, node.input(position), part(shape, 0, 2), named_input(node, position));
  return optional_input(node, position);
}

/// Whether `weights` is declared as [expert, K, N] and not as `shape`, which is [expert, N, K]. A square
/// matrix does not count.
bool has_swapped_axes(NodeContext& node, const Tensor& weights, const Shape& shape) {
  require_rank(weights, 3, 3);
  return !node.decide(equal(weights.shape()[1], shape[1])) &&
         node.decide(equal(weights.shape()[1], shape[2]));
}

Shape with_swapped_axes(const Shape& shape) { return {shape[0], shape[2], shape[1]}; }

/// Older exporters declare the weights as [expert, K, N], though their elements lie as [expert, N, K] does.
Tensor as_rows_of_experts(NodeContext& node, const Tensor& weights, const Shape& shape, size_t position) {
  require_shape(node, weights, has_swapped_axes(node, weights, shape) ? with_swapped_axes(shape) : shape,
                text("counted in weights, {}", named_input(node, position)));
  return ir::reshape(weights, shape);
}

/// Reads the three layers of QMoE.
class QuantizedExperts {
 public:
  QuantizedExperts(NodeContext& node, const ExpertSizes& sizes)
      : node_(node), sizes_(sizes), format_(node.string("quant_type", "int")) {}

  ExpertLayers layers() {
    check_inputs();
    const Expr inner = inner_size(values_of(kDown).size(), sizes_);
    const Shape first{sizes_.experts, inner * sizes_.projections_in_first, sizes_.hidden};
    const Shape down{sizes_.experts, sizes_.hidden, inner};
    // With the default, each of ONNX Runtime's providers assumes a layout of its own. Exporters declare
    // CUDA's with swapped axes, and the plain one without.
    const int64_t stated = node_.integer("weights_prepacked", -1);
    is_prepacked_ = stated == 1 || (stated == -1 && format_ == "int" &&
                                    (has_swapped_axes(node_, node_.input(kFirst.weights), first) ||
                                     has_swapped_axes(node_, node_.input(kDown.weights), down)));
    ExpertLayers result{layer(kFirst, first), layer(kDown, down), std::nullopt};
    if (node_.has_input(kUp.weights)) result.up = layer(kUp, first);
    return result;
  }

 private:
  /// The positions of a layer's inputs. Its scales and its bias follow its weights.
  struct LayerInputs {
    size_t weights;
    size_t zero_points;
    size_t global_scale;
    std::string_view bits;
  };
  static constexpr LayerInputs kFirst{2, 11, 15, "fc1_expert_weight_bits"};
  static constexpr LayerInputs kDown{5, 12, 16, "fc2_expert_weight_bits"};
  static constexpr LayerInputs kUp{8, 13, 15, "fc3_expert_weight_bits"};
  using Element = std::function<Expr(const Indices&)>;

  [[nodiscard]] bool is_float4() const { return format_.ends_with("fp4"); }
  [[nodiscard]] bool has_blocks() const { return is_float4() || node_.integer("block_size") > 0; }
  [[nodiscard]] bool has_global_scales() const { return is_float4() || (format_ == "fp8" && !has_blocks()); }
  [[nodiscard]] int64_t bits_of(const LayerInputs& inputs) const {
    return node_.integer(inputs.bits, node_.integer("expert_weight_bits", 4));
  }

  void check_inputs() const {
    const auto refuse = [&](std::initializer_list<size_t> positions) {
      for (const size_t position : positions) {
        if (node_.has_input(position))
          fail<UnsupportedError>("its input {} is not supported with these attributes",
                                 node_.input_name(position));
      }
    };
    refuse({17, 18, 19, 20});
    if (format_ != "int") refuse({kFirst.zero_points, kDown.zero_points, kUp.zero_points});
    if (has_global_scales()) {
      refuse({kUp.weights});  // The schema has no global scale for fc3.
    } else {
      refuse({kFirst.global_scale, kDown.global_scale});
    }
    if ((node_.input(kFirst.weights).type() == uint8) == (format_ == "fp8"))
      fail<ModelError>("its weights are {}, but its quant_type is {}", node_.input(kFirst.weights).type(),
                       format_);
  }

  [[nodiscard]] Tensor values_of(const LayerInputs& inputs) const {
    const Tensor& given = node_.input(inputs.weights);
    if (format_ == "int") return unpacked_values(given, bits_of(inputs));
    return is_float4() ? unpacked_float4(given) : given;
  }

  /// The quantised value at [expert, column, k].
  Element value_in(const LayerInputs& inputs, const Shape& shape) {
    const Tensor values = values_of(inputs);
    if (is_float4() && !(format_ == "nvfp4" && is_prepacked_)) {
      require_shape(node_, values, with_swapped_axes(shape),
                    text("counted in weights, {}", named_input(node_, inputs.weights)));
      return transposed(values, {0, 2, 1});
    }
    Tensor rows = as_rows_of_experts(node_, values, shape, inputs.weights);
    if (format_ != "int" || !is_prepacked_) return rows;
    const int64_t bits = bits_of(inputs);
    node_.require(expr::boolean(bits != 3) && equal(shape[2] % 64, 0) && equal(shape[1] % (16 / bits), 0),
                  "its input {} has sizes that cannot be prepacked for CUDA",
                  node_.input_name(inputs.weights));
    const Tensor by_expert = ir::reshape(rows, {shape[0], shape[1] * shape[2]});
    return
        [=](const Indices& at) { return by_expert({at[0], cutlass_position(at[1], at[2], shape[2], bits)}); };
  }

  [[nodiscard]] int64_t block_size() const {
    if (!is_float4()) return block_size_of(node_);
    const int64_t size = format_ == "fp4" ? 32 : 16;
    if (node_.integer("block_size") > 0 && node_.integer("block_size") != size)
      fail<ModelError>("its quant_type {} needs a block_size of {}", format_, size);
    return size;
  }

  /// Spreads a tensor of scales or zero points over [expert, column, k]. `padded` rounds the length of its
  /// last axis up to what it stores.
  Element per_block(const Tensor& given, const Shape& shape, size_t position,
                    const std::function<Expr(const Expr&)>& padded) {
    if (!has_blocks()) {
      // Some exporters give such a tensor a last axis of 1.
      node_.require(
          equal(given.size(), shape[0] * padded(shape[1])),
          "its input {} needs one element for each column of each expert, since it has no block_size",
          node_.input_name(position));
      const Tensor columns = ir::reshape(given, {shape[0], padded(shape[1])});
      return [=](const Indices& at) { return cast(float32, columns(part(at, 0, 2))); };
    }
    const int64_t depth = block_size();
    const int64_t width = format_ == "fp8" ? depth : 1;
    require_shape(node_, given, {shape[0], ceil_div(shape[1], width), padded(ceil_div(shape[2], depth))},
                  named_input(node_, position));
    return [=](const Indices& at) { return cast(float32, given({at[0], at[1] / width, at[2] / depth})); };
  }

  Element zero_point_in(const LayerInputs& inputs, const Shape& shape) {
    const int64_t bits = bits_of(inputs);
    if (!node_.has_input(inputs.zero_points))
      return [bits](const Indices&) { return expr::literal(float32, 1 << (bits - 1)); };
    return per_block(unpacked_values(node_.input(inputs.zero_points), bits), shape, inputs.zero_points,
                     [&](const Expr& count) { return ceil_div(count * bits, 8) * 8 / bits; });
  }

  ExpertLayer layer(const LayerInputs& inputs, const Shape& shape) {
    std::vector<Element> factors;
    if (has_blocks() || !has_global_scales())
      factors.push_back(
          per_block(node_.input(inputs.weights + 1), shape, inputs.weights + 1, std::identity()));
    if (has_global_scales()) {
      const Tensor& scales = node_.input(inputs.global_scale);
      require_shape(node_, scales, {shape[0]}, named_input(node_, inputs.global_scale));
      factors.emplace_back([scales](const Indices& at) { return scales({at[0]}); });
    }
    const Element value = value_in(inputs, shape);
    const Element zero_point = format_ == "int" ? zero_point_in(inputs, shape) : nullptr;
    const auto weight = [=](const Indices& at) {
      const Expr scale = factors.size() == 1 ? factors[0](at) : factors[0](at) * factors[1](at);
      return (zero_point ? cast(float32, value(at)) - zero_point(at) : cast(float32, value(at))) * scale;
    };
    return {shape[1], shape[2], weight, expert_bias(node_, inputs.weights + 2, shape)};
  }

  NodeContext& node_;
  const ExpertSizes& sizes_;
  std::string format_;
  bool is_prepacked_ = false;
};

}  // namespace

ExpertLayers float_expert_layers(NodeContext& node, const ExpertSizes& sizes) {
  const auto layer = [&](size_t position, const Expr& columns, const Expr& depth) {
    const Shape shape{sizes.experts, columns, depth};
    return ExpertLayer{columns, depth, as_rows_of_experts(node, node.input(position), shape, position),
                       expert_bias(node, position + 1, shape)};
  };
  const Expr inner = inner_size(node.input(4).size(), sizes);
  ExpertLayers layers{layer(2, inner * sizes.projections_in_first, sizes.hidden),
                      layer(4, sizes.hidden, inner), std::nullopt};
  if (node.has_input(6)) layers.up = layer(6, inner, sizes.hidden);
  return layers;
}

ExpertLayers quantized_expert_layers(NodeContext& node, const ExpertSizes& sizes) {
  return QuantizedExperts(node, sizes).layers();
}

}  // namespace pumice::onnx::ops
