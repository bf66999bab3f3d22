#include "codegen/templates.hpp"

namespace pumice::codegen::templates {

std::string_view prelude() {
  return
#include "prelude.glsl.inc"
      ;
}

std::string_view prelude_float64() {
  return
#include "prelude_float64.glsl.inc"
      ;
}

std::string_view prelude_real() {
  return
#include "prelude_real.glsl.inc"
      ;
}

std::string_view matrix_product() {
  return
#include "matrix_product.glsl.inc"
      ;
}

}  // namespace pumice::codegen::templates
