#include "codegen/tiles.hpp"

#include <algorithm>
#include <array>

#include "expr/walk.hpp"

namespace pumice::codegen {
namespace {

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
    Tile{{4, 4, 8}, {1, 1, 2}, 1},  Tile{{4, 4, 16}, {1, 1, 2}, 1}, Tile{{8, 8, 1}, {2, 2, 4}, 2},
    Tile{{8, 8, 2}, {1, 1, 4}, 1},  Tile{{8, 8, 4}, {1, 1, 4}, 1},  Tile{{8, 8, 8}, {1, 1, 4}, 1},
    Tile{{8, 16, 1}, {2, 2, 8}, 1}, Tile{{8, 16, 2}, {2, 1, 4}, 1}, Tile{{16, 8, 1}, {2, 1, 4}, 2},
    Tile{{16, 8, 1}, {2, 2, 4}, 1}, Tile{{32, 4, 1}, {1, 1, 8}, 1}, Tile{{8, 16, 1}, {2, 1, 4}, 1},
};

constexpr std::array kQuadTiles{
    Tile{{1, 1, 4}, {1, 1, 1}, 0}, Tile{{1, 1, 4}, {2, 1, 1}, 0},  Tile{{1, 1, 4}, {2, 1, 2}, 0},
    Tile{{1, 1, 8}, {2, 1, 2}, 0}, Tile{{1, 1, 16}, {1, 1, 2}, 0}, Tile{{1, 2, 2}, {4, 1, 2}, 2},
    Tile{{1, 2, 4}, {2, 1, 1}, 0}, Tile{{1, 2, 4}, {2, 1, 2}, 0},  Tile{{1, 4, 1}, {3, 1, 2}, 2},
    Tile{{1, 4, 1}, {4, 1, 2}, 2}, Tile{{1, 4, 1}, {5, 1, 2}, 2},  Tile{{1, 4, 1}, {6, 1, 2}, 2},
    Tile{{1, 4, 1}, {8, 1, 2}, 2}, Tile{{1, 4, 2}, {3, 1, 2}, 2},  Tile{{1, 8, 1}, {8, 1, 2}, 2},
    Tile{{2, 2, 1}, {2, 1, 2}, 2}, Tile{{2, 2, 1}, {3, 1, 2}, 2},  Tile{{2, 2, 1}, {4, 1, 2}, 2},
    Tile{{4, 1, 1}, {1, 1, 2}, 0}, Tile{{4, 1, 1}, {2, 1, 1}, 0},
};

constexpr std::array kByteQuadTiles{
    Tile{{1, 1, 2}, {1, 1, 1}, 2}, Tile{{1, 1, 4}, {1, 1, 1}, 2},  Tile{{1, 1, 4}, {2, 1, 1}, 2},
    Tile{{1, 1, 8}, {1, 1, 1}, 2}, Tile{{1, 1, 16}, {1, 1, 1}, 2}, Tile{{1, 2, 2}, {2, 1, 1}, 2},
    Tile{{1, 4, 1}, {2, 1, 1}, 2}, Tile{{1, 4, 1}, {3, 1, 1}, 2},  Tile{{2, 2, 1}, {1, 1, 1}, 2},
    Tile{{2, 2, 1}, {2, 1, 2}, 2}, Tile{{2, 2, 1}, {4, 1, 1}, 2},
};

// A software driver takes the first, and its compile time grows steeply with the size of a tile.
constexpr std::array kSoftwareRegisterTiles{Tile{{8, 8, 1}, {1, 1, 4}, 1}, Tile{{4, 4, 8}, {1, 1, 2}, 1}};
constexpr std::array kSoftwareCooperativeTiles{Tile{{2, 2, 1}, {1, 2, 2}, 1}, Tile{{1, 1, 1}, {1, 1, 1}, 1}};
constexpr std::array kSoftwareQuadTiles{Tile{{1, 2, 1}, {1, 1, 1}, 2}, Tile{{1, 1, 2}, {1, 1, 1}, 0}};
constexpr std::array kSoftwareByteQuadTiles{Tile{{1, 2, 1}, {1, 1, 1}, 2}, Tile{{1, 1, 2}, {1, 1, 1}, 2}};

bool is_in_byte_quads(const Form& form) {
  return form.kind == Form::Kind::quads && form.factor_type() == ElementType::int8;
}

std::span<const Tile> table_of(const Form& form, const Target& target) {
  using Table = std::span<const Tile>;
  if (is_in_byte_quads(form))
    return target.wants_small_shaders ? Table(kSoftwareByteQuadTiles) : kByteQuadTiles;
  switch (form.kind) {
    case Form::Kind::quads: return target.wants_small_shaders ? Table(kSoftwareQuadTiles) : kQuadTiles;
    case Form::Kind::cooperative:
      return target.wants_small_shaders ? Table(kSoftwareCooperativeTiles) : kCooperativeTiles;
    case Form::Kind::registers: break;
  }
  return target.wants_small_shaders ? Table(kSoftwareRegisterTiles) : kRegisterTiles;
}

/// The most that the template declares, whichever way the factors lie.
int shared_bytes(const Form& form, const Tile& tile) {
  const Extent3 size = form.size_of(tile);
  if (form.kind == Form::Kind::quads) {
    const int sums = tile.workers.depth > 1 ? tile.workers.depth * size.rows * size.columns * 4 : 0;
    const int vectors =
        is_in_byte_quads(form)
            ? (tile.stages * size.rows * ((size.depth / 16) + 1)) + (tile.workers.volume() * 48)
            : tile.stages * (size.rows / 16) * (size.depth / form.fragment.depth) * 68;
    return std::max(vectors * 16, sums);
  }
  const auto staged = [&](int own) { return (own * size.depth / form.vector) + std::max(own, size.depth); };
  const int band = tile.workers.depth * tile.workers.rows * form.fragment.rows * ((size.columns / 4) + 1);
  return 16 * std::max(tile.stages * (staged(size.rows) + staged(size.columns)), band);
}

/// What one workgroup takes. A core has `resident` of them at a time, whose latencies overlap.
struct Cycles {
  int resident;
  /// For each step along the depth: how long it keeps the core busy, and how long it takes alone.
  int step;
  int step_latency;
  /// The same for its start and its end.
  int store;
  int latency;
};

/// Each is an amount in a cycle, or a count of cycles. They were fitted to the times that `pumice tune
/// --json` gave for the headline models on an H100, and say more about which tile wins than about the
/// hardware.
struct Rates {
  double multiplies;
  double fetched_bytes;
  double fragment_bytes;
  double step_latency;
  double multiplies_of_a_worker;
  double stored_sums;
  double merged_sums;
  double latency;
  double latency_of_a_sum;
};

constexpr Rates kQuadRates{1370, 81.6, 582, 645, 209, 1.96, 32.2, 195, 31.2};
constexpr Rates kByteQuadRates{657, 73.2, 289, 838, 107, 7.93, 33.9, 2120, 79.6};
constexpr Rates kRegisterRates{578, 27.4, 387, 796, 0.373, 0.764, 11.2, 2030, 11.5};

/// Of one invocation: sums, fragments, the next tile, and addresses.
int registers_of(const Form& form, const Tile& tile) {
  const auto [rows, columns, depth] = tile.fragments;
  const Extent3 size = form.size_of(tile);
  const int sums = rows * columns * 16;
  if (form.kind == Form::Kind::registers)
    return sums + (rows * 16) +
           ((size.rows + size.columns) * size.depth * 4 / form.vector / form.invocations(tile)) + 32;
  const int left = tile.stages == 0
                       ? rows * depth * 8
                       : (rows * 4) + (size.rows * size.depth * 4 / form.vector / form.invocations(tile));
  return sums + (columns * depth * 16) + left + 24;
}

Cycles fitted_cycles(const Form& form, const Tile& tile, const Rates& rates) {
  const Extent3 size = form.size_of(tile);
  const int invocations = form.invocations(tile);
  const int element_bytes = 16 / form.vector;
  const int area = size.rows * size.columns;
  const int fetched = (size.rows + size.columns) * size.depth * element_bytes;
  const int fragments =
      ((size.rows * tile.workers.columns * (tile.stages == 0 ? 2 : 1)) + (size.columns * tile.workers.rows)) *
      size.depth * element_bytes;
  // Tensor cores take a word in the same time, whatever it holds.
  const int products = form.kind == Form::Kind::quads ? size.volume() * 8 / form.vector : size.volume();
  const int merged = tile.workers.depth > 1 ? area * tile.workers.depth : 0;
  return {.resident = std::clamp(65536 / (std::min(registers_of(form, tile), 255) * invocations), 1,
                                 std::min(16, 2048 / invocations)),
          .step = static_cast<int>((products / rates.multiplies) + (fetched / rates.fetched_bytes) +
                                   (fragments / rates.fragment_bytes)),
          .step_latency = static_cast<int>(rates.step_latency +
                                           (products / rates.multiplies_of_a_worker / tile.workers.volume())),
          .store = static_cast<int>((area / rates.stored_sums) + (merged / rates.merged_sums)),
          .latency = static_cast<int>(rates.latency +
                                      (rates.latency_of_a_sum * area / invocations / tile.workers.depth))};
}

Cycles cycles_of(const Form& form, const Tile& tile) {
  if (is_in_byte_quads(form)) return fitted_cycles(form, tile, kByteQuadRates);
  if (form.kind != Form::Kind::cooperative)
    return fitted_cycles(form, tile, form.kind == Form::Kind::quads ? kQuadRates : kRegisterRates);
  // The registers of an unknown layout cannot be counted, so only latency and throughput are.
  constexpr int kLatency = 700;
  const Extent3 size = form.size_of(tile);
  const int step = std::max((size.rows + size.columns) * size.depth / 20, size.volume() / 1200) + 30;
  return {.resident = 1 << 20,
          .step = step,
          .step_latency = kLatency + (step / 2),
          .store = (size.rows * size.columns * (tile.workers.depth + 2) / 24) + 100,
          .latency = tile.fragments.rows * kLatency / 2};
}

}  // namespace

std::vector<Tile> legal_tiles(const Form& form, const Target& target) {
  std::vector<Tile> tiles;
  for (const Tile& tile : table_of(form, target)) {
    const bool is_emulated = form.kind == Form::Kind::quads && target.quads == Quads::emulated;
    const int for_emulation = is_emulated ? form.invocations(tile) * 32 : 0;
    if (form.invocations(tile) <= target.group_invocations &&
        shared_bytes(form, tile) + for_emulation <= target.shared_bytes)
      tiles.push_back(tile);
  }
  return tiles;
}

Expr estimated_cycles(const ProductSize& product, const Form& form, const Tile& tile, const Target& target) {
  const Extent3 size = form.size_of(tile);
  const Expr groups =
      product.batches * ceil_div(product.rows, size.rows) * ceil_div(product.columns, size.columns);
  const Expr per_core = ceil_div(groups, target.cores);
  const auto [resident, step, step_latency, store, latency] = cycles_of(form, tile);
  const Expr rounds = ceil_div(per_core, resident);
  return (ceil_div(product.depth, size.depth) * max(per_core * step, rounds * step_latency)) +
         (per_core * store) + (rounds * latency);
}

}  // namespace pumice::codegen
