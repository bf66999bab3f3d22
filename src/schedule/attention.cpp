#include "schedule/attention.hpp"

#include <algorithm>
#include <cmath>

#include "schedule/attention_tiles.hpp"
#include "schedule/families.hpp"
#include "schedule/tile_choice.hpp"
#include "support/fail.hpp"

namespace pumice::schedule {
namespace {

using passes::AttentionShape;
using passes::count_of;
using target::MatrixUnit;

/// The first of the units that has a tile for the shape.
std::optional<MatrixUnit> first_with_a_tile(const std::vector<MatrixUnit>& units, const AttentionShape& shape,
                                            const target::DeviceFacts& device,
                                            const PerformanceModel& model) {
  for (const MatrixUnit& unit : units) {
    if (!fitting_attention_tiles(shape, unit, device, model).empty()) return unit;
  }
  return std::nullopt;
}

/// An upper bound on how much `value` changes with each unit that `dot` changes by.
double slope_of(const Expr& value, const Expr& dot) {
  using expr::Op;
  if (value == dot) return 1;
  if (std::ranges::count(expr::nodes_of(value), dot) == 0) return 0;
  const auto of = [&](size_t operand) { return slope_of(value[operand], dot); };
  const auto size_of = [&](size_t operand) { return std::abs(value[operand].as_float().value_or(NAN)); };
  double slope = INFINITY;
  switch (is_float(value.type()) ? value.op() : Op::load) {
    case Op::cast:
    case Op::negate:
    case Op::tanh: return of(0);
    case Op::add:
    case Op::subtract: return of(0) + of(1);
    case Op::min:
    case Op::max: return std::max(of(0), of(1));
    case Op::select: return of(0) + std::max(of(1), of(2));
    case Op::multiply: slope = value[0].as_float() ? size_of(0) * of(1) : of(0) * size_of(1); break;
    case Op::divide:
    case Op::divide_exactly: slope = of(0) / size_of(1); break;
    default: break;
  }
  return std::isnan(slope) ? INFINITY : slope;
}

/// If `score` is `dot` times a number, returns that, and otherwise 0.
double scale_in(const Expr& score, const Expr& dot) {
  if (score == dot) return 1;
  const bool multiplies = score.op() == expr::Op::multiply;
  if (!multiplies && score.op() != expr::Op::divide) return 0;
  const double number = score[1].as_float().value_or(0);
  return std::isnormal(number) ? scale_in(score[0], dot) * (multiplies ? number : 1 / number) : 0;
}

/// Only a template that uses `log_weight` can take a scale. It divides by the scale, hence the lower
/// limit. The upper one keeps the scaled dot products finite.
std::optional<double> dot_scale_for(const passes::Attention& attention, const MatrixUnit& unit) {
  constexpr double kSmallestScale = 0x1p-20;
  if (unit.kind == target::UnitKind::per_invocation || unit.splits_float32) return std::nullopt;
  const double scale = scale_in(attention.score, attention.dot);
  return scale >= kSmallestScale && scale <= 1 ? std::optional(scale) : std::nullopt;
}

/// Splitting float32 leaves a tiny error in a dot product, however small that is. So the score must not
/// amplify the dot product much.
std::vector<MatrixUnit> units_for_attention(const Kernel& kernel, const Context& context) {
  constexpr double kSteepestScore = 2;
  const passes::Attention& attention = *kernel.as<passes::Attention>();
  std::vector<MatrixUnit> units = usable_units(kernel, context);
  std::erase_if(units, [&](const MatrixUnit& unit) {
    return unit.splits_float32 && slope_of(attention.score, attention.dot) > kSteepestScore;
  });
  return units;
}

}  // namespace

Candidates attention_candidates(const Kernel& kernel, const Context& context) {
  const passes::Attention& attention = *kernel.as<passes::Attention>();
  const passes::MatmulAxes axes = roles_of(attention, kernel.outer);
  const AttentionShape shape{count_of(axes.m), count_of(attention.head_axes).as_int().value(),
                             count_of(axes.n).as_int().value()};
  const std::optional<MatrixUnit> found =
      first_with_a_tile(units_for_attention(kernel, context), shape, context.device, context.model);
  ensure(found.has_value(), "attention is fused only if a tile fits");
  const MatrixUnit& unit = *found;

  const TileSpace space{
      .size = {count_of(axes.batch), shape.queries, count_of(kernel.inner), shape.head_size},
      .unit = unit,
      .tiles = fitting_attention_tiles(shape, unit, context.device, context.model),
      .cost = [&](const MatmulSize& size,
                  const Tile& tile) { return attention_cycles(size, shape, unit, tile, context); },
      .registers = [&](const Tile& tile) { return attention_registers(shape, unit, tile); },
      .was_measured =
          [&](const Tile& tile) {
            return was_measured(*find_tile(context.model.of(unit).attention_tiles, tile), shape);
          }};
  const int store_width =
      unit.kind == target::UnitKind::per_invocation ? 4 : store_width_of(kernel, axes, context.storage);
  return tiled_candidates(kernel, space, context, [&](const Tile& tile) -> std::vector<Dispatch> {
    const std::array queries_and_keys{tile.size(unit).m, keys_per_step(unit, tile) * tile.workers.k};
    return {{kernel,
             AttentionMapping{unit, tile, store_width, dot_scale_for(attention, unit)},
             context.device.features,
             {"attention", space.size.all(), text("in tiles of {} on {}", queries_and_keys, unit.name)}}};
  });
}

bool attention_fits(const AttentionShape& shape, const target::DeviceFacts& device,
                    const PerformanceModel& model) {
  if (std::max(shape.head_size, shape.value_size) > model.widest_fused_head) return false;
  std::vector<MatrixUnit> units = model.units_of(device);
  std::erase_if(units, [](const MatrixUnit& unit) { return unit.format.operand != ElementType::float32; });
  return first_with_a_tile(units, shape, device, model) &&
         first_with_a_tile(units, shape, without_options(device), small_shader_model());
}

}  // namespace pumice::schedule
