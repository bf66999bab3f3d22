// Prints graphs as human-readable text. The function is declared in graph.hpp.
#include <map>

#include "ir/graph.hpp"
#include "support/format.hpp"

namespace pumice::ir {
namespace {

class Printer {
 public:
  std::string line(const Tensor& tensor) {
    names_.emplace(tensor.digest(), text("t{}", names_.size()));
    return text("{}: {}{} = {}{}\n", name(tensor), tensor.type(), tensor.shape(), definition(tensor),
                tensor.origin().empty() ? "" : "  # " + quote(tensor.origin()));
  }

  [[nodiscard]] const std::string& name(const Tensor& tensor) const { return names_.at(tensor.digest()); }

 private:
  [[nodiscard]] std::string print(const Expr& expression) const {
    return to_string(expression, [&](const expr::Source& source) { return names_.at(source.digest()); });
  }

  [[nodiscard]] std::string definition(const Tensor& tensor) const {
    if (const auto* input = tensor.as<Input>()) return text("input {}", input->position);
    if (const auto* map = tensor.as<Map>()) return "map " + print(map->body);
    if (const auto* reshape = tensor.as<Reshape>()) return "reshape " + name(reshape->source);
    if (const auto* reduce = tensor.as<Reduce>()) {
      return text("reduce {} over {} of {}", operation_of(reduce->reducer), reduce->extents,
                  print(reduce->body));
    }
    if (const auto* contract = tensor.as<Contract>()) {
      return text("contract over {} of {} by {}", contract->extents, print(contract->left),
                  print(contract->right));
    }
    if (const auto* scatter = tensor.as<Scatter>()) {
      return text("scatter {} of {} at {}", operation_of(scatter->reducer), name(scatter->updates),
                  name(scatter->positions));
    }
    if (const auto* recur = tensor.as<Recur>()) return recurrence(*recur);
    if (const auto* append = tensor.as<Append>()) {
      return text("append to {} along axis {} from {} for {} of {}", name(append->cache), append->axis,
                  append->start, append->count, print(append->element));
    }
    return "constant";
  }

  [[nodiscard]] std::string recurrence(const Recur& recur) const {
    std::vector<std::string> initial;
    std::vector<Tensor> next;
    for (const Recur::State& state : recur.states) {
      initial.push_back(name(state.initial));
      next.push_back(state.next);
    }
    std::vector<std::string> arguments;
    for (const Tensor& argument : recur.arguments) arguments.push_back(name(argument));
    Printer inner;
    std::string lines;
    for (const Tensor& tensor : topological_order(next)) lines += "    " + inner.line(tensor);
    for (const Tensor& tensor : next) lines += text("    next {}\n", inner.name(tensor));
    return text("state {} of {} steps from {} with arguments {} {{\n{}}}", recur.which, recur.steps, initial,
                arguments, lines);
  }

  std::map<Digest, std::string> names_;
};

}  // namespace

std::string to_string(const Graph& graph) {
  Printer printer;
  std::string lines;
  for (const Expr& condition : graph.guards.conditions()) lines += text("guard {}\n", condition);
  for (const Tensor& tensor : topological_order(results_of(graph))) lines += printer.line(tensor);
  for (const DataCheck& check : graph.checks) lines += text("check {}\n", printer.name(check.failed));
  for (const Tensor& output : graph.outputs) lines += text("output {}\n", printer.name(output));
  return lines;
}

}  // namespace pumice::ir
