#include "abilities.hpp"

#include <array>
#include <sstream>

namespace pumice::ep {

Abilities::Abilities(const std::string& version) {
  std::array<int, 3> numbers{};
  char dot = 0;
  std::istringstream(version) >> numbers[0] >> dot >> numbers[1] >> dot >> numbers[2];
  can_fuse_in_subgraphs = numbers >= std::array{1, 24, 4};
  can_fuse_control_flow = numbers >= std::array{1, 27, 0};
}

}  // namespace pumice::ep
