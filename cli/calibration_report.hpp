// A calibration as `pumice tune` and `pumice doctor` show it.
#pragma once

#include "report.hpp"
#include "runtime/calibration/calibrate.hpp"

namespace pumice::cli {

/// The speed of each matrix unit, the tiles with a fault, and the decisions.
std::vector<std::string> calibration_lines(const runtime::Calibration& calibration);
/// That, the tables, and every timed dispatch.
Json calibration_json(const runtime::Calibration& calibration);

/// Such as "12.3 TFLOP/s". Integer operations count as well.
std::string rate_text(double operations_per_second);

}  // namespace pumice::cli
