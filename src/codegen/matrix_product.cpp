#include "codegen/matrix_product.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "codegen/lanes.hpp"
#include "codegen/templates.hpp"
#include "codegen/tiles.hpp"
#include "support/format.hpp"

namespace pumice::codegen {
namespace {

using passes::Kernel;
using Point = std::unordered_map<Expr, Expr>;

constexpr std::string_view kCooperativeDirectives = R"(#pragma use_vulkan_memory_model
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
)";

/// One factor as a batch of matrices.
struct Factor {
  Expr element;
  ir::Indices own_axes;
  bool lies_along_depth = true;
  /// A constant factor, as [batch, own, depth] or [batch, depth, own], padded with zeros to whole vectors.
  std::optional<Tensor> packed;
};

/// Names for those of a hook's arguments that are not the literal 0.
std::unordered_map<Expr, std::string> argument_names(
    std::initializer_list<std::pair<Expr, const char*>> arguments) {
  std::unordered_map<Expr, std::string> names;
  for (const auto& [axis, name] : arguments) {
    if (axis.op() == expr::Op::axis) names.emplace(axis, name);
  }
  return names;
}

class ProductWriter {
 public:
  ProductWriter(const Kernel& kernel, passes::ProductAxes axes, const passes::StorageMap& storage,
                const Target& target)
      : kernel_(kernel),
        axes_(std::move(axes)),
        storage_(storage),
        target_(target),
        form_(form_for(target, kernel.multiplies_halves)),
        weight_type_(kernel.multiplies_halves ? ElementType::float16 : ElementType::float32),
        left_(factor_of(kernel.factors.value().left, axes_.rows)),
        right_(factor_of(kernel.factors.value().right, axes_.columns)) {}

  [[nodiscard]] std::vector<Variant> variants() const {
    std::vector<Variant> variants;
    for (const auto& [is_best, tile] : choose_tiles(size(), form_, target_))
      variants.push_back({is_best, write(tile)});
    return variants;
  }

 private:
  [[nodiscard]] ProductSize size() const {
    return {Counter(axes_.batch).elements(), Counter(axes_.rows).elements(),
            Counter(axes_.columns).elements(), depth_counter(1).elements()};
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
    return expr::select(is_valid, at_point(std::move(point))(factor.element), 0);
  }

  [[nodiscard]] Factor factor_of(const Expr& element, const ir::Indices& own_axes) const {
    Factor factor{.element = element, .own_axes = own_axes};
    const std::vector<Expr> loads = expr::loads_in(element);
    const auto reads_along = [&](const Expr& axis) {
      return std::ranges::any_of(loads, [&](const Expr& load) { return storage_.is_contiguous(load, axis); });
    };
    if (is_weight(factor, loads)) {
      // Registers take a fragment without bank conflicts if it lies along the columns.
      factor.lies_along_depth = form_.is_cooperative || own_axes != axes_.columns;
      factor.packed = pack(factor);
    } else {
      factor.lies_along_depth =
          own_axes.empty() || reads_along(kernel_.inner.back()) || !reads_along(own_axes.back());
    }
    return factor;
  }

  [[nodiscard]] bool is_weight(const Factor& factor, const std::vector<Expr>& loads) const {
    const Expr count = size().batches * Counter(factor.own_axes).elements() * size().depth;
    return !loads.empty() && count.as_int() && !factor.element.uses_symbols() &&
           std::ranges::all_of(
               loads, [](const Expr& load) { return Tensor::read_by(load).as<ir::Constant>() != nullptr; });
  }

