// Small networks written directly in the IR, for the tests of the compiler.
#pragma once

#include <random>

#include "ir/builder.hpp"
#include "ir/graph.hpp"
#include "support/element_type.hpp"

namespace pumice::testing {

using ir::Expr;
using ir::Indices;
using ir::Tensor;

/// Floats from -1 to 1.
inline Value random_value(std::vector<int64_t> shape, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<float> elements(element_count(shape));
  for (float& element : elements) element = std::uniform_real_distribution<float>(-1, 1)(random);
  return {std::move(shape), elements};
}

inline Tensor weight(std::vector<int64_t> shape, unsigned seed = 1) {
  return ir::constant(random_value(std::move(shape), seed));
}

inline Tensor add_input(ir::Graph& graph, ir::Shape shape, ElementType type = ElementType::float32) {
  return graph.inputs.emplace_back(ir::input(graph.inputs.size(), type, std::move(shape)));
}

inline Tensor relu(const Tensor& x) {
  return ir::map(x.shape(), [&](const Indices& at) { return expr::max(x(at), 0); });
}

inline Tensor add(const Tensor& a, const Tensor& b) {
  ir::Guards guards;
  return ir::elementwise(guards, {a, b}, [](const std::vector<Expr>& x) { return x[0] + x[1]; });
}

inline Tensor transposed(const Tensor& x) {
  return ir::map({x.shape()[1], x.shape()[0]}, [&](const Indices& at) { return x({at[1], at[0]}); });
}

inline Tensor matmul(const Tensor& a, const Tensor& b) {
  return ir::contract({a.shape()[0], b.shape()[1]}, {a.shape()[1]}, [&](const Indices& at, const Indices& k) {
    return ir::Factors{a({at[0], k[0]}), b({k[0], at[1]})};
  });
}

/// A square convolution that keeps the size. With one channel in `w`, and more in `x`, it is depthwise.
inline Tensor conv(const Tensor& x, const Tensor& w) {
  const ir::Shape& size = x.shape();
  const Expr side = w.shape()[2];
  const bool is_depthwise = w.shape()[1] != size[1];
  return ir::contract({size[0], w.shape()[0], size[2], size[3]}, {side, side, w.shape()[1]},
                      [&](const Indices& at, const Indices& k) {
                        const Expr row = at[2] + k[0] - (side / 2);
                        const Expr column = at[3] + k[1] - (side / 2);
                        const Expr inside = expr::in_range(row, size[2]) && expr::in_range(column, size[3]);
                        return ir::Factors{
                            expr::select(inside, x({at[0], is_depthwise ? at[1] : k[2], row, column}), 0),
                            w({at[1], k[2], k[0], k[1]})};
                      });
}

/// Keeps the axis, with size 1.
inline Tensor reduce_along(ir::Reducer reducer, const Tensor& x, size_t axis) {
  ir::Shape shape = x.shape();
  shape[axis] = 1;
  return ir::reduce(reducer, shape, {x.shape()[axis]}, [&](Indices at, const Indices& over) {
    at[axis] = over[0];
    return x(at);
  });
}

inline Tensor softmax(const Tensor& x, size_t axis) {
  ir::Guards guards;
  const Tensor raised =
      ir::elementwise(guards, {x, reduce_along(ir::Reducer::max, x, axis)},
                      [](const std::vector<Expr>& v) { return expr::apply(expr::Op::exp, {v[0] - v[1]}); });
  return ir::elementwise(guards, {raised, reduce_along(ir::Reducer::sum, raised, axis)},
                         [](const std::vector<Expr>& v) { return v[0] / v[1]; });
}

inline Tensor scaled(const Tensor& x, double factor) {
  return ir::map(x.shape(), [&](const Indices& at) { return x(at) * factor; });
}

/// For [heads, length, size] each.
inline Tensor scores_of(const Tensor& queries, const Tensor& keys) {
  const ir::Shape& shape = queries.shape();
  return ir::contract({shape[0], shape[1], keys.shape()[1]}, {shape[2]},
                      [&](const Indices& at, const Indices& k) {
                        return ir::Factors{queries({at[0], at[1], k[0]}), keys({at[0], at[2], k[0]})};
                      });
}

inline Tensor mixed(const Tensor& weights, const Tensor& values) {
  const ir::Shape& shape = weights.shape();
  return ir::contract({shape[0], shape[1], values.shape()[2]}, {shape[2]},
                      [&](const Indices& at, const Indices& k) {
                        return ir::Factors{weights({at[0], at[1], k[0]}), values({at[0], k[0], at[2]})};
                      });
}

}  // namespace pumice::testing
