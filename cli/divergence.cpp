#include "divergence.hpp"

#include <algorithm>
#include <set>

#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::cli {
namespace {

using Names = std::vector<std::string>;

Names results_of(std::span<const onnx::Node> nodes) {
  Names names;
  for (const onnx::Node& node : nodes) names.insert(names.end(), node.outputs.begin(), node.outputs.end());
  std::erase(names, "");
  return names;
}

/// The results of the first `count` nodes that later nodes or the caller read.
Names live_after(const onnx::Graph& graph, size_t count) {
  std::set<std::string> needed;
  for (const onnx::Declaration& output : graph.outputs) needed.insert(output.info.name);
  for (const onnx::Node& node : std::span(graph.nodes).subspan(count)) {
    needed.insert(node.inputs.begin(), node.inputs.end());
    needed.insert(node.captures.begin(), node.captures.end());
  }
  Names names = results_of(std::span(graph.nodes).first(count));
  std::erase_if(names, [&](const std::string& name) { return !needed.contains(name); });
  return names;
}

class Bisection {
 public:
  Bisection(const onnx::Model& model, const Feeds& feeds, StatusLine& status)
      : model_(model), feeds_(feeds), status_(status) {
    status.show("evaluating every node on the CPU");
    const Names names = results_of(model.graph.nodes);
    const std::vector<Value> values =
        run(model.graph.nodes.size(), names, {.device = std::string(runtime::kReferenceDevice)});
    for (size_t i = 0; i < names.size(); ++i) expected_.emplace(names[i], values[i]);
  }

  /// Empty if the device agrees after the first `count` nodes.
  [[nodiscard]] std::string fault_after(size_t count, const SessionOptions& options,
                                        Tolerance tolerance) const try {
    const Names names = live_after(model_.graph, count);
    const std::vector<Value> values = run(count, names, options);
    for (size_t i = 0; i < names.size(); ++i) {
      const std::string fault = compare(values[i], expected_.at(names[i]), tolerance).fault;
      if (!fault.empty()) return text("in {}, {}", quote(names[i]), fault);
    }
    return "";
  } catch (const ArgumentError& error) {
    return error.what();  // Such as an index that a wrong value has put out of range.
  }

  [[nodiscard]] std::vector<Overflow> overflows_at(const onnx::Node& node) const {
    Names names = node.inputs;
    names.insert(names.end(), node.outputs.begin(), node.outputs.end());
    std::vector<Overflow> overflows;
    for (const std::string& name : std::set(names.begin(), names.end())) {
      const std::optional<Value> value = value_named(name);
      if (!value || !is_float(value->type())) continue;
      const Summary summary = summarize(*value);
      const double magnitude = std::max(summary.largest, -summary.smallest);
      if (magnitude > kLargestHalf) overflows.push_back({name, producer_of(name), magnitude});
    }
    return overflows;
  }

 private:
  [[nodiscard]] std::vector<Value> run(size_t count, const Names& outputs, SessionOptions options) const {
    if (outputs.empty()) return {};
    onnx::Model cut = model_;
    cut.graph.nodes.resize(count);
    cut.graph.outputs.clear();
    for (const std::string& name : outputs) cut.graph.outputs.push_back({{.name = name}});
    std::erase_if(options.keep_fp32,
                  [&](const auto& label) { return onnx::nodes_labelled(cut.graph, label).empty(); });
    return status_.open(std::move(cut), options).run(feeds_);
  }

  [[nodiscard]] std::optional<Value> value_named(const std::string& name) const {
    for (const Feeds* values : {&expected_, &feeds_}) {
      if (values->contains(name)) return values->at(name);
    }
    const auto weight = std::ranges::find(model_.graph.initializers, name, &onnx::StoredTensor::name);
    if (weight == model_.graph.initializers.end()) return std::nullopt;
    return weight->value.value().read();
  }

  [[nodiscard]] std::string producer_of(const std::string& name) const {
    for (const onnx::Node& node : model_.graph.nodes) {
      if (std::ranges::count(node.outputs, name) > 0) return label(node);
    }
    return "";
  }

  const onnx::Model& model_;
  const Feeds& feeds_;
  StatusLine& status_;
  std::map<std::string, Value> expected_;
};

}  // namespace

Divergence find_divergence(const onnx::Model& model, const Feeds& feeds, const SessionOptions& options,
                           Tolerance tolerance, StatusLine& status) {
  const Bisection bisection(model, feeds, status);
  size_t agreeing = 0;
  size_t differing = model.graph.nodes.size();
  std::string fault = bisection.fault_after(differing, options, tolerance);
  if (fault.empty())
    fail<DeviceError>("the outputs differed, but a second run agrees: the results are not repeatable");
  while (differing - agreeing > 1) {
    status.show(text("searching nodes {} to {}", agreeing + 1, differing));
    const size_t middle = (agreeing + differing) / 2;
    std::string found = bisection.fault_after(middle, options, tolerance);
    (found.empty() ? agreeing : differing) = middle;
    if (!found.empty()) fault = std::move(found);
  }
  const onnx::Node& node = model.graph.nodes[agreeing];
  return {label(node), onnx::qualified_name(node.domain, node.op_type), fault, bisection.overflows_at(node)};
}

}  // namespace pumice::cli
