#include "codegen/matrix_product.hpp"

#include <algorithm>
#include <bit>

#include "codegen/loops.hpp"
#include "codegen/tiled.hpp"
#include "codegen/tiles.hpp"
#include "passes/view.hpp"

namespace pumice::codegen {
namespace {

using passes::Kernel;

/// One factor as a batch of matrices.
struct Factor {
  Expr element;
  ir::Indices own_axes;
  bool lies_along_depth = true;
  /// The factor in the order in which the template reads it, and padded with zeros along the depth.
  std::optional<Tensor> packed;
  /// Integers beyond the depth may then be anything, which lets whole words be loaded.
  bool meets_only_zeros_in_padding = false;
};

/// Where an element of a right fragment belongs. Its column in the fragment is `quad + 8 * is_far`.
struct Spot {
  Expr quad;
  Expr is_far;
  Expr depth;
};

/// The depths are dealt out as `left_fragment` does.
Spot spot_of_half(const Expr& depth_fragment, const Expr& lane, const Expr& place) {
  const Expr vector = ((depth_fragment / 2) * 4) + (lane % 4);
  return {lane / 4, place / 4, (vector * 8) + ((depth_fragment % 2) * 4) + (place % 4)};
}

/// As `right_fragment` takes them.
Spot spot_of_byte(const Expr& depth_fragment, const Expr& lane, const Expr& place) {
  return {lane % 8, (lane / 8) % 2, (depth_fragment * 32) + ((lane / 16) * 16) + place};
}

class ProductWriter {
 public:
  ProductWriter(const Kernel& kernel, passes::ProductAxes axes, const passes::StorageMap& storage,
                const Target& target)
      : kernel_(kernel),
        axes_(std::move(axes)),
        storage_(storage),
        target_(target),
        form_(multiplies_bytes(kernel)
                  ? form_for_bytes(target, is_weight(kernel.factors.value().right, axes_.columns))
                  : form_for(target, kernel.multiplies_halves, suits_quads())),
        left_(left_factor(kernel.factors.value().left)),
        right_(right_factor(kernel.factors.value().right)) {}

  [[nodiscard]] std::vector<Variant> variants() const {
    // Fragments stream a weight as fast as memory allows, but unpacking codes needs all the cores.
    if (axes_.rows.empty() && (form_.kind != Form::Kind::quads || !right_.packed))
      return generate_loops(as_matrix_by_vector(), storage_, target_);
    const auto cost = [&](const ProductSize& size, const Tile& tile) {
      return estimated_cycles(size, form_, tile, target_);
    };
    Target beside_prologue = target_;
    beside_prologue.shared_bytes -= prologue_bytes(kernel_, storage_, target_);
    return tiled_variants({size(), legal_tiles(form_, beside_prologue), cost}, target_,
                          [&](const Tile& tile) { return write(tile); });
  }

 private:
  [[nodiscard]] ProductSize size() const {
    return {Counter(axes_.batch).elements(), Counter(axes_.rows).elements(),
            Counter(axes_.columns).elements(), depth_counter(1).elements()};
  }

  /// For one row. It reads a weight as the tiles would have it, so programs for any count of rows share it.
  [[nodiscard]] Kernel as_matrix_by_vector() const {
    Kernel kernel = kernel_;
    if (right_.lies_along_depth) kernel.vector_axis = kernel.inner.back();
    if (!right_.packed) return kernel;
    ir::Indices at{Counter(axes_.batch).position(), Counter(axes_.columns).position(),
                   depth_counter(1).position()};
    if (!right_.lies_along_depth) std::swap(at[1], at[2]);
    kernel.stages.front().body = left_.element * expr::cast(left_.element.type(), (*right_.packed)(at));
    return kernel;
  }

  [[nodiscard]] bool suits_quads() const {
    const auto& [left, right] = kernel_.factors.value();
    return (is_weight(right, axes_.columns) || repays_packing_in_each_run(right)) &&
           (is_worth_packing(left, axes_.rows) || is_read_along_depth(left, axes_.rows));
  }

