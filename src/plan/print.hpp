// Programs as text, for people.
#pragma once

#include "plan/run_plan.hpp"

namespace pumice::plan {

/// Each distinct shader, after comments that name its dispatches.
std::string describe_shaders(const Program& program);

/// Where each buffer lies, and what each barrier group dispatches.
std::string describe_memory(const Program& program, const RunPlan& plan);

}  // namespace pumice::plan
