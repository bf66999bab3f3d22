// Calibration on a made-up GPU, whose times follow from a formula. No test here needs a device or a clock.
#include <gtest/gtest.h>

#include <cmath>

#include "devices.hpp"
#include "expr/walk.hpp"
#include "plan/compile.hpp"
#include "plan/run_plan.hpp"
#include "runtime/calibration/cache.hpp"
#include "runtime/calibration/calibrate.hpp"
#include "runtime/calibration/workloads.hpp"
#include "schedule/attention_tiles.hpp"
#include "schedule/families.hpp"
#include "schedule/matmul_tiles.hpp"
#include "schedule/model_table.hpp"
#include "support/rounding.hpp"
#include "test_support.hpp"

namespace pumice::testing {
namespace {

using runtime::Calibration;
using runtime::Rounds;
using runtime::TiledKernel;
using runtime::TileList;
using schedule::Cycles;
using schedule::ListedTile;
using schedule::PerformanceModel;
using schedule::Tile;

constexpr std::string_view kFloat32 = "float32 multiply-adds";
constexpr std::string_view kPacked = "float16 packed multiply-adds";
constexpr std::string_view kWidening = "float16 widening multiply-adds";
constexpr double kDispatchSeconds = 2e-6;

target::MatrixUnit unit_called(std::string_view name) {
  return *std::ranges::find(target::matrix_units(), name, &target::MatrixUnit::name);
}

// ---- The arithmetic ----

TEST(CalibrationFit, PredictsWhatTheSchedulerDoes) {
  const Cycles cycles{3, 90, 400, 60, 900};
  for (const int workgroups : {1, 40, 41, 121, 5000}) {
    EXPECT_EQ(runtime::cycles_of_dispatch(cycles, workgroups, 7, 40),
              expr::example_value(cycles.of_dispatch(workgroups, 7, 40)));
  }
}

TEST(CalibrationFit, PredictsSizesThatItDidNotSeeWithoutTheCostOfADispatch) {
  for (const Cycles& truth :
       {Cycles{3, 200, 500, 900, 2500}, Cycles{1, 3000, 3000, 100, 9000}, Cycles{8, 40, 700, 300, 800}}) {
    std::vector<runtime::Sample> samples;
    for (const int steps : {2, 32}) {
      for (const int per_core : {1, 2, 3, 4, 6, 12, 32}) {
        const double cycles = runtime::cycles_of_dispatch(truth, per_core * 20, steps, 20);
        samples.push_back({per_core * 20, steps, (cycles / runtime::kCyclesPerSecond) + kDispatchSeconds});
      }
    }
    const runtime::Fit fit = runtime::fit_cycles(samples, 20, kDispatchSeconds);
    EXPECT_LT(fit.error, 0.02);
    for (const auto& [workgroups, steps] : {std::pair(7, 1), {100, 9}, {3000, 100}}) {
      EXPECT_NEAR(runtime::cycles_of_dispatch(fit.cycles, workgroups, steps, 20) /
                      runtime::cycles_of_dispatch(truth, workgroups, steps, 20),
                  1, 0.07);
    }
  }
}

Rounds times_of(double first, double second) { return {{{first, 10 * first}, {second, 10 * second}}}; }

TEST(CalibrationFit, ReplacesOnlyForATenthInBothRounds) {
  EXPECT_TRUE(runtime::replaces(times_of(1.12, 1.2), times_of(1, 1)));
  EXPECT_FALSE(runtime::replaces(times_of(1.05, 1.05), times_of(1, 1)));
  EXPECT_FALSE(runtime::replaces(times_of(3, 1.02), times_of(1, 1)));
  EXPECT_FALSE(runtime::replaces(times_of(2, 2), {})) << "nothing was measured";
}

TEST(CalibrationFit, AUnitPassesOnlyThoseThatItClearlyBeats) {
  const std::vector times{times_of(1, 1), times_of(2, 2), times_of(0.95, 0.95), times_of(0.5, 0.5)};
  EXPECT_EQ(runtime::order_by_repeatable_gain(times), (std::vector<size_t>{3, 0, 2, 1}));
}

TEST(CalibrationFit, CountsCoresDespiteADisturbedMeasurement) {
  for (const int cores : {1, 2, 7, 40, 132}) {
    int calls = 0;
    EXPECT_EQ(runtime::count_cores([&](int workgroups) {
                return 0.1 + static_cast<double>(units_for(workgroups, cores)) + (++calls == 3 ? 5 : 0);
              }),
              cores);
  }
}

// ---- The whole procedure ----

/// Compiles as a session does, but takes the time of each dispatch from `slowness`.
class MadeUpGpu : public runtime::Bench {
 public:
  static constexpr int kCores = 12;

