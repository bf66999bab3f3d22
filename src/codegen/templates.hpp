// The text of the files in shaders/.
#pragma once

#include <string_view>

namespace pumice::codegen::templates {

std::string_view prelude();
std::string_view prelude_float64();
std::string_view prelude_real();
std::string_view matrix_product();

}  // namespace pumice::codegen::templates
