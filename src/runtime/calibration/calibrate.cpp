#include "runtime/calibration/calibrate.hpp"

#include <algorithm>
#include <thread>

#include "runtime/calibration/device_bench.hpp"
#include "runtime/calibration/workloads.hpp"
#include "runtime/device_facts.hpp"
#include "support/element_type.hpp"
#include "support/format.hpp"
#include "support/parallel.hpp"

namespace pumice::runtime {
namespace {

using schedule::ListedTile;
using schedule::PerformanceModel;
using schedule::UnitModel;
using target::MatrixUnit;
using Units = std::vector<MatrixUnit>;
using enum ElementType;
using enum TiledKernel;

/// The length of a timed submission. A larger budget buys longer ones, which are less noisy.
double submission_seconds_for(double budget) { return std::clamp(budget * 4e-5, 2e-4, 2e-3); }

/// The compiler prefers floats to the universal int8 unit, so that unit is no contender. A bfloat16 unit
/// keeps its family's tiles: few models use it, and its results are too coarse for the checks of tiles.
bool competes_for(ElementType operand, const MatrixUnit& unit) {
  if (operand == bfloat16) return false;
  if (operand == int8) return unit.format.operand == int8 && !unit.is_universal();
  return unit.operand_type() == operand || unit.format.operand == float32;
}

/// The units that get any work in this order: those up to the first that serves every kernel.
Units in_use(Units order) {
  const auto general = std::ranges::find_if(order, [](const MatrixUnit& unit) {
    return !unit.layout && !unit.has_partial_sums && !unit.splits_float32;
  });
  if (general != order.end()) order.erase(general + 1, order.end());
  return order;
}

auto find_unit(auto& model, const MatrixUnit& unit) {
  return std::ranges::find(model.units, unit.name, &UnitModel::unit);
}

class Calibrator {
 public:
  Calibrator(Bench& bench, const target::DeviceFacts& facts, const PerformanceModel& defaults,
             const CalibrationOptions& options)
      : bench_(bench),
        facts_(facts),
        defaults_(defaults),
        options_(options),
        workloads_(layer_width_for(bench.operations_per_second()), defaults.cores.count,
                   4 * submission_seconds_for(options.seconds)),
        result_{defaults, defaults, defaults} {
    result_.suggested.units = result_.measured.units = {};
  }

  Calibration run() {
    measure_merge();
    settle_unrolling();
    // Most models run in float16, so it comes first and gets the most time.
    Units best_first;
    for (const auto& [operand, share] : {std::pair(float16, 0.5), {float32, 0.85}, {int8, 1.0}}) {
      const Units ranked = rank_units(operand, share * options_.seconds);
      if (ranked.empty()) continue;
      // A much faster unit gains more than better tiles can, so that change must not miss the deadline. A
      // close contest waits for the calibrated tiles.
      const bool is_clear = leads_clearly(operand, ranked.front());
      if (is_clear) settle_order(operand, ranked);
      calibrate_unit(ranked.front(), share * options_.seconds);
      if (!is_clear) settle_order(operand, ranked);
      std::ranges::copy(in_use(ranked), std::back_inserter(best_first));
    }
    // Any time that is left goes to the tiles that were not reached, and then to the units that got no
    // work.
    for (const MatrixUnit& unit : best_first) calibrate_unit(unit, options_.seconds);
    for (const MatrixUnit& unit : facts_.matrix_units) {
      if (competes_for(unit.operand_type(), unit)) calibrate_unit(unit, options_.seconds);
    }
    result_.dispatch_seconds = bench_.dispatch_seconds();
    result_.seconds = bench_.now();
    return std::move(result_);
  }

 private:
  void report(const std::string& task) const {
    if (options_.progress) options_.progress(text("calibrating {}", task), 0, 0);
  }

  [[nodiscard]] TileLists lists_of(TiledKernel kernel, const MatrixUnit& unit) const {
    return {kernel, unit, facts_, defaults_, merge_};
  }

  /// The unit's tiles as they stand, also if the model does not list the unit.
  [[nodiscard]] UnitModel current(const MatrixUnit& unit) const {
    for (const PerformanceModel* model : {&result_.model, &result_.suggested}) {
      if (const auto found = find_unit(*model, unit); found != model->units.end()) return *found;
    }
    UnitModel unlisted = lists_of(matmul, unit).default_model();
    drop_tiles(tried(matmul, unit, true), unlisted.matmul_tiles, unit);
    return unlisted;
  }

