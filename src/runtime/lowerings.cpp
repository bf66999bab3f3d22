#include "runtime/lowerings.hpp"

#include "support/fail.hpp"

namespace pumice::runtime {
namespace {

constexpr size_t kMostLowerings = 16;

std::optional<std::vector<int64_t>> bind(const ir::Graph& graph, const onnx::InputShapes& shapes) {
  if (graph.inputs.size() != shapes.size()) return std::nullopt;
  std::vector<std::vector<int64_t>> in_order;
  for (const ir::Tensor& input : graph.inputs) {
    const auto found = shapes.find(input.origin());
    if (found == shapes.end()) return std::nullopt;
    in_order.push_back(found->second);
  }
  return ir::bind_symbols(graph, in_order);
}

}  // namespace

BoundLowering Lowerings::find_or_make(const onnx::InputShapes& shapes) {
  if (auto found = find(shapes)) return std::move(*found);
  const std::scoped_lock making(make_mutex_);
  if (auto found = find(shapes)) return std::move(*found);

  auto lowering = std::make_shared<Lowering>();
  lowering->graph = onnx::lower(model_, registry_, shapes);
  auto symbol_values = runtime::bind(lowering->graph, shapes);
  ensure(symbol_values.has_value(), "a graph is valid for the shapes that it was lowered for");
  if (runner_ != nullptr) lowering->loaded = runner_->load(lowering->graph);
  ++count_;

  const std::scoped_lock listing(list_mutex_);
  if (lowerings_.size() == kMostLowerings) lowerings_.pop_back();
  lowerings_.push_front(lowering);
  return {lowering, std::move(symbol_values).value()};
}

std::optional<BoundLowering> Lowerings::find(const onnx::InputShapes& shapes) {
  const std::scoped_lock listing(list_mutex_);
  for (auto entry = lowerings_.begin(); entry != lowerings_.end(); ++entry) {
    if (auto symbol_values = runtime::bind((*entry)->graph, shapes)) {
      lowerings_.splice(lowerings_.begin(), lowerings_, entry);
      return BoundLowering{lowerings_.front(), std::move(*symbol_values)};
    }
  }
  return std::nullopt;
}

}  // namespace pumice::runtime
