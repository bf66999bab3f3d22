// Times every dispatch of a model with the default tiles, and then with each tile of the table forced.
// The table and the cost model in src/codegen/tiles.cpp go by these times.
//
//   tile_sweep MODEL.onnx fp16|fp32 BATCH... > times.tsv
//
// Any other dynamic size is 128. A tile whose output differs from the default's is reported and not timed.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>

#include "bench_inputs.hpp"
#include "codegen/tiles.hpp"
#include "onnx/check.hpp"
#include "onnx/reader.hpp"
#include "runtime/lowerings.hpp"
#include "runtime/target.hpp"
#include "support/format.hpp"

namespace {

using namespace pumice;

constexpr int kRuns = 9;
/// A GPU slows its clock while shaders compile.
constexpr std::chrono::milliseconds kWarmUp(150);

Feeds feeds_for(const onnx::Model& model, int64_t batch) {
  Feeds feeds;
  for (const onnx::Declaration& input : model.graph.inputs) {
    std::vector<int64_t> shape;
    for (const Dimension& axis : input.info.shape.value())
      shape.push_back(axis.size.value_or(shape.empty() ? batch : 128));
    feeds.emplace(input.info.name, bench::made_up(input.info.type, shape));
  }
  return feeds;
}

struct Measurement {
  Value output;
  /// The least of several runs.
  std::vector<vk::Timing> timings;
};

Measurement measure(runtime::GpuRunner& runner, runtime::Lowerings& lowerings, const Feeds& feeds) {
  onnx::Scope scope(lowerings.definitions().model.graph);
  for (const auto& [name, value] : feeds) scope.set(name, {value});
  const auto [lowering, symbol_values] = lowerings.find_or_make(scope, 0);
  if (lowering->segment.end != scope.graph().nodes.size())
    throw std::invalid_argument("the model is not one segment");
  std::vector<const Value*> inputs;
  for (const ir::Tensor& input : lowering->segment.graph.inputs) inputs.push_back(&feeds.at(input.origin()));
  const runtime::RunArguments arguments{.loaded = lowering->loaded, .symbol_values = symbol_values};

  Measurement best{.output = runner.start(arguments, inputs).finish().result(0)};
  const auto warm = std::chrono::steady_clock::now() + kWarmUp;
  while (std::chrono::steady_clock::now() < warm) runner.start(arguments, inputs);
  for (int run = 0; run < kRuns; ++run) {
    const std::vector<vk::Timing> timings = runner.start(arguments, inputs).finish().timings();
    if (run == 0) best.timings = timings;
    for (size_t i = 0; i < timings.size(); ++i) {
      best.timings[i].microseconds = std::min(best.timings[i].microseconds, timings[i].microseconds);
    }
  }
  return best;
}

std::string name_of(const std::optional<codegen::Tile>& tile) {
  if (!tile) return "default";
  const auto& [workers, fragments, stages] = *tile;
  return text("{} {} {} {} {} {} {}", workers.rows, workers.columns, workers.depth, fragments.rows,
              fragments.columns, fragments.depth, stages);
}

void sweep(const onnx::Model& model, bool narrow, const std::map<int64_t, Feeds>& batches) {
  const onnx::Registry& registry = onnx::Registry::standard();
  onnx::require_supported(model, registry);
  const vk::Device device = vk::Device::shared();
  codegen::Target target = runtime::target_for(device.capabilities());
  std::vector<std::optional<codegen::Tile>> tiles{std::nullopt};
  for (const codegen::Tile& tile : legal_tiles(form_for(target, narrow), target)) tiles.emplace_back(tile);

  std::map<int64_t, Value> expected;
  for (const auto& tile : tiles) {
    target.forced_tile = tile;
    const auto runner =
        std::make_shared<runtime::GpuRunner>(device, runtime::RunnerOptions{target, narrow, true});
    runtime::Lowerings lowerings({model, registry}, runner.get());
    for (const auto& [batch, feeds] : batches) {
      const auto [output, timings] = measure(*runner, lowerings, feeds);
      const double difference =
          bench::relative_difference(output, expected.try_emplace(batch, output).first->second);
      if (std::isnan(difference) || difference > (narrow ? 1e-2 : 1e-4)) {
        std::cerr << text("tile {} is wrong by {} at batch {}\n", name_of(tile), difference, batch);
        continue;
      }
      for (size_t i = 0; i < timings.size(); ++i) {
        std::cout << text("{}\t{}\t{}\t{:.2f}\t{}\n", batch, name_of(tile), i, timings[i].microseconds,
                          timings[i].label.substr(0, timings[i].label.find(':')));
      }
    }
  }
}

}  // namespace

int main(int count, char** words) try {
  const std::vector<std::string> arguments(words + 1, words + count);
  if (arguments.size() < 3) throw std::invalid_argument("usage: tile_sweep MODEL.onnx fp16|fp32 BATCH...");
  const onnx::Model model = onnx::read_model(std::filesystem::path(arguments[0]));
  std::map<int64_t, Feeds> batches;
  for (const std::string& batch : std::span(arguments).subspan(2))
    batches.emplace(std::stol(batch), feeds_for(model, std::stol(batch)));
  sweep(model, arguments[1] == "fp16", batches);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
