// The subcommands. Each prints its result, throws on an error, and returns whether it succeeded.
#pragma once

#include <pumice/session.hpp>

namespace pumice::cli {

/// All that a command line can say; each subcommand offers the part that it reads.
struct Arguments {
  bool json = false;
  std::filesystem::path model;
  SessionOptions session;
  /// Each is FILE or NAME=FILE.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  /// Each is POSITION=FILE. The Python launcher passes these, since a model's own names may hold anything.
  std::vector<std::string> inputs_at;
  std::vector<std::string> outputs_at;
  /// Each is SIZES or NAME=SIZES.
  std::vector<std::string> shapes;
  /// How many tokens a decoder's made-up past has.
  std::optional<int64_t> past;
  /// The outputs whose names begin with one of these stay on the device.
  std::vector<std::string> resident;
  int runs = 50;
  /// The time that calibration may take.
  double seconds = 10;
  std::filesystem::path report_file;
  std::filesystem::path trace;
  /// What to compile for, and where to write it.
  std::string target;
  std::filesystem::path compiled_file;
  std::string stage = "layout";
  /// Each is a model, or a folder with one and its test data.
  std::vector<std::string> paths;
  std::optional<double> relative_tolerance;
  std::optional<double> absolute_tolerance;

  [[nodiscard]] bool has_input_files() const { return !inputs.empty() || !inputs_at.empty(); }
};

bool devices(const Arguments& arguments);
bool doctor(const Arguments& arguments);
bool check(const Arguments& arguments);
bool run(const Arguments& arguments);
bool verify(const Arguments& arguments);
bool bench(const Arguments& arguments);
bool profile(const Arguments& arguments);
bool tune(const Arguments& arguments);
bool calibrate(const Arguments& arguments);
bool compile(const Arguments& arguments);
bool dump(const Arguments& arguments);
bool operators(const Arguments& arguments);

}  // namespace pumice::cli
