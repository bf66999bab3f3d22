#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "compare.hpp"
#include "feeds.hpp"
#include "onnx/reader.hpp"
#include "onnx/type_proto.hpp"
#include "report.hpp"
#include "status_line.hpp"
#include "support/fail.hpp"
#include "support/output_file.hpp"
#include "support/paths.hpp"

namespace pumice::cli {
namespace {

/// The names of the outputs that go into each file.
using Destinations = std::vector<std::pair<std::filesystem::path, std::vector<std::string>>>;

/// One file may be named in several ways, and need not exist yet.
std::vector<std::string>& names_for(const std::filesystem::path& path, Destinations& destinations) {
  for (auto& [other, names] : destinations) {
    const bool is_beside = os::is_same_file(folder_of(path), folder_of(other));
    if (os::is_same_file(path, other) || (is_beside && os::is_same_name(path.filename(), other.filename())))
      return names;
  }
  return destinations.emplace_back(path, std::vector<std::string>()).second;
}

Destinations plan_files(const std::vector<Assignment>& files, const std::vector<ValueInfo>& declared) {
  Destinations destinations;
  size_t next = 0;
  for (const Assignment& assignment : files) {
    const std::string& name = assignment.name;
    const std::filesystem::path path = assignment.path();
    const bool holds_many = format_of(path) == TensorFormat::npz;
    std::vector<std::string>& names = names_for(path, destinations);
    if (!names.empty() && !holds_many)
      fail<ArgumentError>("{} can hold one output; use .npz", quote_path(path));
    if (!name.empty()) {
      if (!declares(declared, name)) {
        fail<ArgumentError>("the model has no output {}; `pumice check` lists its outputs", quote(name));
      }
      names.push_back(name);
    } else if (holds_many) {
      for (const ValueInfo& output : declared) names.push_back(output.name);
    } else if (next < declared.size()) {
      names.push_back(declared[next++].name);
    } else {
      fail<ArgumentError>("no output is left for {}: the model has {}", quote_path(path), declared.size());
    }
  }
  return destinations;
}

void write_files(const Destinations& destinations, const std::vector<NamedValue>& outputs,
                 const std::vector<ValueInfo>& declared) {
  for (const auto& [path, names] : destinations) {
    std::vector<NamedValue> chosen;
    for (const NamedValue& output : outputs) {
      if (std::ranges::count(names, output.name) > 0) chosen.push_back(output);
    }
    write_tensors(path, chosen, declaration_for(declared, names.front(), 0).is_optional);
  }
}

void print_output(const NamedValue& output) {
  const Summary summary = summarize(output.value);
  std::string line = text("output {}: {}", quote(output.name), describe_form(output.value));
  if (summary.smallest <= summary.largest)
    line += text(", from {:g} to {:g}", summary.smallest, summary.largest);
  if (summary.not_finite > 0) line += text(", {} NaN or infinite", summary.not_finite);
  print_line(line);
}

Json output_json(const NamedValue& output) {
  const Summary summary = summarize(output.value);
  return {{"name", output.name},           {"type", onnx::describe_type(onnx::type_of(output.value))},
          {"shape", output.value.shape()}, {"min", summary.smallest},
          {"max", summary.largest},        {"not_finite", summary.not_finite}};
}

}  // namespace

bool run(const Arguments& arguments) {
  StatusLine status;
  const onnx::Model model = onnx::read_model(arguments.model);
  for (const std::string& output : arguments.outputs)
    refuse_to_replace(Assignment(output).path(), files_read(model, arguments));
  Session session = status.open(model, arguments.session);
  const Feeds feeds = read_or_generate(session, arguments);
  const Destinations destinations =
      plan_files(assignments(arguments.outputs, arguments.outputs_at, session.outputs()), session.outputs());
  std::vector<NamedValue> outputs;
  status.show("running");
  for (const Value& value : run_on_arguments(session, feeds, arguments)) {
    outputs.push_back({session.outputs()[outputs.size()].name, value});
  }
  write_files(destinations, outputs, session.outputs());
  status.close();

  if (arguments.json) {
    Json result{{"device", session.device_name()},
                {"shapes", shapes_json(feeds)},
                {"outputs", Json::array()},
                {"stats", session.stats()}};
    for (const NamedValue& output : outputs) result["outputs"].push_back(output_json(output));
    print_json(result);
  } else {
    print_setting(session, feeds);
    if (!arguments.has_input_files() && !feeds.empty())
      print("The inputs are made up; pass real ones with -i.");
    for (const NamedValue& output : outputs) print_output(output);
  }
  return true;
}

}  // namespace pumice::cli
