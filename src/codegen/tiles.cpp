#include "codegen/tiles.hpp"

#include <algorithm>
#include <array>

#include "expr/walk.hpp"

namespace pumice::codegen {
namespace {

using expr::Expr;

// Each is {workers, fragments, stages}, by rows, columns and depth.
constexpr std::array kCooperativeTiles{
    Tile{{2, 2, 1}, {4, 4, 2}, 2},  Tile{{2, 4, 1}, {4, 2, 4}, 1}, Tile{{2, 2, 1}, {4, 2, 4}, 1},
    Tile{{2, 2, 1}, {2, 2, 4}, 2},  Tile{{2, 2, 2}, {2, 2, 4}, 1}, Tile{{2, 1, 4}, {2, 2, 1}, 2},
    Tile{{2, 1, 4}, {2, 2, 2}, 1},  Tile{{1, 1, 8}, {2, 2, 1}, 2}, Tile{{1, 1, 8}, {2, 2, 2}, 1},
    Tile{{1, 1, 8}, {2, 1, 2}, 1},  Tile{{1, 1, 8}, {1, 1, 2}, 2}, Tile{{1, 1, 4}, {2, 2, 1}, 2},
    Tile{{2, 2, 1}, {2, 2, 2}, 2},  Tile{{4, 2, 1}, {2, 4, 2}, 2}, Tile{{2, 2, 1}, {4, 2, 2}, 2},
    Tile{{4, 2, 1}, {2, 2, 4}, 1},  Tile{{2, 2, 2}, {2, 2, 2}, 2}, Tile{{2, 2, 2}, {1, 1, 2}, 2},
    Tile{{2, 2, 4}, {1, 1, 4}, 1},  Tile{{2, 2, 2}, {1, 1, 4}, 2}, Tile{{4, 2, 1}, {1, 2, 4}, 2},
    Tile{{1, 1, 16}, {1, 1, 2}, 1}, Tile{{4, 2, 2}, {1, 1, 4}, 1}, Tile{{2, 1, 8}, {1, 1, 2}, 1},
    Tile{{2, 2, 1}, {1, 1, 2}, 2},  Tile{{1, 1, 1}, {1, 1, 1}, 1},
};

constexpr std::array kRegisterTiles{
    Tile{{16, 16, 1}, {2, 2, 4}, 1}, Tile{{16, 8, 1}, {2, 2, 4}, 1}, Tile{{8, 16, 1}, {2, 1, 4}, 1},
    Tile{{8, 8, 4}, {2, 2, 2}, 1},   Tile{{8, 8, 4}, {1, 1, 4}, 1},  Tile{{8, 8, 2}, {1, 1, 4}, 1},
    Tile{{4, 4, 16}, {1, 1, 2}, 1},  Tile{{4, 4, 8}, {1, 1, 2}, 1},  Tile{{16, 16, 1}, {2, 2, 2}, 2},
    Tile{{16, 16, 1}, {1, 1, 8}, 2}, Tile{{8, 8, 8}, {1, 1, 4}, 1},  Tile{{8, 16, 2}, {2, 1, 4}, 1},
};

constexpr Tile kSoftwareCooperativeTile{{2, 2, 1}, {1, 2, 2}, 1};
constexpr Tile kSoftwareRegisterTile{{8, 8, 1}, {1, 1, 4}, 1};

/// The most that the template declares, whichever way the factors lie.
int shared_bytes(const Form& form, const Tile& tile) {
  const Extent3 size = form.size_of(tile);
  const auto staged = [&](int own) { return (own * size.depth / form.vector) + std::max(own, size.depth); };
  const int band = tile.workers.depth * tile.workers.rows * form.fragment.rows * ((size.columns / 4) + 1);
  return 16 * std::max(tile.stages * (staged(size.rows) + staged(size.columns)), band);
}

/// In cycles of one core. A step along the depth takes as long as the latency of memory, or as long as the
/// core needs for all the workgroups that it has been given, whichever is longer.
Expr estimated_cycles(const ProductSize& product, const Form& form, const Tile& tile, const Target& target) {
  constexpr int kLatency = 700;
  constexpr int kBytesPerCycle = 40;
  const int multiplies_per_cycle = form.is_cooperative ? 1200 : 80;
  const Extent3 size = form.size_of(tile);
  const Expr groups =
      product.batches * ceil_div(product.rows, size.rows) * ceil_div(product.columns, size.columns);
  const Expr per_core = ceil_div(groups, target.cores);
  const int step_bytes = (size.rows + size.columns) * size.depth * 16 / form.vector;
  const int step_cycles = std::max(step_bytes / kBytesPerCycle, size.volume() / multiplies_per_cycle) + 30;
  const int store_cycles = (size.rows * size.columns * (tile.workers.depth + 2) / 24) + 100;
  const Expr step = max(per_core * step_cycles, kLatency + (step_cycles / 2));
  return (ceil_div(product.depth, size.depth) * step) + (per_core * store_cycles) +
         (tile.fragments.rows * kLatency / 2);
}

/// The product with its dynamic sizes scaled from their examples by a power of two, as far as they can be.
ProductSize scaled(const ProductSize& product, int power) {
  const auto scale = [&](const Expr& size) -> Expr {
    if (size.as_int()) return size;
    const int64_t example = std::max<int64_t>(example_value(size), 1);
    if (power >= 0) return example << power;
    expr::Rewriter at_smallest([](const Expr& node, expr::Rewriter&) {
      return node.op() == expr::Op::symbol ? std::optional<Expr>(1) : std::nullopt;
    });
    return max(max(at_smallest(size), example >> -power), 1);
  };
  return {scale(product.batches), scale(product.rows), scale(product.columns), scale(product.depth)};
}

}  // namespace

Extent3 Form::size_of(const Tile& tile) const {
  return {tile.workers.rows * tile.fragments.rows * fragment.rows,
          tile.workers.columns * tile.fragments.columns * fragment.columns,
          tile.workers.depth * tile.fragments.depth * fragment.depth};
}

Form form_for(const Target& target, bool may_narrow) {
  if (!may_narrow || !target.fragment) return {};
  return {.is_cooperative = true,
          .fragment = *target.fragment,
          .invocations_per_worker = target.subgroup_size,
          .vector = 8};
}

std::vector<Tile> legal_tiles(const Form& form, const Target& target) {
  std::vector<Tile> tiles;
  for (const Tile& tile : form.is_cooperative ? std::span<const Tile>(kCooperativeTiles) : kRegisterTiles) {
    if (form.invocations(tile) <= target.group_invocations &&
        shared_bytes(form, tile) <= target.shared_bytes) {
      tiles.push_back(tile);
    }
  }
  return tiles;
}

std::vector<TileChoice> choose_tiles(const ProductSize& size, const Form& form, const Target& target) {
  const Expr always = expr::boolean(true);
  if (target.forced_tile) return {{always, *target.forced_tile}};
  if (target.is_software)
    return {{always, form.is_cooperative ? kSoftwareCooperativeTile : kSoftwareRegisterTile}};

  const std::vector<Tile> legal = legal_tiles(form, target);
  std::vector<Tile> winners;
  for (const int power : {-6, 0, 3, 7}) {
    const ProductSize sample = scaled(size, power);
    const Tile best = std::ranges::min(legal, {}, [&](const Tile& tile) {
      return example_value(estimated_cycles(sample, form, tile, target));
    });
    if (std::ranges::count(winners, best) == 0) winners.push_back(best);
  }
  std::vector<TileChoice> choices;
  for (auto tile = winners.begin(); tile != winners.end(); ++tile) {
    Expr is_best = always;
    for (auto later = tile + 1; later != winners.end(); ++later) {
      is_best = is_best && less_equal(estimated_cycles(size, form, *tile, target),
                                      estimated_cycles(size, form, *later, target));
    }
    choices.push_back({is_best, *tile});
  }
  return choices;
}

}  // namespace pumice::codegen
