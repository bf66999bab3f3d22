// Operators of the domain com.microsoft on block-quantised weights: values of 2, 4 or 8 bits, with one scale
// for each block.
#include "onnx/ops/gathers.hpp"
#include "onnx/ops/packed_weights.hpp"

namespace pumice::onnx::ops {
namespace {

/// Reshapes `x`, which comes from the input at `position`, to the matrix `shape`. Only the element count is
/// checked, because exporters differ in which axes of these inputs they merge.
Tensor as_matrix(NodeContext& node, const Tensor& x, const Shape& shape, size_t position) {
  node.require(equal(x.size(), expr::product(shape)), "its input {} does not fit K, N, bits and block_size",
               node.input_name(position));
  return ir::reshape(x, shape);
}

/// The input g_idx, which names the block of each row of the weights. GPTQ writes it when it quantises the
/// rows in the order of their importance.
std::optional<Tensor> blocks_of_rows(NodeContext& node, const Expr& k_size, int64_t block) {
  if (!node.has_input(4)) return std::nullopt;
  Tensor groups = flattened(node.input(4));
  node.require(equal(groups.size(), k_size) || equal(groups.size(), round_up(k_size, block)),
               "its input g_idx needs one element for each of the K rows");
  check_all(
      node, {k_size},
      [&](const Indices& at) { return in_range(to_index(groups(at)), ceil_div(k_size, block)); },
      "its input g_idx names a block that does not exist");
  return groups;
}

void lower_blocked_matmul(NodeContext& node) {
  const Tensor& a = node.input(0);
  const int64_t bits = node.integer("bits", 4);
  const int64_t block = block_size_of(node);
  const Expr columns = node.count("N");
  const Expr k_size = node.count("K");
  const Expr blocks = ceil_div(k_size, block);
  const std::optional<Tensor> groups = blocks_of_rows(node, k_size, block);
  const Tensor integers = as_matrix(node, unpacked_values(node.input(1), bits), {columns, blocks * block}, 1);
  const Tensor scales = as_matrix(node, node.input(2), {columns, blocks}, 2);
  std::optional<Tensor> zeros = optional_input(node, 3);
  if (zeros) {
    zeros = zeros->type() == uint8
                ? as_matrix(node, unpacked_values(*zeros, bits), {columns, round_up(blocks, 8 / bits)}, 3)
                : as_matrix(node, *zeros, {columns, blocks}, 3);
  }
  const Tensor weights = ir::map({k_size, columns}, [&](const Indices& at) {
    const Indices of_block{at[1], groups ? to_index((*groups)({at[0]})) : at[0] / block};
    const Expr zero = zeros ? cast(float32, (*zeros)(of_block)) : expr::literal(float32, 1 << (bits - 1));
    return cast(a.type(), (cast(float32, integers({at[1], at[0]})) - zero) * cast(float32, scales(of_block)));
  });
  // Each accuracy_level permits a narrower type for A, but does not require it. Only int8 is worth having.
  constexpr int64_t kInt8Level = 4;
  const bool allows_int8 = node.integer("accuracy_level", 0) == kInt8Level;
  const Tensor product =
      node.apply("MatMul", {a, allows_int8 ? node.allow_int8_activations(weights) : weights});
  if (node.has_input(5)) require_shape(node, node.input(5), {columns}, "the bias");
  node.set_output(plus_input(node, product, 5));
}

void lower_blocked_gather(NodeContext& node) {
  const bool is_in_bytes = node.input(0).type() == uint8;
  const int64_t bits = node.integer("bits", 4);
  const auto unpacked = [&](const Tensor& x) { return is_in_bytes ? unpacked_values(x, bits) : x; };
  const Tensor integers = unpacked(node.input(0));
  const size_t axis = resolve_axis(node.integer("quantize_axis", 1), integers.rank());
  const int64_t block = block_size_of(node);
  const Tensor& scales = node.input(2);
  require_shape(node, scales, replaced(integers.shape(), axis, ceil_div(integers.shape()[axis], block)),
                "the input scales");
  const std::optional<Tensor> zeros =
      node.has_input(3) ? std::optional(unpacked(node.input(3))) : std::nullopt;
  if (zeros) {
    const Shape& shape = scales.shape();
    require_shape(node, *zeros,
                  replaced(shape, shape.size() - 1, round_up(shape.back(), is_in_bytes ? 8 / bits : 1)),
                  "unpacked, the input zero_points");
  }

  const Tensor& indices = node.input(1);
  const size_t gathered = resolve_axis(node.integer("gather_axis"), integers.rank());
  const size_t after = gathered + indices.rank();
  const Expr& size = integers.shape()[gathered];
  const Shape shape =
      joined({part(integers.shape(), 0, gathered), indices.shape(), part(integers.shape(), gathered + 1)});
  node.set_output(ir::map(shape, [&](const Indices& at) {
    const Expr row = resolve_index(indices(part(at, gathered, after)), size);
    const Indices from = joined({part(at, 0, gathered), {row}, part(at, after)});
    const Indices of_block = replaced(from, axis, from[axis] / block);
    const Expr zero =
        zeros ? cast(float32, (*zeros)(of_block)) : expr::literal(float32, is_in_bytes ? 1 << (bits - 1) : 0);
    // Unlike Gather, this operator gives zeros for an index out of range instead of failing.
    return cast(scales.type(),
                select(in_range(row, size),
                       (cast(float32, integers(from)) - zero) * cast(float32, scales(of_block)), 0));
  }));
}

}  // namespace

void add_contrib_blocked(Registry& registry) {
  constexpr Types kReals{float32, float16, bfloat16};
  constexpr Types kRealT = kReals.as('T');
  constexpr AttributeRule kBits{"bits", Kind::integer, "2|4|8"};
  add_contrib(registry, "MatMulNBits",
              {{{"A", kRealT},
                {"B", {uint8}},
                {"scales", kRealT},
                {"zero_points", kReals | Types{uint8}, optional},
                {"g_idx", {int32}, optional},
                {"bias", kRealT, optional}},
               {{"Y", kRealT}},
               {kBits,
                {"K", Kind::integer, "", required},
                {"N", Kind::integer, "", required},
                {"block_size", Kind::integer, "", required},
                {"accuracy_level", Kind::integer},
                {"weight_prepacked", Kind::integer, "0"}}},
              lower_blocked_matmul);
  constexpr Types kQuantizedT = Types{int4, uint4, uint8}.as('Q');
  add_contrib(registry, "GatherBlockQuantized",
              {{{"data", kQuantizedT},
                {"indices", kIndexTypes},
                {"scales", kRealT},
                {"zero_points", kQuantizedT, optional}},
               {{"output", kRealT}},
               {kBits,
                {"block_size", Kind::integer},
                {"gather_axis", Kind::integer},
                {"quantize_axis", Kind::integer}}},
              lower_blocked_gather);
}

}  // namespace pumice::onnx::ops
