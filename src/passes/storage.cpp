#include "passes/storage.hpp"

#include <algorithm>

#include "expr/walk.hpp"
#include "support/element_type.hpp"

namespace pumice::passes {
namespace {

constexpr int64_t kVectorBytes = 16;

std::vector<Expr> moved_to_end(std::vector<Expr> items, std::optional<size_t> moved) {
  if (moved) {
    const auto item = items.begin() + static_cast<ptrdiff_t>(*moved);
    std::rotate(item, item + 1, items.end());
  }
  return items;
}

}  // namespace

Storage StorageMap::of(const Tensor& tensor) const {
  const auto found = chosen_.find(tensor);
  return found != chosen_.end() ? found->second : Storage{.type = tensor.type()};
}

Placement StorageMap::placement_of(const Tensor& tensor) const {
  const auto found = placements_.find(tensor);
  return found != placements_.end() ? found->second : Placement{tensor, ir::Indices(tensor.rank(), 0)};
}

std::vector<Tensor> StorageMap::pieces_of(const Tensor& tensor) const {
  std::vector<Tensor> written;
  for (std::vector<Tensor> pending{tensor}; !pending.empty();) {
    const Tensor next = pending.back();
    pending.pop_back();
    if (const auto found = pieces_.find(next); found != pieces_.end()) {
      pending.insert(pending.end(), found->second.begin(), found->second.end());
    } else {
      written.push_back(next);
    }
  }
  return written;
}

ir::Shape StorageMap::stored_shape(const Tensor& tensor) const {
  if (const auto found = placements_.find(tensor); found != placements_.end())
    return stored_shape(found->second.whole);
  const Storage storage = of(tensor);
  ir::Shape shape = moved_to_end(tensor.shape(), storage.innermost);
  if (storage.innermost) {
    const bool wants_eight = is_16_bit_float(storage.type) && shape.back().bounds().high > 4;
    shape.back() = expr::round_up(shape.back(), wants_eight ? 8 : 4);
  }
  return shape;
}

Expr StorageMap::position(const Tensor& tensor, const ir::Indices& indices) const {
  if (const auto found = placements_.find(tensor); found != placements_.end())
    return position(found->second.whole, found->second.start) + position(found->second.whole, indices);
  return ir::flatten(moved_to_end(indices, of(tensor).innermost), stored_shape(tensor));
}

Expr StorageMap::bytes(const Tensor& tensor) const {
  const Expr exact = expr::ceil_div(expr::product(stored_shape(tensor)) * bit_size(of(tensor).type), 8);
  return expr::max(expr::round_up(exact, kVectorBytes), kVectorBytes);
}

bool StorageMap::is_contiguous(const Expr& load, const Expr& axis) const {
  const Expr vector = expr::axis(static_cast<int>(axis.payload().integer), expr::ceil_div(axis[0], 4));
  const auto position_of_component = [&](int component) {
    return expr::substitute(position(load), axis, (vector * 4) + component);
  };
  return (position_of_component(1) - position_of_component(0)).as_int() == 1;
}

bool StorageMap::reads_along(const Expr& value, const Expr& axis) const {
  return std::ranges::any_of(expr::loads_in(value),
                             [&](const Expr& load) { return is_contiguous(load, axis); });
}

Tensor StorageMap::image_of(const Tensor& constant) const {
  const Storage storage = of(constant);
  if (!storage.innermost && storage.type == constant.type()) return constant;
  return ir::map(stored_shape(constant), [&](ir::Indices at) {
    if (storage.innermost) {
      std::rotate(at.begin() + static_cast<ptrdiff_t>(*storage.innermost), at.end() - 1, at.end());
    }
    return expr::cast(storage.type, constant(at));
  });
}

}  // namespace pumice::passes
