#include "codegen/templates.hpp"

namespace pumice::codegen::templates {

std::string_view prelude() {
  return
#include "prelude.glsl.inc"
      ;
}

std::string_view matrix_product() {
  return
#include "matrix_product.glsl.inc"
      ;
}

}  // namespace pumice::codegen::templates
