// Type sets and helper functions that the files of operators share.
#pragma once

#include "eval/evaluate.hpp"
#include "expr/walk.hpp"
#include "ir/builder.hpp"
#include "onnx/node_context.hpp"
#include "onnx/ops/families.hpp"
#include "onnx/registry.hpp"
#include "support/element_type.hpp"

namespace pumice::onnx::ops {

using eval::value_of;
using expr::Op;
using ir::converted;
using ir::Expr;
using ir::Indices;
using ir::joined;
using ir::Reducer;
using ir::Shape;
using ir::Tensor;
using enum ElementType;
using enum Presence;
using Kind = AttributeKind;

inline constexpr Types kBoolean{boolean};
inline constexpr Types kInt64{int64};
inline constexpr Types kIndexTypes{int32, int64};
inline constexpr Types kFloats{bfloat16, float16, float32, float64};
inline constexpr Types kSignedNumbers = kFloats | Types{int8, int16, int32, int64};
inline constexpr Types kUnsigned{uint8, uint16, uint32, uint64};
inline constexpr Types kNumbers = kSignedNumbers | kUnsigned;
inline constexpr Types kFloat8s{float8e4m3fn, float8e4m3fnuz, float8e5m2, float8e5m2fnuz};
/// The types of 8 bits and fewer that ONNX can move, cast and quantise, but defines no arithmetic on.
inline constexpr Types kSmallTypes =
    kFloat8s | Types{float8e8m0, float6e2m3, float6e3m2, float4e2m1, int4, uint4, int2, uint2};
inline constexpr Types kString{string};
inline constexpr Types kAllButStrings = kNumbers | kBoolean | kSmallTypes;
/// All types, including strings. A node on strings is evaluated on the host with numbers standing in for the
/// strings, so use this set only for a lowering that just moves or compares elements.
inline constexpr Types kAllTypes = kAllButStrings | kString;
// `kFloats`, `kNumbers` and `kAllTypes` bound to the type variable T, as most signatures need them.
inline constexpr Types kFloatT = kFloats.as('T');
inline constexpr Types kNumberT = kNumbers.as('T');
inline constexpr Types kAnyT = kAllTypes.as('T');

/// The signature of an operator with one input and one output, which have the same element type from `types`.
Signature unary_signature(Types types, std::vector<AttributeRule> attributes = {});
/// The type that an attribute of kind `element_type` names, if the node has it.
KnownType type_attribute(const Node& node, std::string_view name);

/// Adds an operator of the domain com.microsoft, which has one opset.
void add_contrib(Registry& registry, std::string name, Signature signature,
                 std::function<void(NodeContext&)> lower);
void add_contrib_on_host(Registry& registry, std::string name, Signature signature,
                         std::function<void(HostContext&)> run);

/// Adds an operator of the domain ai.onnx.ml.
void add_ml(Registry& registry, Operator entry);

std::optional<Tensor> optional_input(const NodeContext& node, size_t position);
/// Reads an attribute that must list `count` sizes, each at least `least`. If the node lacks the attribute,
/// every size is `least`.
std::vector<int64_t> sizes_attribute(const NodeContext& node, std::string_view name, size_t count,
                                     int64_t least);
/// Adds the node's optional input at `position` to `x`, with broadcasting. Returns `x` if that input is
/// absent.
Tensor plus_input(NodeContext& node, const Tensor& x, size_t position);
/// Whether the node has an output at `position` that the model uses, that is, one with a non-empty name.
bool has_output(const NodeContext& node, size_t position);

/// Turns an axis that may be negative, counting from the end, into an axis from 0 to `rank` - 1. Throws
/// ModelError if the axis is out of range.
size_t resolve_axis(int64_t axis, size_t rank);
/// Applies `resolve_axis` to each axis. Also throws ModelError if an axis is listed twice.
std::vector<size_t> resolve_axes(const std::vector<int64_t>& axes, size_t rank);
/// The numbers from `first` to `end` - 1.
std::vector<size_t> axis_range(size_t first, size_t end);

// Helpers for both shapes and lists of indices. `part` returns the entries from `first` to `end` - 1, and
// `replaced` returns a copy with one entry changed.
Indices part(const Indices& list, size_t first, size_t end = SIZE_MAX);
Indices replaced(Indices list, size_t position, const Expr& value);

void require_rank(const Tensor& tensor, size_t least, size_t most = SIZE_MAX);
/// Throws ModelError unless `tensor` has this shape. `what` names the tensor in the message.
void require_shape(NodeContext& node, const Tensor& tensor, const Shape& shape, std::string_view what);
void require_count(size_t count, size_t expected, std::string_view what);

/// Applies `function` to each element.
Tensor map_elements(const Tensor& tensor, const std::function<Expr(const Expr&)>& function);
/// Casts a 16-bit float to float32, so that a tensor of sums or squares cannot overflow. A value of any other
/// type is returned unchanged.
Expr widened(const Expr& value);
/// `tensor` with axes of size 1 appended until it has `rank` axes.
Tensor with_trailing_axes(const Tensor& tensor, size_t rank);
/// `tensor` reshaped to rank 1.
inline Tensor flattened(const Tensor& tensor) { return ir::reshape(tensor, {tensor.size()}); }
/// Axis n of the result is axis `order[n]` of `x`.
Tensor transposed(const Tensor& x, const std::vector<size_t>& order);
/// The element of `x` at the indices `at`, or 0 if they lie outside `x`.
Expr load_or_zero(const Tensor& x, const Indices& at);
/// Applies `function` to the elements of two tensors, which are broadcast.
Tensor combine(NodeContext& node, const Tensor& a, const Tensor& b,
               const std::function<Expr(const Expr&, const Expr&)>& function);
/// A tensor of rank 0 that holds `value`.
inline Tensor scalar_tensor(const Expr& value) {
  return ir::map({}, [&](const Indices&) { return value; });
}
inline Tensor zeros_tensor(ElementType type, const Shape& shape) {
  return ir::map(shape, [&](const Indices&) { return expr::literal(type, 0); });
}
/// Adds a run-time check that fails the run with the message `fault` if `is_valid` is false at any index of
/// `shape`.
void check_all(NodeContext& node, const Shape& shape, const std::function<Expr(const Indices&)>& is_valid,
               std::string_view fault);
/// Returns the lowering for an alias of the standard operator `op_type`, which passes all the node's inputs
/// and attributes on to that operator.
std::function<void(NodeContext&)> lower_as(std::string op_type);
/// The float type in which to compute on elements of `type`: float64 for float64, and otherwise float32.
inline ElementType real_type(ElementType type) { return type == float64 ? float64 : float32; }
/// Converts a tensor of integers to floats: to float64 for integers of 32 bits or more, which float32 would
/// round, and otherwise to float32. A tensor of floats is returned unchanged.
Tensor as_floats(const Tensor& x);

inline Expr abs(const Expr& x) { return expr::apply(Op::abs, {x}); }
inline Expr exp(const Expr& x) { return expr::apply(Op::exp, {x}); }
inline Expr log(const Expr& x) { return expr::apply(Op::log, {x}); }
inline Expr expm1(const Expr& x) { return expr::apply(Op::expm1, {x}); }
inline Expr log1p(const Expr& x) { return expr::apply(Op::log1p, {x}); }
inline Expr sqrt(const Expr& x) { return expr::apply(Op::sqrt, {x}); }
inline Expr tanh(const Expr& x) { return expr::apply(Op::tanh, {x}); }
inline Expr floor(const Expr& x) { return expr::apply(Op::floor, {x}); }
inline Expr round(const Expr& x) { return expr::apply(Op::round, {x}); }
inline Expr divide_exactly(const Expr& a, const Expr& b) { return expr::apply(Op::divide_exactly, {a, b}); }
inline Expr is_nan(const Expr& x) { return expr::apply(Op::is_nan, {x}); }
inline Expr pow(const Expr& base, const Expr& exponent) { return expr::apply(Op::power, {base, exponent}); }
inline Expr bit_and(const Expr& a, const Expr& b) { return expr::apply(Op::bit_and, {a, b}); }
inline Expr bit_xor(const Expr& a, const Expr& b) { return expr::apply(Op::bit_xor, {a, b}); }
inline Expr shift_left(const Expr& a, const Expr& b) { return expr::apply(Op::shift_left, {a, b}); }
inline Expr shift_right(const Expr& a, const Expr& b) { return expr::apply(Op::shift_right, {a, b}); }
inline Expr to_index(const Expr& x) { return expr::cast(expr::kIndex, x); }
/// Whether `x` is the element that a min or max reduction found, given the reduction's result `extreme`. A
/// NaN always counts as that element, since min and max propagate NaN.
inline Expr is_extreme(const Expr& x, const Expr& extreme) { return equal(x, extreme) || is_nan(x); }

}  // namespace pumice::onnx::ops
