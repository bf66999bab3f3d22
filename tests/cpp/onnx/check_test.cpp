#include "onnx/check.hpp"

#include <pumice/error.hpp>

#include "onnx/proto.hpp"

namespace pumice::onnx::test {
namespace {

using enum ElementType;

Registry small_registry() {
  constexpr Types kNumber = Types{float32, int64}.as('T');
  Registry registry;
  registry.add({.name = "Mix",
                .since = 7,
                .signature = {.inputs = {{"A", kNumber}, {"B", kNumber, Presence::optional}},
                              .outputs = {{"Y", kNumber}},
                              .attributes = {{"mode", AttributeKind::string, "fast|slow"},
                                             {"to", AttributeKind::element_type}}},
                .newest = 20});
  registry.add({.name = "Root",
                .signature = {.inputs = {{"X", {float32}}},
                              .outputs = {{"Y", {float32}}},
                              .attributes = {{"n", AttributeKind::integer, "", Presence::required}}}});
  return registry;
}

Message of_nodes(const Messages& nodes, int64_t version = 18) {
  return model(graph(nodes, {declared("x"), declared("i", kInt64)}, {declared("y")}), version);
}

template <class ErrorType>
void expect_refused(const Message& message, const Names& parts) {
  expect_error<ErrorType>([&] { require_supported(read_model(message.bytes()), small_registry()); }, parts);
}

TEST(Registry, FindsTheEntryThatHoldsAtAnOpset) {
  Registry registry;
  registry.add({.name = "Op", .since = 13, .newest = 20});
  registry.add({.name = "Op", .since = 6});
  EXPECT_EQ(registry.find("", "Op", 5), nullptr);
  EXPECT_EQ(registry.find("", "Op", 12)->since, 6);
  EXPECT_EQ(registry.find("", "Op", 13)->since, 13);
  EXPECT_EQ(registry.find("", "Op", 21), nullptr);
  EXPECT_EQ(registry.find("com.example", "Op", 13), nullptr);
  EXPECT_EQ(Registry().find("", "Op", 13), nullptr);
}

TEST(Check, AcceptsUnusedImportsAndUnusedInitializers) {
  const Message message = model(graph({node("Mix", {"x"}, {"t"}), node("Mix", {"t", "x"}, {"y"})},
                                      {declared("x")}, {declared("y")}, {tensor("spare", kComplex64, {0})}))
                              .add(8, opset("com.example", 99));
  const CheckReport report = check(read_model(message.bytes()), small_registry());
  EXPECT_EQ(describe_problems(report), "");
  ASSERT_EQ(report.operators.size(), 1U);
  EXPECT_EQ(report.operators[0].node_count, 2);
  EXPECT_TRUE(report.operators[0].supported);
}

TEST(Check, NamesEveryUnknownOperatorInOneMessage) {
  const Message branch = graph({node("Inner", {"x"}, {"deep"})}, {}, {declared("deep")});
  const Message message = of_nodes({node("Foo", {"x"}, {"a"}).add(3, "first"), node("Foo", {"a"}, {"b"}),
                                    node("Bar", {"b"}, {"c"}).add(7, "com.example"),
                                    node("Baz\x1b", {"c"}, {"y"}, {graph_attribute("body", branch)})})
                              .add(8, opset("com.example", 2));
  expect_refused<UnsupportedError>(
      message,
      {"'Foo' (opset 18) at nodes 'first', 'b'", "'com.example.Bar' (opset 2) at node 'c'",
       "'Baz\\x1b' (opset 18) at node 'y'", "'Inner' (opset 18) at node 'deep'", "`pumice operators`"});
  const CheckReport report = check(read_model(message.bytes()), small_registry());
  ASSERT_EQ(report.problems.size(), 4U);
  EXPECT_EQ(report.problems[0].nodes, (Names{"first", "b"}));
}

TEST(Check, RefusesOpsetsThatTheRegistryDoesNotCover) {
  for (const int64_t version : {6, 21}) {
    expect_refused<UnsupportedError>(of_nodes({node("Mix", {"x"}, {"y"})}, version),
                                     {"only at opsets 7 to 20"});
  }
}

TEST(Check, RefusesNodesThatBreakTheSignature) {
  expect_refused<ModelError>(of_nodes({node("Mix", {"", "x"}, {"y"})}), {"input A is missing"});
  expect_refused<ModelError>(of_nodes({node("Mix", {"x", "x", "x"}, {"y"})}), {"at most 2"});
  expect_refused<ModelError>(of_nodes({node("Mix", {"x", "i"}, {"y"})}), {"B is int64", "float32"});
  expect_refused<ModelError>(of_nodes({node("Mix", {"x"}, {"y"}, {attribute("mode", 1)})}),
                             {"mode must be a string"});
  expect_refused<ModelError>(of_nodes({node("Root", {"x"}, {"y"})}), {"attribute n is missing"});
  expect_refused<ModelError>(of_nodes({node("Mix", {"i"}, {"y"})}),
                             {"declared as float32, but computed as int64"});
}

TEST(Check, RefusesWhatItWouldOtherwiseIgnore) {
  const auto with = [](const Message& given) { return of_nodes({node("Mix", {"x"}, {"y"}, {given})}); };
  expect_refused<UnsupportedError>(with(attribute("novel", 1)), {"attribute 'novel'"});
  expect_refused<UnsupportedError>(with(attribute("mode", "fas")), {"'fas'", "fast|slow"});
  expect_refused<UnsupportedError>(with(attribute("mode", "fast|slow")), {"only fast|slow"});
  expect_refused<UnsupportedError>(of_nodes({node("Mix", {"x"}, {"y", "extra"})}), {"2 outputs"});
}

TEST(Check, FollowsElementTypesThroughTheGraph) {
  expect_refused<UnsupportedError>(
      of_nodes({node("Mix", {"i"}, {"t"}), node("Root", {"t"}, {"y"}, {attribute("n", 2)})}),
      {"'Root'", "X is int64"});
}

TEST(Check, ReportsTypesThatPumiceLacks) {
  expect_refused<UnsupportedError>(
      model(graph({node("Mix", {"w"}, {"y"}, {attribute("to", 15)})}, {declared("s", 15)},
                  {declared("y", 14)}, {tensor("w", kComplex64, {0})})),
      {"input 's' is a tensor(complex128)", "reads a tensor(complex64)", "to is complex128",
       "output 'y' is a tensor(complex64)"});
}

}  // namespace
}  // namespace pumice::onnx::test
