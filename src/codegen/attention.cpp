#include "codegen/attention.hpp"

#include <limits>

#include "codegen/attention_tiles.hpp"
#include "codegen/tiled.hpp"
#include "support/rounding.hpp"

namespace pumice::codegen {
namespace {

class AttentionWriter {
 public:
  AttentionWriter(const passes::Kernel& kernel, const passes::StorageMap& storage, const Target& target)
      : kernel_(kernel),
        attention_(kernel.attention.value()),
        axes_(roles_of(attention_, kernel.outer)),
        storage_(storage),
        target_(target),
        head_{Counter(attention_.depth).elements().as_int().value(),
              Counter(axes_.columns).elements().as_int().value()},
        form_(form_for(target, kernel.multiplies_halves, true)) {
    if (legal_tiles(head_, form_, target).empty()) form_ = {};
  }

  [[nodiscard]] std::vector<Variant> variants() const {
    const auto cost = [&](const ProductSize& size, const Tile& tile) {
      return estimated_cycles(size, head_, form_, tile, target_);
    };
    return tiled_variants({size(), legal_tiles(head_, form_, target_), cost}, target_,
                          [&](const Tile& tile) { return write(tile); });
  }

 private:
  [[nodiscard]] ProductSize size() const {
    return {Counter(axes_.batch).elements(), Counter(axes_.rows).elements(),
            Counter(kernel_.inner).elements(), head_.depth};
  }

  /// A hook that reads `element` at one of `own_count` points of `own`, in vectors along `along`.
  struct Operand {
    Expr element;
    ir::Indices own;
    Expr own_count;
    ir::Indices along;
    int64_t padded_length;
    int lanes;
  };

  void add_load_hook(std::string_view name, const Operand& operand, TiledShader& source) const {
    const ir::Shape ranges{size().batches, operand.own_count, operand.padded_length / operand.lanes};
    source.add_load_hook(name, ranges, operand.lanes, [&](const ir::Indices& at, int lane) {
      Point point;
      Counter(axes_.batch).place(at[0], 0, point);
      const Expr is_valid = Counter(operand.own).place(at[1], 0, point) &&
                            Counter(operand.along, operand.lanes).place(at[2], lane, point);
      return TiledShader::Loaded{expr::select(is_valid, at_point(std::move(point))(operand.element), 0)};
    });
  }

  void add_score_hook(const Expr& padded_keys, TiledShader& source) const {
    const ir::Indices at = ir::axes_of({size().batches, size().rows, padded_keys / 4});
    auto names = argument_names(at, {"batch", "row", "key_quad"});
    std::vector<Expr> scores;
    for (int lane = 0; lane < 4; ++lane) {
      Point point{{attention_.product, expr::variable(lane, attention_.product.type())}};
      names.emplace(point.at(attention_.product), text("products[{}]", lane));
      Counter(axes_.batch).place(at[0], 0, point);
      Counter(axes_.rows).place(at[1], 0, point);
      const Expr is_valid = Counter(kernel_.inner, 4).place(at[2], lane, point);
      scores.push_back(expr::select(is_valid, at_point(std::move(point))(attention_.score),
                                    -std::numeric_limits<double>::infinity()));
    }
    Block block(source.interface(), std::move(names));
    block.statement(text("return uintBitsToFloat({});", block.packed(ElementType::float32, scores)));
    source.add(text("vec4 score(int batch, int row, int key_quad, vec4 products) {{\n{}}}\n", block.code()));
  }

  void add_mean_hook(TiledShader& source) const {
    const Expr total = expr::variable(0, ElementType::float32);
    Block block(source.interface(), {{total, "total"}});
    block.statement(
        text("return {} ? vec4(0.0) : sums * (1.0 / total);", block.value(is_zero_row(kernel_, total))));
    source.add(text("vec4 mean_of(vec4 sums, float total) {{\n{}}}\n", block.code()));
  }

  [[nodiscard]] Shader write(const Tile& tile) const {
    const bool is_in_quads = form_.kind == Form::Kind::quads;
    const Extent3 tile_size = form_.size_of(tile);
    const auto [batches, rows, keys, depth] = size();
    const Expr padded_keys = expr::round_up(keys, tile_size.columns * tile.workers.depth);
    const int64_t padded_depth = rounded_up(head_.depth, form_.fragment.depth);
    const int64_t padded_columns = rounded_up(head_.columns, tile.workers.columns * form_.fragment.columns);

    TiledShader source(kernel_, axes_, storage_, target_, form_, tile);
    source.define("DEPTH", depth);
    source.define_size("KEYS", keys);
    add_mean_hook(source);
    add_load_hook("load_query",
                  {attention_.factors.left, axes_.rows, rows, attention_.depth, padded_depth, form_.vector},
                  source);
    add_load_hook(
        "load_key",
        {attention_.factors.right, kernel_.inner, keys, attention_.depth, padded_depth, form_.vector},
        source);
    add_load_hook("load_value",
                  {attention_.value, kernel_.inner, padded_keys, axes_.columns, padded_columns,
                   is_in_quads ? 4 : form_.vector},
                  source);
    add_score_hook(padded_keys, source);
    Shader shader = source.finish(is_in_quads ? "attention_in_quads" : "attention", 1);
    shader.summary = {
        "attention", size().all(),
        text("in tiles of {}", std::array{tile_size.rows, tile_size.columns * tile.workers.depth})};
    return shader;
  }

  const passes::Kernel& kernel_;
  const passes::Attention& attention_;
  passes::ProductAxes axes_;
  const passes::StorageMap& storage_;
  const Target& target_;
  Head head_;
  Form form_;
};

}  // namespace

std::vector<Variant> generate_attention(const passes::Kernel& kernel, const passes::StorageMap& storage,
                                        const Target& target) {
  return AttentionWriter(kernel, storage, target).variants();
}

}  // namespace pumice::codegen
