#include "codegen/attention.hpp"

#include <cmath>
#include <limits>

#include "codegen/key_range_hook.hpp"
#include "codegen/spelling.hpp"
#include "codegen/tiled.hpp"
#include "codegen_shaders.inc"
#include "schedule/attention_tiles.hpp"

namespace pumice::codegen {
namespace {

using passes::count_of;
using schedule::LinearIndex;
using schedule::Point;

class AttentionPrinter {
 public:
  AttentionPrinter(const passes::Kernel& kernel, const schedule::AttentionMapping& mapping,
                   ShaderBuilder& builder)
      : kernel_(kernel),
        attention_(*kernel.as<passes::Attention>()),
        axes_(roles_of(attention_, kernel.outer)),
        mapping_(mapping),
        builder_(builder),
        shader_(kernel, axes_, mapping.unit, mapping.tile, mapping.store_width, builder) {}

  Shader print() {
    const target::MatrixUnit& unit = mapping_.unit;
    const schedule::Tile& tile = mapping_.tile;
    const int width = unit.format.vector_width();
    const Expr keys = count_of(kernel_.inner);
    const Expr head_size = count_of(attention_.head_axes);
    const Expr padded_keys = expr::round_up(keys, keys_per_step(unit, tile) * tile.workers.k);
    const Expr padded_head = expr::round_up(head_size, head_granule(unit, tile));
    const Expr padded_columns = expr::round_up(count_of(axes_.n), column_granule(unit, tile));

    shader_.define_size("HEAD_SIZE", head_size);
    shader_.define_size("KEYS", keys);
    shader_.define_size("PADDED_COLUMNS", padded_columns);
    shader_.define("MAY_PASS_LAST_KEY", padded_keys != keys);
    if (mapping_.dot_scale) define_dot_scale(*mapping_.dot_scale);
    add_normalising_hook();
    add_load_hook("load_query",
                  {attention_.query, axes_.m, count_of(axes_.m), attention_.head_axes, padded_head, width});
    add_load_hook("load_key",
                  {attention_.key, kernel_.inner, keys, attention_.head_axes, padded_head, width});
    add_load_hook("load_value", {attention_.value, kernel_.inner, padded_keys, axes_.n, padded_columns,
                                 unit.kind == target::UnitKind::cooperative ? width : 4});
    add_score_hook();
    shader_.add(key_range_hook(kernel_, axes_.batch, axes_.m, builder_));
    // One workgroup computes all the columns of its queries.
    return shader_.finish({glsl::attention_keys, template_text()}, 1);
  }

 private:
  [[nodiscard]] std::string template_text() const {
    const target::MatrixUnit& unit = mapping_.unit;
    if (unit.kind == target::UnitKind::per_invocation)
      return text("{}{}", glsl::per_invocation, glsl::attention_per_invocation);
    const std::string common = text("{}{}", glsl::attention_store,
                                    unit.splits_float32 ? glsl::split_attention : glsl::attention_weights);
    if (unit.layout) {
      return text("{}{}{}", common, glsl::attention_direct_tile,
                  unit.splits_float32 ? glsl::split_attention_direct : glsl::attention_direct);
    }
    return text("{}{}{}{}", common, glsl::attention_cooperative_tile,
                unit.splits_float32 ? glsl::split_attention_cooperative : glsl::attention_cooperative,
                glsl::pipeline);
  }

  /// The queries, the keys or the values. Each of them is one line, which is loaded in vectors.
  struct Operand {
    Expr element;
    /// The axes that count the lines, and the number of lines that the template may ask for.
    ir::Indices line_axes;
    Expr lines;
    /// The axes along a line, and the length up to which the template may ask for elements.
    ir::Indices element_axes;
    Expr padded_length;
    int width;
  };

  void add_load_hook(std::string_view name, const Operand& operand) {
    const ir::Shape ranges{count_of(axes_.batch), operand.lines, operand.padded_length / operand.width};
    const auto element_at = [&](const ir::Indices& at, int component) {
      Point point;
      LinearIndex(axes_.batch).place(at[0], 0, point);
      const Expr is_valid = LinearIndex(operand.line_axes).place(at[1], 0, point) &&
                            LinearIndex(operand.element_axes, operand.width).place(at[2], component, point);
      return TiledShader::LoadedElement{
          expr::select(is_valid, schedule::at_point(std::move(point))(operand.element), 0)};
    };
    if (mapping_.unit.splits_float32) {
      shader_.add_float_hook(name, ranges, operand.width, element_at);
    } else {
      shader_.add_load_hook(name, ranges, operand.width, element_at);
    }
  }

  void add_score_hook() {
    const ir::Indices at =
        ir::axes_of({count_of(axes_.batch), count_of(axes_.m), expr::ceil_div(count_of(kernel_.inner), 4)});
    auto names = argument_names(at, {"batch", "row", "first_key_over_4"});
    std::vector<Expr> scores;
    for (int component = 0; component < 4; ++component) {
      Point point{{attention_.dot, expr::variable(component, attention_.dot.type())}};
      names.emplace(point.at(attention_.dot), text("dots[{}]", component));
      LinearIndex(axes_.batch).place(at[0], 0, point);
      LinearIndex(axes_.m).place(at[1], 0, point);
      const Expr is_valid = LinearIndex(kernel_.inner, 4).place(at[2], component, point);
      const Expr score = schedule::at_point(std::move(point))(attention_.score);
      // A bias that is loaded from beyond the last key could be anything, even NaN.
      scores.push_back(expr::loads_in(score).empty()
                           ? score
                           : expr::select(is_valid, score, -std::numeric_limits<double>::infinity()));
    }
    CodeBlock block(builder_, std::move(names));
    block.statement(text("return uintBitsToFloat({});", block.packed(ElementType::float32, scores)));
    shader_.add(
        text("vec4 score(int batch, int row, int first_key_over_4, vec4 dots) {{\n{}}}\n", block.code()));
  }

  void define_dot_scale(double scale) {
    shader_.define("DOT_SCALE", glsl_literal(expr::literal(ElementType::float32, scale)));
    shader_.define("DOT_SCALE_POWER_OF_TWO",
                   glsl_literal(expr::literal(ElementType::float32, std::ldexp(1.0, std::ilogb(scale)))));
  }

  void add_normalising_hook() {
    const Expr total = expr::variable(0, ElementType::float32);
    CodeBlock block(builder_, {{total, "total"}});
    block.statement(
        text("return {} ? vec4(0.0) : sums * (1.0 / total);", block.value(is_zero_row(kernel_, total))));
    shader_.add(text("vec4 normalised(vec4 sums, float total) {{\n{}}}\n", block.code()));
  }

  const passes::Kernel& kernel_;
  const passes::Attention& attention_;
  passes::MatmulAxes axes_;
  const schedule::AttentionMapping& mapping_;
  ShaderBuilder& builder_;
  TiledShader shader_;
};

}  // namespace

Shader print_mapping(const schedule::Dispatch& dispatch, const schedule::AttentionMapping& mapping,
                     ShaderBuilder& builder) {
  return AttentionPrinter(dispatch.kernel, mapping, builder).print();
}

}  // namespace pumice::codegen
