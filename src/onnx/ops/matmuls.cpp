// Matmul operators (MatMul, Gemm and GroupedMatMul), and the determinant.
#include <cmath>

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {
namespace {

void require_same_k(NodeContext& node, const Expr& left, const Expr& right) {
  node.require(equal(left, right), "the inner sizes {} and {} differ", expr::example_value(left),
               expr::example_value(right));
}

/// Follows NumPy's matmul: leading axes are broadcast as batch axes, and an operand of rank 1 contributes no
/// M or N axis to the result.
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
  const Shape k_extent{b.shape()[leading(b)]};
  require_same_k(node, a.shape().back(), k_extent[0]);
  node.set_output(
      ir::contract(joined({batch, rows, columns}), k_extent, [&](const Indices& at, const Indices& over) {
        const size_t first_column = batch.size() + rows.size();
        return ir::Factors{
            ir::load_broadcast(node.guards(), a, joined({batch, rows, k_extent}),
                               joined({part(at, 0, first_column), over})),
            ir::load_broadcast(node.guards(), b, joined({batch, k_extent, columns}),
                               joined({part(at, 0, batch.size()), over, part(at, first_column)}))};
      }));
}

void lower_gemm(NodeContext& node) {
  const Tensor& a = node.input(0);
  const Tensor& b = node.input(1);
  if (node.opset() < 29) require_rank(a, 2, 2);
  require_rank(a, 1);
  require_rank(b, 2, 2);
  const auto oriented = [&](std::string_view transposed, Indices list) {
    if (node.flag(transposed) && list.size() > 1) std::swap(list[list.size() - 2], list.back());
    return list;
  };
  const Shape left = oriented("transA", a.shape());
  const Shape right = oriented("transB", b.shape());
  require_same_k(node, left.back(), right[0]);
  const size_t last = a.rank() - 1;
  const Tensor product =
      ir::contract(replaced(left, last, right[1]), {right[0]}, [&](const Indices& at, const Indices& over) {
        return ir::Factors{a(oriented("transA", replaced(at, last, over[0]))),
                           b(oriented("transB", {over[0], at[last]}))};
      });
  const double beta = node.has_input(2) ? node.real("beta", 1) : 0;
  const double alpha = node.real("alpha", 1);
  // An integer Gemm stays in exact integer arithmetic unless alpha or beta has a fractional part, in which
  // case the scaling is done in float32.
  const bool is_exact = is_float(a.type()) || (alpha == std::trunc(alpha) && beta == std::trunc(beta));
  const auto times = [&](const Expr& x, double factor) {
    return is_exact ? x * expr::literal(x.type(), factor) : cast(float32, x) * factor;
  };
  node.set_output(ir::map(product.shape(), [&](const Indices& at) {
    const Expr scaled = times(product(at), alpha);
    return cast(
        a.type(),
        beta == 0
            ? scaled
            : scaled + times(ir::load_broadcast(node.guards(), node.input(2), product.shape(), at), beta));
  }));
}

void lower_grouped_matmul(NodeContext& node) {
  const Tensor& tokens = node.input(0);
  const Tensor& groups = node.input(2);
  require_rank(tokens, 2, 2);
  require_rank(node.input(1), 3, 3);
  require_rank(groups, 2, 2);
  const Tensor weights = node.flag("transB") ? transposed(node.input(1), {0, 2, 1}) : node.input(1);
  const Shape& sizes = weights.shape();
  require_same_k(node, tokens.shape()[1], sizes[1]);
  require_shape(node, groups, {tokens.shape()[0], groups.shape()[1]}, "the input group_indices");
  if (node.has_input(3)) require_shape(node, node.input(3), {sizes[0], sizes[2]}, "the input bias");
  const auto group_at = [&](const Indices& at) { return to_index(groups({at[0], at[1]})); };
  check_all(
      node, groups.shape(), [&](const Indices& at) { return in_range(group_at(at), sizes[0]); },
      "a group index is out of range");
  const Tensor products = ir::contract(
      joined({groups.shape(), {sizes[2]}}), {sizes[1]}, [&](const Indices& at, const Indices& over) {
        return ir::Factors{tokens({at[0], over[0]}), weights({group_at(at), over[0], at[2]})};
      });
  node.set_output(ir::map(products.shape(), [&](const Indices& at) {
    return node.has_input(3) ? products(at) + node.input(3)({group_at(at), at[2]}) : products(at);
  }));
}

/// One step of Gaussian elimination with partial pivoting. Swapping two rows would negate the determinant, so
/// the row that is swapped down is negated too, which leaves the determinant unchanged.
Tensor eliminate_column(const Tensor& matrices, const Expr& column) {
  const Shape& shape = matrices.shape();
  const auto height_at = [&](const Indices& at, const Indices& row) {
    return abs(matrices({at[0], row[0], column}));
  };
  const Tensor largest =
      ir::reduce(Reducer::max, {shape[0]}, {shape[1]}, [&](const Indices& at, const Indices& row) {
        return select(less(row[0], column), 0, height_at(at, row));
      });
  const Tensor pivots =
      ir::reduce(Reducer::min, {shape[0]}, {shape[1]}, [&](const Indices& at, const Indices& row) {
        return select(less_equal(column, row[0]) && is_extreme(height_at(at, row), largest(at)),
                      cast(int32, row[0]), INT32_MAX);
      });
  return ir::map(shape, [&](const Indices& at) {
    const Expr pivot_row = to_index(pivots({at[0]}));
    const auto pivot = [&](const Expr& j) { return matrices({at[0], pivot_row, j}); };
    const auto own = [&](const Expr& j) {
      return select(equal(at[1], pivot_row), -matrices({at[0], column, j}), matrices({at[0], at[1], j}));
    };
    const Expr factor = select(equal(pivot(column), 0), 0, divide_exactly(own(column), pivot(column)));
    return select(less(at[1], column), matrices(at),
                  select(equal(at[1], column), pivot(at[2]), own(at[2]) - (factor * pivot(at[2]))));
  });
}

void lower_determinant(NodeContext& node) {
  const Tensor& x = node.input(0);
  require_rank(x, 2);
  const Shape batch = part(x.shape(), 0, x.rank() - 2);
  const Expr& side = x.shape().back();
  require_shape(node, x, joined({batch, {side, side}}), "the input");
  const Tensor matrices = ir::reshape(converted(x, real_type(x.type())), {expr::product(batch), side, side});
  const auto eliminate = [](const std::vector<Tensor>& state, const Expr& column) {
    return ir::StepResults{{eliminate_column(state.front(), column)}};
  };
  const Tensor triangles = ir::recur({matrices}, side, eliminate).last.front();
  const Tensor products =
      ir::reduce(Reducer::product, {matrices.shape()[0]}, {side},
                 [&](const Indices& at, const Indices& i) { return triangles({at[0], i[0], i[0]}); });
  node.set_output(ir::reshape(converted(products, x.type()), batch));
}

}  // namespace

void add_matmuls(Registry& registry) {
  constexpr Types kOperandT = (kFloats | Types{int32, int64, uint32, uint64}).as('T');
  registry.add({"MatMul", 1, {{{"A", kOperandT}, {"B", kOperandT}}, {{"Y", kOperandT}}}, lower_matmul});
  registry.add({"Gemm",
                6,
                {{{"A", kOperandT}, {"B", kOperandT}, {"C", kOperandT, optional}},
                 {{"Y", kOperandT}},
                 {{"alpha", Kind::real},
                  {"beta", Kind::real},
                  {"transA", Kind::integer},
                  {"transB", Kind::integer},
                  {"broadcast", Kind::integer}}},
                lower_gemm});
  registry.add({"GroupedMatMul",
                29,
                {{{"input", kFloatT},
                  {"weights", kFloatT},
                  {"group_indices", kIndexTypes},
                  {"bias", kFloatT, optional}},
                 {{"output", kFloatT}},
                 {{"transB", Kind::integer}}},
                lower_grouped_matmul});
  registry.add({"Det", 11, unary_signature(kFloats), lower_determinant});
}

}  // namespace pumice::onnx::ops
