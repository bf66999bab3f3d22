// Prints expressions as human-readable text.
#include <unordered_map>

#include "expr/walk.hpp"
#include "support/format.hpp"

namespace pumice::expr {
namespace {

const char* infix_of(Op op) {
  switch (op) {
    case Op::add: return "+";
    case Op::subtract: return "-";
    case Op::multiply: return "*";
    case Op::divide:
    case Op::divide_exactly:
    case Op::floor_divide: return "/";
    case Op::floor_modulo: return "%";
    case Op::less: return "<";
    case Op::less_equal: return "<=";
    case Op::equal: return "==";
    case Op::logical_and: return "&&";
    case Op::logical_or: return "||";
    default: return nullptr;
  }
}

std::string literal_text(const Expr& node) {
  if (is_float(node.type())) return text("{:.9g}", node.payload().real);
  if (node.type() == ElementType::boolean) return node.payload().integer != 0 ? "true" : "false";
  if (node.type() == ElementType::uint64) return text("{}", static_cast<uint64_t>(node.payload().integer));
  return text("{}", node.payload().integer);
}

}  // namespace

std::string to_string(const Expr& expression, const std::function<std::string(const Source&)>& name_source) {
  // A DAG printed as a tree can grow exponentially. So a subexpression with a long text gets a name (e0, e1
  // and so on), and is defined once in a trailing "where" clause.
  constexpr size_t kLongestInline = 120;
  std::unordered_map<Expr, std::string> texts;
  std::vector<std::string> named_parts;
  for (const Expr& node : nodes_of(expression)) {
    std::vector<std::string> operands;
    if (node.op() >= Op::load) {
      for (const Expr& operand : node.operands()) operands.push_back(texts.at(operand));
    }
    std::string printed = [&] {
      switch (node.op()) {
        case Op::literal: return literal_text(node);
        case Op::symbol: return node.payload().integer < 0 ? "step" : text("d{}", node.payload().integer);
        case Op::axis: return text("i{}", node.payload().integer);
        case Op::variable: return text("v{}", node.payload().integer);
        case Op::load: return text("{}{}", name_source(*node.source()), operands);
        case Op::bit_cast: return text("bits_as_{}({})", node.type(), operands[0]);
        case Op::cast: return text("{}({})", node.type(), operands[0]);
        default:
          if (const char* infix = infix_of(node.op()))
            return text("({} {} {})", operands[0], infix, operands[1]);
          return text("{}({})", node.op(), join(operands, ", "));
      }
    }();
    if (printed.size() > kLongestInline && !(node == expression)) {
      named_parts.push_back(text("e{} = {}", named_parts.size(), printed));
      printed = text("e{}", named_parts.size() - 1);
    }
    texts.emplace(node, std::move(printed));
  }
  return texts.at(expression) + (named_parts.empty() ? "" : " where " + join(named_parts, "; "));
}

std::string to_string(const Expr& expression) {
  return to_string(expression, [](const Source&) { return "tensor"; });
}

}  // namespace pumice::expr
