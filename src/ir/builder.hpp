// Functions that define tensors by giving each element as a function of its indices. The lowerings of
// operators are written with these functions, and never see memory layouts, devices, or whether a tensor is
// constant.
#pragma once

#include "ir/guards.hpp"
#include "ir/tensor.hpp"

namespace pumice::ir {

/// The largest number of tensors that one definition may read, so that its kernel fits the buffer bindings of
/// any device. An operator with more inputs combines them in several steps, and fusion merges those steps
/// again where the device has enough bindings.
inline constexpr size_t kMostOperands = 7;

Tensor input(size_t position, ElementType type, Shape shape);
Tensor constant(const StoredValue& value);

/// A tensor whose element at the indices `at` is `body(at)`. The element type is the type of that expression;
/// the index type becomes int64.
Tensor map(const Shape& shape, const std::function<Expr(const Indices&)>& body);
/// Casts each element to `type` with `expr::cast`. Returns `tensor` itself if it already has that type.
Tensor converted(const Tensor& tensor, ElementType type);
/// The elements of `source` in a new shape. The caller must have checked that the element counts agree.
Tensor reshape(const Tensor& source, Shape shape);

/// A tensor of `shape` whose elements are reductions over further axes of the sizes `extents`.
/// `body(at, over)` gives the value to reduce, where `at` indexes the result and `over` the reduced axes.
Tensor reduce(Reducer reducer, const Shape& shape, const Shape& extents,
              const std::function<Expr(const Indices& at, const Indices& over)>& body);

struct Factors {
  Expr left;
  Expr right;
};
/// A tensor of `shape` whose elements are sums over `extents` of `left * right`, as in a matmul or a
/// convolution. Tiling tells M, N, K and batch axes apart by which operand uses which axis. So give every
/// loop an axis of its own (including a convolution's groups, and reshape the result afterwards), and put the
/// channels last in `extents`.
Tensor contract(const Shape& shape, const Shape& extents,
                const std::function<Factors(const Indices& at, const Indices& over)>& factors);

/// A tensor of `size` elements, in which element p is the reduction, in any order, of those `updates` whose
/// entry in `positions` is p. An update with a position out of range is skipped. The updates must have at
/// most 32 bits.
Tensor scatter(Reducer reducer, const Expr& size, const Tensor& positions, const Tensor& updates);

/// What one step of a recurrence computes.
struct StepResults {
  /// The states after the step, each with the type and shape that it had before.
  std::vector<Tensor> next;
  /// Tensors whose values in all steps are wanted.
  std::vector<Tensor> collected{};
};
struct Recurrence {
  /// The states after the last step.
  std::vector<Tensor> last;
  /// Each of `StepResults::collected`, with a further first axis that counts the steps.
  std::vector<Tensor> collected;
};
using StepFunction = std::function<StepResults(const std::vector<Tensor>& states, const Expr& step)>;
/// Defines a recurrence, such as an RNN or a loop, whose states begin as `initial`. `take_step` is called
/// once, with placeholders. Whatever it defines that depends on neither the states nor `step` is computed
/// only once. It must not use `step` in a shape, and all types must have at least 8 bits. Throws
/// UnsupportedError if it is called from within a step function.
Recurrence recur(const std::vector<Tensor>& initial, const Expr& steps, const StepFunction& take_step);
/// Whether this is one of the placeholders that `recur` passes to its step function.
bool is_placeholder(const Tensor& tensor);

/// A tensor of rank 1 with these elements, such as the result of Shape.
Tensor from_elements(ElementType type, const std::vector<Expr>& elements);
/// Tries to find the elements of a small tensor at compile time, by inlining the definitions that compute it.
/// Returns them in row-major order, as literals or expressions of dimensions. Returns nothing if they depend
/// on an input's data, or if the tensor is large or has a dynamic shape. The optional `stand_in` may replace
/// a graph input with an equal tensor whose elements are known at compile time.
using StandIn = std::function<std::optional<Tensor>(const Tensor& input)>;
std::optional<std::vector<Expr>> known_elements(const Tensor& tensor, const StandIn& stand_in = nullptr);
/// The elements of a small tensor of fixed shape, with as many definitions inlined as can be. The loads that
/// are left read inputs, long reductions and the like.
std::optional<std::vector<Expr>> inlined_elements(const Tensor& tensor);

/// The largest tensor that `known_elements` handles. The limit is far above the length of any real shape,
/// list of pads or list of split sizes.
inline constexpr int64_t kMostKnownElements = 4096;

/// The shape to which `a` and `b` broadcast by NumPy's rules. Throws ModelError if they are incompatible.
Shape broadcast_shapes(Guards& guards, const Shape& a, const Shape& b);
/// The element of `tensor`, broadcast to `shape`, at the indices `at`.
Expr load_broadcast(Guards& guards, const Tensor& tensor, const Shape& shape, const Indices& at);
/// Applies `body` to the elements of the broadcast operands.
Tensor elementwise(Guards& guards, const std::vector<Tensor>& operands,
                   const std::function<Expr(const std::vector<Expr>&)>& body);

}  // namespace pumice::ir
