#include "schedule/tile_choice.hpp"

#include <algorithm>

#include "passes/kernel_graph.hpp"
#include "support/element_type.hpp"
#include "support/format.hpp"

namespace pumice::schedule {
namespace {

struct TileChoice {
  Expr condition;
  Tile tile;
  /// Whether a later choice takes over if the driver reports spills.
  bool yields_on_spills = false;
};

/// Returns a fixed size in which each dynamic dimension is its example value times 2^power, but no less than
/// it would be with all symbols at 1.
MatmulSize scaled(const MatmulSize& size, int power) {
  const auto scale = [&](const Expr& dimension) -> Expr {
    if (dimension.as_int()) return dimension;
    const int64_t example = std::max<int64_t>(example_value(dimension), 1);
    if (power >= 0) return example << power;
    expr::Rewriter at_smallest([](const Expr& node, expr::Rewriter&) {
      return node.op() == expr::Op::symbol ? std::optional<Expr>(1) : std::nullopt;
    });
    return max(max(at_smallest(dimension), example >> -power), 1);
  };
  return {scale(size.batches), scale(size.m), scale(size.n), scale(size.k)};
}

double cost_at(const TileSpace& space, const MatmulSize& fixed_size, const Tile& tile) {
  return static_cast<double>(example_value(space.cost(fixed_size, tile)));
}

/// The tiles with split-K that are worth trying at a fixed size, the most promising first.
std::vector<Tile> split_tiles_at(const TileSpace& space, const MatmulSize& fixed_size) {
  std::vector<std::pair<double, Tile>> estimated;
  for (Tile tile : space.splits_to_try ? space.tiles : std::vector<Tile>()) {
    for (const int splits : space.splits_to_try(fixed_size, tile)) {
      tile.k_splits = splits;
      if (space.may_split(tile).as_int() != 0) estimated.emplace_back(cost_at(space, fixed_size, tile), tile);
    }
  }
  std::ranges::stable_sort(estimated, {}, &std::pair<double, Tile>::first);
  const auto tiles = std::views::values(estimated);
  return {tiles.begin(), tiles.end()};
}

/// Whether the tile gives right results, as a condition on the dimensions. A measured tile may come from a
/// damaged file.
Expr is_usable(const TileSpace& space, const Tile& tile) {
  Tile unsplit = tile;
  unsplit.k_splits = 1;
  if (std::ranges::count(space.tiles, unsplit) == 0) return expr::boolean(false);
  if (tile.k_splits == 1) return expr::boolean(true);
  return space.may_split ? space.may_split(tile) : expr::boolean(false);
}

/// Returns the tiles that win at the example size, at 32 times that, and at a 32nd of it. Those with split-K
/// come first. If the size is dynamic the last has no split-K, so that it can serve any size.
std::vector<Tile> estimated_winners(const TileSpace& space, const PerformanceModel& model) {
  const bool is_fixed =
      std::ranges::all_of(space.size.all(), [](const Expr& each) { return each.as_int().has_value(); });
  std::vector<Tile> winners;
  for (const int power : is_fixed ? std::vector{0} : std::vector{0, 5, -5}) {
    const MatmulSize sample = scaled(space.size, power);
    const auto cost = [&](const Tile& tile) { return cost_at(space, sample, tile); };
    const auto add_if_it_gains = [&](const Tile& tile) {
      if (winners.empty() ||
          cost(tile) * model.least_gain_of_a_variant < cost(std::ranges::min(winners, {}, cost)))
        winners.push_back(tile);
    };
    const Tile best = std::ranges::min(space.tiles, {}, cost);
    const std::vector<Tile> split = split_tiles_at(space, sample);
    const bool split_wins = !split.empty() && cost(split.front()) < cost(best);
    // At a fixed size the split needs no other candidate behind it, so it costs no further shader.
    if (is_fixed && split_wins) return {split.front()};
    if (winners.empty() || !split_wins) add_if_it_gains(best);
    if (split_wins) add_if_it_gains(split.front());
  }
  std::ranges::stable_partition(winners, [](const Tile& tile) { return tile.k_splits > 1; });
  return winners;
}

std::vector<TileChoice> estimated_choices(const TileSpace& space, const PerformanceModel& model) {
  if (model.minimises_compile_time) return {{expr::boolean(true), space.tiles.front()}};
  const std::vector<Tile> winners = estimated_winners(space, model);
  std::vector<TileChoice> choices;
  for (auto tile = winners.begin(); tile != winners.end(); ++tile) {
    Expr condition = is_usable(space, *tile);
    for (auto later = tile + 1; later != winners.end(); ++later)
      condition = condition && less_equal(space.cost(space.size, *tile), space.cost(space.size, *later));
    choices.push_back({condition, *tile});
  }
  return choices;
}

/// Appends up to two choices, each the fastest of the tiles that need clearly fewer registers than any
/// before.
void add_smaller_tiles(const TileSpace& space, std::vector<TileChoice>& choices) {
  const MatmulSize sample = scaled(space.size, 0);
  for (int added = 0; added < 2; ++added) {
    const int registers = space.registers(choices.back().tile);
    std::vector<Tile> smaller;
    std::ranges::copy_if(space.tiles, std::back_inserter(smaller),
                         [&](const Tile& tile) { return space.registers(tile) * 8 < registers * 7; });
    if (smaller.empty()) return;
    for (TileChoice& choice : choices) choice.yields_on_spills = !space.was_measured(choice.tile);
    if (!choices.back().yields_on_spills) return;
    choices.push_back({expr::boolean(true), std::ranges::min(smaller, {}, [&](const Tile& tile) {
                         return cost_at(space, sample, tile);
                       })});
  }
}

/// What `pumice tune` tries: every tile, and the most promising ones with split-K.
std::vector<Tile> trial_tiles(const TileSpace& space, const PerformanceModel& model) {
  const size_t most_split_tiles = model.minimises_compile_time ? 1 : 8;
  std::vector<Tile> tiles = space.tiles;
  std::ranges::copy(split_tiles_at(space, scaled(space.size, 0)), std::back_inserter(tiles));
  tiles.resize(std::min(tiles.size(), space.tiles.size() + most_split_tiles));
  return tiles;
}

std::vector<TileChoice> measured_choices(const TileSpace& space, const Tuning& tuning, const Digest& kernel) {
  std::vector<TileChoice> choices;
  for (auto entry = tuning.winners.lower_bound({kernel});
       entry != tuning.winners.end() && entry->first.kernel == kernel; ++entry) {
    const auto& [workload, tile] = *entry;
    Expr condition = is_usable(space, tile);
    for (size_t i = 0; i < workload.size.size(); ++i)
      condition = condition && equal(space.size.all()[i], workload.size[i]);
    choices.push_back({condition, tile});
  }
  return choices;
}

}  // namespace

Candidates tiled_candidates(const Kernel& kernel, const TileSpace& space, const Context& context,
                            const std::function<std::vector<Dispatch>(const Tile&)>& dispatches_for) {
  const Tuning* tuning = context.model.tuning.get();
  std::vector<TileChoice> choices;
  Digest key;
  std::vector<Tile> trials;
  if (tuning != nullptr) {
    // The key has the kernel's share of the cores and not their number, which calibration may correct.
    key = digest_of(text("{} {} {}", space.unit.name, context.device.cores.count / context.cores,
                         anonymous_text_of(kernel, context.storage)));
    trials = trial_tiles(space, context.model);
    if (!tuning->trial) choices = measured_choices(space, *tuning, key);
    if (tuning->trial && *tuning->trial < trials.size())
      choices = {{is_usable(space, trials[*tuning->trial]), trials[*tuning->trial]}};
  }
  std::vector<TileChoice> estimated = estimated_choices(space, context.model);
  if (!context.model.minimises_compile_time) add_smaller_tiles(space, estimated);
  std::ranges::move(estimated, std::back_inserter(choices));

  Candidates candidates;
  for (const auto& [condition, tile, yields_on_spills] : choices) {
    if (condition.as_int() == 0) continue;
    std::vector<Dispatch>& dispatches =
        candidates.emplace_back(Candidate{condition, dispatches_for(tile)}).dispatches;
    for (size_t i = 0; tuning != nullptr && i < dispatches.size(); ++i)
      dispatches[i].tuning_tag = {key, space.size, tile, trials.size(), i > 0};
    dispatches.front().yields_on_spills = yields_on_spills;
    if (expr::proven(condition) && !yields_on_spills) break;
  }
  return candidates;
}

int store_width_of(const Kernel& kernel, const passes::MatmulAxes& axes, const passes::StorageMap& storage) {
  const ElementType type = storage.of(kernel.output).type;
  const Expr columns = axes.n.back()[0];
  const bool fills_eight =
      is_16_bit_float(type) ? columns.bounds().high > 4 : is_byte(type) && (columns % 8).as_int() == 0;
  return fills_eight ? 8 : 4;
}

}  // namespace pumice::schedule
