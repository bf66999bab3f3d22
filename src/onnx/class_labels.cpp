#include "onnx/class_labels.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace pumice::onnx {

void separate_string_labels(Graph& graph) {
  std::vector<Node> mappers;
  for (Node& node : graph.nodes) {
    if (node.domain != "ai.onnx.ml" || node.op_type != "TreeEnsembleClassifier") continue;
    const auto* given = std::get_if<std::vector<std::string>>(node.attribute("classlabels_strings"));
    if (given == nullptr || given->empty()) continue;
    std::vector<std::string> labels = *given;
    std::vector<int64_t> numbers(labels.size());
    std::iota(numbers.begin(), numbers.end(), 0);
    std::erase_if(node.attributes, [](const Attribute& each) {
      return each.name == "classlabels_strings" || each.name == "classlabels_int64s";
    });
    node.attributes.push_back({"classlabels_int64s", numbers});
    if (node.outputs.empty() || node.outputs.front().empty()) continue;
    node.name = label(node);
    const std::string numbered = node.outputs.front() + " (class numbers)";
    mappers.push_back(
        {.name = node.name + " (labels)",
         .domain = node.domain,
         .op_type = "CategoryMapper",
         .opset = node.opset,
         .inputs = {numbered},
         .outputs = {std::exchange(node.outputs.front(), numbered)},
         .attributes = {{"cats_int64s", std::move(numbers)}, {"cats_strings", std::move(labels)}}});
  }
  std::ranges::move(mappers, std::back_inserter(graph.nodes));
}

}  // namespace pumice::onnx
