// The default performance model of each GPU family. Each is a table in families/.
#pragma once

#include "schedule/performance_model.hpp"

namespace pumice::schedule {

/// `family` is a name that `to_string(vk::Family)` gives.
const PerformanceModel& family_model(std::string_view family);

/// For software drivers, and for the candidates that take over when a driver cannot compile a shader.
inline const PerformanceModel& small_shader_model() { return family_model("software"); }

/// Every unit, with every tile that the table of any GPU family lists for it, but without their measurements.
const std::vector<UnitModel>& tiles_of_all_families();

}  // namespace pumice::schedule
