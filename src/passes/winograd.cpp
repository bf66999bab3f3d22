#include "passes/winograd.hpp"

#include <algorithm>

#include "passes/view.hpp"

// In one dimension, two outputs follow from four inputs d and three weights g with four multiplies:
//
//   m0 = (d0 - d2) * g0                    m2 = (d1 - d2) * (g1 - g0 - g2) / 2      y0 = m0 + m1 + m2
//   m1 = (d1 + d2) * (g0 + g1 + g2) / 2    m3 = (d1 - d3) * g2                      y1 = m1 - m2 - m3
//
// The 2-D form applies this along the rows and along the columns. No term is multiplied by zero, so a NaN in
// the image reaches only the outputs whose window covers it.

namespace pumice::passes {
namespace {

using enum ElementType;
using ir::Indices;

/// Gives a row of values by position.
using Row = std::function<Expr(const Expr& position)>;

Expr sign(const Expr& is_positive) {
  return select(is_positive, expr::literal(float32, 1), expr::literal(float32, -1));
}

/// The first factor of m_i.
Expr transformed_input(const Expr& i, const Row& d) {
  return d(min(i, 1)) + (sign(equal(i, 1)) * d(max(i, 2)));
}

/// The second factor of m_i.
Expr transformed_weight(const Expr& i, const Row& g) {
  const Expr middle = (g(1) + (sign(equal(i, 1)) * (g(0) + g(2)))) * 0.5;
  return select(equal(i, 0), g(0), select(equal(i, 3), g(2), middle));
}

/// Applies a 1-D transform along both axes of a patch, and returns that one of the 16 results.
Expr along_both_axes(Expr (*transform)(const Expr&, const Row&), const Expr& element,
                     const std::function<Expr(const Expr& row, const Expr& column)>& patch) {
  return transform(element % 4, [&](const Expr& column) {
    return transform(element / 4, [&](const Expr& row) { return patch(row, column); });
  });
}

/// y[n, o, h, w] = the sum of image[n, c, h + r, w + s] * weight[o, c, r, s], for r and s below 3.
struct Convolution {
  Expr batch;
  Expr inputs;
  Expr outputs;
  Expr height;
  Expr width;
  /// With its padding. Axes 0 to 3 are n, c, and the row and the column.
  Expr image;
  /// Axes 0 to 3 are o, c, r and s.
  Expr weight;

