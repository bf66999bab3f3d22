#include "passes/kernel_graph.hpp"

#include <map>

#include "support/format.hpp"

namespace pumice::passes {
namespace {

class KernelPrinter {
 public:
  KernelPrinter(const StorageMap& storage, bool shows_origins)
      : storage_(storage), shows_origins_(shows_origins) {}

  void declare(const Tensor& tensor) {
    const auto [whole, start] = storage_.placement_of(tensor);
    if (whole != tensor) declare(whole);
    if (!names_.emplace(tensor.digest(), text("t{}", names_.size())).second) return;
    const auto& [type, innermost] = storage_.of(tensor);
    lines_ += text("{}: {}{}{}{}{}{}{}\n", names_.at(tensor.digest()), tensor.type(), tensor.shape(),
                   tensor.as<ir::Constant>() != nullptr  ? ", constant"
                   : tensor.as<ir::Scratch>() != nullptr ? ", scratch"
                                                         : "",
                   type == tensor.type() ? "" : text(", stored as {}", type),
                   innermost ? text(", axis {} innermost", *innermost) : "",
                   whole == tensor ? "" : text(", at {} in {}", start, names_.at(whole.digest())),
                   tensor.origin().empty() || !shows_origins_ ? "" : "  # " + quote(tensor.origin()));
  }

  void add(const Kernel& kernel) {
    if (kernel.prologue) {
      add(*kernel.prologue);
      lines_ += "  as the prologue of the next kernel\n";
    }
    for (const Expr& load : loads_of(kernel)) declare(Tensor::read_by(load));
    declare(kernel.output);
    lines_ += text(
        "  for {} in {}{}{}\n", kernel.outer, extents_of(kernel.outer),
        kernel.vector_axis ? text(", in vectors along {}", *kernel.vector_axis) : "",
        kernel.split ? text(", where {} counts splits of {}", kernel.split->axis, kernel.split->length) : "");
    add_body(kernel);
    const auto* scatter = kernel.as<Scatter>();
    lines_ += text("    {} {}= {}\n", print(kernel.output(kernel.output_index)),
                   scatter != nullptr ? to_string(operation_of(scatter->reducer)) : "", print(kernel.value));
  }

  std::string finish() && { return std::move(lines_); }

 private:
  void add_body(const Kernel& kernel) {
    const std::string loop = text("for {} in {}", kernel.inner, extents_of(kernel.inner));
    const std::string operands =
        kernel.operand_type == ElementType::float32 ? "" : text(" as {}", kernel.operand_type);
    if (const auto* loops = kernel.as<Loops>()) {
      for (const auto& [reducer, term, result] : loops->reductions)
        lines_ += text("    {} = reduce {} {} of {}\n", result, operation_of(reducer), loop, print(term));
    } else if (const auto* sum = kernel.as<Contraction>()) {
      lines_ += text("    {} = contract{} {} of {} by {}\n", sum->result, operands, loop, print(sum->a),
                     print(sum->b));
    } else if (const auto* attention = kernel.as<Attention>()) {
      lines_ += text("    {} = attention{} {} over the values {}\n", attention->result, operands, loop,
                     print(attention->value));
      lines_ += text("      with the scores {}\n", print(attention->score));
      lines_ +=
          text("      where {} = contract for {} in {} of {} by {}\n", attention->dot, attention->head_axes,
               extents_of(attention->head_axes), print(attention->query), print(attention->key));
    }
  }

  [[nodiscard]] std::string print(const Expr& expression) const {
    return to_string(expression, [&](const expr::Source& source) { return names_.at(source.digest()); });
  }

  const StorageMap& storage_;
  bool shows_origins_;
  std::map<Digest, std::string> names_;
  std::string lines_;
};

}  // namespace

std::string to_string(const KernelGraph& graph) {
  KernelPrinter printer(graph.storage, true);
  for (const Tensor& input : graph.inputs) printer.declare(input);
  for (const Kernel& kernel : graph.kernels) printer.add(kernel);
  return std::move(printer).finish();
}

std::string anonymous_text_of(const Kernel& kernel, const StorageMap& storage) {
  KernelPrinter printer(storage, false);
  printer.add(kernel);
  return std::move(printer).finish();
}

}  // namespace pumice::passes
