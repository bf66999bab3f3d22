#include "schedule/matmul.hpp"

#include <algorithm>

#include "passes/int8_activations.hpp"
#include "passes/view.hpp"
#include "schedule/families.hpp"
#include "schedule/loops.hpp"
#include "schedule/matmul_indexing.hpp"
#include "schedule/matmul_tiles.hpp"
#include "schedule/prologues.hpp"
#include "schedule/split.hpp"
#include "schedule/split_operand.hpp"
#include "schedule/tile_choice.hpp"
#include "support/fail.hpp"
#include "support/rounding.hpp"

namespace pumice::schedule {
namespace {

using passes::count_of;
using target::MatrixUnit;

constexpr int kMostSplits = 32;
/// Split-K helps only small results. This bound keeps its scratch tensor small even when a dynamic size grows
/// and another candidate is used.
constexpr int64_t kMostScratchBytes = 16 << 20;

bool is_cooperative_unit(const MatrixUnit& unit) { return unit.kind != target::UnitKind::per_invocation; }

bool reads_quantised_weights(const Expr& operand) {
  return std::ranges::any_of(expr::loads_in(operand), passes::is_quantised_weight, &Tensor::read_by);
}

bool is_float16(const Expr& operand) {
  return operand.op() == expr::Op::load && operand.type() == ElementType::float16;
}

/// The unit for block-scaled operands, if the family finds that faster than float16 on this device.
std::optional<MatrixUnit> block_scaled_unit(const target::DeviceFacts& device,
                                            const PerformanceModel& model) {
  const std::vector<MatrixUnit> units = model.units_of(device);
  const auto dots = std::ranges::find(units, target::Requirement::int8_dot_product, &MatrixUnit::requirement);
  if (model.int8_activation_rows == 0 || dots == units.end() ||
      std::ranges::any_of(units, is_cooperative_unit))
    return std::nullopt;
  return with_block_scales(*dots);
}

class MatmulScheduler {
 public:
  MatmulScheduler(const Kernel& kernel, const Context& context)
      : kernel_(kernel),
        sum_(*kernel.as<passes::Contraction>()),
        axes_(as_matmul(kernel).value()),
        context_(context),
        block_scaled_(passes::block_scaled_operands(kernel)),
        scaled_b_(b_worth_splitting()),
        unit_(best_unit()),
        store_width_(store_width_of(kernel, axes_, context.storage)),
        indexing_(kernel, unit_, store_width_),
        a_(operand_a()),
        b_(operand_b()) {}

  [[nodiscard]] Candidates candidates() const {
    // A tile wastes most of its arithmetic on a few rows, which does not matter if weights stream straight
    // into fragments, as fast as memory allows. In all other cases plain loops are faster.
    if (unit_.layout && b_.is_k_major) return with_tiles();
    if (axes_.m.empty() || kernel_.prologue) return gemv_candidates();
    Candidates candidates = for_few_rows();
    if (candidates.empty() || !expr::proven(candidates.back().condition))
      std::ranges::move(with_tiles(), std::back_inserter(candidates));
    return candidates;
  }

 private:
  [[nodiscard]] Candidates gemv_candidates() const {
    if (axes_.m.empty()) return loop_candidates(as_gemv(), context_);
    const auto rows_along = [](const Expr& axis) { return example_value(axis[0]); };
    return loop_candidates(as_gemv(), context_, std::ranges::max(axes_.m, {}, rows_along));
  }

  /// If weights are multiplied by only a few rows in this run, as in a step of a small batch, returns GEMVs
  /// in which those rows share the loads of the weights.
  [[nodiscard]] Candidates for_few_rows() const {
    // With more rows, the tables' flattest tiles are faster.
    constexpr int kMostRows = 4;
    const Expr is_few = less_equal(count_of(axes_.m), kMostRows);
    if (example_value(is_few) == 0 || !rows_can_share_weights(kernel_)) return {};
    Candidates candidates = gemv_candidates();
    for (Candidate& candidate : candidates) candidate.condition = is_few && candidate.condition;
    return candidates;
  }