  MadeUpGpu() {
    facts.limits = {.workgroup_size = 1024, .shared_bytes = 48 << 10};
    facts.features.exact_float16_conversion = true;
    facts.cores.count = kCores;
  }

  [[nodiscard]] double now() const override { return seconds_; }
  [[nodiscard]] double dispatch_seconds() const override { return kDispatchSeconds; }
  [[nodiscard]] double operations_per_second() const override { return 1e9; }
  int estimate_cores() override { return kCores; }

  std::vector<runtime::Prepared> prepare(std::span<const runtime::Trial> trials, double deadline) override {
    std::vector<runtime::Prepared> prepared(trials.size());
    for (size_t i = 0; i < trials.size() && seconds_ < deadline; ++i) {
      seconds_ += kCompileSeconds;
      prepared[i] = prepare_one(trials[i]);
    }
    return prepared;
  }

  static constexpr double kCompileSeconds = 0.01;
  target::DeviceFacts facts;
  /// The time for each element of a tile, as a multiple of the usual.
  std::function<double(std::string_view unit, const Tile&)> slowness = [](auto, const auto&) { return 1; };
  /// A further factor for attention.
  std::function<double(std::string_view unit)> attention_slowness = [](auto) { return 1; };
  /// The time of a problem that has neither a matmul nor attention.
  std::function<double(const PerformanceModel&)> seconds_without_tiles = [](const auto&) { return 1e-4; };
  std::optional<Tile> wrong_tile;

 private:
  runtime::Prepared prepare_one(const runtime::Trial& trial) {
    PerformanceModel model = trial.model;
    model.tuning = std::make_shared<schedule::Tuning>();  // So that each dispatch names its tile.
    target::DeviceFacts device = facts;
    device.cores = model.cores;
    const bool narrows = trial.problem->type == ElementType::float16;
    const auto program = std::make_shared<plan::Program>(
        plan::compile(trial.problem->graph, device, model, {narrows ? Precision::fp16 : Precision::model}));
    runtime::Prepared prepared;
    for (const plan::Launch& launch : plan_run(*program, trial.problem->checked_at, facts).launches) {
      prepared.kernels.push_back(launch.dispatch->summary.mapping);
      if (const auto& tag = launch.dispatch->tuning_tag; tag && tag->tile == wrong_tile)
        return {.fault = "wrong", .is_wrong = true};
    }
    const bool is_tiled = std::ranges::any_of(
        prepared.kernels, [](const std::string& mapping) { return contains(mapping, "in tiles of"); });
    const double other_seconds = is_tiled ? 0 : seconds_without_tiles(model);
    prepared.seconds_at = [=, this](const std::vector<int64_t>& symbols) {
      double seconds = other_seconds;
      for (const plan::Launch& launch : plan_run(*program, symbols, facts).launches)
        seconds += kDispatchSeconds + seconds_of(*launch.dispatch, symbols);
      return seconds;
    };
    return prepared;
  }

  [[nodiscard]] double seconds_of(const plan::Dispatch& dispatch, const std::vector<int64_t>& symbols) const {
    if (!dispatch.tuning_tag || dispatch.tuning_tag->is_merge) return 0;
    const auto unit = *std::ranges::find_if(facts.matrix_units, [&](const target::MatrixUnit& each) {
      return contains(dispatch.summary.mapping, each.name);
    });
    const Tile& tile = dispatch.tuning_tag->tile;
    const std::vector<int64_t> size = ir::evaluate(dispatch.tuning_tag->size.all(), symbols);
    const auto [m, n, k] = tile.size(unit);
    const bool is_attention = dispatch.summary.kind == "attention";
    const int64_t per_workgroup = is_attention
                                      ? 2 * m * rounded_up(size[2], keys_per_step(unit, tile)) * size[3]
                                      : m * n * rounded_up(units_for(size[3], tile.k_splits), k);
    const int64_t per_core = units_for(expr::evaluate(dispatch.workgroups, symbols), kCores);
    return 1e-9 * static_cast<double>(per_core * per_workgroup) * slowness(unit.name, tile) *
           (is_attention ? attention_slowness(unit.name) : 1);
  }

