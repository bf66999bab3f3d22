// Holds generated shaders against the evaluator.
#pragma once

#include <cmath>

#include "eval/evaluate.hpp"
#include "gpu_test.hpp"
#include "graphs.hpp"
#include "runtime/gpu_runner.hpp"
#include "runtime/target.hpp"

namespace pumice::testing {

using Symbols = std::vector<int64_t>;

struct Mode {
  const char* name;
  bool is_floor;
  bool narrows;
  /// Emulated where the device has none.
  bool has_quads = false;
};

// NOLINTNEXTLINE(readability-identifier-naming): GoogleTest's name
inline void PrintTo(const Mode& mode, std::ostream* stream) { *stream << mode.name; }

class Kernels : public GpuTest, public ::testing::WithParamInterface<Mode> {
 protected:
  Kernels() {
    if (!GetParam().has_quads) target_.quads = codegen::Quads::none;
    if (GetParam().has_quads && target_.quads == codegen::Quads::none) {
      target_.quads = codegen::Quads::emulated;
      target_.quads_take_bytes = true;
    }
  }

  Tensor input(ir::Shape shape) { return add_input(graph_, std::move(shape)); }

  /// Compiles once, and compares at each set of dimensions.
  void expect_agreement(std::vector<Tensor> outputs, const std::vector<Symbols>& sizes = {{}}) {
    const auto loaded = load(std::move(outputs));
    for (const Symbols& symbols : sizes) {
      std::vector<Value> inputs;
      for (const Tensor& one : graph_.inputs)
        inputs.push_back(random_value(ir::evaluate(one.shape(), symbols), inputs.size()));
      SCOPED_TRACE(::testing::PrintToString(symbols));
      expect_agreement_on(loaded, inputs, symbols);
    }
  }

  /// The same with each tile that is legal for its kernels.
  void expect_agreement_with_every_tile(const Tensor& output, size_t tiles,
                                        const std::vector<Symbols>& sizes = {{}}) {
    for (size_t trial = 0; trial < tiles; ++trial) {
      SCOPED_TRACE(trial);
      tuning_ = std::make_shared<codegen::Tuning>(codegen::Tuning{.trial = trial});
      expect_agreement({output}, sizes);
    }
  }

  std::shared_ptr<const runtime::LoadedProgram> load(std::vector<Tensor> outputs) {
    graph_.outputs = std::move(outputs);
    runner_ = std::make_shared<runtime::GpuRunner>(
        device_, runtime::RunnerOptions{
                     .target = target_, .float32_may_narrow = GetParam().narrows, .tuning = tuning_});
    return runner_->load(graph_);
  }

  void expect_agreement_on(const std::shared_ptr<const runtime::LoadedProgram>& loaded,
                           const std::vector<Value>& inputs, const Symbols& symbols = {}) {
    const runtime::GpuRun run =
        runner_->start({.loaded = loaded, .symbol_values = symbols}, pointers_to(inputs));
    dispatches_ = run.dispatches();
    EXPECT_EQ(run.finish().overflows(), std::vector<size_t>());
    const std::vector<Value> expected = eval::evaluate(graph_.outputs, inputs, symbols);
    for (size_t i = 0; i < expected.size(); ++i) expect_close(run.finish().result(i), expected[i]);
  }

  static std::vector<const Value*> pointers_to(const std::vector<Value>& values) {
    std::vector<const Value*> pointers;
    pointers.reserve(values.size());
    for (const Value& value : values) pointers.push_back(&value);
    return pointers;
  }

  static void expect_close(const Value& actual, const Value& expected) {
    ASSERT_EQ(actual.shape(), expected.shape());
    double largest = 0;
    for (int64_t i = 0; i < expected.size(); ++i)
      largest = std::max(largest, std::abs(element_as_double(expected, i)));
    const double tolerance = largest * (GetParam().narrows ? 4e-3 : 1e-5);
    for (int64_t i = 0; i < expected.size(); ++i) {
      if (is_float(expected.type())) {
        ASSERT_NEAR(element_as_double(actual, i), element_as_double(expected, i), tolerance)
            << "element " << i;
      } else {
        ASSERT_EQ(element_as_int(actual, i), element_as_int(expected, i)) << "element " << i;
      }
    }
  }

  vk::Device device_ = GetParam().is_floor ? vk::Instance({.profile = "floor"}).device() : device();
  codegen::Target target_ = runtime::target_for(device_);
  std::shared_ptr<runtime::GpuRunner> runner_;
  std::shared_ptr<codegen::Tuning> tuning_;
  int64_t dispatches_ = 0;
  ir::Graph graph_;
  Expr m_ = expr::symbol(0, 9);
  Expr n_ = expr::symbol(1, 9);
  Expr k_ = expr::symbol(2, 9);
};

}  // namespace pumice::testing