  [[nodiscard]] Candidates with_tiles() const {
    TileSpace space{.size = indexing_.size(),
                    .unit = unit_,
                    .tiles = fitting_tiles(unit_),
                    .cost =
                        [&](const MatmulSize& size, const Tile& tile) {
                          return matmul_cycles(size, unit_, tile, context_, b_.is_dequantised);
                        },
                    .registers = [&](const Tile& tile) { return matmul_registers(unit_, tile); },
                    .was_measured = [&](const Tile& tile) { return listed(tile).measured.has_value(); }};
    if (!axes_.m.empty() && !kernel_.prologue && indexing_.size().k.as_int() &&
        scratch_columns(kernel_).as_int() > 0 && tensors_of_merge(kernel_) <= context_.most_tensors &&
        !sum_.groups) {
      space.splits_to_try = [&](const MatmulSize& size, const Tile& tile) {
        return splits_to_try(size, tile);
      };
      space.may_split = [&](const Tile& tile) { return may_split(tile); };
    }
    return tiled_candidates(kernel_, space, context_, [&](const Tile& tile) { return dispatches_for(tile); });
  }

  // ---- The matrix unit ----

  /// For weights the choice does not depend on M, so that a decoder's prefill and its steps share them.
  [[nodiscard]] std::optional<ScaledOperand> b_worth_splitting() const {
    // A narrower or shallower matmul would fill little of a fragment.
    constexpr int kFewestColumns = 16;
    constexpr int kLeastDepth = 32;
    const bool has_weights = is_float_weight(sum_.b, axes_.n);
    // Both parts, the scales and the output each take a binding. Weights themselves are not bound.
    const size_t further_tensors = has_weights ? 3 : 4;
    const std::vector<MatrixUnit> units = usable_units(kernel_, context_);
    // Two parts of a B that is float16 already would take twice the memory.
    if (!units.front().splits_float32 || is_float16(sum_.b) || !is_read_along_k(sum_.a, axes_.m) ||
        example_value(count_of(axes_.n)) < kFewestColumns ||
        example_value(count_of(kernel_.inner)) < kLeastDepth ||
        passes::tensors_in(loads_of(kernel_)).size() + further_tensors > context_.most_tensors)
      return std::nullopt;
    if (has_weights) return scaled_weights(kernel_, context_.model.truncates_sums > 0);
    // A GEMV would join the parts again, and cannot repair what they have lost.
    if (axes_.m.empty() || kernel_.prologue || !repays_packing_in_each_run(sum_.b)) return std::nullopt;
    return scaled_in_each_run(kernel_, context_.storage);
  }

  [[nodiscard]] MatrixUnit best_unit() const {
    if (block_scaled_ && kernel_.operand_type != ElementType::float32) {
      const std::optional<MatrixUnit> unit = block_scaled_unit(context_.device, context_.model);
      if (unit && !fitting_tiles(*unit).empty()) return *unit;
    }
    for (const MatrixUnit& unit : usable_units(kernel_, context_)) {
      const bool suits = unit.splits_float32 ? scaled_b_.has_value() : !unit.layout || suits_a_lane_layout();
      if (suits && !fitting_tiles(unit).empty()) return unit;
    }
    fail<InternalError>("internal error, please report it: no matrix unit has a tile that fits the device");
  }

  [[nodiscard]] std::vector<Tile> fitting_tiles(const MatrixUnit& unit) const {
    // A GEMV may have a prologue, which takes shared memory away from the tile. That matters only for a unit
    // with a lane layout, since a GEMV on any other unit gets a LoopMapping and no tile.
    const TileDemands demands{.reserved_bytes = unit.layout ? prologue_bytes(kernel_, context_) : 0,
                              .a_is_k_major = is_a_k_major(),
                              .can_stream_b = can_stream_b(unit),
                              .dequantises_b = is_dequantised(sum_.b),
                              .has_prologue = unit.layout && kernel_.prologue};
    std::vector<Tile> tiles = fitting_matmul_tiles(unit, context_, demands);
    if (!tiles.empty() || !unit.is_universal()) return tiles;
    // A family's tiles may all be too large for one of its GPUs, but every matmul needs a tile.
    const target::DeviceFacts plain = without_options(context_.device);
    return fitting_matmul_tiles(
        unit, {plain, small_shader_model(), context_.storage, context_.cores, context_.most_tensors},
        demands);
  }

  [[nodiscard]] ListedTile listed(const Tile& tile) const {
    return listed_matmul_tile(unit_, tile, context_.model, b_.is_dequantised);
  }

  /// The template for a lane layout needs B packed as fragments, and loads A in vectors along K.
  [[nodiscard]] bool suits_a_lane_layout() const {
    if (multiplies_int8(kernel_)) return is_weight(sum_.b, axes_.n);
    return (is_weight(sum_.b, axes_.n) || reads_quantised_weights(sum_.b) ||
            repays_packing_in_each_run(sum_.b)) &&
           (is_float_weight(sum_.a, axes_.m) || is_read_along_k(sum_.a, axes_.m));
  }

