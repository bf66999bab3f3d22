#include "expr/table.hpp"

#include <bit>

#include "expr/node.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::expr {
namespace {

/// Whether a node that was read from a file is a well-formed part of a dimension: it reads no axis or data,
/// and has the operands that its operation expects, so that evaluating it cannot read out of bounds.
bool is_dimension_node(Op op, Type type, const std::vector<Expr>& operands) {
  if (type.is_index && type != kIndex) return false;
  switch (op) {
    case Op::literal: return operands.empty();
    case Op::symbol: return operands.size() == 1 && operands[0].as_int() && type == kIndex;
    case Op::axis:
    case Op::variable:
    case Op::load: return false;
    case Op::bit_cast:
      return operands.size() == 1 && bit_size(type.element) == bit_size(operands[0].type().element);
    default: return operands.size() == operand_count(op);
  }
}

}  // namespace

size_t DimensionTable::position_of(const Expr& dimension) {
  if (const auto found = positions_.find(dimension); found != positions_.end()) return found->second;
  ensure(dimension.is_dimension(), "a program holds only dimensions");
  for (const Expr& operand : dimension.operands()) position_of(operand);
  nodes_.push_back(dimension);
  return positions_[dimension] = nodes_.size() - 1;
}

void DimensionTable::encode(Encoder& out) const {
  out.list(nodes_, [&](const Expr& node) {
    out.number(static_cast<uint64_t>(node.op()));
    out.number(static_cast<uint64_t>(node.type().element));
    out.number(node.type().is_index ? 1 : 0);
    out.number(std::bit_cast<uint64_t>(node.payload()));
    out.list(node.operands(), [&](const Expr& operand) { out.number(positions_.at(operand)); });
  });
}

std::vector<Expr> decode_dimensions(Decoder& in) {
  std::vector<Expr> nodes;
  for (uint64_t left = in.number(); left > 0; --left) {
    const auto op = static_cast<Op>(in.below(kOpCount));
    const Type type{decode_element_type(in), in.flag()};
    const auto payload = std::bit_cast<Scalar>(in.number());
    std::vector<Expr> operands = in.list([&] { return nodes[in.below(nodes.size())]; });
    require_intact(is_dimension_node(op, type, operands), "a size in it is no formula");
    nodes.push_back(make_node(op, type, std::move(operands), payload));
  }
  return nodes;
}

ElementType decode_element_type(Decoder& in) {
  const std::optional<ElementType> type = element_type_from_onnx(static_cast<int64_t>(in.below(UINT8_MAX)));
  require_intact(type && type != ElementType::string, "a type in it is unknown");
  return type.value();
}

}  // namespace pumice::expr
