// Small tensor operators of the domain com.microsoft. Most are older forms of operators that ONNX now has.
#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {
namespace {

/// Lowers CDist by summing squared differences directly. The usual expansion into a matmul, |a|^2 + |b|^2 -
/// 2ab, would lose the precision of a small distance to cancellation.
void lower_distances(NodeContext& node) {
  const Tensor& a = node.input(0);
  const Tensor& b = node.input(1);
  require_rank(a, 2, 2);
  require_rank(b, 2, 2);
  require_shape(node, b, {b.shape()[0], a.shape()[1]}, "the input B");
  const Tensor squares = ir::reduce(Reducer::sum, {a.shape()[0], b.shape()[0]}, {a.shape()[1]},
                                    [&](const Indices& at, const Indices& over) {
                                      return pow(a({at[0], over[0]}) - b({at[1], over[0]}), 2);
                                    });
  node.set_output(node.string("metric", "") == "euclidean" ? map_elements(squares, sqrt) : squares);
}

void lower_contrib_range(NodeContext& node) {
  const Tensor one = scalar_tensor(expr::literal(node.input(0).type(), 1));
  node.set_output(node.apply("Range", {node.input(0), node.input(1), optional_input(node, 2).value_or(one)}));
}

void lower_contrib_pad(NodeContext& node) {
  node.set_output(node.apply("Pad", {node.input(0), flattened(node.input(1)), optional_input(node, 2)},
                             node.node().attributes));
}

void lower_unfold(NodeContext& node) {
  const Tensor& x = node.input(0);
  const size_t axis = resolve_axis(node.integer("dim", -1), x.rank());
  const int64_t size = node.count("size");
  const int64_t step = node.count("step");
  node.require(less_equal(size, x.shape()[axis]), "axis {} is shorter than its size of {}", axis, size);
  const Shape windows = replaced(x.shape(), axis, (max(x.shape()[axis] - size, 0) / step) + 1);
  node.set_output(ir::map(joined({windows, {size}}), [&](const Indices& at) {
    return x(replaced(part(at, 0, x.rank()), axis, (at[axis] * step) + at.back()));
  }));
}

}  // namespace

void add_contrib_tensors(Registry& registry) {
  const std::vector<Parameter> result{{"Y", kAnyT}};
  add_contrib(registry, "GridSample",
              {{{"X", kFloatT}, {"Grid", kFloats}},
               {{"Y", kFloatT}},
               {{"align_corners", Kind::integer},
                {"mode", Kind::string, "bilinear|nearest|bicubic"},
                {"padding_mode", Kind::string, "zeros|border|reflection"}}},
              lower_as("GridSample"));
  add_contrib(registry, "Trilu",
              {{{"X", kAnyT}, {"k", kInt64, optional}}, result, {{"upper", Kind::integer}}},
              lower_as("Trilu"));
  add_contrib(registry, "GatherND", {{{"data", kAnyT}, {"indices", kIndexTypes}}, result},
              lower_as("GatherND"));
  add_contrib(registry, "ExpandDims", {{{"X", kAnyT}, {"axis", {int32}}}, result}, [](NodeContext& node) {
    node.set_output(node.apply("Unsqueeze", {node.input(0), flattened(node.input(1))}));
  });
  add_contrib(registry, "Pad",
              {{{"data", kAnyT}, {"pads", kInt64}, {"value", kAnyT, optional}},
               result,
               {{"mode", Kind::string, "constant|reflect|edge"}}},
              lower_contrib_pad);
  constexpr Types kStep = Types{float32, float64, int16, int32, int64}.as('T');
  add_contrib(registry, "Range",
              {{{"start", kStep}, {"limit", kStep}, {"delta", kStep, optional}}, {{"Y", kStep}}},
              lower_contrib_range);
  add_contrib(registry, "UnfoldTensor",
              unary_signature(
                  kAllTypes,
                  {{"dim", Kind::integer}, {"size", Kind::integer, "", required}, {"step", Kind::integer}}),
              lower_unfold);
  constexpr Types kPoint = Types{float32, float64}.as('T');
  add_contrib(
      registry, "CDist",
      {{{"A", kPoint}, {"B", kPoint}}, {{"C", kPoint}}, {{"metric", Kind::string, "sqeuclidean|euclidean"}}},
      lower_distances);
}

}  // namespace pumice::onnx::ops
