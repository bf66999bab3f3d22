#include "codegen/attention.hpp"

#include <limits>

#include "codegen/tiled.hpp"

namespace pumice::codegen {
namespace {

// Each is {workers, fragments, stages}. The columns are keys, which workers along the depth share out too.
constexpr std::array kRegisterTiles{Tile{{8, 8, 1}, {1, 1, 1}}, Tile{{8, 16, 1}, {1, 1, 1}}};
constexpr std::array kCooperativeTiles{Tile{{2, 2, 1}, {1, 1, 1}}, Tile{{2, 2, 1}, {1, 2, 1}}};
constexpr std::array kQuadTiles{Tile{{1, 1, 2}, {1, 1, 1}, 0}, Tile{{4, 1, 1}, {1, 1, 1}, 2},
                                Tile{{1, 1, 4}, {1, 1, 1}, 0}, Tile{{1, 1, 4}, {1, 2, 1}, 0},
                                Tile{{4, 1, 1}, {1, 2, 1}, 2}, Tile{{4, 1, 1}, {2, 1, 1}, 2},
                                Tile{{4, 1, 1}, {2, 2, 1}, 2}, Tile{{8, 1, 1}, {1, 2, 1}, 2}};

struct Head {
  int64_t depth;
  int64_t columns;
};

int64_t rounded_up(int64_t size, int64_t unit) { return (size + unit - 1) / unit * unit; }

/// What the templates declare.
int64_t shared_bytes(const Head& head, const Form& form, const Tile& tile) {
  const Extent3 size = form.size_of(tile);
  if (form.kind == Form::Kind::quads) {
    const int64_t columns = rounded_up(head.columns, 32);
    if (tile.stages == 0) return (8 + columns) * form.invocations(tile) * tile.fragments.rows * 2;
    return (rounded_up(head.depth, 32) + columns) * size.columns * tile.stages * 2;
  }
  const int64_t depth_pitch = (rounded_up(head.depth, form.fragment.depth) / form.vector) + 1;
  const int64_t value_pitch =
      (rounded_up(head.columns, tile.workers.columns * form.fragment.columns) / form.vector) + 1;
  const int64_t row_vectors = depth_pitch + (size.columns / 4) + 1 + (form.fragment.columns / 4);
  return (16 * ((size.rows * row_vectors) + (size.columns * std::max(depth_pitch, value_pitch)))) +
         (4 * form.invocations(tile));
}

std::vector<Tile> legal_tiles(const Head& head, const Form& form, const Target& target) {
  using Table = std::span<const Tile>;
  const Table table = form.kind == Form::Kind::quads         ? Table(kQuadTiles)
                      : form.kind == Form::Kind::cooperative ? Table(kCooperativeTiles)
                                                             : kRegisterTiles;
  // Queries and results stay in registers, of which there are few for more than one fragment of a wide head.
  constexpr int64_t kMostHeldColumns = 256;
  std::vector<Tile> tiles;
  for (const Tile& tile : table) {
    const bool fits_registers =
        tile.fragments.rows == 1 || tile.fragments.rows * (head.depth + head.columns) <= kMostHeldColumns;
    if (fits_registers && form.invocations(tile) <= target.group_invocations &&
        shared_bytes(head, form, tile) <= target.shared_bytes)
      tiles.push_back(tile);
  }
  return tiles;
}

/// In cycles of one core. A step over some keys takes its latency, or as long as the core needs for all its
/// workgroups.
Expr estimated_cycles(const ProductSize& size, const Head& head, const Form& form, const Tile& tile,
                      const Target& target) {
  const Extent3 tile_size = form.size_of(tile);
  const int64_t keys = int64_t{tile_size.columns} * tile.workers.depth;
  const int64_t band = int64_t{tile.workers.columns} * form.fragment.columns;
  const int64_t width = rounded_up(head.depth, form.fragment.depth) + rounded_up(head.columns, band);
  const int64_t fetching =
      (keys * width / 23) + (tile.stages == 2 ? keys * width * tile.workers.rows / 90 : 0);
  const int64_t computing =
      tile_size.rows * keys * (form.kind == Form::Kind::registers ? width * 50 : width + 180) / 2048;
  const int64_t rescaling = tile_size.rows * tile.workers.depth * width / 100;
  const int64_t latency = 700 + ((fetching + computing) * 4 / std::min(form.invocations(tile) / 32 + 1, 5));
  const Expr per_core = ceil_div(size.batches * ceil_div(size.rows, tile_size.rows), target.cores);
  const int64_t start_and_end = form.invocations(tile) * tile.fragments.rows * width / 20;
  return (ceil_div(size.columns, keys) * max(per_core * (fetching + computing + rescaling), latency)) +
         (per_core * start_and_end);
}

/// The total is 0 where all scores are minus infinity, or where there are no keys.
std::string_view is_zero_row(passes::Attention::Zeroes zeroes) {
  using enum passes::Attention::Zeroes;
  if (zeroes == none) return "KEYS == 0";
  return zeroes == masked ? "is_zero(total)" : "is_zero(total) || is_nan_float(total)";
}

class AttentionWriter {
 public:
  AttentionWriter(const passes::Kernel& kernel, const passes::StorageMap& storage, const Target& target)
      : kernel_(kernel),
        attention_(kernel.attention.value()),
        axes_(axes_of(attention_, kernel.outer)),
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
      return expr::select(is_valid, at_point(std::move(point))(operand.element), 0);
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
    source.define("MEAN(sums, total)",
                  text("({} ? vec4(0.0) : (sums) * (1.0 / (total)))", is_zero_row(attention_.zeroes)));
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

bool attention_fits(int64_t depth, int64_t columns, const Target& target) {
  return !legal_tiles({depth, columns}, Form(), target).empty();
}

std::vector<Variant> generate_attention(const passes::Kernel& kernel, const passes::StorageMap& storage,
                                        const Target& target) {
  return AttentionWriter(kernel, storage, target).variants();
}

}  // namespace pumice::codegen
