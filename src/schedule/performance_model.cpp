#include "schedule/performance_model.hpp"

#include <algorithm>

#include "support/fail.hpp"

namespace pumice::schedule {
namespace {

using enum target::UnitKind;

// Each tile is {workers, fragments, stages}, and the workers and fragments are each {M, N, K}.

std::vector<Tile> per_invocation_attention_tiles() {
  return {{{8, 8, 1}, {1, 1, 1}}, {{8, 16, 1}, {1, 1, 1}}};
}
std::vector<Tile> cooperative_attention_tiles() { return {{{2, 2, 1}, {1, 1, 1}}, {{2, 2, 1}, {1, 2, 1}}}; }
std::vector<Tile> known_layout_attention_tiles() {
  return {{{1, 1, 2}, {1, 1, 1}, 0}, {{4, 1, 1}, {1, 1, 1}, 2}, {{1, 1, 4}, {1, 1, 1}, 0},
          {{1, 1, 4}, {1, 2, 1}, 0}, {{4, 1, 1}, {1, 2, 1}, 2}, {{4, 1, 1}, {2, 1, 1}, 2},
          {{4, 1, 1}, {2, 2, 1}, 2}, {{8, 1, 1}, {1, 2, 1}, 2}};
}

UnitModel int8_known_layout_model() {
  return {.kind = known_layout,
          .operand = ElementType::int8,
          .matmul_tiles = {{{1, 1, 2}, {1, 1, 1}, 2},
                           {{1, 1, 4}, {1, 1, 1}, 2},
                           {{1, 1, 4}, {2, 1, 1}, 2},
                           {{1, 1, 8}, {1, 1, 1}, 2},
                           {{1, 1, 16}, {1, 1, 1}, 2},
                           {{1, 2, 2}, {2, 1, 1}, 2},
                           {{1, 4, 1}, {2, 1, 1}, 2},
                           {{1, 4, 1}, {3, 1, 1}, 2},
                           {{2, 2, 1}, {1, 1, 1}, 2},
                           {{2, 2, 1}, {2, 1, 2}, 2},
                           {{2, 2, 1}, {4, 1, 1}, 2}},
          .rates = MatmulRates{657, 73.2, 289, 838, 107, 7.93, 33.9, 2120, 79.6}};
}

UnitModel known_layout_model() {
  return {.kind = known_layout,
          .matmul_tiles = {{{1, 1, 4}, {1, 1, 1}, 0}, {{1, 1, 4}, {2, 1, 1}, 0},  {{1, 1, 4}, {2, 1, 2}, 0},
                           {{1, 1, 8}, {2, 1, 2}, 0}, {{1, 1, 16}, {1, 1, 2}, 0}, {{1, 2, 2}, {4, 1, 2}, 2},
                           {{1, 2, 4}, {2, 1, 1}, 0}, {{1, 2, 4}, {2, 1, 2}, 0},  {{1, 4, 1}, {3, 1, 2}, 2},
                           {{1, 4, 1}, {4, 1, 2}, 2}, {{1, 4, 1}, {5, 1, 2}, 2},  {{1, 4, 1}, {6, 1, 2}, 2},
                           {{1, 4, 1}, {8, 1, 2}, 2}, {{1, 4, 2}, {3, 1, 2}, 2},  {{1, 8, 1}, {8, 1, 2}, 2},
                           {{2, 2, 1}, {2, 1, 2}, 2}, {{2, 2, 1}, {3, 1, 2}, 2},  {{2, 2, 1}, {4, 1, 2}, 2},
                           {{4, 1, 1}, {1, 1, 2}, 0}, {{4, 1, 1}, {2, 1, 1}, 0}},
          .attention_tiles = known_layout_attention_tiles(),
          .rates = MatmulRates{1370, 81.6, 582, 645, 209, 1.96, 32.2, 195, 31.2},
          .split_k = {{{{1, 2, 2}, {4, 1, 2}, 2}, {{1, 1, 4}, {2, 1, 1}, 0}}, 4000, 16}};
}

UnitModel cooperative_model() {
  return {.kind = cooperative,
          .matmul_tiles = {{{2, 2, 1}, {4, 4, 2}, 2},  {{2, 4, 1}, {4, 2, 4}, 1}, {{2, 2, 1}, {4, 2, 4}, 1},
                           {{2, 2, 1}, {2, 2, 4}, 2},  {{2, 2, 2}, {2, 2, 4}, 1}, {{2, 1, 4}, {2, 2, 1}, 2},
                           {{2, 1, 4}, {2, 2, 2}, 1},  {{1, 1, 8}, {2, 2, 1}, 2}, {{1, 1, 8}, {2, 2, 2}, 1},
                           {{1, 1, 8}, {2, 1, 2}, 1},  {{1, 1, 8}, {1, 1, 2}, 2}, {{1, 1, 4}, {2, 2, 1}, 2},
                           {{2, 2, 1}, {2, 2, 2}, 2},  {{4, 2, 1}, {2, 4, 2}, 2}, {{2, 2, 1}, {4, 2, 2}, 2},
                           {{4, 2, 1}, {2, 2, 4}, 1},  {{2, 2, 2}, {2, 2, 2}, 2}, {{2, 2, 2}, {1, 1, 2}, 2},
                           {{2, 2, 4}, {1, 1, 4}, 1},  {{2, 2, 2}, {1, 1, 4}, 2}, {{4, 2, 1}, {1, 2, 4}, 2},
                           {{1, 1, 16}, {1, 1, 2}, 1}, {{4, 2, 2}, {1, 1, 4}, 1}, {{2, 1, 8}, {1, 1, 2}, 1},
                           {{2, 2, 1}, {1, 1, 2}, 2},  {{1, 1, 1}, {1, 1, 1}, 1}},
          .attention_tiles = cooperative_attention_tiles()};
}

UnitModel per_invocation_model() {
  return {.kind = per_invocation,
          .matmul_tiles = {{{4, 4, 8}, {1, 1, 2}, 1},
                           {{4, 4, 16}, {1, 1, 2}, 1},
                           {{8, 8, 1}, {2, 2, 4}, 2},
                           {{8, 8, 2}, {1, 1, 4}, 1},
                           {{8, 8, 4}, {1, 1, 4}, 1},
                           {{8, 8, 8}, {1, 1, 4}, 1},
                           {{8, 16, 1}, {2, 2, 8}, 1},
                           {{8, 16, 2}, {2, 1, 4}, 1},
                           {{16, 8, 1}, {2, 1, 4}, 2},
                           {{16, 8, 1}, {2, 2, 4}, 1},
                           {{32, 4, 1}, {1, 1, 8}, 1},
                           {{8, 16, 1}, {2, 1, 4}, 1}},
          .attention_tiles = per_invocation_attention_tiles(),
          .rates = MatmulRates{578, 27.4, 387, 796, 0.373, 0.764, 11.2, 2030, 11.5},
          .split_k = {
              {{{16, 8, 1}, {2, 2, 4}, 1}, {{8, 16, 2}, {2, 1, 4}, 1}, {{8, 8, 4}, {1, 1, 4}, 1}}, 1500, 16}};
}

UnitModel with_tiles(UnitModel model, std::vector<Tile> matmul_tiles) {
  model.matmul_tiles = std::move(matmul_tiles);
  model.split_k = {};
  return model;
}

}  // namespace

const UnitModel& PerformanceModel::of(const target::MatrixUnit& unit) const {
  const auto found = std::ranges::find_if(units, [&](const UnitModel& model) {
    return model.kind == unit.kind && model.operand.value_or(unit.format.operand) == unit.format.operand;
  });
  ensure(found != units.end(), "the performance model has tiles for every kind of matrix unit");
  return *found;
}

// Neither model is ever destroyed, since another thread may still be compiling while the process exits.

const PerformanceModel& gpu_model() {
  static const auto* const kModel =
      new PerformanceModel{.units = {int8_known_layout_model(), known_layout_model(), cooperative_model(),
                                     per_invocation_model()}};
  return *kModel;
}

const PerformanceModel& small_shader_model() {
  static const auto* const kModel = new PerformanceModel{
      .units = {with_tiles(int8_known_layout_model(), {{{1, 2, 1}, {1, 1, 1}, 2}, {{1, 1, 2}, {1, 1, 1}, 2}}),
                with_tiles(known_layout_model(), {{{1, 2, 1}, {1, 1, 1}, 2}, {{1, 1, 2}, {1, 1, 1}, 0}}),
                with_tiles(cooperative_model(), {{{2, 2, 1}, {1, 2, 2}, 1}, {{1, 1, 1}, {1, 1, 1}, 1}}),
                with_tiles(per_invocation_model(), {{{8, 8, 1}, {1, 1, 4}, 1}, {{4, 4, 8}, {1, 1, 2}, 1}})},
      .minimises_compile_time = true};
  return *kModel;
}

}  // namespace pumice::schedule
