#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "compare.hpp"
#include "divergence.hpp"
#include "feeds.hpp"
#include "model_folder.hpp"
#include "onnx/reader.hpp"
#include "report.hpp"
#include "support/fail.hpp"
#include "support/paths.hpp"
#include "tolerance.hpp"

namespace pumice::cli {
namespace {

namespace fs = std::filesystem;

struct OutputResult {
  std::string data_set;
  std::string name;
  Comparison comparison;
};

struct Verdict {
  fs::path path;
  std::string device;
  bool used_test_data = false;
  std::vector<OutputResult> outputs;
  std::map<std::string, int64_t> stats;
  /// Why it could not be run to its end.
  std::string error;
  std::optional<Divergence> divergence;

  [[nodiscard]] bool passed() const {
    return error.empty() &&
           std::ranges::all_of(outputs, [](const auto& each) { return each.comparison.fault.empty(); });
  }
};

/// None for a file.
std::vector<fs::path> find_data_sets(const fs::path& folder) try {
  if (os::kind_of(folder) != os::FileKind::folder) return {};
  std::vector<fs::path> sets;
  for (const os::FolderEntry& entry : os::list_folder(folder)) {
    if (os::text_of(entry.path.filename()).starts_with("test_data_set") &&
        os::kind_of(entry.path) == os::FileKind::folder)
      sets.push_back(entry.path);
  }
  std::ranges::sort(sets);
  return sets;
} catch (const std::system_error& error) {
  fail<ArgumentError>("cannot read the folder: {}", error.code().message());
}

/// Reads ROLE_0.pb, ROLE_1.pb and so on. Published data sets hold stale names, so a tensor whose name
/// is not among `known` loses it, and goes by its position.
std::vector<NamedValue> read_numbered(const fs::path& set, std::string_view role,
                                      const std::vector<ValueInfo>& known) {
  std::vector<NamedValue> tensors;
  for (fs::path file;
       os::kind_of(file = set / text("{}_{}.pb", role, tensors.size())) != os::FileKind::missing;) {
    NamedValue& tensor =
        tensors.emplace_back(onnx::read_value_file(file, declaration_for(known, "", tensors.size())));
    if (!declares(known, tensor.name)) tensor.name.clear();
  }
  return tensors;
}

std::vector<OutputResult> verify_set(Session& session, const fs::path& set, Tolerance tolerance) {
  const std::string set_name = os::text_of(set.filename());
  const std::vector<NamedValue> expected = read_numbered(set, "output", session.outputs());
  if (expected.size() != session.outputs().size()) {
    fail<ArgumentError>("{} has {} files output_K.pb, but the model has {} outputs; supply one for each",
                        quote(set_name), expected.size(), session.outputs().size());
  }
  std::vector<std::string> names;
  for (const NamedValue& output : expected) {
    names.push_back(output.name.empty() ? session.outputs()[names.size()].name : output.name);
  }
  std::vector<ValueInfo> feedable = session.inputs();
  feedable.insert(feedable.end(), session.defaulted_inputs().begin(), session.defaulted_inputs().end());
  const std::vector<Value> actual =
      session.run(assign_inputs(feedable, read_numbered(set, "input", feedable)), names);

  std::vector<OutputResult> results;
  results.reserve(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    results.push_back({set_name, names[i], compare(actual[i], expected[i].value, tolerance)});
  }
  return results;
}

void verify_sets(const std::vector<fs::path>& sets, const Arguments& arguments, Verdict& result) {
  StatusLine status;
  const onnx::Model model = onnx::read_model(arguments.model);
  Session session = status.open(model, arguments.session);
  result.device = session.device_name();
  result.used_test_data = true;
  status.show("running");
  for (const fs::path& set : sets) {
    const auto outputs = verify_set(session, set, tolerance_for(model, arguments));
    result.outputs.insert(result.outputs.end(), outputs.begin(), outputs.end());
  }
  result.stats = session.stats();
}

/// The device's outputs, or why it refused inputs that the evaluator took.
std::vector<OutputResult> compare_run(Session& session, const Feeds& feeds,
                                      const std::vector<Value>& expected, Tolerance tolerance) try {
  std::vector<OutputResult> results;
  for (const Value& actual : session.run(feeds)) {
    const size_t i = results.size();
    results.push_back({"", session.outputs()[i].name, compare(actual, expected[i], tolerance)});
  }
  return results;
} catch (const ArgumentError& error) {
  return {{"", session.outputs().front().name, {.fault = error.what()}}};
}

void verify_model(const Arguments& arguments, Verdict& result) {
  StatusLine status;
  const onnx::Model model = onnx::read_model(arguments.model);
  Session session = status.open(model, arguments.session);
  result.device = session.device_name();
  if (result.device == runtime::kReferenceDevice)
    fail<ArgumentError>("without test data a device is compared with the evaluator; choose a Vulkan device");
  const Feeds feeds = read_or_generate(session, arguments);
  status.show("evaluating on the CPU");
  Session evaluator = status.open(model, {.device = std::string(runtime::kReferenceDevice)});
  const std::vector<Value> expected = run_on_arguments(evaluator, feeds, arguments);

  Tolerance tolerance = tolerance_for(model, arguments);
  tolerance.allows_nan = true;  // Inputs that are made up may lie outside a function's domain.
  status.show("running");
  result.outputs = compare_run(session, feeds, expected, tolerance);
  result.stats = session.stats();
  if (result.passed()) return;
  result.divergence = find_divergence(model, feeds, arguments.session, tolerance, status);
  result.divergence->is_narrow = is_narrow(model, arguments);
  if (!result.divergence->is_narrow) result.divergence->overflows.clear();
}

Verdict verify_path(const fs::path& path, Arguments arguments) {
  Verdict result{.path = path};
  try {
    arguments.model = model_file_at(path);
    const std::vector<fs::path> sets = find_data_sets(path);
    if (sets.empty() || arguments.has_input_files() || !arguments.shapes.empty() || arguments.past) {
      verify_model(arguments, result);
    } else {
      verify_sets(sets, arguments, result);
    }
  } catch (const Error& error) {
    result.error = error.what();
    print_error(text("cannot verify {}: {}", quote_path(path), result.error));
  }
  return result;
}

void print_divergence(const Divergence& divergence) {
  print("  The device parts from the evaluator at the node {} ({}):", quote(divergence.node),
        divergence.op_type);
  print("    {}", divergence.fault);
  for (const auto& [value, producer, magnitude] : divergence.overflows) {
    print("    {}{} reaches {:.3g}, which is beyond the range of float16", quote(value),
          producer.empty() ? "" : text(", from the node {},", quote(producer)), magnitude);
  }
  if (divergence.is_narrow) print("  Add --keep-fp32 {}, and verify again.", quote(divergence.node));
}

void print_result(const Verdict& result) {
  if (!result.error.empty()) return print("FAIL {}", quote_path(result.path));
  print("{} {} on {}, host_ops {}", result.passed() ? "PASS" : "FAIL", quote_path(result.path), result.device,
        result.stats.at("host_ops"));
  if (os::kind_of(result.path) == os::FileKind::folder && !result.used_test_data)
    print("  No test data was used, so this compares the device with the evaluator.");
  for (const auto& [data_set, name, comparison] : result.outputs) {
    print("  {}{}: error {:.2g}, allowed {:.2g}", data_set.empty() ? "" : quote(data_set) + " ", quote(name),
          comparison.error, comparison.allowed);
    if (!comparison.fault.empty()) print("    {}", comparison.fault);
  }
  if (result.divergence) print_divergence(*result.divergence);
}

Json text_or_null(const std::string& words) { return words.empty() ? Json() : Json(words); }

Json divergence_json(const Divergence& divergence) {
  Json overflows = Json::array();
  for (const auto& [value, producer, magnitude] : divergence.overflows)
    overflows.push_back({{"value", value}, {"node", text_or_null(producer)}, {"magnitude", magnitude}});
  return {{"node", divergence.node},
          {"operator", divergence.op_type},
          {"fault", divergence.fault},
          {"overflows", overflows}};
}

Json result_json(const Verdict& result) {
  Json outputs = Json::array();
  for (const auto& [data_set, name, comparison] : result.outputs) {
    outputs.push_back({{"data_set", text_or_null(data_set)},
                       {"name", name},
                       {"error", comparison.error},
                       {"allowed", comparison.allowed},
                       {"fault", text_or_null(comparison.fault)}});
  }
  return {{"path", os::text_of(result.path)},
          {"passed", result.passed()},
          {"fault", text_or_null(result.error)},
          {"device", text_or_null(result.device)},
          {"outputs", outputs},
          {"divergence", result.divergence ? divergence_json(*result.divergence) : Json()},
          {"stats", result.stats}};
}

}  // namespace

bool verify(const Arguments& arguments) {
  Json results = Json::array();
  int failures = 0;
  for (const std::string& path : arguments.paths) {
    const Verdict result = verify_path(os::path_from(path), arguments);
    if (!result.passed()) ++failures;
    results.push_back(result_json(result));
    if (!arguments.json) print_result(result);
  }
  if (arguments.json) print_json(results);
  if (failures > 0) print_error(text("{} of {} models failed", failures, arguments.paths.size()));
  return failures == 0;
}

}  // namespace pumice::cli