  /// That costs a dispatch and a copy, which many rows must share.
  [[nodiscard]] bool repays_packing_in_each_run(const Expr& right) const {
    const std::vector<Expr> loads = expr::loads_in(right);
    if (loads.size() != 1 || Tensor::read_by(loads.front()).is_constant()) return false;
    const auto example = [](const ir::Indices& axes) { return example_value(Counter(axes).elements()); };
    const int64_t rows = example(axes_.rows);
    const int64_t elements = example(axes_.batch) * example(axes_.columns) * example(kernel_.inner);
    return rows >= 2048 && std::min(example(axes_.columns), example(kernel_.inner)) >= 256 &&
           rows * elements >= int64_t{1} << 31 &&
           elements <= example_value(Tensor::read_by(loads.front()).size());
  }

  [[nodiscard]] bool is_weight(const Expr& element, const ir::Indices& own_axes) const {
    const std::vector<Expr> loads = expr::loads_in(element);
    const Expr count =
        Counter(axes_.batch).elements() * Counter(own_axes).elements() * Counter(kernel_.inner).elements();
    return !loads.empty() && count.as_int() && !element.uses_symbols() &&
           std::ranges::all_of(
               loads, [](const Expr& load) { return Tensor::read_by(load).as<ir::Constant>() != nullptr; });
  }

  /// Packing would widen a quantised weight.
  [[nodiscard]] bool is_worth_packing(const Expr& element, const ir::Indices& own_axes) const {
    return is_weight(element, own_axes) &&
           std::ranges::none_of(expr::loads_in(element), passes::holds_codes, &Tensor::read_by);
  }

  [[nodiscard]] bool is_read_along_depth(const Expr& element, const ir::Indices& own_axes) const {
    return own_axes.empty() || storage_.reads_along(element, kernel_.inner.back()) ||
           !storage_.reads_along(element, own_axes.back());
  }

  /// The last axis of the depth is padded so that vectors do not straddle it; a short one, such as an
  /// image's three colours, only so far that a vector holds it a whole number of times.
  [[nodiscard]] Counter depth_counter(int lanes) const {
    const auto longest =
        static_cast<uint64_t>(std::min<int64_t>(kernel_.inner.back()[0].bounds().high, form_.vector));
    return Counter(kernel_.inner, lanes, static_cast<int64_t>(std::bit_ceil(longest)));
  }

  /// The element at one lane of a vector, which lies along the depth or along the factor's own axes.
  [[nodiscard]] Expr element_at(const Factor& factor, const ir::Indices& at, int lanes, int lane) const {
    const bool along_depth = factor.lies_along_depth;
    Point point;
    Counter(axes_.batch).place(at[0], 0, point);
    Counter(factor.own_axes, along_depth ? 1 : lanes).place(at[1], along_depth ? 0 : lane, point);
    const Expr is_valid = depth_counter(along_depth ? lanes : 1).place(at[2], along_depth ? lane : 0, point);
    const Expr element = at_point(std::move(point))(factor.element);
    return factor.meets_only_zeros_in_padding ? element : expr::select(is_valid, element, 0);
  }

  [[nodiscard]] Factor left_factor(const Expr& element) const {
    Factor factor{.element = element, .own_axes = axes_.rows};
    if (is_worth_packing(element, axes_.rows)) {
      factor.packed = pack(factor);
    } else {
      factor.lies_along_depth = multiplies_bytes(kernel_) || is_read_along_depth(element, axes_.rows);
      factor.meets_only_zeros_in_padding = multiplies_bytes(kernel_);
    }
    return factor;
  }

  [[nodiscard]] Factor right_factor(const Expr& element) const {
    Factor factor{.element = element, .own_axes = axes_.columns};
    const bool packs = is_worth_packing(element, axes_.columns);
    const bool stays_quantised = !packs && is_weight(element, axes_.columns) && !multiplies_bytes(kernel_);
    if (form_.kind == Form::Kind::quads) {
      if (!stays_quantised) factor.packed = pack_as_fragments(factor);
    } else if (packs) {
      // Registers take a fragment without bank conflicts if it lies along the columns.
      factor.lies_along_depth = form_.factor_type() != ElementType::float32;
      factor.packed = pack(factor);
    } else {
      factor.lies_along_depth = multiplies_bytes(kernel_) || is_read_along_depth(element, axes_.columns);
    }
    return factor;
  }

