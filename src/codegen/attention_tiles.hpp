// The tiles that attention may have, and how long each is expected to take.
#pragma once

#include "codegen/form.hpp"
#include "codegen/shader.hpp"

namespace pumice::codegen {

/// The features of a query or a key, and those of a value.
struct Head {
  int64_t depth;
  int64_t columns;
};

std::vector<Tile> legal_tiles(const Head& head, const Form& form, const Target& target);

/// In cycles of one core.
Expr estimated_cycles(const ProductSize& size, const Head& head, const Form& form, const Tile& tile,
                      const Target& target);

/// Whether a tile of such heads fits the target's shared memory, in any precision.
bool attention_fits(int64_t depth, int64_t columns, const Target& target);

}  // namespace pumice::codegen