  double seconds_ = 0;
};

class Calibrating : public ::testing::Test {
 protected:
  /// A family with one tile for each kernel, whose register budget is too low for any other.
  Calibrating() {
    const schedule::UnitModel& all =
        *std::ranges::find(schedule::tiles_of_all_families(), kFloat32, &schedule::UnitModel::unit);
    const auto smallest = [&](TiledKernel kernel) {
      const runtime::TileLists lists(kernel, unit_called(kFloat32), gpu_.facts, {.units = {all}});
      TileList tiles = lists.candidates();
      // Both universal units get the tile, so a family must list it for both.
      schedule::UnitModel int8 = *std::ranges::find(schedule::tiles_of_all_families(), "int8 multiply-adds",
                                                    &schedule::UnitModel::unit);
      std::erase_if(tiles, [&](const ListedTile& each) {
        return each.tile.fragments.m % 4 != 0 || find_tile(lists.list_in(int8), each.tile) == nullptr;
      });
      const ListedTile tile =
          std::ranges::min(tiles, {}, [&](const ListedTile& each) { return lists.registers(each.tile); });
      budget_ = std::max(budget_, lists.registers(tile.tile));
      return ListedTile{tile.tile};
    };
    for (const target::MatrixUnit& unit : target::universal_units())
      defaults_.units.push_back(
          {std::string(unit.name), {smallest(TiledKernel::matmul)}, {smallest(TiledKernel::attention)}});
    gpu_.facts.cores.registers_per_invocation = budget_;
    defaults_.cores = gpu_.facts.cores;
  }

  [[nodiscard]] bool is_default(const Tile& tile) const {
    return find_tile(defaults_.units.front().matmul_tiles, tile) != nullptr ||
           find_tile(defaults_.units.front().attention_tiles, tile) != nullptr;
  }

  Calibration calibrate(double seconds = 100, bool estimates_cores = false) {
    return runtime::calibrate(gpu_, gpu_.facts, defaults_, {seconds, estimates_cores});
  }

  [[nodiscard]] std::vector<std::string> order_of(const PerformanceModel& model) const {
    std::vector<std::string> names;
    for (const target::MatrixUnit& unit : model.units_of(gpu_.facts)) {
      if (unit.format.operand != ElementType::int8) names.emplace_back(unit.name);
    }
    return names;
  }