  // ---- The operands ----

  /// Whether the operand is a fixed function of constants, so that the host can pack it once.
  [[nodiscard]] bool is_weight(const Expr& operand, const ir::Indices& own_axes) const {
    const std::vector<Expr> loads = expr::loads_in(operand);
    return !loads.empty() && count_of(ir::joined({axes_.batch, own_axes, kernel_.inner})).as_int() &&
           !operand.uses_symbols() && std::ranges::all_of(loads, [](const Expr& load) {
             return Tensor::read_by(load).as<ir::Constant>() != nullptr;
           });
  }

  /// A quantised weight is left as it is, since packing it as floats would take several times the memory.
  [[nodiscard]] bool is_float_weight(const Expr& operand, const ir::Indices& own_axes) const {
    return is_weight(operand, own_axes) && !reads_quantised_weights(operand);
  }

  [[nodiscard]] bool is_dequantised(const Expr& operand) const {
    return reads_quantised_weights(operand) && !multiplies_int8(kernel_);
  }

  [[nodiscard]] bool repays_packing_in_each_run(const Expr& b) const {
    const std::vector<Expr> loads = expr::loads_in(b);
    if (loads.size() != 1 || Tensor::read_by(loads.front()).is_constant()) return false;
    const auto example = [](const ir::Indices& axes) { return example_value(count_of(axes)); };
    const PerformanceModel& model = context_.model;
    const int64_t elements = example(axes_.batch) * example(axes_.n) * example(kernel_.inner);
    return example(axes_.m) >= model.fewest_rows_to_pack &&
           std::min(example(axes_.n), example(kernel_.inner)) >= model.shortest_side_to_pack &&
           example(axes_.m) * elements >= model.fewest_multiplies_to_pack &&
           elements <= example_value(Tensor::read_by(loads.front()).size());
  }

  /// Whether to load the operand in vectors along K. That is the default; the exception is an operand that is
  /// contiguous in memory only along M or N.
  [[nodiscard]] bool is_read_along_k(const Expr& operand, const ir::Indices& own_axes) const {
    return own_axes.empty() || context_.storage.reads_along(operand, kernel_.inner.back()) ||
           !context_.storage.reads_along(operand, own_axes.back());
  }

  /// A weight is packed as float16 if the kernel may round it, or if it is float16 already. That saves memory
  /// even where the unit multiplies float32.
  [[nodiscard]] Tensor packed_as_matrix(const MatmulOperand& operand) const {
    const bool narrows = kernel_.operand_type == ElementType::float16 || is_float16(operand.element);
    return indexing_.packed_as_matrix(operand, narrows ? ElementType::float16 : unit_.format.operand);
  }

  [[nodiscard]] bool is_a_k_major() const {
    return multiplies_int8(kernel_) || is_float_weight(sum_.a, axes_.m) || is_read_along_k(sum_.a, axes_.m);
  }

  /// Blocks are a little slower than a plain matrix to copy to shared memory, so they are used only where
  /// some tile streams them.
  [[nodiscard]] bool packs_b_in_blocks(const MatrixUnit& unit) const {
    const auto streams = [](const ListedTile& each) { return each.tile.streams_b; };
    return unit.kind == target::UnitKind::cooperative && !unit.splits_float32 &&
           std::ranges::any_of(context_.model.of(unit).matmul_tiles, streams) &&
           (multiplies_int8(kernel_) ? is_weight(sum_.b, axes_.n) : is_float_weight(sum_.b, axes_.n));
  }

  /// A cooperative matrix is loaded from one array, so the packed weights must fit one binding.
  [[nodiscard]] bool can_stream_b(const MatrixUnit& unit) const {
    if (!packs_b_in_blocks(unit)) return false;
    const Tensor packed =
        MatmulIndexing(kernel_, unit, 4).packed_as_blocks({.element = sum_.b, .own_axes = axes_.n});
    return context_.storage.bytes(packed).as_int().value() <= context_.device.limits.bytes_per_binding();
  }

  [[nodiscard]] MatmulOperand operand_a() const {
    if (block_scaled_ && unit_.has_block_scales()) {
      const auto& [integer, scale] = block_scaled_->a;
      return {.element = integer, .own_axes = axes_.m, .may_skip_k_check = true, .scale = scale};
    }
    MatmulOperand a{.element = sum_.a, .own_axes = axes_.m, .is_k_major = is_a_k_major()};
    if (is_float_weight(sum_.a, axes_.m) && !unit_.splits_float32) {
      a.packed = packed_as_matrix(a);
    } else {
      a.may_skip_k_check = multiplies_int8(kernel_);
    }
    return a;
  }

