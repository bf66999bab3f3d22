#include "codegen/slice_offsets.hpp"

#include <algorithm>

#include "expr/walk.hpp"
#include "support/element_type.hpp"

namespace pumice::codegen {
namespace {

using ir::Expr;
using ir::Tensor;

/// Placeholders are numbered downwards from here, clear of the program's own symbols.
constexpr int kFirstPlaceholder = -1000;
constexpr int64_t kVectorBits = 128;

/// The largest power of two, up to `most`, by which the remainder of `offset` is known.
int64_t known_alignment(const Expr& offset, int64_t most) {
  while (!(offset % most).as_int()) most /= 2;
  return most;
}

/// The offset that the loads at these positions share: the least position with all loop indices at 0. Returns
/// nothing if that is 0, or if a parameter in its place would hide something that the printer can now prove.
std::optional<Expr> common_offset(const std::vector<Expr>& positions, int64_t vector_size) {
  if (std::ranges::any_of(positions, &Expr::uses_data)) return std::nullopt;
  const std::vector<Expr> starts = expr::axis_substitution(ir::Indices(expr::kMostAxes, 0))(positions);
  Expr offset = *std::ranges::min_element(starts, {}, expr::example_value);
  if (expr::example_value(offset) <= 0 || !proven(less_equal(0, offset))) return std::nullopt;
  const int64_t alignment = known_alignment(offset, vector_size);
  for (size_t i = 0; i < positions.size(); ++i) {
    if (!proven(less_equal(offset, positions[i])) || known_alignment(starts[i], vector_size) > alignment)
      return std::nullopt;
  }
  return offset;
}

}  // namespace

SliceOffsets::SliceOffsets(const std::vector<Expr>& loads, const passes::StorageMap& storage)
    : storage_(storage) {
  // In the order of the loads, since the placeholders' numbers decide the order of terms in the text.
  std::vector<Tensor> tensors;
  std::unordered_map<Tensor, std::vector<Expr>> positions;
  for (const Expr& load : loads) {
    const Tensor tensor = Tensor::read_by(load);
    if (!positions.contains(tensor)) tensors.push_back(tensor);
    positions[tensor].push_back(storage.position(load));
  }
  for (const Tensor& tensor : tensors) {
    const int64_t vector_size = kVectorBits / bit_size(storage.of(tensor).type);
    const std::optional<Expr> offset = common_offset(positions.at(tensor), vector_size);
    if (!offset) continue;
    const int64_t alignment = known_alignment(*offset, vector_size);
    const Expr vectors = *offset / alignment;
    // The example value is part of a symbol's digest, so it must be the same for every slice.
    const Expr placeholder = expr::symbol(kFirstPlaceholder - static_cast<int>(placeholders_.size()), 0);
    placeholders_.emplace(placeholder, vectors);
    shifts_.emplace(tensor, (placeholder - vectors) * alignment);
  }
}

Expr SliceOffsets::position(const Expr& load) const {
  const auto shift = shifts_.find(Tensor::read_by(load));
  return shift == shifts_.end() ? storage_.position(load) : storage_.position(load) + shift->second;
}

Expr SliceOffsets::resolved(const Expr& value) const {
  if (placeholders_.empty()) return value;
  return expr::Rewriter([&](const Expr& node, expr::Rewriter&) -> std::optional<Expr> {
    if (!node.uses_symbols()) return node;
    const auto found = placeholders_.find(node);
    return found == placeholders_.end() ? std::nullopt : std::optional(found->second);
  })(value);
}

}  // namespace pumice::codegen
