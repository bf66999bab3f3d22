#include "schedule/families.hpp"

#include <algorithm>

#include "schedule/model_table.hpp"
#include "schedule_families.inc"
#include "support/fail.hpp"

namespace pumice::schedule {
namespace {

using NamedTable = std::pair<std::string_view, std::string_view>;

constexpr std::array<NamedTable, 14> kTables{{{"nvidia", tables::nvidia},
                                              {"nvidia-datacenter", tables::nvidia_datacenter},
                                              {"other", tables::other},
                                              {"gcn", tables::gcn},
                                              {"rdna2", tables::rdna2},
                                              {"rdna3", tables::rdna3},
                                              {"rdna4", tables::rdna4},
                                              {"intel-xe", tables::intel_xe},
                                              {"intel-xe2", tables::intel_xe2},
                                              {"apple", tables::apple},
                                              {"adreno", tables::adreno},
                                              {"mali", tables::mali},
                                              {"v3d", tables::v3d},
                                              {"software", tables::software}}};

size_t position_of(std::string_view family) {
  const auto* found = std::ranges::find(kTables, family, &NamedTable::first);
  ensure(found != kTables.end(), "every family has a table");
  return found - kTables.begin();
}

std::string_view table_of(std::string_view family) { return kTables[position_of(family)].second; }

std::vector<PerformanceModel> parse_all() {
  std::vector<PerformanceModel> models;
  for (const std::string_view family : std::views::keys(kTables)) {
    models.push_back(parse_table(table_of(family), table_of));
    models.back().minimises_compile_time = family == "software";
  }
  return models;
}

void add_new_tiles(const std::vector<ListedTile>& from, std::vector<ListedTile>& to) {
  for (const ListedTile& listed : from) {
    if (find_tile(to, listed.tile) == nullptr) to.push_back({listed.tile, listed.may_split});
  }
}

std::vector<UnitModel> merge_all() {
  std::vector<UnitModel> merged;
  for (const std::string_view family : std::views::keys(kTables)) {
    if (family_model(family).minimises_compile_time) continue;
    for (const UnitModel& unit : family_model(family).units) {
      auto same = std::ranges::find(merged, unit.unit, &UnitModel::unit);
      if (same == merged.end()) same = merged.insert(same, {unit.unit});
      add_new_tiles(unit.matmul_tiles, same->matmul_tiles);
      add_new_tiles(unit.attention_tiles, same->attention_tiles);
    }
  }
  return merged;
}

}  // namespace

// These lists are never destroyed, since another thread may still be compiling while the process exits.

const PerformanceModel& family_model(std::string_view family) {
  static const auto* const kModels = new std::vector(parse_all());
  return (*kModels)[position_of(family)];
}

const std::vector<UnitModel>& tiles_of_all_families() {
  static const auto* const kUnits = new std::vector(merge_all());
  return *kUnits;
}

}  // namespace pumice::schedule
