// Pooling over sliding windows, and over whole images.
#include "onnx/ops/rows.hpp"
#include "onnx/ops/window.hpp"

namespace pumice::onnx::ops {
namespace {

/// The input of a pooling node, together with the sliding window that the node's attributes describe.
class Pool {
 public:
  explicit Pool(NodeContext& node)
      : x_(node.input(0)),
        kernel_(kernel_of(node)),
        window_(Window::sliding(node, part(x_.shape(), 2), kernel_, Overhang::clipped)) {}

  [[nodiscard]] const Window& window() const { return window_; }

  /// Reduces over each window. `body` gets the indices of the output element, and those of the tap, which is
  /// the position within the window.
  [[nodiscard]] Tensor reduce(Reducer reducer,
                              const std::function<Expr(const Indices& at, const Indices& tap)>& body) const {
    return ir::reduce(reducer, joined({part(x_.shape(), 0, 2), window_.output()}), kernel_, body);
  }

  [[nodiscard]] Expr load(const Indices& at, const Indices& tap, const Expr& padding) const {
    return window_.load(x_, part(at, 0, 2), part(at, 2), tap, padding);
  }

 private:
  static Shape kernel_of(const NodeContext& node) {
    require_rank(node.input(0), 3);
    const size_t rank = node.input(0).rank() - 2;
    require_count(node.integers("kernel_shape").size(), rank, "kernel_shape");
    const std::vector<int64_t> sizes = sizes_attribute(node, "kernel_shape", rank, 1);
    return {sizes.begin(), sizes.end()};
  }

  Tensor x_;
  Shape kernel_;
  Window window_;
};

/// MaxPool's output Indices: for each window, the position of its first maximum in the flattened input.
Tensor positions_of_maxima(const NodeContext& node, const Pool& pool, const Tensor& maxima) {
  const Tensor& x = node.input(0);
  const Shape image = part(x.shape(), 2);
  const Tensor first = pool.reduce(Reducer::min, [&](const Indices& at, const Indices& tap) {
    const Indices source = pool.window().source(part(at, 2), tap);
    const Expr is_maximum = pool.window().contains(source) && is_extreme(pool.load(at, tap, 0), maxima(at));
    return select(is_maximum, cast(int32, ir::flatten(source, image)), INT32_MAX);
  });
  return ir::map(first.shape(), [&](const Indices& at) {
    Expr within_image = to_index(first(at));
    if (node.flag("storage_order")) {
      const Indices source = ir::unflatten(within_image, image);
      within_image = ir::flatten({source.rbegin(), source.rend()}, {image.rbegin(), image.rend()});
    }
    return (((at[0] * x.shape()[1]) + at[1]) * expr::product(image)) + within_image;
  });
}

void lower_max_pool(NodeContext& node) {
  const Pool pool(node);
  const Expr padding = expr::lowest(node.input(0).type());
  const Tensor maxima = pool.reduce(
      Reducer::max, [&](const Indices& at, const Indices& tap) { return pool.load(at, tap, padding); });
  node.set_output(maxima);
  if (node.output_count() > 1) node.set_output(positions_of_maxima(node, pool, maxima), 1);
}

/// The number of window positions along one axis that count toward the divisor of an average. Padding counts
/// only if `counts_padding`. With ceil_mode a window may reach beyond the padding, and those positions never
/// count.
Expr counted_taps(const WindowAxis& axis, const Expr& position, bool counts_padding) {
  const Expr start = axis.source(position, 0);
  const Expr low = counts_padding ? -axis.pad_before : 0;
  const Expr high = counts_padding ? axis.input + axis.pad_after : axis.input;
  return min(ceil_div(high - start, axis.dilation), axis.kernel) -
         max(ceil_div(low - start, axis.dilation), 0);
}

void lower_average_pool(NodeContext& node) {
  const Pool pool(node);
  const Tensor sums = pool.reduce(
      Reducer::sum, [&](const Indices& at, const Indices& tap) { return widened(pool.load(at, tap, 0)); });
  node.set_output(ir::map(sums.shape(), [&](const Indices& at) {
    Expr count = 1;
    for (size_t axis = 2; axis < at.size(); ++axis) {
      count = count *
              max(counted_taps(pool.window().axes()[axis - 2], at[axis], node.flag("count_include_pad")), 1);
    }
    return cast(node.input(0).type(), sums(at) / cast(sums.type(), count));
  }));
}

Expr lp_term(const NodeContext& node, const Expr& element) {
  return pow(abs(widened(element)), node.integer("p", 2));
}

Tensor lp_root(const NodeContext& node, const Tensor& sums) {
  const int64_t order = node.count("p", 2);
  return map_elements(sums, [&](const Expr& sum) {
    return cast(node.input(0).type(), pow(sum, 1 / static_cast<double>(order)));
  });
}

void lower_lp_pool(NodeContext& node) {
  const Pool pool(node);
  node.set_output(lp_root(node, pool.reduce(Reducer::sum, [&](const Indices& at, const Indices& tap) {
    return lp_term(node, pool.load(at, tap, 0));
  })));
}

Rows images_of(const Tensor& x) {
  require_rank(x, 2);
  return {x.shape(), axis_range(2, x.rank())};
}

void lower_global_average_pool(NodeContext& node) {
  const Tensor& x = node.input(0);
  node.set_output(converted(images_of(x).mean([&](const Indices& at) { return widened(x(at)); }), x.type()));
}

void lower_global_max_pool(NodeContext& node) {
  node.set_output(images_of(node.input(0)).reduce(Reducer::max, node.input(0)));
}

void lower_global_lp_pool(NodeContext& node) {
  const Tensor& x = node.input(0);
  node.set_output(lp_root(
      node, images_of(x).reduce(Reducer::sum, [&](const Indices& at) { return lp_term(node, x(at)); })));
}

std::vector<AttributeRule> pool_attributes(const AttributeRule& own) {
  return window_attributes(
      {{"ceil_mode", Kind::integer}, {"kernel_shape", Kind::integers, "", required}, own});
}

}  // namespace

void add_pooling(Registry& registry) {
  constexpr Types kPooled = (kFloats | Types{int8, uint8}).as('T');
  constexpr AttributeRule kOrder{"p", Kind::integer};
  registry.add({"MaxPool",
                1,
                {{{"X", kPooled}},
                 {{"Y", kPooled}, {"Indices", kInt64, optional}},
                 pool_attributes({"storage_order", Kind::integer, "0|1"})},
                lower_max_pool});
  registry.add({"AveragePool", 1,
                unary_signature(kFloats, pool_attributes({"count_include_pad", Kind::integer})),
                lower_average_pool});
  registry.add({"LpPool", 2, unary_signature(kFloats, pool_attributes(kOrder)), lower_lp_pool});
  registry.add({"GlobalAveragePool", 1, unary_signature(kFloats), lower_global_average_pool});
  registry.add({"GlobalMaxPool", 1, unary_signature(kFloats), lower_global_max_pool});
  registry.add({"GlobalLpPool", 2, unary_signature(kFloats, {kOrder}), lower_global_lp_pool});
}

}  // namespace pumice::onnx::ops
