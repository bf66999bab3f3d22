#include "expr/node.hpp"

#include <algorithm>
#include <bit>

#include "support/fail.hpp"
#include "support/limits.hpp"

namespace pumice::expr {
namespace {

Digest digest_of_node(const Node& node) {
  const auto kind = static_cast<uint64_t>(node.op) | (static_cast<uint64_t>(node.type.element) << 8U) |
                    (static_cast<uint64_t>(node.type.is_index) << 16U);
  std::vector<Digest> parts;
  parts.reserve(node.operands.size() + 2);
  parts.push_back({kind, std::bit_cast<uint64_t>(node.payload)});
  for (const Expr& operand : node.operands) parts.push_back(operand.digest());
  if (node.source) parts.push_back(node.source->digest());
  return digest_of(std::as_bytes(std::span(parts)));
}

void note_dependencies(Node& node) {
  node.uses_data = node.op == Op::load || node.op == Op::variable;
  node.uses_symbols = node.op == Op::symbol;
  if (node.op == Op::axis) {
    node.axes = uint64_t{1} << static_cast<uint64_t>(node.payload.integer);
    return;
  }
  for (const Expr& operand : node.operands) {
    node.axes |= operand.axes();
    node.uses_data |= operand.uses_data();
    node.uses_symbols |= operand.uses_symbols();
  }
}

void note_size(Node& node) {
  for (const Expr& operand : node.operands) {
    node.depth = std::max(node.depth, operand.depth() + 1);
    node.tree_size = std::min(node.tree_size + operand.tree_size(), INT32_MAX / 2);
  }
  if (node.depth > kDeepestExpression) fail_too_intricate();
}

}  // namespace

void fail_too_intricate() {
  fail<UnsupportedError>(
      "a size or an element is a formula over {} operations deep, or of over {} terms or {} factors",
      kDeepestExpression, kMostTerms, kMostFactors);
}

Expr make_node(Op op, Type type, std::vector<Expr> operands, Scalar payload,
               std::shared_ptr<const Source> source) {
  auto node = std::make_shared<Node>(Node{op, type, payload, std::move(operands), std::move(source)});
  note_size(*node);
  node->digest = digest_of_node(*node);
  node->bounds = bounds_of(*node);
  note_dependencies(*node);
  return Expr(std::move(node));
}

Expr::Expr(Type type, Scalar literal) : Expr(make_node(Op::literal, type, {}, literal)) {}

Op Expr::op() const { return node_->op; }
Type Expr::type() const { return node_->type; }
const std::vector<Expr>& Expr::operands() const { return node_->operands; }
const Digest& Expr::digest() const { return node_->digest; }
Scalar Expr::payload() const { return node_->payload; }
const std::shared_ptr<const Source>& Expr::source() const { return node_->source; }
uint64_t Expr::axes() const { return node_->axes; }
int Expr::depth() const { return node_->depth; }
int Expr::tree_size() const { return node_->tree_size; }
bool Expr::uses_data() const { return node_->uses_data; }
bool Expr::uses_symbols() const { return node_->uses_symbols; }
Interval Expr::bounds() const { return node_->bounds; }

std::optional<int64_t> Expr::as_int() const {
  if (op() != Op::literal || is_float(type())) return std::nullopt;
  return payload().integer;
}

std::optional<double> Expr::as_float() const {
  if (op() != Op::literal || !is_float(type())) return std::nullopt;
  return payload().real;
}

Expr symbol(int number, int64_t example) { return make_node(Op::symbol, kIndex, {example}, {number}); }

Expr axis(int number, const Expr& extent) {
  if (number >= kMostAxes) fail<UnsupportedError>("an operation has more than {} axes", kMostAxes);
  ensure(extent.type() == kIndex && extent.is_dimension(), "an extent is a dimension");
  if (extent.as_int().value_or(2) <= 1) return 0;
  return make_node(Op::axis, kIndex, {extent}, {number});
}

Expr variable(int number, Type type) { return make_node(Op::variable, type, {}, {number}); }

Expr load(std::shared_ptr<const Source> source, std::vector<Expr> indices) {
  for (const Expr& index : indices) ensure(index.type() == kIndex, "a load's operands are indices");
  if (auto known = source->known_element(indices)) return *known;
  const ElementType type = source->element_type();
  return make_node(Op::load, type, std::move(indices), {}, std::move(source));
}

}  // namespace pumice::expr
