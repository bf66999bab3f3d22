// This function has a file of its own, because it is compiled again after every change of the sources.
#include "runtime/build_identity.hpp"

namespace pumice::runtime {

std::string_view build_identity() {
  return
#include "build_identity.inc"
      ;
}

}  // namespace pumice::runtime