  /// A model in which `unit` takes every kernel that it can, and the universal units take the rest.
  [[nodiscard]] PerformanceModel preferring(const UnitModel& unit) const {
    PerformanceModel model = result_.model;
    model.units = {unit};
    for (const MatrixUnit& universal : target::universal_units()) {
      if (universal.name != unit.unit) model.units.push_back(current(universal));
    }
    return model;
  }

  [[nodiscard]] PerformanceModel with_only(const TileLists& lists, const schedule::Tile& tile) const {
    UnitModel unit = lists.default_model();
    // A tile with cycles is exempt from the register budget.
    lists.list_in(unit) = {{tile, false, schedule::Cycles{1, 1, 1, 1, 1}}};
    return preferring(unit);
  }

  // ---- What does not depend on a matrix unit ----

  /// The merge of split-K is one more dispatch, and its partial sums pass through the cache as a small copy
  /// does.
  void measure_merge() {
    constexpr int64_t kBytesPerCore = 64 << 10;
    const Trial copy{std::make_shared<Problem>(copy_problem(defaults_.cores.count * kBytesPerCore / 16)),
                     defaults_};
    const Prepared prepared = bench_.prepare({&copy, 1}, options_.seconds).front();
    const std::optional<double> seconds = prepared.seconds_at ? prepared.seconds_at({}) : std::nullopt;
    if (!seconds) return;
    const auto in_cycles = [](double time) { return std::clamp(time * kCyclesPerSecond, 1.0, 1e9); };
    const double bytes_per_cycle = kBytesPerCore / in_cycles(*seconds - bench_.dispatch_seconds());
    merge_ = {static_cast<int>(in_cycles(bench_.dispatch_seconds())),
              static_cast<int>(std::clamp(bytes_per_cycle, 1.0, 64.0))};
  }

  /// A family limits unrolling because its driver reported spills, which need not cost time on this device.
  void settle_unrolling() {
    if (defaults_.most_unrolled_iterations == 0) return;
    report("the unrolling of loops");
    std::array models{defaults_, defaults_};
    models[1].most_unrolled_iterations = 0;
    if (is_worth_replacing("the limit on unrolled loops", workloads_.with_long_loops(), models))
      result_.model.most_unrolled_iterations = result_.suggested.most_unrolled_iterations = 0;
  }

  // ---- The order of the units ----

  /// The fastest first. A unit is left out if none of its tiles ran.
  Units rank_units(ElementType operand, double deadline) {
    Units units = result_.model.units_of(facts_);
    std::ranges::copy_if(facts_.matrix_units, std::back_inserter(units), [&](const MatrixUnit& unit) {
      return find_unit(result_.model, unit) == result_.model.units.end();
    });
    std::erase_if(units, [&](const MatrixUnit& unit) { return !competes_for(operand, unit); });
    if (units.size() < 2) return units;
    if (bench_.now() >= deadline) return {};
    report(text("the matrix units for {}", operand));
    std::vector<Trial> trials;
    std::vector<std::pair<MatrixUnit, schedule::Tile>> subjects;
    for (const MatrixUnit& unit : units) {
      const TileLists lists = lists_of(matmul, unit);
      for (const ListedTile& listed : lists.large_candidates()) {
        trials.push_back({workloads_.for_fitting(matmul, operand).front(), with_only(lists, listed.tile)});
        subjects.emplace_back(unit, listed.tile);
      }
    }
    const std::vector<Prepared> prepared = bench_.prepare(trials, deadline);
    std::map<std::string_view, double> rates;
    for (size_t i = 0; i < prepared.size(); ++i) {
      const auto& [unit, tile] = subjects[i];
      if (!prepared[i].fault.empty())
        note_fault({std::string(unit.name), matmul, {tile}, prepared[i].fault, prepared[i].is_wrong}, unit);
      if (!prepared[i].seconds_at) continue;
      rates[unit.name] =
          std::max(rates[unit.name], workloads_.operations_per_second(tile.size(unit), prepared[i]));
    }
    std::erase_if(units, [&](const MatrixUnit& unit) { return !rates.contains(unit.name); });
    std::ranges::stable_sort(units, std::greater(),
                             [&](const MatrixUnit& unit) { return rates.at(unit.name); });
    for (const MatrixUnit& unit : units)
      result_.rates.push_back({operand, std::string(unit.name), rates.at(unit.name)});
    return units;
  }

