#include "calibration_report.hpp"

#include <nlohmann/json.hpp>

#include "schedule/model_table.hpp"
#include "support/element_type.hpp"

namespace pumice::cli {

using runtime::Calibration;

std::string rate_text(double operations_per_second) {
  return operations_per_second >= 1e12 ? text("{:.1f} TFLOP/s", operations_per_second / 1e12)
                                       : text("{:.1f} GFLOP/s", operations_per_second / 1e9);
}

std::vector<std::string> calibration_lines(const Calibration& calibration) {
  std::vector<std::string> lines{text(
      "timed {} tiles in {:.1f} s, for {} cores; an empty dispatch takes {:.1f} us", calibration.tiles.size(),
      calibration.seconds, calibration.model.cores.count, calibration.dispatch_seconds * 1e6)};
  for (const auto& [operand, unit, rate] : calibration.rates)
    lines.push_back(text("{:>14}  {} matmul on {}", rate_text(rate), operand, unit));
  for (const Calibration::TimedTile& timed : calibration.tiles) {
    if (timed.fault.empty()) continue;
    lines.push_back(
        text("dropped the {} tile {} of {}: {}", timed.kernel, timed.listed.tile, timed.unit, timed.fault));
  }
  for (const auto& [subject, speedup, is_replaced] : calibration.decisions) {
    lines.push_back(text("{} {}: {}", is_replaced ? "replaced" : "kept", subject,
                         speedup ? text("the calibrated choice is {:.2f} times as fast", *speedup)
                                 : "the comparison did not finish"));
  }
  return lines;
}

Json calibration_json(const Calibration& calibration) {
  Json rates = Json::array();
  for (const auto& [operand, unit, rate] : calibration.rates)
    rates.push_back({{"operands", text("{}", operand)}, {"unit", unit}, {"operations_per_second", rate}});
  Json decisions = Json::array();
  for (const auto& [subject, speedup, is_replaced] : calibration.decisions)
    decisions.push_back(
        {{"subject", subject}, {"speedup", speedup ? Json(*speedup) : Json()}, {"replaced", is_replaced}});
  Json tiles = Json::array();
  for (const Calibration::TimedTile& timed : calibration.tiles) {
    Json samples = Json::array();
    for (const auto& [workgroups, steps, seconds] : timed.samples)
      samples.push_back({{"workgroups", workgroups}, {"steps", steps}, {"microseconds", seconds * 1e6}});
    tiles.push_back({{"unit", timed.unit},
                     {"kernel", to_string(timed.kernel)},
                     {"tile", to_string(timed.listed.tile)},
                     {"fault", timed.fault.empty() ? Json() : Json(timed.fault)},
                     {"fit_error", timed.error},
                     {"samples", samples}});
  }
  return {{"seconds", calibration.seconds},
          {"cores", calibration.model.cores.count},
          {"dispatch_microseconds", calibration.dispatch_seconds * 1e6},
          {"rates", rates},
          {"decisions", decisions},
          {"table", to_table(calibration.model)},
          {"suggested_table", to_table(calibration.suggested)},
          {"measured_table", to_table(calibration.measured)},
          {"tiles", tiles}};
}

}  // namespace pumice::cli