  /// As [batch, own, depth] or [batch, depth, own].
  [[nodiscard]] Tensor pack(const Factor& factor) const {
    ir::Shape shape{size().batches, Counter(factor.own_axes).elements(), size().depth};
    if (!factor.lies_along_depth) std::swap(shape[1], shape[2]);
    shape[2] = expr::round_up(shape[2], form_.vector);
    // A weight that is stored as float16 gains nothing from a wider type.
    const bool is_half = kernel_.multiplies_halves || (factor.element.op() == expr::Op::load &&
                                                       factor.element.type() == ElementType::float16);
    return ir::map(shape, [&](ir::Indices at) {
      if (!factor.lies_along_depth) std::swap(at[1], at[2]);
      return expr::cast(is_half ? ElementType::float16 : form_.factor_type(), element_at(factor, at, 1, 0));
    });
  }

  /// One of the elements that a lane has of a fragment, for [batch, column fragment, depth fragment, lane].
  /// The columns are dealt out so that a member's sums make whole vectors of the result.
  [[nodiscard]] Expr fragment_element(const Factor& factor, const ir::Indices& at, const Expr& place) const {
    const int quads = store_lanes(kernel_, axes_, storage_) / 4;
    const auto [quad, is_far, depth] =
        multiplies_bytes(kernel_) ? spot_of_byte(at[2], at[3], place) : spot_of_half(at[2], at[3], place);
    const Expr vector = ((((at[1] / quads) * 4) + (quad / 2)) * quads) + (at[1] % quads);
    return element_at(factor, {at[0], (vector * 4) + (is_far * 2) + (quad % 2), depth}, 1, 0);
  }

  [[nodiscard]] Expr column_fragments() const {
    const int quads = store_lanes(kernel_, axes_, storage_) / 4;
    return expr::ceil_div(size().columns, 16 * quads) * quads;
  }

  /// The fragments in order. Each bit of an index that is dealt out has an axis, which spares the host
  /// divisions.
  [[nodiscard]] Tensor pack_as_fragments(const Factor& factor) const {
    const int quads = store_lanes(kernel_, axes_, storage_) / 4;
    const ir::Shape fragments{size().batches, column_fragments() / quads, quads,
                              expr::ceil_div(size().depth, form_.fragment.depth), 2};
    const ir::Shape within = multiplies_bytes(kernel_) ? ir::Shape{2, 2, 4, 2, 16} : ir::Shape{4, 2, 4, 2, 4};
    return ir::map(ir::joined({fragments, within}), [&](const ir::Indices& at) {
      const Expr position = ir::flatten({at.begin() + std::ssize(fragments), at.end()}, within);
      const ir::Indices fragment{at[0], (at[1] * quads) + at[2], (at[3] * 2) + at[4],
                                 position / form_.vector};
      return expr::cast(form_.factor_type(), fragment_element(factor, fragment, position % form_.vector));
    });
  }

  [[nodiscard]] Expr staged_element(const Factor& factor, ir::Indices at, int lane) const {
    if (!factor.packed) return element_at(factor, at, form_.vector, lane);
    if (!factor.lies_along_depth) std::swap(at[1], at[2]);
    at[2] = (at[2] * form_.vector) + lane;
    const size_t depth_axis = factor.lies_along_depth ? 2 : 1;
    return expr::select(expr::less(at[depth_axis], factor.packed->shape()[depth_axis]), (*factor.packed)(at),
                        0);
  }

