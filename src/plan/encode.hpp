// Converts a program to bytes and back, for compiled files. Its shaders and weights are stored separately.
// The encoding is no stable format: only the build of Pumice that wrote it may read it.
#pragma once

#include "plan/program.hpp"
#include "support/codec.hpp"

namespace pumice::plan {

Encoder encode(const Program& program);

/// Throws ModelError if the bytes are damaged, for example if a dispatch refers to a buffer that does not
/// exist.
Program decode(std::span<const std::byte> bytes);

}  // namespace pumice::plan
