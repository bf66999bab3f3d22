// A model that takes every path between segments, and whose exact answer is known without the engine.
#pragma once

#include "runtime/counting_model.hpp"

namespace pumice::testing {

/// For an x of one row: adds 1 to it `n` times in a lowered loop. A loop on the host then does the same,
/// while it appends each row to a carried tensor and collects it as a scan output. Both results are joined
/// through a sequence, and y is the sum of each row.
struct LoopingModel {
  /// So many that a row stays on the device.
  static constexpr int64_t kColumns = 5000;

  [[nodiscard]] static Session load(const SessionOptions& options = {}) {
    using namespace onnx::test;
    const auto untyped = [](std::string_view name) { return Message().add(1, name); };
    const Message counted = graph({node("Identity", {"go"}, {"on"}), node("Add", {"a", "one"}, {"b"})},
                                  {untyped("i"), untyped("go"), untyped("a")}, {untyped("on"), untyped("b")});
    const Message growing = graph({node("Less", {"j", "n"}, {"again"}), node("Add", {"row", "one"}, {"next"}),
                                   node("Concat", {"rows", "next"}, {"longer"}, {attribute("axis", 0)}),
                                   node("Squeeze", {"next"}, {"item"})},
                                  {untyped("j"), untyped("still"), untyped("row"), untyped("rows")},
                                  {untyped("again"), untyped("next"), untyped("longer"), untyped("item")});
    const Messages nodes{node("Loop", {"n", "", "x"}, {"raised"}, {graph_attribute("body", counted)}),
                         node("Loop", {"n", "", "raised", "raised"}, {"last", "grown", "collected"},
                              {graph_attribute("body", growing)}),
                         node("SequenceConstruct", {"grown", "collected"}, {"both"}),
                         node("ConcatFromSequence", {"both"}, {"all"}, {attribute("axis", 0)}),
                         node("ReduceSum", {"all", "columns"}, {"y"})};
    const Messages weights{raw_tensor("one", {}, std::vector{1.0F}), raw_tensor("columns", {1}, Sizes{1})};
    return Session(
        model(graph(nodes, {declared("x", kFloat, Sizes{1, kColumns}), declared("n", kInt64, Sizes{})},
                    {declared("y", kFloat, Sizes{-1, 1})}, weights))
            .bytes(),
        options);
  }

  static void expect_right_run(Session& session, int64_t iterations, int first) {
    std::vector<float> sums;
    for (const int start : {0, 1}) {
      for (int64_t row = start; row <= iterations; ++row)
        sums.push_back(static_cast<float>((first + iterations + row) * kColumns));
    }
    const Feeds feeds{{"x", Value({1, kColumns}, std::vector(kColumns, static_cast<float>(first)))},
                      {"n", Value({}, std::vector{iterations})}};
    EXPECT_EQ(floats_of(session.run(feeds).at(0)), sums);
  }
};

}  // namespace pumice::testing