  MadeUpGpu gpu_;
  PerformanceModel defaults_;
  int budget_ = 0;
};

TEST_F(Calibrating, MendsAPoorTableAndRaisesItsRegisterBudget) {
  const target::MatrixUnit unit = unit_called(kFloat32);
  gpu_.slowness = [&](auto, const Tile& tile) {
    return is_default(tile) ? 30 : matmul_registers(unit, tile) > budget_ ? 1 : 3;
  };
  const Calibration calibration = calibrate();
  const schedule::UnitModel& mended = calibration.model.of(unit);
  EXPECT_FALSE(is_default(mended.matmul_tiles.front().tile));
  EXPECT_FALSE(is_default(mended.attention_tiles.front().tile));
  EXPECT_GT(calibration.model.cores.registers_per_invocation, budget_);
  EXPECT_LT(mended.matmul_tiles.size(), calibration.measured.of(unit).matmul_tiles.size());
  for (const TileList* tiles : {&mended.matmul_tiles, &mended.attention_tiles}) {
    for (const ListedTile& listed : *tiles)
      EXPECT_TRUE(listed.measured) << "estimates would not be comparable";
  }

  PerformanceModel applied = defaults_;
  ASSERT_TRUE(runtime::apply_table(to_table(calibration.model), gpu_.facts, applied));
  EXPECT_EQ(applied.units, calibration.model.units);
  EXPECT_EQ(gpu_.facts.cores.registers_per_invocation, calibration.model.cores.registers_per_invocation);
}

TEST_F(Calibrating, KeepsDefaultsThatAreGoodButShowsWhatItMeasured) {
  gpu_.slowness = [&](auto, const Tile& tile) { return is_default(tile) ? 1 : 50; };
  const Calibration calibration = calibrate();
  EXPECT_EQ(to_table(calibration.model), to_table(defaults_));
  EXPECT_TRUE(calibration.suggested.of(unit_called(kFloat32)).matmul_tiles.front().measured);
  ASSERT_EQ(calibration.decisions.size(), 2);
  EXPECT_TRUE(calibration.decisions.front().speedup);
}

TEST_F(Calibrating, MeasuredTilesComeWithTheMeasuredCostOfAMerge) {
  gpu_.slowness = [&](auto, const Tile& tile) { return is_default(tile) ? 30 : 1; };
  // The copy moves 64 KiB for each core.
  gpu_.seconds_without_tiles = [](const auto&) { return 65536 / 10.5 / runtime::kCyclesPerSecond; };
  const schedule::MergeCost merge = calibrate(0.6).model.of(unit_called(kFloat32)).merge;
  EXPECT_NEAR(merge.cycles, kDispatchSeconds * runtime::kCyclesPerSecond, 1);
  EXPECT_EQ(merge.bytes_per_cycle, 10);
}

TEST_F(Calibrating, LiftsTheLimitOnUnrollingOnlyForATenth) {
  defaults_.most_unrolled_iterations = 9;
  for (const auto& [slowness, limit] : {std::pair(1.05, 9), {1.5, 0}}) {
    MadeUpGpu gpu;
    gpu.seconds_without_tiles = [factor = slowness](const PerformanceModel& model) {
      return model.most_unrolled_iterations > 0 ? factor : 1;
    };
    PerformanceModel applied = defaults_;
    const Calibration calibration = runtime::calibrate(gpu, gpu.facts, defaults_, {0.1});
    ASSERT_TRUE(runtime::apply_table(to_table(calibration.model), gpu.facts, applied));
    EXPECT_EQ(applied.most_unrolled_iterations, limit);
  }
}

TEST_F(Calibrating, KeepsAUnitWithoutPartialSumsRightBehindTheFastest) {
  gpu_.facts.matrix_units.insert(gpu_.facts.matrix_units.end(),
                                 {unit_called(kPacked), unit_called(kWidening)});
  gpu_.slowness = [](std::string_view unit, const auto&) {
    return unit == kPacked ? 1 : unit == kWidening ? 8 : 64;
  };
  EXPECT_EQ(order_of(calibrate(1.5).model),
            (std::vector{std::string(kPacked), std::string(kWidening), std::string(kFloat32)}));
}

TEST_F(Calibrating, SplitsFloat32OnlyWhereThatIsFasterAndLeavesFloat16Alone) {
  const target::MatrixUnit split = cooperative_unit({16, 16, 16}, 32, ElementType::float32);
  gpu_.facts.subgroup_size = 32;
  gpu_.facts.cores.registers_per_invocation = 255;
  gpu_.facts.matrix_units.insert(gpu_.facts.matrix_units.end(), {split, unit_called(kWidening)});
  const auto order_with = [&](double slowness_of_splitting) {
    gpu_.slowness = [=](std::string_view unit, const auto&) {
      return unit == kWidening ? 1 : unit == kFloat32 ? 16 : slowness_of_splitting;
    };
    defaults_.units = calibrate(gpu_.now() + 3).model.units;
    return order_of(defaults_);
  };
  const std::vector<std::string> unsplit{std::string(kWidening), std::string(kFloat32)};
  EXPECT_EQ(order_with(2), (std::vector{std::string(split.name), unsplit[0], unsplit[1]}));
  EXPECT_EQ(order_with(128), unsplit);
}

TEST_F(Calibrating, SplitsAttentionOnlyWhereThatTooIsFaster) {
  const target::MatrixUnit split = cooperative_unit({16, 16, 16}, 32, ElementType::float32);
  gpu_.facts.subgroup_size = 32;
  gpu_.facts.cores.registers_per_invocation = defaults_.cores.registers_per_invocation = 255;
  gpu_.facts.matrix_units.push_back(split);
  // A clear lead settles the order of the units before their tiles are timed, and a close one afterwards.
  for (const double lead : {16.0, 1.7}) {
    for (const bool is_attention_faster : {true, false}) {
      SCOPED_TRACE(text("lead {}, faster attention {}", lead, is_attention_faster));
      gpu_.slowness = [=](std::string_view unit, const auto&) { return unit == kFloat32 ? lead : 1; };
      gpu_.attention_slowness = [=](std::string_view unit) {
        return unit == kFloat32 ? 100 : is_attention_faster ? 1 : 1e5;
      };
      const Calibration calibration = calibrate(gpu_.now() + 100);
      ASSERT_EQ(order_of(calibration.model).front(), split.name);
      EXPECT_EQ(calibration.model.of(split).attention_tiles.empty(), !is_attention_faster);
      EXPECT_GT(calibration.measured.of(split).attention_tiles.size(), 4);
    }
  }
}

TEST_F(Calibrating, KeepsTheOrderOfUnitsForASmallGain) {
  gpu_.facts.matrix_units.push_back(unit_called(kWidening));
  defaults_.units.push_back(defaults_.units.front());
  defaults_.units.back().unit = kWidening;
  gpu_.slowness = [&](std::string_view unit, const Tile& tile) {
    return (is_default(tile) ? 1 : 50) * (unit == kWidening ? 0.95 : 1);
  };
  const Calibration calibration = calibrate(1.5);
  EXPECT_EQ(calibration.rates.front().unit, kWidening);
  EXPECT_EQ(order_of(calibration.model), order_of(defaults_));
}

TEST_F(Calibrating, DropsAWrongTileEvenFromDefaultsThatItKeeps) {
  const target::MatrixUnit unit = unit_called(kFloat32);
  const ListedTile wrong =
      runtime::TileLists(TiledKernel::matmul, unit, gpu_.facts, defaults_).candidates().back();
  ASSERT_FALSE(is_default(wrong.tile));
  gpu_.wrong_tile = wrong.tile;
  std::ranges::find(defaults_.units, kFloat32, &schedule::UnitModel::unit)->matmul_tiles.push_back(wrong);
  gpu_.slowness = [&](auto, const Tile& tile) { return is_default(tile) ? 1 : 50; };
  const Calibration calibration = calibrate();
  EXPECT_EQ(std::ranges::count_if(calibration.tiles, &Calibration::TimedTile::is_wrong), 1);
  for (const PerformanceModel* model : {&calibration.model, &calibration.suggested})
    EXPECT_EQ(find_tile(model->of(unit).matmul_tiles, wrong.tile), nullptr);
}

TEST_F(Calibrating, StopsAtTheDeadlineAndEstimatesUnknownCores) {
  gpu_.facts.cores.count = 99;
  const Calibration calibration = calibrate(0.1, true);
  EXPECT_LE(calibration.seconds, 0.1 + (1.5 * MadeUpGpu::kCompileSeconds));
  EXPECT_FALSE(calibration.tiles.empty());
  EXPECT_EQ(calibration.model.cores.count, MadeUpGpu::kCores);
}

TEST_F(Calibrating, ListsAnUntimedTileWhereNoMeasuredOneServes) {
  const auto tiles = [](std::string_view lines) {
    return schedule::parse_table(text("unit any\n{}", lines)).units.front().matmul_tiles;
  };
  const runtime::TileLists lists(TiledKernel::matmul, unit_called(kFloat32), gpu_.facts, defaults_);
  // A tile with two fragments along M cannot read an A that is not K-major.
  const TileList listed = lists.worth_listing(
      tiles("matmul 8x8x1 2x8x4 1 = 1 300 300 300 300\nmatmul 8x8x1 2x8x4 2 = 1 200 200 200 200"), {});
  ASSERT_EQ(listed.size(), 2);
  EXPECT_EQ(listed[0].tile.stages, 2);
  EXPECT_TRUE(is_default(listed[1].tile));
  EXPECT_GT(listed[1].measured.value().step_busy, 300);
}

TEST_F(Calibrating, IgnoresATableThatIsDamagedOrIncomplete) {
  const std::string whole = to_table(defaults_);
  for (const std::string& table :
       {std::string(), std::string("\x01 nonsense"), whole.substr(0, whole.rfind("unit ")),
        whole.substr(0, whole.rfind("matmul ")), whole + "matmul 3x5x7 256x256x9 0 = 1 1 1 1 1",
        "cores 2000000000\n" + whole, "register-budget 1\n" + whole}) {
    PerformanceModel model = defaults_;
    EXPECT_FALSE(runtime::apply_table(table, gpu_.facts, model)) << table;
    EXPECT_EQ(model.units, defaults_.units);
    EXPECT_EQ(gpu_.facts.cores.count, MadeUpGpu::kCores);
  }
}

TEST_F(Calibrating, KeepsATileThatWasTunedForAModel) {
  PerformanceModel model = schedule::family_model("other");
  gpu_.facts.cores.registers_per_invocation = 255;
  const runtime::Problem problem = runtime::matmul_problem(ElementType::float32, 64, 64, 64);
  const auto tag = [&] {
    const plan::Program program = plan::compile(problem.graph, gpu_.facts, model);
    return plan_run(program, {}, gpu_.facts).launches.front().dispatch->tuning_tag.value();
  };
  model.tuning = std::make_shared<schedule::Tuning>(schedule::Tuning{.trial = 0});
  const schedule::TuningTag tuned = tag();
  model.tuning =
      std::make_shared<schedule::Tuning>(schedule::Tuning{{{{tuned.kernel, {1, 64, 64, 64}}, tuned.tile}}});

  ASSERT_FALSE(is_default(tuned.tile));
  defaults_.cores.count = 77;
  for (schedule::UnitModel& each : defaults_.units)
    each.matmul_tiles.front().measured = Cycles{1, 1, 1, 1, 1};
  ASSERT_TRUE(runtime::apply_table(to_table(defaults_), gpu_.facts, model));
  EXPECT_EQ(gpu_.facts.cores.count, 77);
  EXPECT_EQ(tag().tile, tuned.tile);
}

}  // namespace
}  // namespace pumice::testing
