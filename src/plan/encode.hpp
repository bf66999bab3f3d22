// Programs as bytes, without their shaders and weights. Only the build that wrote one may read it.
#pragma once

#include "plan/program.hpp"
#include "support/codec.hpp"

namespace pumice::plan {

Encoder encode(const Program& program);

/// Throws ModelError unless every position in it names something.
Program decode(std::span<const std::byte> bytes);

}  // namespace pumice::plan
