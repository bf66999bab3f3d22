#pragma once

#include <string_view>

namespace pumice::codegen {

/// The text of shaders/NAME.glsl.
std::string_view template_named(std::string_view name);

}  // namespace pumice::codegen
