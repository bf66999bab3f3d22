// Kernels as text, for people; optimise.hpp declares it.
#include <map>

#include "passes/optimise.hpp"
#include "support/format.hpp"

namespace pumice::passes {
namespace {

class Printer {
 public:
  explicit Printer(const StorageMap& storage) : storage_(storage) {}

  void declare(const Tensor& tensor) {
    if (!names_.emplace(tensor.digest(), text("t{}", names_.size())).second) return;
    const auto& [type, innermost] = storage_.of(tensor);
    lines_ += text("{}: {}{}{}{}{}{}\n", names_.at(tensor.digest()), tensor.type(), tensor.shape(),
                   tensor.as<ir::Constant>() != nullptr ? ", constant" : "",
                   type == tensor.type() ? "" : text(", stored as {}", type),
                   innermost ? text(", axis {} innermost", *innermost) : "",
                   tensor.origin().empty() ? "" : "  # " + quote(tensor.origin()));
  }

  void add(const Kernel& kernel) {
    if (kernel.prologue) {
      add(*kernel.prologue);
      lines_ += "  which each workgroup of the next kernel computes for itself\n";
    }
    for (const Expr& load : loads_of(kernel)) declare(Tensor::read_by(load));
    declare(kernel.output);
    lines_ += text("  for {} in {}{}\n", kernel.outer, extents_of(kernel.outer),
                   kernel.vector_axis ? text(", in vectors along {}", *kernel.vector_axis) : "");
    if (const auto& attention = kernel.attention) {
      lines_ +=
          text("    {} = reduce add for {} in {} of ({} * {})\n    weighed by the softmax of {}:\n",
               attention->product, attention->depth, extents_of(attention->depth),
               print(attention->factors.left), print(attention->factors.right), print(attention->score));
    }
    for (const Stage& stage : kernel.stages) {
      lines_ += text("    {} = reduce {} for {} in {} of {}\n", stage.result, operation_of(stage.reducer),
                     kernel.inner, extents_of(kernel.inner), print(stage.body));
    }
    lines_ +=
        text("    {} {}= {}\n", print(kernel.output(kernel.output_index)),
             kernel.accumulates ? to_string(operation_of(*kernel.accumulates)) : "", print(kernel.value));
  }

  std::string finish() && { return std::move(lines_); }

 private:
  [[nodiscard]] std::string print(const Expr& expression) const {
    return to_string(expression, [&](const expr::Source& source) { return names_.at(source.digest()); });
  }

  const StorageMap& storage_;
  std::map<Digest, std::string> names_;
  std::string lines_;
};

}  // namespace

std::string to_string(const KernelGraph& graph) {
  Printer printer(graph.storage);
  for (const Tensor& input : graph.inputs) printer.declare(input);
  for (const Kernel& kernel : graph.kernels) printer.add(kernel);
  return std::move(printer).finish();
}

}  // namespace pumice::passes
