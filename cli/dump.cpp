#include <nlohmann/json.hpp>
#include <set>

#include "compile_target.hpp"
#include "feeds.hpp"
#include "onnx/reader.hpp"
#include "report.hpp"
#include "runtime/internal_api.hpp"
#include "support/fail.hpp"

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
  const auto run_model = [&](Session& session, const RunOptions& options) {
    run_on_arguments(session, read_or_generate(session, arguments), arguments, options);
  };
  if (arguments.target.empty()) {
    Session session = internal::open_session(onnx::read_model(arguments.model), arguments.session, {show});
    if (session.device_name() == runtime::kReferenceDevice)
      fail<ArgumentError>("the reference evaluator compiles nothing; choose a Vulkan device");
    run_model(session, {});
  } else {
    if (arguments.stage == "lower" || arguments.stage == "append" || arguments.stage == "memory")
      fail<ArgumentError>("the stage {} can be shown only without --target", arguments.stage);
    runtime::dump_for(onnx::read_model(arguments.model), arguments.session, target_of(arguments), run_model,
                      show);
  }
  if (arguments.json) print_json(results);
  return true;
}

}  // namespace pumice::cli
