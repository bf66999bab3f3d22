#include "codegen/attention_tiles.hpp"

#include <algorithm>
#include <array>

#include "support/rounding.hpp"

namespace pumice::codegen {
namespace {

// Each is {workers, fragments, stages}. The columns are keys, which workers along the depth share out too.
constexpr std::array kRegisterAttentionTiles{Tile{{8, 8, 1}, {1, 1, 1}}, Tile{{8, 16, 1}, {1, 1, 1}}};
constexpr std::array kCooperativeAttentionTiles{Tile{{2, 2, 1}, {1, 1, 1}}, Tile{{2, 2, 1}, {1, 2, 1}}};
constexpr std::array kQuadAttentionTiles{Tile{{1, 1, 2}, {1, 1, 1}, 0}, Tile{{4, 1, 1}, {1, 1, 1}, 2},
                                         Tile{{1, 1, 4}, {1, 1, 1}, 0}, Tile{{1, 1, 4}, {1, 2, 1}, 0},
                                         Tile{{4, 1, 1}, {1, 2, 1}, 2}, Tile{{4, 1, 1}, {2, 1, 1}, 2},
                                         Tile{{4, 1, 1}, {2, 2, 1}, 2}, Tile{{8, 1, 1}, {1, 2, 1}, 2}};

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

}  // namespace

std::vector<Tile> legal_tiles(const Head& head, const Form& form, const Target& target) {
  using Table = std::span<const Tile>;
  const Table table = form.kind == Form::Kind::quads         ? Table(kQuadAttentionTiles)
                      : form.kind == Form::Kind::cooperative ? Table(kCooperativeAttentionTiles)
                                                             : kRegisterAttentionTiles;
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

// A step over some keys takes its latency, or as long as the core needs for all its workgroups.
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

bool attention_fits(int64_t depth, int64_t columns, const Target& target) {
  return !legal_tiles({depth, columns}, Form(), target).empty();
}

}  // namespace pumice::codegen
