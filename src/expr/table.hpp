// Serialises dimension expressions. A table holds each distinct node once, and an expression is referred to
// by its position in the table.
#pragma once

#include <unordered_map>

#include "expr/expr.hpp"
#include "support/codec.hpp"

namespace pumice::expr {

class DimensionTable {
 public:
  /// Returns the position of `dimension` in the table, adding the dimension and its operands if they are new.
  size_t position_of(const Expr& dimension);
  void encode(Encoder& out) const;

 private:
  std::vector<Expr> nodes_;
  std::unordered_map<Expr, size_t> positions_;
};

/// Reads a table that `DimensionTable::encode` wrote, and returns the nodes in the order of their positions.
/// Throws ModelError if the data is damaged.
std::vector<Expr> decode_dimensions(Decoder& in);

/// Reads an element type other than string. Throws ModelError for a string or an unknown type.
ElementType decode_element_type(Decoder& in);

}  // namespace pumice::expr