  /// The shape of `v` or `m`. The 16 elements come inside the rows of tiles, so that a transform uses all of
  /// a row's pixels while they are in the cache. They come outside the columns, so that the rows of each
  /// matmul are mostly contiguous.
  [[nodiscard]] ir::Shape transformed_shape(const Expr& channels) const {
    return {batch, ceil_div(height, 2), 16, ceil_div(width, 2), channels};
  }
};

/// Guesses the image and the weight from the operands, and accepts the guess only if it gives those operands
/// back. So this cannot mistake another contraction for a convolution, whichever operator made it.
std::optional<Convolution> as_convolution(const Tensor& tensor) {
  const auto* contract = tensor.as<ir::Contract>();
  if (contract == nullptr || tensor.type() != float32 || tensor.rank() != 4) return std::nullopt;
  const ir::Shape& shape = tensor.shape();
  const ir::Shape& extents = contract->extents;
  if (extents.size() != 3 || extents[0].as_int() != 3 || extents[1].as_int() != 3) return std::nullopt;

  const Indices pixel = ir::axes_of({shape[0], extents[2], shape[2] + 2, shape[3] + 2});
  const Indices tap = ir::axes_of({shape[1], extents[2], 3, 3});
  const Expr image = expr::substitute_axes(contract->left, {pixel[0], 0, pixel[2], pixel[3], 0, 0, pixel[1]});
  const Expr weight = expr::substitute_axes(contract->right, {0, tap[0], 0, 0, tap[2], tap[3], tap[1]});
  const Indices at = ir::axes_of(shape);
  const Indices over = ir::axes_of(extents, shape.size());
  if (expr::substitute_axes(image, {at[0], over[2], at[2] + over[0], at[3] + over[1]}) != contract->left ||
      expr::substitute_axes(weight, {at[1], over[2], over[0], over[1]}) != contract->right)
    return std::nullopt;
  return Convolution{shape[0], extents[2], shape[1], shape[2], shape[3], image, weight};
}

bool is_worth_rewriting(const Convolution& conv, const WinogradLimits& limits) {
  const std::vector<Expr> weights = expr::loads_in(conv.weight);
  if (weights.size() != 1 || !is_float_weight(Tensor::read_by(weights.front())) ||
      conv.weight.uses_symbols() || expr::loads_in(conv.image).size() != 1 ||
      min(conv.inputs, conv.outputs).as_int() < limits.fewest_channels)
    return false;
  const int64_t tiles = example_value(conv.batch * ceil_div(conv.height, 2) * ceil_div(conv.width, 2));
  // Much of each tile lies outside a tiny or thin image. At least a third of the multiplies must be saved.
  const bool saves_enough = 16 * tiles * 3 <= 9 * example_value(conv.batch * conv.height * conv.width) * 2;
  // In memory, the channels are padded to whole vectors.
  const int64_t channels = example_value(round_up(max(conv.inputs, conv.outputs), 8));
  return saves_enough && tiles >= limits.fewest_tiles && tiles <= limits.most_elements / (16 * channels);
}

Tensor input_transform(const Convolution& conv) {
  return ir::map(conv.transformed_shape(conv.inputs), [&](const Indices& at) {
    return along_both_axes(transformed_input, at[2], [&](const Expr& row, const Expr& column) {
      const Expr h = (at[1] * 2) + row;
      const Expr w = (at[3] * 2) + column;
      // With an odd size, the last tile reaches beyond the padding. No output depends on what it reads there,
      // but an arbitrary value could raise a false overflow.
      return select(less(h, conv.height + 2) && less(w, conv.width + 2),
                    expr::substitute_axes(conv.image, {at[0], at[4], h, w}), 0);
    });
  });
}

Tensor products_of(const Convolution& conv, const Tensor& transformed) {
  return ir::contract(
      conv.transformed_shape(conv.outputs), {conv.inputs}, [&](const Indices& at, const Indices& over) {
        const Expr weight =
            along_both_axes(transformed_weight, at[2], [&](const Expr& row, const Expr& column) {
              return expr::substitute_axes(conv.weight, {at[4], over[0], row, column});
            });
        return ir::Factors{transformed({at[0], at[1], at[2], at[3], over[0]}), weight};
      });
}

/// As a reduction, this becomes the body of a kernel and takes the convolution's epilogue. A map of nine
/// loads could end up in the epilogue of another matmul, which has no registers to spare.
Tensor output_transform(const Convolution& conv, const Tensor& products) {
  const ir::Shape shape{conv.batch, conv.outputs, conv.height, conv.width};
  return ir::reduce(ir::Reducer::sum, shape, {3, 3}, [&](const Indices& at, const Indices& over) {
    const Expr row = at[2] % 2;
    const Expr column = at[3] % 2;
    const Expr element = ((row + over[0]) * 4) + column + over[1];
    return products({at[0], at[2] / 2, element, at[3] / 2, at[1]}) * sign(equal(row * over[0], 0)) *
           sign(equal(column * over[1], 0));
  });
}

/// The tensors that are kept in float32, and those that may be computed in one kernel with them. A direct
/// convolution does not round such an image, whereas the input transform would.
std::unordered_set<Tensor> wide_tensors(const ir::Graph& graph, const std::vector<Tensor>& order) {
  std::unordered_set<Tensor> wide(graph.kept_float32.begin(), graph.kept_float32.end());
  const auto is_wide = [&](const Tensor& tensor) { return wide.contains(tensor); };
  for (const Tensor& tensor : order) {
    if (is_computed_by_element(tensor) && std::ranges::any_of(tensor.operands(), is_wide))
      wide.insert(tensor);
  }
  return wide;
}

/// Only a node's output carries its name, so the sums of a convolution with a bias take that of their reader.
/// The recovery from an overflow needs the name, to keep that node in float32.
std::string origin_of(const Tensor& sums, const std::vector<Tensor>& order) {
  if (!sums.origin().empty()) return sums.origin();
  const auto reader = std::ranges::find_if(
      order, [&](const Tensor& tensor) { return std::ranges::count(tensor.operands(), sums) > 0; });
  return reader == order.end() ? "" : reader->origin();
}

std::unordered_set<Tensor> transformed_inputs_of(const std::unordered_set<Tensor>& products) {
  std::unordered_set<Tensor> inputs;
  for (const Tensor& product : products) inputs.insert(Tensor::read_by(product.as<ir::Contract>()->left));
  return inputs;
}

}  // namespace

std::unordered_set<Tensor> use_winograd(ir::Graph& graph, const WinogradLimits& limits,
                                        const target::PrecisionPolicy& precision) {
  std::unordered_set<Tensor> all_products;
  if (limits.fewest_channels == 0 || !precision.may_use_winograd()) return all_products;
  const std::vector<Tensor> order = ir::topological_order(ir::results_of(graph));
  const std::unordered_set<Tensor> wide = wide_tensors(graph, order);
  const auto is_wide = [&](const Tensor& tensor) { return wide.contains(tensor); };
  graph = ir::rebuild(graph, [&](const Tensor& original, const ir::Replacements& so_far) {
    Tensor direct = ir::rebuilt(original, so_far);
    const std::optional<Convolution> conv = as_convolution(direct);
    if (!conv || !is_worth_rewriting(*conv, limits) || is_wide(original) ||
        std::ranges::any_of(original.operands(), is_wide))
      return direct;
    const std::string origin = origin_of(original, order);
    const Tensor products =
        products_of(*conv, input_transform(*conv).with_origin(origin)).with_origin(origin);
    all_products.insert(products);
    return output_transform(*conv, products).with_origin(origin);
  });
  return all_products;
}

std::unordered_set<Tensor> tensors_around_winograd(const std::vector<Kernel>& kernels,
                                                   const std::unordered_set<Tensor>& products) {
  const std::unordered_set<Tensor> inputs = transformed_inputs_of(products);
  std::unordered_set<Tensor> around = inputs;
  for (const Kernel& kernel : kernels) {
    for (const Tensor& read : tensors_in(loads_of(kernel))) {
      if (inputs.contains(kernel.output)) around.insert(read);
      if (products.contains(read)) around.insert(kernel.output);
    }
  }
  return around;
}

std::unordered_map<Tensor, size_t> channels_of_winograd_inputs(const std::vector<Kernel>& kernels,
                                                               const std::unordered_set<Tensor>& products) {
  const std::unordered_set<Tensor> inputs = transformed_inputs_of(products);
  std::unordered_map<Tensor, size_t> channels;
  for (const Kernel& kernel : kernels) {
    if (!inputs.contains(kernel.output)) continue;
    channels.emplace(kernel.output, kernel.output.rank() - 1);
    for (const Expr& load : loads_of(kernel)) {
      const auto found = std::ranges::find(load.operands(), kernel.output_index.back());
      if (found != load.operands().end())
        channels.emplace(Tensor::read_by(load), found - load.operands().begin());
    }
  }
  return channels;
}

}  // namespace pumice::passes