  [[nodiscard]] MatmulOperand operand_b() const {
    if (block_scaled_ && unit_.has_block_scales()) {
      const auto& [integer, scale] = block_scaled_->b;
      // The scale of a block that lies wholly beyond the end of K is zero.
      return {.element = integer,
              .own_axes = axes_.n,
              .may_skip_k_check = (count_of(kernel_.inner) % target::kScaledBlock).as_int() == 0,
              .is_dequantised = reads_quantised_weights(integer),
              .scale = scale};
    }
    MatmulOperand b{.element = sum_.b, .own_axes = axes_.n};
    if (scaled_b_ && unit_.splits_float32) {
      const MatmulOperand scaled{.element = scaled_b_->element, .own_axes = axes_.n};
      const auto [high, low] =
          parts_of(unit_.layout ? indexing_.packed_as_fragments(scaled)
                                : indexing_.packed_as_matrix(scaled, ElementType::float32));
      b.packed = high;
      b.low = {low, scaled_b_->columns};
      return b;
    }
    const bool is_float = is_float_weight(sum_.b, axes_.n);
    b.is_dequantised = is_dequantised(sum_.b);
    if (unit_.layout) {
      if (b.is_dequantised) {
        b.is_k_major = is_read_along_k(sum_.b, axes_.n);
      } else {
        b.packed = indexing_.packed_as_fragments(b);
      }
    } else if (packs_b_in_blocks(unit_)) {
      b.packed = indexing_.packed_as_blocks(b);
      b.is_in_blocks = true;
    } else if (is_float) {
      // Neighbouring invocations load neighbouring columns. Narrower types stay K-major, since a word of
      // theirs holds neighbours along K.
      b.is_k_major = unit_.format.operand != ElementType::float32;
      b.packed = packed_as_matrix(b);
    } else {
      b.is_k_major = multiplies_int8(kernel_) || is_read_along_k(sum_.b, axes_.n);
    }
    return b;
  }

  /// The kernel for a few rows, changed to read its weights as they are packed for many rows. A decoder's
  /// prefill and its steps then share one copy of the weights.
  [[nodiscard]] Kernel as_gemv() const {
    Kernel gemv = kernel_;
    if (b_.is_k_major) gemv.vector_axis = gemv.inner.back();
    if (!b_.packed) return gemv;
    const ir::Indices at{LinearIndex(axes_.batch).position(), LinearIndex(axes_.n).position(),
                         indexing_.k_index(1).position()};
    gemv.as<passes::Contraction>()->b = expr::cast(sum_.a.type(), indexing_.weight_at(b_, at));
    return gemv;
  }

  // ---- Split-K ----

  [[nodiscard]] int64_t k_steps_of(const Tile& tile) const {
    return units_for(indexing_.size().k.as_int().value(), tile.size(unit_).k);
  }

  /// Proposes as many splits as give each core one workgroup, and as many as give it two.
  [[nodiscard]] std::vector<int> splits_to_try(const MatmulSize& size, const Tile& tile) const {
    if (!listed(tile).may_split) return {};
    const Mnk tile_size = tile.size(unit_);
    const int64_t tiles =
        example_value(size.batches * ceil_div(size.m, tile_size.m) * ceil_div(size.n, tile_size.n));
    const int64_t steps = k_steps_of(tile);
    std::vector<int> counts;
    for (const int per_core : {1, 2}) {
      const int64_t wanted =
          std::min({per_core * context_.cores / std::max<int64_t>(tiles, 1), steps, int64_t{kMostSplits}});
      if (wanted < 2) continue;
      // Each split takes a whole number of steps, so fewer splits may do just as well.
      const auto count = static_cast<int>(units_for(steps, units_for(steps, wanted)));
      if (std::ranges::count(counts, count) == 0) counts.push_back(count);
    }
    return counts;
  }

  [[nodiscard]] int64_t most_scratch_rows(const Tile& tile) const {
    return kMostScratchBytes / (scratch_columns(kernel_).as_int().value() * tile.k_splits * 4);
  }

  [[nodiscard]] Expr may_split(const Tile& tile) const {
    if (tile.k_splits < 2 || tile.k_splits > std::min<int64_t>(kMostSplits, k_steps_of(tile)))
      return expr::boolean(false);
    return less_equal(scratch_rows(kernel_), most_scratch_rows(tile));
  }

