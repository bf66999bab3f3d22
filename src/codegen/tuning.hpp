// Tiles that were timed on a device, which then take the place of the cost model's choice.
#pragma once

#include <array>
#include <map>

#include "codegen/target.hpp"
#include "support/digest.hpp"

namespace pumice::codegen {

/// A tiled kernel at one size.
struct Workload {
  /// Of the kernel's text, so a changed template makes a new workload.
  Digest kernel;
  /// Batches, rows, columns and depth; for attention, the last two are the keys and the depth.
  std::array<int64_t, 4> size{};

  auto operator<=>(const Workload&) const = default;
};

struct Tuning {
  std::map<Workload, Tile> winners;
  /// If set, each kernel uses that one of its legal tiles, or its default if it has fewer.
  std::optional<size_t> trial;
};

}  // namespace pumice::codegen
