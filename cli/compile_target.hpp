#pragma once

#include "commands.hpp"
#include "runtime/precompile.hpp"

namespace pumice::cli {

/// What `--target` names, or else the device at hand.
runtime::CompileTarget target_of(const Arguments& arguments);

}  // namespace pumice::cli
