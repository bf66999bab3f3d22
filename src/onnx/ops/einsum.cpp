// Einsum, as one contraction for each pair of operands, from left to right.
#include <algorithm>

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {
namespace {

/// The label of each axis of an Einsum operand, one character each. A named axis has its letter. The axes of
/// an ellipsis have the character codes 1, 2 and so on, counted from the ellipsis's last axis.
using AxisLabels = std::string;
constexpr std::string_view kEllipsis = "...";
constexpr char kFirstLetter = 'A';

struct Term {
  Tensor tensor;
  AxisLabels labels;
};

bool is_letter(char label) { return (label >= 'A' && label <= 'Z') || (label >= 'a' && label <= 'z'); }
bool has(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

AxisLabels parse_term(std::string_view term, size_t ellipsis_rank) {
  const size_t dots = std::min(term.find(kEllipsis), term.size());
  AxisLabels labels(term);
  labels.erase(dots, kEllipsis.size());
  if (!std::ranges::all_of(labels, is_letter) || ellipsis_rank >= kFirstLetter) {
    fail<ModelError>("its equation has the malformed term {}", quote(term));
  }
  for (size_t axis = 1; dots < term.size() && axis <= ellipsis_rank; ++axis)
    labels.insert(dots, 1, static_cast<char>(axis));
  return labels;
}

std::vector<Term> parse_operands(const NodeContext& node, std::string_view terms) {
  require_count(std::ranges::count(terms, ',') + 1, node.inputs().size(), "its equation's left side");
  std::vector<Term> operands;
  for (const Tensor& tensor : node.inputs()) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const size_t letters = std::ranges::count_if(term, is_letter);
    operands.push_back({tensor, parse_term(term, tensor.rank() - std::min(letters, tensor.rank()))});
    require_rank(tensor, operands.back().labels.size(), operands.back().labels.size());
  }
  return operands;
}

AxisLabels labels_of(std::span<const Term> operands) {
  AxisLabels all;
  for (const Term& operand : operands) all += operand.labels;
  return all;
}

AxisLabels distinct(const AxisLabels& labels) {
  AxisLabels first_uses;
  for (const char label : labels) {
    if (!has(first_uses, label)) first_uses += label;
  }
  return first_uses;
}

/// The labels of the result's axes, from `term`, the part of the equation after "->". If the equation has no
/// such part, the result has the axes of the ellipsis, then the letters that occur only once, in sorted
/// order.
AxisLabels result_labels(const std::optional<std::string>& term, const AxisLabels& all) {
  AxisLabels once;
  size_t ellipsis_rank = 0;
  for (const char label : distinct(all)) {
    if (!is_letter(label)) ++ellipsis_rank;
    if (is_letter(label) && std::ranges::count(all, label) == 1) once += label;
  }
  std::ranges::sort(once);
  AxisLabels result = parse_term(term.value_or(std::string(kEllipsis) + once), ellipsis_rank);
  if (distinct(result + all).size() != distinct(all).size() || distinct(result) != result) {
    fail<ModelError>("its equation's result repeats a letter, or has one that no input has");
  }
  return result;
}

/// Picks one entry of `values` for each label in `wanted`. `values[i]` belongs to the label `labels[i]`.
Indices by_labels(const Indices& values, const AxisLabels& labels, const AxisLabels& wanted) {
  Indices chosen;
  for (const char label : wanted) chosen.push_back(values.at(labels.find(label)));
  return chosen;
}

/// Multiplies the operands (one or two), and sums over every axis whose label is not in `kept`.
Tensor sum_products(NodeContext& node, std::span<const Term> operands, const AxisLabels& kept) {
  const AxisLabels labels = distinct(kept + labels_of(operands));
  Shape sizes(labels.size(), 1);
  for (const Term& operand : operands) {
    for (size_t axis = 0; axis < operand.labels.size(); ++axis) {
      Expr& size = sizes[labels.find(operand.labels[axis])];
      size = ir::broadcast_shapes(node.guards(), {size}, {operand.tensor.shape()[axis]}).front();
    }
  }
  const auto load = [&](const Term& operand, const Indices& at, const Indices& over) {
    return ir::load_broadcast(node.guards(), operand.tensor, by_labels(sizes, labels, operand.labels),
                              by_labels(joined({at, over}), labels, operand.labels));
  };
  const Shape shape = part(sizes, 0, kept.size());
  const Shape extents = part(sizes, kept.size());
  const auto term = [&](const Indices& at, const Indices& over = {}) {
    return operands.size() == 1 ? load(operands[0], at, over)
                                : load(operands[0], at, over) * load(operands[1], at, over);
  };
  if (extents.empty()) return ir::map(shape, term);
  if (operands.size() == 1) return ir::reduce(Reducer::sum, shape, extents, term);
  return ir::contract(shape, extents, [&](const Indices& at, const Indices& over) {
    return ir::Factors{load(operands[0], at, over), load(operands[1], at, over)};
  });
}

void lower_einsum(NodeContext& node) {
  std::string equation = node.string("equation", "");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::vector<Term> operands = parse_operands(node, equation.substr(0, arrow));
  const AxisLabels result =
      result_labels(arrow == std::string::npos ? std::nullopt : std::optional(equation.substr(arrow + 2)),
                    labels_of(operands));
  std::span<Term> rest = operands;
  for (; rest.size() > 2; rest = rest.subspan(1)) {
    const AxisLabels needed = result + labels_of(rest.subspan(2));
    AxisLabels kept = distinct(labels_of(rest.first(2)));
    std::erase_if(kept, [&](char label) { return !has(needed, label); });
    rest[1] = {sum_products(node, rest.first(2), kept), kept};
  }
  node.set_output(sum_products(node, rest, result));
}

}  // namespace

void add_einsum(Registry& registry) {
  registry.add(
      {"Einsum",
       12,
       {{{"inputs", kNumberT, variadic}}, {{"output", kNumberT}}, {{"equation", Kind::string, "", required}}},
       lower_einsum});
}

}  // namespace pumice::onnx::ops