  /// Whether the fastest unit has twice the rate of the unit that the model prefers.
  [[nodiscard]] bool leads_clearly(ElementType operand, const MatrixUnit& fastest) const {
    const auto rate_of = [&](const MatrixUnit& unit) {
      const auto found = std::ranges::find_if(result_.rates, [&](const Calibration::Rate& rate) {
        return rate.operand == operand && rate.unit == unit.name;
      });
      return found == result_.rates.end() ? 0 : found->operations_per_second;
    };
    const Units listed = listed_for(operand);
    return !listed.empty() && rate_of(fastest) > 2 * rate_of(listed.front());
  }

  /// In the model's order.
  [[nodiscard]] Units listed_for(ElementType operand) const {
    Units listed = result_.model.units_of(facts_);
    std::erase_if(listed, [&](const MatrixUnit& unit) { return !competes_for(operand, unit); });
    return listed;
  }

  /// Compares the units that get work by default with those that would get it by their rank.
  void settle_order(ElementType operand, const Units& ranked) {
    const Units listed = listed_for(operand);
    Units contenders = in_use(listed);
    if (contenders.empty() || contenders == in_use(ranked)) return;
    for (const MatrixUnit& unit : in_use(ranked)) {
      if (std::ranges::count(contenders, unit) == 0) contenders.push_back(unit);
    }
    std::vector<PerformanceModel> models;
    for (const MatrixUnit& unit : contenders) models.push_back(preferring(current(unit)));
    Calibration::Decision decision{text("the order of the matrix units for {}", operand), std::nullopt,
                                   false};
    if (const std::vector<Rounds> times = time_each(workloads_.held_out(matmul, operand), models);
        !times.empty()) {
      Units order;
      decision.speedup = 1;
      for (const size_t position : order_by_repeatable_gain(times)) {
        const MatrixUnit& unit = contenders[position];
        if (position > order.size() && in_use(order).size() == order.size())
          decision.speedup =
              std::max(*decision.speedup, repeatable_speedup(times[order.size()], times[position]));
        order.push_back(unit);
      }
      decision.is_replaced = in_use(order) != in_use(listed);
      if (decision.is_replaced)
        operand == float32 ? set_splitting_units(in_use(order)) : put_first(in_use(order));
    }
    result_.decisions.push_back(decision);
  }

  void put_first(const Units& order) {
    std::vector<UnitModel>& units = result_.model.units;
    for (const MatrixUnit& unit : std::views::reverse(order)) {
      UnitModel moved = current(unit);
      std::erase_if(units, [&](const UnitModel& each) { return each.unit == unit.name; });
      units.insert(units.begin(), std::move(moved));
    }
  }

  /// `order` ends with plain float32, which keeps its place: it can take a float16 kernel too, and must
  /// stay behind the units that are faster for that. Only the units before it in `order` still split
  /// float32.
  ///
  /// The order comes from matmuls, which gain more from splitting than attention does. So a unit that is
  /// new to the model leaves attention to plain float32, until its own tiles are seen to be faster.
  void set_splitting_units(const Units& order) {
    std::vector<UnitModel> splitting;
    Units added;
    for (const MatrixUnit& unit : order) {
      if (!unit.splits_float32) continue;
      splitting.push_back(current(unit));
      if (find_unit(result_.model, unit) != result_.model.units.end()) continue;
      splitting.back().attention_tiles.clear();
      added.push_back(unit);
    }
    std::vector<UnitModel>& units = result_.model.units;
    for (const MatrixUnit& unit : facts_.matrix_units) {
      if (unit.splits_float32)
        std::erase_if(units, [&](const UnitModel& each) { return each.unit == unit.name; });
    }
    units.insert(units.begin(), splitting.begin(), splitting.end());
    for (const MatrixUnit& unit : added) settle_tiles(attention, unit);
  }

  // ---- The tiles of a unit ----

  void calibrate_unit(const MatrixUnit& unit, double deadline) {
    // Each share leaves time for the comparison that follows, and for the next kernel.
    const auto after = [&](double share) { return bench_.now() + (share * (deadline - bench_.now())); };
    const bool has_attention = unit.format.operand != int8;
    if (time_tiles(matmul, unit, after(has_attention ? 0.5 : 0.7))) settle_tiles(matmul, unit);
    if (has_attention && time_tiles(attention, unit, after(0.6))) settle_tiles(attention, unit);
  }

