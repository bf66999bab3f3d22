#include "schedule/attention.hpp"

#include <algorithm>

#include "schedule/tile_choice.hpp"
#include "support/fail.hpp"
#include "support/rounding.hpp"

namespace pumice::schedule {
namespace {

using passes::AttentionShape;
using passes::count_of;
using target::MatrixUnit;

/// What attention_direct.glsl or attention_shared.glsl declares.
int64_t attention_shared_bytes(const AttentionShape& shape, const MatrixUnit& unit, const Tile& tile) {
  const Mnk size = tile.size(unit);
  const Mnk fragment = unit.fragment();
  if (unit.layout) {
    const int64_t columns = rounded_up(shape.value_size, 32);
    if (tile.stages == 0) return (8 + columns) * tile.workgroup_size(unit) * tile.fragments.m * 2;
    return (rounded_up(shape.head_size, 32) + columns) * size.n * tile.stages * 2;
  }
  const int width = unit.format.vector_width();
  const int64_t head_pitch = (rounded_up(shape.head_size, fragment.k) / width) + 1;
  const int64_t value_pitch = (rounded_up(shape.value_size, tile.workers.n * fragment.n) / width) + 1;
  const int64_t vectors_per_query = head_pitch + (size.n / 4) + 1 + (fragment.n / 4);
  return (16 * ((size.m * vectors_per_query) + (size.n * std::max(head_pitch, value_pitch)))) +
         (4 * tile.workgroup_size(unit));
}

std::vector<Tile> fitting_attention_tiles(const AttentionShape& shape, const MatrixUnit& unit,
                                          const target::DeviceFacts& device, const PerformanceModel& model) {
  std::vector<Tile> tiles;
  for (const Tile& tile : model.of(unit).attention_tiles) {
    // Queries and results stay in registers. With several fragments of queries, a wide head would spill them.
    const bool fits_registers =
        tile.fragments.m == 1 ||
        tile.fragments.m * (shape.head_size + shape.value_size) <= device.cores.registers_per_invocation + 1;
    if (fits_registers && tile.workgroup_size(unit) <= device.limits.workgroup_size &&
        attention_shared_bytes(shape, unit, tile) <= device.limits.shared_bytes)
      tiles.push_back(tile);
  }
  return tiles;
}

/// The device's best unit for this operand type that has a tile for the shape.
std::optional<MatrixUnit> attention_unit(const AttentionShape& shape, ElementType operand,
                                         const target::DeviceFacts& device, const PerformanceModel& model) {
  for (const MatrixUnit& unit : device.matrix_units) {
    if (unit.format.operand == operand && !fitting_attention_tiles(shape, unit, device, model).empty())
      return unit;
  }
  return std::nullopt;
}

/// In cycles of one core. An iteration over a tile of keys takes the longer of two times: the latency of one
/// workgroup, and the time that the core needs for the work of all its workgroups. The divisors are rates
/// that were fitted on an NVIDIA H100.
Expr attention_cycles(const MatmulSize& size, const AttentionShape& shape, const MatrixUnit& unit,
                      const Tile& tile, int cores) {
  const Mnk tile_size = tile.size(unit);
  const int invocations = tile.workgroup_size(unit);
  const int64_t keys = int64_t{tile_size.n} * tile.workers.k;
  const int64_t width = rounded_up(shape.head_size, unit.fragment().k) +
                        rounded_up(shape.value_size, tile.workers.n * unit.fragment().n);
  const int64_t fetching = (keys * width / 23) + (tile.stages == 2 ? keys * width * tile.workers.m / 90 : 0);
  const int64_t computing =
      tile_size.m * keys * (unit.kind == target::UnitKind::per_invocation ? width * 50 : width + 180) / 2048;
  const int64_t rescaling = tile_size.m * tile.workers.k * width / 100;
  const int64_t latency = 700 + ((fetching + computing) * 4 / std::min((invocations / 32) + 1, 5));
  const Expr per_core = ceil_div(size.batches * ceil_div(size.m, tile_size.m), cores);
  const int64_t start_and_end = invocations * tile.fragments.m * width / 20;
  return (ceil_div(size.n, keys) * max(per_core * (fetching + computing + rescaling), latency)) +
         (per_core * start_and_end);
}

}  // namespace

Candidates attention_candidates(const Kernel& kernel, const Context& context) {
  const passes::Attention& attention = *kernel.as<passes::Attention>();
  const passes::MatmulAxes axes = roles_of(attention, kernel.outer);
  const AttentionShape shape{count_of(axes.m), count_of(attention.head_axes).as_int().value(),
                             count_of(axes.n).as_int().value()};
  std::optional<MatrixUnit> found = attention_unit(shape, kernel.operand_type, context.device, context.model);
  if (!found) found = attention_unit(shape, ElementType::float32, context.device, context.model);
  ensure(found.has_value(), "attention is fused only if a tile fits");
  const MatrixUnit& unit = *found;

  const TileSpace space{{count_of(axes.batch), shape.queries, count_of(kernel.inner), shape.head_size},
                        unit,
                        fitting_attention_tiles(shape, unit, context.device, context.model),
                        [&](const MatmulSize& size, const Tile& tile) {
                          return attention_cycles(size, shape, unit, tile, context.cores);
                        }};
  return tiled_candidates(kernel, space, context, [&](const Tile& tile) -> std::vector<Dispatch> {
    const std::array queries_and_keys{tile.size(unit).m, tile.size(unit).n * tile.workers.k};
    return {{kernel,
             AttentionMapping{unit, tile, store_width_of(kernel, axes, context.storage)},
             context.device.features,
             {"attention", space.size.all(), text("in tiles of {} on {}", queries_and_keys, unit.name)}}};
  });
}

bool attention_fits(const AttentionShape& shape, const target::DeviceFacts& device,
                    const PerformanceModel& model) {
  return attention_unit(shape, ElementType::float32, device, model).has_value();
}

}  // namespace pumice::schedule
