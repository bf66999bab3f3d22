#include "feeds.hpp"

#include <algorithm>

#include "decoder_inputs.hpp"
#include "npy.hpp"
#include "onnx/writer.hpp"
#include "runtime/session_access.hpp"
#include "support/fail.hpp"
#include "support/paths.hpp"

namespace pumice::cli {
namespace {

const ValueInfo& find_input(const std::vector<ValueInfo>& declared, const std::string& name) {
  const auto found = std::ranges::find(declared, name, &ValueInfo::name);
  if (found == declared.end()) {
    fail<ArgumentError>("the model has no input {}; `pumice check` lists its inputs", quote(name));
  }
  return *found;
}

/// `taken` is a map by the names of inputs.
const ValueInfo& next_input(const std::vector<ValueInfo>& declared, const auto& taken) {
  for (const ValueInfo& input : declared) {
    if (!taken.contains(input.name)) return input;
  }
  fail<ArgumentError>("more inputs were given than the {} that the model takes", declared.size());
}

void add_input(auto& inputs, const std::string& name, const auto& value) {
  if (!inputs.emplace(name, value).second) fail<ArgumentError>("the input {} is given twice", quote(name));
}

std::vector<NamedValue> read_inputs(std::vector<Assignment> files, const std::vector<ValueInfo>& declared) {
  std::vector<NamedValue> inputs;
  // Those with names come first, since what is left of the inputs tells how to read the others.
  std::ranges::stable_partition(files, [](const Assignment& file) { return !file.name.empty(); });
  for (const Assignment& assignment : files) {
    const std::string& name = assignment.name;
    const std::filesystem::path path = assignment.path();
    const Feeds so_far = assign_inputs(declared, inputs);
    const auto next =
        std::ranges::find_if(declared, [&](const ValueInfo& each) { return !so_far.contains(each.name); });
    std::vector<NamedValue> tensors =
        read_tensors(path, declaration_for(declared, name, next - declared.begin()));
    if (!name.empty()) {
      if (tensors.size() > 1)
        std::erase_if(tensors, [&](const NamedValue& each) { return each.name != name; });
      if (tensors.size() != 1)
        fail<ArgumentError>("{} has no array called {}", quote_path(path), quote(name));
      tensors.front().name = name;
    }
    inputs.insert(inputs.end(), tensors.begin(), tensors.end());
  }
  return inputs;
}

InputShapes given_shapes(const Feeds& feeds, const std::vector<ValueInfo>& declared,
                         const Arguments& arguments) {
  InputShapes shapes;
  for (const auto& [name, value] : feeds) shapes.emplace(name, value.shape());
  for (const std::string& argument : arguments.shapes) {
    const auto [name, sizes] = Assignment(argument);
    const ValueInfo& input = name.empty() ? next_input(declared, shapes) : find_input(declared, name);
    const auto shape = parse_sizes(sizes);
    if (!shape) fail<ArgumentError>("{} is not a shape; write it like 1,3,224,224", quote(sizes));
    add_input(shapes, input.name, *shape);
  }
  return shapes;
}

RunState state_for(const Session& session, const std::vector<std::string>& prefixes) {
  std::map<std::string, std::string> carried;
  for (const std::string& prefix : prefixes) {
    const auto matches = [&](const ValueInfo& output) { return output.name.starts_with(prefix); };
    if (std::ranges::none_of(session.outputs(), matches))
      fail<ArgumentError>("--resident is {}, but the name of no output begins so", quote(prefix));
    for (const ValueInfo& output : session.outputs()) {
      if (matches(output)) carried.emplace(output.name, output.name);
    }
  }
  return RunState(std::move(carried));
}

}  // namespace

Assignment::Assignment(const std::string& argument) : text(argument) {
  const size_t equals = argument.find('=');
  if (equals == std::string::npos) return;
  name = argument.substr(0, equals);
  text = argument.substr(equals + 1);
}

std::filesystem::path Assignment::path() const { return os::path_from(text); }

std::vector<Assignment> assignments(const std::vector<std::string>& by_name,
                                    const std::vector<std::string>& by_position,
                                    const std::vector<ValueInfo>& declared) {
  std::vector<Assignment> all(by_name.begin(), by_name.end());
  for (const std::string& argument : by_position) {
    Assignment& file = all.emplace_back(argument);
    file.name = declared.at(std::stoul(file.name)).name;
  }
  return all;
}

bool declares(const std::vector<ValueInfo>& declared, std::string_view name) {
  return std::ranges::count(declared, name, &ValueInfo::name) > 0;
}

ValueInfo declaration_for(const std::vector<ValueInfo>& declared, const std::string& name, size_t position) {
  if (!name.empty()) position = std::ranges::find(declared, name, &ValueInfo::name) - declared.begin();
  return position < declared.size() ? declared[position] : ValueInfo();
}

Feeds assign_inputs(const std::vector<ValueInfo>& declared, const std::vector<NamedValue>& tensors) {
  Feeds feeds;
  for (const auto& [name, value] : tensors) {
    if (!name.empty()) add_input(feeds, name, value);
  }
  for (const auto& [name, value] : tensors) {
    if (name.empty()) add_input(feeds, next_input(declared, feeds).name, value);
  }
  return feeds;
}

Feeds read_or_generate(const Session& session, const Arguments& arguments) {
  const std::vector<ValueInfo>& declared = session.inputs();
  Feeds feeds = assign_inputs(
      declared, read_inputs(assignments(arguments.inputs, arguments.inputs_at, declared), declared));
  InputShapes shapes = given_shapes(feeds, declared, arguments);
  const auto is_fed = [&](const ValueInfo& input) { return feeds.contains(input.name); };
  if (std::ranges::all_of(declared, is_fed) && !arguments.past) return feeds;
  const auto decoder = DecoderInputs::of(runtime::model_in(session).graph, arguments, shapes);
  for (const ValueInfo& input : declared) {
    if (!decoder || shapes.contains(input.name) || input.is_optional) continue;
    if (arguments.has_input_files() && input.name == decoder->tokens_input()) continue;
    if (const auto shape = decoder->shape_for(input, shapes)) shapes.emplace(input.name, *shape);
  }
  for (const ValueInfo& input : declared) {
    if (!shapes.contains(input.name) && !input.is_optional && !arguments.has_input_files())
      shapes.emplace(input.name, made_up_shape(input, declared, shapes));
    if (!shapes.contains(input.name) || is_fed(input)) continue;
    const Sizes& shape = shapes.at(input.name);
    feeds.emplace(input.name, decoder ? decoder->value_for(input, shape) : made_up_value(input, shape));
  }
  return feeds;
}

std::vector<std::filesystem::path> files_read(const onnx::Model& model, const Arguments& arguments) {
  std::vector<std::filesystem::path> files = onnx::files_of(model, arguments.model);
  for (const std::string& input : arguments.inputs) files.push_back(Assignment(input).path());
  files.push_back(os::path_from(arguments.target));
  return files;
}

std::vector<Value> run_on_arguments(Session& session, const Feeds& feeds, const Arguments& arguments,
                                    const RunOptions& options) try {
  if (arguments.resident.empty()) return session.run(feeds, {}, options);
  RunState state = state_for(session, arguments.resident);
  return session.run(feeds, state, options);
} catch (const ArgumentError& error) {
  if (arguments.has_input_files()) throw;
  std::vector<std::string> shapes;
  for (const auto& [name, value] : feeds) shapes.push_back(text("{} {}", quote(name), value.shape()));
  fail<ArgumentError>(
      "{}\nThe inputs were made up: {}. Set their shapes with --shape, or pass files with -i.", error.what(),
      join(shapes, ", "));
}

}  // namespace pumice::cli
