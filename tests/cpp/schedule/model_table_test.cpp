#include "schedule/model_table.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <pumice/error.hpp>

#include "schedule/families.hpp"
#include "test_support.hpp"

namespace pumice::testing {
namespace {

using schedule::parse_table;
using schedule::PerformanceModel;

TEST(ModelTable, UnitsOnConsecutiveLinesShareTheirTiles) {
  const PerformanceModel model = parse_table(
      "unit a\nunit b  # two\nmatmul 1x2x3 4x5x6 2 lean split = 1 2 3 4 5\nunit c\nattention 1x1x1 1x1x1 "
      "0\n");
  ASSERT_EQ(model.units.size(), 3);
  const schedule::ListedTile expected{
      {{1, 2, 3}, {4, 5, 6}, 2, 1, true}, true, schedule::Cycles{1, 2, 3, 4, 5}};
  EXPECT_EQ(model.units[0].matmul_tiles, std::vector{expected});
  EXPECT_EQ(model.units[1].unit, "b");
  EXPECT_EQ(model.units[1].matmul_tiles, std::vector{expected});
  EXPECT_TRUE(model.units[2].matmul_tiles.empty());
}

TEST(ModelTable, AnIncludedTableAddsOnlyWhatIsMissing) {
  const PerformanceModel model = parse_table("cores 3\nunit b\nmatmul 1x1x1 1x1x1 1\ninclude more", [](auto) {
    return "cores 9\nsubgroup-size 64\nunit a\nunit b\nmatmul 2x2x2 1x1x1 1";
  });
  EXPECT_EQ(model.cores.count, 3);
  EXPECT_EQ(model.subgroup_size, 64);
  ASSERT_EQ(model.units.size(), 2);
  EXPECT_EQ(model.units[0].matmul_tiles.size(), 1);
  EXPECT_EQ(model.units[1].matmul_tiles.at(0).tile.workers.m, 2);
}

TEST(ModelTable, AFaultyLineIsNamed) {
  for (const std::string line :
       {"cores 0", "colours 3", "matmul 1x1 1x1x1 1", "matmul 0x1x1 1x1x1 1", "matmul 1x1x1 1x1x1 3",
        "matmul 1x1x1 1x1x1 1 fast", "matmul 1x1x1 1x1x1 1 = 0 1 1 1 1", "include other"})
    EXPECT_FAILS(ArgumentError, line, parse_table("unit a\n" + line));
}

TEST(ModelTable, EveryFamilySurvivesBeingWrittenAndHasTheUniversalUnits) {
  for (const char* family : {"other", "software", "nvidia", "gcn", "rdna2", "rdna3", "rdna4", "intel-xe",
                             "intel-xe2", "apple", "adreno", "mali", "v3d"}) {
    const PerformanceModel& model = schedule::family_model(family);
    EXPECT_TRUE(parse_table(to_table(model)).units == model.units) << family;
    EXPECT_EQ(to_table(parse_table(to_table(model))), to_table(model)) << family;
    EXPECT_EQ(model.units_of({}).size(), target::universal_units().size()) << family;
    for (const schedule::UnitModel& unit : model.units)
      EXPECT_EQ(std::ranges::count(target::matrix_units(), unit.unit, &target::MatrixUnit::name), 1)
          << unit.unit;
  }
}

}  // namespace
}  // namespace pumice::testing
