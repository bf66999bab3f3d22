// Asks the driver which shaders take too many registers, so that their kernels can take a smaller tile.
#pragma once

#include <pumice/vk.hpp>

#include "plan/compile.hpp"

namespace pumice::runtime {

/// Adds to `rejected` the shaders that spill and that their kernels can do without. Returns whether it added
/// any. `pipelines` has the pipeline of each shader.
bool reject_spills(std::span<const plan::ShaderSource> shaders, std::span<const vk::Pipeline> pipelines,
                   const schedule::PerformanceModel& model, plan::RejectedShaders& rejected);

}  // namespace pumice::runtime
