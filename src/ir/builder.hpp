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
Tensor constant(const StoredValue& value);

/// The element type is the body's; an index becomes an int64.
Tensor map(const Shape& shape, const std::function<Expr(const Indices&)>& body);
/// `expr::cast` of each element, or `tensor` itself if it has that type.
Tensor converted(const Tensor& tensor, ElementType type);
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

/// A tensor of `size` elements, where element p combines the `updates` whose entry in `positions` is p, in
/// any order. A position out of range is skipped. On 64-bit updates the work is `size` times their count.
Tensor scatter(Reducer reducer, const Expr& size, const Tensor& positions, const Tensor& updates);

/// The history of a state, of shape [steps + 1, ...]: `initial`, then what `next` makes of the state before.
/// What depends on neither of its arguments is computed once. `step` must not reach a guard or a shape, and
/// recurrences do not nest.
Tensor recur(const Tensor& initial, const Expr& steps,
             const std::function<Tensor(const Tensor& previous, const Expr& step)>& next);

/// A tensor of rank 1 with these elements, such as the result of Shape.
Tensor from_elements(ElementType type, const std::vector<Expr>& elements);
/// The elements of a small tensor, in row-major order, as literals or expressions of dimensions, however
/// they were computed. Nothing if they depend on an input's data, or the tensor is large or dynamic.
/// `stand_in` may give, for an input, a tensor with the same elements that are known.
using StandIn = std::function<std::optional<Tensor>(const Tensor& input)>;
std::optional<std::vector<Expr>> known_elements(const Tensor& tensor, const StandIn& stand_in = nullptr);

/// Far above any shape, list of pads or list of split sizes.
inline constexpr int64_t kMostKnownElements = 4096;

/// NumPy's broadcasting. Throws ModelError if the shapes do not fit.
Shape broadcast_shapes(Guards& guards, const Shape& a, const Shape& b);
/// The element of `tensor`, broadcast to `shape`, at the indices `at`.
Expr load_broadcast(Guards& guards, const Tensor& tensor, const Shape& shape, const Indices& at);
/// Applies `body` to the elements of the broadcast operands.
Tensor elementwise(Guards& guards, const std::vector<Tensor>& operands,
                   const std::function<Expr(const std::vector<Expr>&)>& body);

}  // namespace pumice::ir
