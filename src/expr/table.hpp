// Dimensions as bytes: a table that has each node once, and positions in it.
#pragma once

#include <unordered_map>

#include "expr/expr.hpp"
#include "support/codec.hpp"

namespace pumice::expr {

class DimensionTable {
 public:
  /// Adds it if it is new.
  size_t position_of(const Expr& dimension);
  void encode(Encoder& out) const;

 private:
  std::vector<Expr> nodes_;
  std::unordered_map<Expr, size_t> positions_;
};

/// The nodes by their positions. Throws ModelError.
std::vector<Expr> decode_dimensions(Decoder& in);

/// One that numbers may have. Throws ModelError.
ElementType decode_element_type(Decoder& in);

}  // namespace pumice::expr
