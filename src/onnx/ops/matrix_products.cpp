// Matrix products.
#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {
namespace {

void require_same_depth(NodeContext& node, const Expr& left, const Expr& right) {
  node.require(equal(left, right), "the inner sizes {} and {} differ", expr::example_value(left),
               expr::example_value(right));
}

/// As NumPy's matmul: a vector has no axis of rows or columns, and leading axes are broadcast.
void lower_matmul(NodeContext& node) {
  const Tensor& a = node.input(0);
  const Tensor& b = node.input(1);
  require_rank(a, 1);
  require_rank(b, 1);
  const auto leading = [](const Tensor& matrix) {
    return matrix.rank() - std::min<size_t>(matrix.rank(), 2);
  };
  const Shape batch =
      ir::broadcast_shapes(node.guards(), part(a.shape(), 0, leading(a)), part(b.shape(), 0, leading(b)));
  const Shape rows = part(a.shape(), leading(a), a.rank() - 1);
  const Shape columns = part(b.shape(), leading(b) + 1);
  const Shape depth{b.shape()[leading(b)]};
  require_same_depth(node, a.shape().back(), depth[0]);
  node.set_output(
      ir::contract(joined({batch, rows, columns}), depth, [&](const Indices& at, const Indices& over) {
        const size_t first_column = batch.size() + rows.size();
        return ir::Factors{
            ir::load_broadcast(node.guards(), a, joined({batch, rows, depth}),
                               joined({part(at, 0, first_column), over})),
            ir::load_broadcast(node.guards(), b, joined({batch, depth, columns}),
                               joined({part(at, 0, batch.size()), over, part(at, first_column)}))};
      }));
}

void lower_gemm(NodeContext& node) {
  const Tensor& a = node.input(0);
  const Tensor& b = node.input(1);
  require_rank(a, 2, 2);
  require_rank(b, 2, 2);
  const auto oriented = [&](std::string_view transposed, const Indices& pair) {
    return node.flag(transposed) ? Indices{pair[1], pair[0]} : pair;
  };
  const Shape left = oriented("transA", a.shape());
  const Shape right = oriented("transB", b.shape());
  require_same_depth(node, left[1], right[0]);
  const Tensor product =
      ir::contract({left[0], right[1]}, {right[0]}, [&](const Indices& at, const Indices& over) {
        return ir::Factors{a(oriented("transA", {at[0], over[0]})), b(oriented("transB", {over[0], at[1]}))};
      });
  const double beta = node.has_input(2) ? node.real("beta", 1) : 0;
  node.set_output(ir::map(product.shape(), [&](const Indices& at) {
    const Expr scaled = product(at) * node.real("alpha", 1);
    return beta == 0
               ? scaled
               : scaled + (ir::load_broadcast(node.guards(), node.input(2), product.shape(), at) * beta);
  }));
}

}  // namespace

void add_matrix_products(Registry& registry) {
  constexpr Types kFactor = (kFloats | Types{int32, int64, uint32, uint64}).as('T');
  registry.add({"MatMul", 1, {{{"A", kFactor}, {"B", kFactor}}, {{"Y", kFactor}}}, lower_matmul});
  registry.add({"Gemm",
                6,
                {{{"A", kFloatT}, {"B", kFloatT}, {"C", kFloatT, optional}},
                 {{"Y", kFloatT}},
                 {{"alpha", Kind::real},
                  {"beta", Kind::real},
                  {"transA", Kind::integer},
                  {"transB", Kind::integer},
                  {"broadcast", Kind::integer}}},
                lower_gemm});
}

}  // namespace pumice::onnx::ops
