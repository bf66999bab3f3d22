// A performance model as text. The defaults of each GPU family and the results of calibration both have this
// form.
//
//   cores 40                            a setting: one of the names in model_table.cpp, and a number
//   unit float16 dot products           starts a unit; units come in order of preference
//   unit float32 multiply-adds          units on consecutive lines share the lines that follow
//   matmul 16x16x1 8x8x4 1              a tile: workers, fragments and stages, as in `Tile`
//   attention 32x8x1 2x8x4 1 lean       the flags of a tile are `lean`, `streams-b` and `split`
//   matmul 8x8x1 4x4x4 1 = 8 90 400 60 900    with measured cycles, in the order of `Cycles`
//   merge 4000 16                       the unit's costs of split-K
//   include other                       takes the settings and the units that this table lacks from that one
//
// A `#` starts a comment.
#pragma once

#include <functional>

#include "schedule/performance_model.hpp"

namespace pumice::schedule {

/// Returns the text of the table with this name.
using FindTable = std::function<std::string_view(std::string_view name)>;

/// Throws ArgumentError, which names the line, for a table that is not well formed. Without `find`, a table
/// may include no other.
PerformanceModel parse_table(std::string_view table, const FindTable& find = {});

/// A table that includes no other, and that `parse_table` turns back into the model.
std::string to_table(const PerformanceModel& model);

/// As in a table, such as "16x16x1 8x8x4 1 lean".
std::string to_string(const Tile& tile);

}  // namespace pumice::schedule