  /// The tiles that have been tried, and that either have a fault or have none.
  [[nodiscard]] TileList tried(TiledKernel kernel, const MatrixUnit& unit, bool are_faulty) const {
    TileList tiles;
    for (const Calibration::TimedTile& timed : result_.tiles) {
      if (timed.kernel == kernel && timed.unit == unit.name && timed.fault.empty() != are_faulty)
        tiles.push_back(timed.listed);
    }
    return tiles;
  }

  /// Goes on where an earlier call met its deadline. Returns whether it tried any tile.
  bool time_tiles(TiledKernel kernel, const MatrixUnit& unit, double deadline) {
    if (bench_.now() >= deadline) return false;
    const TileLists lists = lists_of(kernel, unit);
    TileList waiting = lists.candidates();
    for (const TileList& done : {tried(kernel, unit, false), tried(kernel, unit, true)})
      std::erase_if(waiting,
                    [&](const ListedTile& listed) { return find_tile(done, listed.tile) != nullptr; });
    const size_t before = result_.tiles.size();
    // Nothing compiles while a batch is timed, since a busy host would disturb the clock.
    const size_t batch = std::clamp(std::thread::hardware_concurrency(), 2U, 16U);
    for (size_t first = 0; first < waiting.size() && bench_.now() < deadline; first += batch) {
      report(text("{} on {}", kernel, unit.name));
      const auto tiles = std::span(waiting).subspan(first, std::min(batch, waiting.size() - first));
      const Problems& problems = workloads_.for_fitting(kernel, unit.operand_type());
      std::vector<Trial> trials;
      for (const ListedTile& listed : tiles) {
        for (const auto& problem : problems) trials.push_back({problem, with_only(lists, listed.tile)});
      }
      const std::vector<Prepared> prepared = bench_.prepare(trials, deadline);
      for (size_t i = 0; i < tiles.size() && bench_.now() < options_.seconds; ++i) {
        time_tile({std::string(unit.name), kernel, tiles[i]}, lists,
                  std::span(prepared).subspan(i * problems.size(), problems.size()));
      }
    }
    parallel_for(result_.tiles.size() - before, [&](size_t i) { fit_tile(result_.tiles[before + i]); });
    return result_.tiles.size() > before;
  }

  void time_tile(Calibration::TimedTile timed, const TileLists& lists, std::span<const Prepared> prepared) {
    for (const Prepared& one : prepared) {
      if (!one.fault.empty()) timed.fault = one.fault;
      timed.is_wrong |= one.is_wrong;
    }
    if (timed.fault.empty()) {
      const auto ran_on_the_unit = [&](const Prepared& one) {
        return one.seconds_at && one.kernels.size() == 1 && one.uses(timed.unit);
      };
      if (!std::ranges::all_of(prepared, ran_on_the_unit)) return;
      timed.samples = workloads_.sample(timed.kernel, lists.extents(timed.listed.tile), prepared);
      if (timed.samples.empty()) return;
    }
    result_.tiles.push_back(std::move(timed));
  }

  void fit_tile(Calibration::TimedTile& timed) const {
    if (timed.samples.empty()) return;
    const Fit fit = fit_cycles(timed.samples, defaults_.cores.count, bench_.dispatch_seconds());
    timed.listed.measured = fit.cycles;
    timed.error = fit.error;
  }

  /// Sets the tiles of a unit in a model, and lists the unit if the model does not.
  static void set_tiles(PerformanceModel& model, const MatrixUnit& unit, const TileLists& lists,
                        TileList tiles) {
    auto found = find_unit(model, unit);
    if (found == model.units.end()) found = model.units.insert(found, lists.default_model());
    lists.put_in(*found, std::move(tiles));
  }

  /// If the fastest tile is over the register budget, the budget was too cautious for this device.
  static void raise_budget(PerformanceModel& model, const TileLists& lists, const TileList& tiles) {
    int& budget = model.cores.registers_per_invocation;
    budget = std::max(
        budget, std::min(lists.registers(tiles.front().tile), target::Cores().registers_per_invocation));
  }

