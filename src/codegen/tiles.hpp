// Which tiles a matrix product may use, and how long each is expected to take.
#pragma once

#include "codegen/form.hpp"
#include "codegen/shader.hpp"

namespace pumice::codegen {

/// The tiles in the form's table that fit the target. There is always one.
std::vector<Tile> legal_tiles(const Form& form, const Target& target);

/// In cycles of one core.
Expr estimated_cycles(const ProductSize& product, const Form& form, const Tile& tile, const Target& target);

}  // namespace pumice::codegen