  [[nodiscard]] Tensor pack(const Factor& factor) const {
    ir::Shape shape{size().batches, Counter(factor.own_axes).elements(), size().depth};
    if (!factor.lies_along_depth) std::swap(shape[1], shape[2]);
    shape[2] = expr::round_up(shape[2], form_.vector);
    return ir::map(shape, [&](ir::Indices at) {
      if (!factor.lies_along_depth) std::swap(at[1], at[2]);
      return expr::cast(weight_type_, element_at(factor, at, 1, 0));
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

  std::string load_hook(std::string_view name, const Factor& factor, int tile_depth,
                        Interface& interface) const {
    const int own_lanes = factor.lies_along_depth ? 1 : form_.vector;
    // The first tile is fetched even if the depth is 0.
    const Expr depth =
        expr::max(expr::ceil_div(size().depth, tile_depth), 1) * (tile_depth * own_lanes / form_.vector);
    const ir::Indices at =
        ir::axes_of({size().batches, Counter(factor.own_axes, own_lanes).vectors(), depth});
    std::vector<Expr> lanes;
    lanes.reserve(form_.vector);
    for (int lane = 0; lane < form_.vector; ++lane) lanes.push_back(staged_element(factor, at, lane));
    Block block(interface, argument_names({{at[0], "batch"}, {at[1], "own"}, {at[2], "depth"}}));
    block.statement(text("return {};", block.packed(lanes)));
    return text("uvec4 {}(int batch, int own, int depth) {{\n{}}}\n", name, block.code());
  }

  /// So many that one store writes 16 bytes.
  [[nodiscard]] int store_lanes() const {
    const bool fills_eight = axes_.columns.back()[0].bounds().high > 4;
    return fills_eight && storage_.of(kernel_.output).type == ElementType::float16 ? 8 : 4;
  }

  std::string store_hook(Interface& interface) const {
    const Counter columns(axes_.columns, store_lanes());
    const ir::Indices at = ir::axes_of({size().batches, size().rows, columns.vectors()});
    auto names = argument_names({{at[0], "batch"}, {at[1], "row"}, {at[2], "column_vector"}});
    const Expr& result = kernel_.stages.front().result;
    std::vector<Lane> lanes;
    for (int lane = 0; lane < columns.lanes(); ++lane) {
      Point point{{result, expr::variable(lane, result.type())}};
      names.emplace(point.at(result), text("sums[{}][{}]", lane / 4, lane % 4));
      Counter(axes_.batch).place(at[0], 0, point);
      Counter(axes_.rows).place(at[1], 0, point);
      const Expr is_valid = columns.place(at[2], lane, point);
      expr::Rewriter rewrite = at_point(std::move(point));
      lanes.push_back({rewrite(kernel_.output_index), rewrite(kernel_.value), is_valid});
    }
    Block block(interface, std::move(names));
    block.store(kernel_.output, lanes,
                axes_.columns.size() == 1 && spare_lanes_are_padding(kernel_, storage_, columns.lanes()));
    return text("void store(int batch, int row, int column_vector, vec4 sums[STORE_QUADS]) {{\n{}}}\n",
                block.code());
  }

  [[nodiscard]] std::string constants(const Tile& tile) const {
    std::string lines;
    const auto define = [&](std::string_view name, auto value) {
      lines += text("#define {} {}\n", name, value);
    };
    const auto define_each = [&](const std::array<const char*, 3>& names, const Extent3& extent) {
      define(names[0], extent.rows);
      define(names[1], extent.columns);
      define(names[2], extent.depth);
    };
    define("COOPERATIVE", static_cast<int>(form_.is_cooperative));
    define("VECTOR", form_.vector);
    define("INVOCATIONS", form_.invocations(tile));
    define("STAGES", tile.stages);
    define("STORE_QUADS", store_lanes() / 4);
    define("LEFT_ALONG_DEPTH", left_.lies_along_depth);
    define("RIGHT_ALONG_DEPTH", right_.lies_along_depth);
    define_each({"FRAGMENT_ROWS", "FRAGMENT_COLUMNS", "FRAGMENT_DEPTH"}, form_.fragment);
    define_each({"WORKER_ROWS", "WORKER_COLUMNS", "WORKER_DEPTH"}, tile.workers);
    define_each({"ROW_FRAGMENTS", "COLUMN_FRAGMENTS", "DEPTH_FRAGMENTS"}, tile.fragments);
    return lines;
  }

  /// A size as a macro, which is a literal unless the size is dynamic.
  static std::string size_macro(std::string_view name, const Expr& size, Interface& interface) {
    return text("#define {} {}\n", name, size.as_int() ? to_string(size) : interface.parameter(size));
  }

  [[nodiscard]] Shader write(const Tile& tile) const {
    const Extent3 tile_size = form_.size_of(tile);
    const auto [batches, rows, columns, depth] = size();
    Interface interface(kernel_.output, storage_, target_);
    std::string code = constants(tile);
    code += size_macro("BATCHES", batches, interface);
    code += size_macro("ROWS", rows, interface);
    code += size_macro("COLUMNS", columns, interface);
    code += size_macro("STEPS", expr::ceil_div(depth, tile_size.depth), interface);
    code += load_hook("load_left", left_, tile_size.depth, interface);
    code += load_hook("load_right", right_, tile_size.depth, interface);
    code += store_hook(interface);
    code += templates::matrix_product();

    Shader shader = interface.finish(form_.invocations(tile),
                                     std::string(form_.is_cooperative ? kCooperativeDirectives : ""), code);
    shader.subgroup_size = form_.is_cooperative ? target_.subgroup_size : 0;
    shader.groups =
        batches * expr::ceil_div(rows, tile_size.rows) * expr::ceil_div(columns, tile_size.columns);
    shader.work = batches * rows * columns * (depth + 1) * 2;
    shader.summary = text("product {} in tiles of {}", std::array{batches, rows, columns, depth},
                          std::array{tile_size.rows, tile_size.columns, tile_size.depth});
    return shader;
  }

  const Kernel& kernel_;
  passes::ProductAxes axes_;
  const passes::StorageMap& storage_;
  const Target& target_;
  Form form_;
  ElementType weight_type_;
  Factor left_;
  Factor right_;
};

}  // namespace

std::vector<Variant> generate_matrix_product(const Kernel& kernel, const passes::ProductAxes& axes,
                                             const passes::StorageMap& storage, const Target& target) {
  return ProductWriter(kernel, axes, storage, target).variants();
}

}  // namespace pumice::codegen