  void settle_tiles(TiledKernel kernel, const MatrixUnit& unit) {
    const TileLists lists = lists_of(kernel, unit);
    const TileList faulty = tried(kernel, unit, true);
    const bool is_listed = find_unit(result_.model, unit) != result_.model.units.end();
    if (is_listed) drop_tiles(faulty, lists.list_in(*find_unit(result_.model, unit)), unit);
    const TileList tiles = lists.worth_listing(tried(kernel, unit, false), faulty);
    if (tiles.empty()) return;
    set_tiles(result_.measured, unit, lists, tried(kernel, unit, false));
    set_tiles(result_.suggested, unit, lists, tiles);
    raise_budget(result_.suggested, lists, tiles);
    if (!is_listed) return;

    std::array models{preferring(current(unit)), preferring(current(unit))};
    set_tiles(models[1], unit, lists, tiles);
    raise_budget(models[1], lists, tiles);
    if (is_worth_replacing(text("the {} tiles of {}", kernel, unit.name),
                           workloads_.held_out(kernel, unit.operand_type()), models)) {
      set_tiles(result_.model, unit, lists, tiles);
      raise_budget(result_.model, lists, tiles);
    }
  }

  /// For a matmul tile that failed while the units were ranked. The unit's other tiles may never be timed.
  void note_fault(Calibration::TimedTile timed, const MatrixUnit& unit) {
    if (const auto found = find_unit(result_.model, unit); found != result_.model.units.end())
      drop_tiles({timed.listed}, found->matmul_tiles, unit);
    result_.tiles.push_back(std::move(timed));
  }

  /// A faulty tile goes whatever that does to speed. A universal unit must keep some tile, though.
  static void drop_tiles(const TileList& faulty, TileList& tiles, const MatrixUnit& unit) {
    const auto is_faulty = [&](const ListedTile& listed) {
      return find_tile(faulty, listed.tile) != nullptr;
    };
    if (!unit.is_universal() || !std::ranges::all_of(tiles, is_faulty)) std::erase_if(tiles, is_faulty);
  }

  // ---- Comparing ----

  /// Compares the default, which is the first of `models`, with the second, and notes the decision.
  bool is_worth_replacing(std::string subject, const Problems& problems,
                          const std::array<PerformanceModel, 2>& models) {
    Calibration::Decision decision{std::move(subject), std::nullopt, false};
    if (const std::vector<Rounds> times = time_each(problems, models); !times.empty()) {
      decision.speedup = repeatable_speedup(times[0], times[1]);
      decision.is_replaced = replaces(times[0], times[1]);
    }
    return result_.decisions.emplace_back(std::move(decision)).is_replaced;
  }

  /// Times each model's own choices. Returns nothing unless all of them ran.
  std::vector<Rounds> time_each(const Problems& problems, std::span<const PerformanceModel> models) {
    if (bench_.now() >= options_.seconds) return {};
    std::vector<Trial> trials;
    for (const auto& problem : problems) {
      for (const PerformanceModel& model : models) trials.push_back({problem, model});
    }
    const std::vector<Prepared> prepared = bench_.prepare(trials, options_.seconds);
    std::vector<Rounds> times(models.size());
    // The models take turns, so that a change of the device's clock affects them alike.
    for (size_t round = 0; round < Rounds().size(); ++round) {
      for (size_t i = 0; i < prepared.size(); ++i) {
        if (!prepared[i].seconds_at || bench_.now() >= options_.seconds) return {};
        const std::optional<double> seconds = prepared[i].seconds_at({});
        if (!seconds) return {};
        times[i % models.size()][round].push_back(*seconds);
      }
    }
    return times;
  }

  Bench& bench_;
  const target::DeviceFacts& facts_;
  const PerformanceModel& defaults_;
  const CalibrationOptions& options_;
  Workloads workloads_;
  std::optional<schedule::MergeCost> merge_;
  Calibration result_;
};

}  // namespace

Calibration calibrate(Bench& bench, const target::DeviceFacts& facts, PerformanceModel defaults,
                      const CalibrationOptions& options) {
  defaults.cores = facts.cores;
  if (options.estimates_cores) defaults.cores.count = bench.estimate_cores();
  Calibration calibration = Calibrator(bench, facts, defaults, options).run();
  if (options.progress) options.progress("", 0, 0);
  return calibration;
}

Calibration calibrate(const vk::Device& device, double seconds, const Progress& progress) {
  const target::DeviceFacts facts = facts_of(device);
  DeviceBench bench(device, facts, submission_seconds_for(seconds));
  return calibrate(bench, facts, performance_model_for(device.capabilities()),
                   {seconds, device.capabilities().cores == 0, progress});
}

}  // namespace pumice::runtime
