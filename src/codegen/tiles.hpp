// Which tiles a matrix product may use, and which is expected to be fastest.
#pragma once

#include "codegen/target.hpp"
#include "expr/expr.hpp"

namespace pumice::codegen {

/// One of the two forms of shaders/matrix_product.glsl.
struct Form {
  bool is_cooperative = false;
  Extent3 fragment{4, 4, 4};
  int invocations_per_worker = 1;
  /// Elements in 16 bytes of a staged tile: eight halves or four floats.
  int vector = 4;

  [[nodiscard]] Extent3 size_of(const Tile& tile) const;
  [[nodiscard]] int invocations(const Tile& tile) const {
    return tile.workers.volume() * invocations_per_worker;
  }
};

/// Tensor cores take only float16 factors.
Form form_for(const Target& target, bool may_narrow);

struct ProductSize {
  expr::Expr batches;
  expr::Expr rows;
  expr::Expr columns;
  expr::Expr depth;
};

/// The tiles in the table that fit the target. There is always one.
std::vector<Tile> legal_tiles(const Form& form, const Target& target);

struct TileChoice {
  /// Whether it beats the choices after it.
  expr::Expr is_best;
  Tile tile;
};

/// One tile for a fixed size; for a dynamic one, the few that win as it grows.
std::vector<TileChoice> choose_tiles(const ProductSize& size, const Form& form, const Target& target);

}  // namespace pumice::codegen