  [[nodiscard]] std::vector<Dispatch> dispatches_for(const Tile& tile) const {
    const auto [m, n, k] = tile.size(unit_);
    // An invocation of a per-invocation unit stores only its own columns.
    const bool has_few_columns = unit_.kind == target::UnitKind::per_invocation && tile.fragments.n % 8 != 0;
    // A step on cooperative matrices has few instructions. Peeling any other would double the time to
    // compile.
    const bool peels_last_step = unit_.kind != target::UnitKind::per_invocation;
    Dispatch matmul{
        kernel_,
        MatmulMapping{unit_, tile, has_few_columns ? 4 : store_width_, a_, b_, peels_last_step,
                      spare_registers(unit_, tile, context_.device.cores)},
        context_.device.features,
        {"matmul", indexing_.size().all(), text("in tiles of {} on {}", std::array{m, n, k}, unit_.name)},
        prologue_mapping_of(kernel_, tile.workgroup_size(unit_), context_.storage)};
    if (tile.k_splits == 1) return {std::move(matmul)};
    const SplitPlan plan{.count = tile.k_splits,
                         .length = units_for(k_steps_of(tile), tile.k_splits) * k,
                         .most_rows = most_scratch_rows(tile)};
    auto [partial, merge] = split_reduction(kernel_, plan, context_.storage);
    matmul.kernel = std::move(partial);
    matmul.summary.mapping += text(", in {} splits", tile.k_splits);
    return {std::move(matmul), loop_candidates(merge, context_).back().dispatches.front()};
  }

  const Kernel& kernel_;
  const passes::Contraction& sum_;
  passes::MatmulAxes axes_;
  const Context& context_;
  std::optional<passes::BlockScaledOperands> block_scaled_;
  std::optional<ScaledOperand> scaled_b_;
  MatrixUnit unit_;
  int store_width_;
  MatmulIndexing indexing_;
  MatmulOperand a_;
  MatmulOperand b_;
};

}  // namespace

bool rows_can_share_weights(const Kernel& kernel) {
  const passes::Contraction& sum = *kernel.as<passes::Contraction>();
  const std::vector<Expr> loads = expr::loads_in(sum.b);
  return kernel.inner.size() == 1 && !sum.groups && !multiplies_int8(kernel) && !loads.empty() &&
         std::ranges::all_of(loads, &Tensor::is_constant, &Tensor::read_by);
}

Candidates matmul_candidates(const Kernel& kernel, const Context& context) {
  return MatmulScheduler(kernel, context).candidates();
}

std::vector<Kernel> packing_for(const Dispatch& dispatch) {
  const auto* mapping = std::get_if<MatmulMapping>(&dispatch.mapping);
  if (mapping == nullptr || !mapping->b.packed || mapping->b.packed->is_constant()) return {};
  const auto kernel_for = [](const Tensor& packed) {
    const ir::Indices axes = ir::axes_of(packed.shape());
    Kernel packing = passes::elementwise_kernel(packed, axes, axes, ir::element_of(packed));
    packing.vector_axis = axes.back();
    return packing;
  };
  std::vector<Kernel> kernels{kernel_for(*mapping->b.packed)};
  if (const std::optional<MatmulOperand::LowParts>& low = mapping->b.low)
    kernels = {low->columns.kernel.value(), kernels.front(), kernel_for(low->packed)};
  for (Kernel& kernel : kernels) kernel.origins = dispatch.kernel.origins;
  return kernels;
}

int64_t fewest_int8_activation_rows(const target::DeviceFacts& device, const PerformanceModel& model) {
  return block_scaled_unit(device, model) ? model.int8_activation_rows : 0;
}

passes::Int8Matmuls fast_int8_matmuls(const target::DeviceFacts& device, const PerformanceModel& model) {
  const std::vector<MatrixUnit> units = model.units_of(device);
  // Units come in order of speed, and one that emulates int8 with wider arithmetic gains nothing.
  for (const MatrixUnit& unit : units) {
    if (unit.format.operand != ElementType::int8 || unit.is_universal()) continue;
    if (unit.layout) return passes::Int8Matmuls::with_weights;
    if (is_cooperative_unit(unit) || std::ranges::none_of(units, is_cooperative_unit))
      return passes::Int8Matmuls::all;
  }
  return passes::Int8Matmuls::none;
}

}  // namespace pumice::schedule
