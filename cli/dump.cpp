#include <nlohmann/json.hpp>
#include <set>

#include "commands.hpp"
#include "feeds.hpp"
#include "onnx/reader.hpp"
#include "report.hpp"
#include "runtime/engine.hpp"
#include "runtime/feeds.hpp"
#include "runtime/interpreter.hpp"
#include "runtime/user_operators.hpp"

namespace pumice::cli {

// The model is run once, since what is compiled after a branch or a size that depends on data cannot be told
// before.
bool dump(const Arguments& arguments) {
  std::set<std::string> shown;
  Json results = Json::array();
  const auto show = [&](std::string_view stage, const std::string& result) {
    if (stage != arguments.stage || !shown.insert(result).second) return;
    results.push_back(result);
    if (!arguments.json) print_line(result);
  };
  runtime::Engine engine(onnx::read_model(arguments.model), runtime::operators_of(nullptr), arguments.session,
                         show);
  if (!engine.runner) fail<ArgumentError>("the reference evaluator compiles nothing; choose a Vulkan device");
  std::vector<ValueInfo> declared;
  for (const onnx::Declaration& input : engine.model.graph.inputs) declared.push_back(input.info);
  Feeds feeds = assign_inputs(declared, read_inputs(arguments.inputs, declared));
  generate_missing(declared, arguments.shapes, feeds);
  runtime::check_inputs(engine.model.graph, feeds, {});
  onnx::Scope scope = engine.scope_of(feeds);
  const std::map<std::string, DeviceValue> no_bound_outputs;
  runtime::Interpreter(engine.lowerings, no_bound_outputs).run(scope);
  if (arguments.json) print_json(results);
  return true;
}

}  // namespace pumice::cli
