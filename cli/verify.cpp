#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "compare.hpp"
#include "feeds.hpp"
#include "onnx/reader.hpp"
#include "report.hpp"
#include "support/fail.hpp"

namespace pumice::cli {
namespace {

namespace fs = std::filesystem;

constexpr Tolerance kFloat32Tolerance{.relative = 1e-4, .absolute = 1e-6};
constexpr Tolerance kFloat16Tolerance{.relative = 1e-2, .absolute = 1e-4};

struct OutputResult {
  std::string data_set;
  std::string name;
  Comparison comparison;
};

struct FolderResult {
  std::string folder;
  std::string device;
  std::vector<OutputResult> outputs;
  std::map<std::string, int64_t> stats;
  /// Why the folder could not be run to its end.
  std::string error;

  [[nodiscard]] bool passed() const {
    return error.empty() &&
           std::ranges::all_of(outputs, [](const auto& each) { return each.comparison.fault.empty(); });
  }
};

bool has_float16(const onnx::Graph& graph) {
  const auto declared = [](const onnx::Declaration& each) { return each.info.type == ElementType::float16; };
  const auto stored = [](const onnx::StoredTensor& each) {
    return each.value && each.value->type() == ElementType::float16;
  };
  return std::ranges::any_of(graph.inputs, declared) || std::ranges::any_of(graph.outputs, declared) ||
         std::ranges::any_of(graph.initializers, stored);
}

Tolerance tolerance_for(const onnx::Graph& graph, const Arguments& arguments) {
  const bool is_narrow = arguments.session.precision == Precision::fp16 || has_float16(graph);
  const Tolerance usual = is_narrow ? kFloat16Tolerance : kFloat32Tolerance;
  return {arguments.relative_tolerance.value_or(usual.relative),
          arguments.absolute_tolerance.value_or(usual.absolute)};
}

std::vector<fs::path> find_data_sets(const fs::path& folder) {
  std::vector<fs::path> sets;
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, unreadable)) {
    if (entry.is_directory() && entry.path().filename().string().starts_with("test_data_set"))
      sets.push_back(entry.path());
  }
  if (sets.empty()) {
    fail<ArgumentError>("{}; pass a folder that holds model.onnx and test_data_set_0/",
                        unreadable ? unreadable.message() : "it has no test data");
  }
  std::ranges::sort(sets);
  return sets;
}

/// Reads ROLE_0.pb, ROLE_1.pb and so on. Published data sets hold stale names, so a tensor whose name
/// is not among `known` loses it, and goes by its position.
std::vector<NamedValue> read_numbered(const fs::path& set, std::string_view role,
                                      const std::vector<ValueInfo>& known) {
  std::vector<NamedValue> tensors;
  for (fs::path file; fs::exists(file = set / text("{}_{}.pb", role, tensors.size()));) {
    NamedValue& tensor =
        tensors.emplace_back(onnx::read_value_file(file, declaration_for(known, "", tensors.size())));
    if (!declares(known, tensor.name)) tensor.name.clear();
  }
  return tensors;
}

std::vector<OutputResult> verify_set(Session& session, const onnx::Graph& graph, const fs::path& set,
                                     Tolerance tolerance) {
  const std::string set_name = set.filename().string();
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
  for (const onnx::Declaration& input : graph.defaulted_inputs) feedable.push_back(input.info);
  const std::vector<Value> actual =
      session.run(assign_inputs(feedable, read_numbered(set, "input", feedable)), names);

  std::vector<OutputResult> results;
  results.reserve(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    results.push_back({set_name, names[i], compare(actual[i], expected[i].value, tolerance)});
  }
  return results;
}

FolderResult verify_folder(const fs::path& folder, const Arguments& arguments) {
  FolderResult result{.folder = folder.string()};
  try {
    const std::vector<fs::path> sets = find_data_sets(folder);
    const onnx::Model model = onnx::read_model(folder / "model.onnx");
    Session session(folder / "model.onnx", arguments.session);
    result.device = session.device_name();
    for (const fs::path& set : sets) {
      const auto outputs = verify_set(session, model.graph, set, tolerance_for(model.graph, arguments));
      result.outputs.insert(result.outputs.end(), outputs.begin(), outputs.end());
    }
    result.stats = session.stats();
  } catch (const Error& error) {
    result.error = error.what();
    print_error(text("cannot verify {}: {}", quote(result.folder), result.error));
  }
  return result;
}

void print_result(const FolderResult& result) {
  if (!result.error.empty()) return print("FAIL {}", quote(result.folder));
  print("{} {} on {}, host_ops {}", result.passed() ? "PASS" : "FAIL", quote(result.folder), result.device,
        result.stats.at("host_ops"));
  for (const auto& [data_set, name, comparison] : result.outputs) {
    print("  {} {}: error {:.2g}, allowed {:.2g}", quote(data_set), quote(name), comparison.error,
          comparison.allowed);
    if (!comparison.fault.empty()) print("    {}", comparison.fault);
  }
}

Json text_or_null(const std::string& words) { return words.empty() ? Json() : Json(words); }

Json result_json(const FolderResult& result) {
  Json outputs = Json::array();
  for (const auto& [data_set, name, comparison] : result.outputs) {
    outputs.push_back({{"data_set", data_set},
                       {"name", name},
                       {"error", comparison.error},
                       {"allowed", comparison.allowed},
                       {"fault", text_or_null(comparison.fault)}});
  }
  return {{"folder", result.folder},
          {"passed", result.passed()},
          {"error", text_or_null(result.error)},
          {"device", text_or_null(result.device)},
          {"outputs", outputs},
          {"stats", result.stats}};
}

}  // namespace

bool verify(const Arguments& arguments) {
  Json results = Json::array();
  int failures = 0;
  for (const std::string& folder : arguments.folders) {
    const FolderResult result = verify_folder(folder, arguments);
    if (!result.passed()) ++failures;
    results.push_back(result_json(result));
    if (!arguments.json) print_result(result);
  }
  if (arguments.json) print_json(results);
  if (failures > 0) print_error(text("{} of {} folders failed", failures, arguments.folders.size()));
  return failures == 0;
}

}  // namespace pumice::cli
