#include "codegen/templates.hpp"

#include <map>

namespace pumice::codegen {

std::string_view template_named(std::string_view name) {
  const std::map<std::string_view, std::string_view> texts{
#include "templates.inc"
  };
  return texts.at(name);
}

}  // namespace pumice::codegen