  void add_load_hook(std::string_view name, const Factor& factor, const Expr& depth,
                     TiledShader& shader) const {
    const int own_lanes = factor.lies_along_depth ? 1 : form_.vector;
    const ir::Shape ranges{size().batches, Counter(factor.own_axes, own_lanes).vectors(),
                           depth * own_lanes / form_.vector};
    shader.add_load_hook(name, ranges, form_.vector, [&](const ir::Indices& at, int lane) {
      Point unused;
      return TiledShader::Loaded{staged_element(factor, at, lane),
                                 Counter(factor.own_axes, own_lanes).place(at[1], lane % own_lanes, unused)};
    });
  }

  /// Columns beyond the edge repeat the last fragment; their sums are never stored.
  void add_fragment_hook(const Tensor& packed, const Expr& depth, TiledShader& shader) const {
    const std::string columns = shader.interface().size(packed.shape()[1] * packed.shape()[2]);
    const std::string depths = shader.interface().size(packed.shape()[3] * 2);
    const std::string vector = shader.interface().read(packed, 4, "at");
    shader.add(text(
        R"(uvec4 load_right(int batch, int column_fragment, int depth_fragment, int lane) {{
  int at = ((batch * {0} + min(column_fragment, {0} - 1)) * {1} + depth_fragment) * 32 + lane;
  return {2}({3});
}}
)",
        columns, depths,
        depth == packed.shape()[3] * form_.fragment.depth
            ? ""
            : text("depth_fragment >= {} ? uvec4(0u) : ", depths),
        vector));
  }

  /// The same for a weight that stays as it is.
  void add_unpacking_hook(const Expr& depth, TiledShader& shader) const {
    const ir::Indices at = ir::axes_of({size().batches, column_fragments(), depth / 16, 32});
    std::vector<Expr> halves;
    halves.reserve(8);
    for (int half = 0; half < 8; ++half) halves.push_back(fragment_element(right_, at, half));
    Block block(shader.interface(),
                argument_names(at, {"batch", "column_fragment", "depth_fragment", "lane"}));
    block.statement(text("column_fragment = min(column_fragment, {});", column_fragments() - 1));
    block.statement(text("return {};", block.packed(ElementType::float16, halves)));
    shader.add(
        text("uvec4 load_right(int batch, int column_fragment, int depth_fragment, int lane) {{\n{}}}\n",
             block.code()));
  }

  [[nodiscard]] Shader write(const Tile& tile) const {
    const Extent3 tile_size = form_.size_of(tile);
    // A depth of 0 takes one step over zeros.
    const Expr steps = expr::max(expr::ceil_div(size().depth, tile_size.depth), 1);
    const Expr fetched_depth = steps * tile_size.depth;
    const bool is_in_quads = form_.kind == Form::Kind::quads;
    TiledShader source(kernel_, axes_, storage_, target_, form_, tile);
    if (is_in_quads) source.add(write_prologue(kernel_, source.interface(), form_.invocations(tile)));
    source.define("LEFT_ALONG_DEPTH", left_.lies_along_depth);
    source.define("RIGHT_ALONG_DEPTH", right_.lies_along_depth);
    source.define_size("STEPS", steps);
    add_load_hook("load_left", left_, fetched_depth, source);
    if (!is_in_quads) {
      add_load_hook("load_right", right_, fetched_depth, source);
    } else if (right_.packed) {
      add_fragment_hook(*right_.packed, fetched_depth, source);
    } else {
      add_unpacking_hook(fetched_depth, source);
    }
    Shader shader = source.finish(is_in_quads ? "product_in_quads" : "matrix_product", size().columns);
    shader.summary = {"product", size().all(),
                      text("in tiles of {}", std::array{tile_size.rows, tile_size.columns, tile_size.depth})};
    return shader;
  }

  const Kernel& kernel_;
  passes::ProductAxes axes_;
  const passes::StorageMap& storage_;
  const Target& target_;
  Form form_;
  Factor left_;
  Factor right_;
};

}  // namespace

std::vector<Variant> generate_matrix_product(const Kernel& kernel, const passes::ProductAxes& axes,
                                             const passes::StorageMap& storage, const Target& target) {
  return ProductWriter(kernel, axes, storage, target).variants();
}

}  // namespace pumice::codegen
