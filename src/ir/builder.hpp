// Defines tensors as functions of their indices. Lowerings are written in these terms, and never see
// layouts, devices, or whether a tensor is constant.
#pragma once

#include "ir/guards.hpp"
#include "ir/tensor.hpp"

namespace pumice::ir {

/// One definition may read this many tensors, so that it fits any device's bindings. An operator with
/// more inputs combines them in steps; fusion joins the steps again where the device allows.
inline constexpr size_t kMostOperands = 7;

Tensor input(size_t position, ElementType type, Shape shape);
Tensor constant(const Value& value);

/// The element type is the body's; an index becomes an int64.
Tensor map(const Shape& shape, const std::function<Expr(const Indices&)>& body);
/// The caller has made sure that the sizes agree.
Tensor reshape(const Tensor& source, Shape shape);

/// `body(at, over)` gets the element's indices and those of the reduction.
Tensor reduce(Reducer reducer, const Shape& shape, const Shape& extents,
              const std::function<Expr(const Indices& at, const Indices& over)>& body);

struct Factors {
  Expr left;
  Expr right;
};
/// Give every loop an axis of its own (a convolution's groups too, then reshape), and put the channels
/// last in `extents`: tiling goes by which factor uses which axis.
Tensor contract(const Shape& shape, const Shape& extents,
                const std::function<Factors(const Indices& at, const Indices& over)>& factors);

/// A tensor of rank 1 with these elements, such as the result of Shape.
Tensor from_elements(ElementType type, const std::vector<Expr>& elements);
/// The elements of a small tensor, in row-major order, as literals or expressions of dimensions, however
/// they were computed. Nothing if they depend on an input's data, or the tensor is large or dynamic.
std::optional<std::vector<Expr>> known_elements(const Tensor& tensor);

/// NumPy's broadcasting. Throws ModelError if the shapes do not fit.
Shape broadcast_shapes(Guards& guards, const Shape& a, const Shape& b);
/// The element of `tensor`, broadcast to `shape`, at the indices `at`.
Expr load_broadcast(Guards& guards, const Tensor& tensor, const Shape& shape, const Indices& at);
/// Applies `body` to the elements of the broadcast operands.
Tensor elementwise(Guards& guards, const std::vector<Tensor>& operands,
                   const std::function<Expr(const std::vector<Expr>&)>& body);

}  // namespace pumice::ir
