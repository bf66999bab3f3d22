#include <CLI/CLI.hpp>
#include <cmath>
#include <sstream>

#include "commands.hpp"
#include "model_folder.hpp"
#include "report.hpp"
#include "support/fail.hpp"
#include "support/os_files.hpp"
#include "support/precision.hpp"

namespace pumice::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

/// CLI11 would reflow the examples as prose.
class Help : public CLI::Formatter {
 public:
  Help() { enable_footer_formatting(false); }
};

/// The options that python/pumice/_command carries out and removes. They are declared here for one parser and
/// one help.
constexpr const char* kLauncherGroup = "PICTURES, SOUNDS AND LABELS";

/// For the Python launcher: the subcommand, then an option's name and a value for each value, each with a NUL
/// after it. Unlike JSON, that carries a path of any bytes.
void print_parsed(const CLI::App& parser) {
  std::string listing = parser.get_name() + '\0';
  for (const CLI::Option* option : parser.get_options()) {
    for (const std::string& value : option->results()) listing += option->get_name() + '\0' + value + '\0';
  }
  print_text(listing);
}

void refuse_launcher_options(const CLI::App& parser) {
  for (const CLI::Option* option : parser.get_options()) {
    if (option->get_group() == kLauncherGroup && option->count() > 0) {
      fail<ArgumentError>("{} works only in the command of the Python package, `python -m pumice`",
                          option->get_name());
    }
  }
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "pumice " PUMICE_VERSION);
    app_.require_subcommand(0, 1);
    app_.add_flag("--only-parse", only_parses_)->group("");
    app_.allow_windows_style_options(false);  // The names of nodes often begin with a slash.
    app_.formatter(std::make_shared<Help>());
    app_.footer(
        "Examples:\n  pumice devices\n  pumice bench model.onnx --precision fp16\n  pumice run --help");
    add_command("devices", devices, "List the Vulkan devices, with their limits and features", {"--json"});
    add_doctor();
    add_model(add_command("check", check, "Say whether Pumice has all that a model needs", {"model.onnx"}));
    add_run();
    add_verify();
    add_bench();
    add_profile();
    add_tune();
    add_compile();
    add_dump();
    add_command("operators", operators, "List the supported operators", {"--json"});
  }

  int execute(int argc, char** argv) {
    try {
      app_.parse(argc, app_.ensure_utf8(argv));
    } catch (const CLI::ParseError& error) {
      std::ostringstream message;
      const bool is_wrong = app_.exit(error, message, message) != 0;  // Otherwise it was --help or --version.
      (is_wrong ? print_to_stderr : print_text)(message.str());
      return is_wrong ? kWrongUsage : 0;
    }
    if (chosen_ == nullptr) {
      print_to_stderr(app_.help());
      return kWrongUsage;
    }
    const CLI::App& parser = *app_.get_subcommands().front();
    if (only_parses_) {
      print_parsed(parser);
      return 0;
    }
    refuse_launcher_options(parser);
    arguments_.model = model_file_at(arguments_.model);
    return chosen_(arguments_) ? 0 : kFailed;
  }

 private:
  using Command = bool (*)(const Arguments&);

  CLI::App& add_command(const std::string& name, Command command, const std::string& summary,
                        const std::vector<std::string>& examples) {
    CLI::App& parser = *app_.add_subcommand(name, summary);
    parser.callback([this, command] { chosen_ = command; });
    parser.add_flag("--json", arguments_.json, "Print the result as JSON");
    std::string footer = "Examples:";
    for (const std::string& example : examples) footer += text("\n  pumice {} {}", name, example);
    parser.footer(footer);
    return parser;
  }

  static CLI::Option* add_path(CLI::App& parser, const std::string& flags, std::filesystem::path& path,
                               const std::string& help) {
    return parser.add_option_function<std::string>(
        flags, [&path](const std::string& word) { path = os::path_from(word); }, help);
  }

  void add_model(CLI::App& parser) {
    add_path(parser, "model", arguments_.model, "An ONNX or compiled file, a folder, or a Hugging Face name")
        ->required();
  }

  void add_session_options(CLI::App& parser) {
    const auto set_precision = [this](const std::string& name) {
      arguments_.session.precision = name == "fp32" ? Precision::model : precision_named(name);
    };
    parser
        .add_option_function<std::string>(
            "--precision", set_precision,
            "Default: PUMICE_PRECISION, or the model's own types, which fp32 means too")
        ->check(CLI::IsMember({"model", "fp32", "fp16"}));
    add_device(parser);
    add_repeated(parser, "--keep-fp32", arguments_.session.keep_fp32, "NODE",
                 "A node that is never narrowed to fp16");
  }

  void add_device(CLI::App& parser) {
    parser.add_option("--device", arguments_.session.device,
                      "An index, UUID or part of a name from `pumice devices`, or `reference`");
  }

  static void add_repeated(CLI::App& parser, const std::string& flags, std::vector<std::string>& values,
                           const std::string& form, const std::string& help) {
    parser.add_option(flags, values, help)->type_name(form)->allow_extra_args(false);
  }

  void add_options_of_a_run(CLI::App& parser) {
    add_session_options(parser);
    add_repeated(parser, "-i,--input", arguments_.inputs, "[NAME=]FILE",
                 "A .npy, .npz or .pb file, a picture or a sound; without any, inputs are made up");
    add_repeated(parser, "--shape", arguments_.shapes, "[NAME=]SIZES",
                 "The shape of an input to make up, or to fit a picture or a sound to");
    parser
        .add_option("--past", arguments_.past, "Make up a decoder's step after so many tokens, not a prompt")
        ->type_name("TOKENS")
        ->check(CLI::Range(0, 100'000'000).description(""));
    add_by_position(parser, "--input-at", arguments_.inputs_at);
    add_for_launcher(parser, "--scale", "NUMBER",
                     "Multiplies each value; default: 1/255 for a picture as floats");
    add_for_launcher(parser, "--mean", "NUMBERS", "Is then subtracted: one number, or one for each channel");
    add_for_launcher(parser, "--std,--deviation", "NUMBERS", "Then divides the values");
    parser.add_flag("--bgr", "The model's pictures have blue first")->group(kLauncherGroup);
    add_for_launcher(parser, "--fit", "TEXT", "How a picture gets the input's proportions; default: crop")
        ->check(CLI::IsMember({"crop", "pad", "stretch"}));
    add_for_launcher(parser, "--rate", "HERTZ", "The model's sample rate; default: 16000")
        ->check(CLI::Range(1, 1'000'000).description(""));
  }

  static CLI::Option* add_for_launcher(CLI::App& parser, const std::string& flags, const std::string& form,
                                       const std::string& help) {
    return parser.add_option(flags)->description(help)->type_name(form)->group(kLauncherGroup);
  }

  static void add_by_position(CLI::App& parser, const std::string& flag, std::vector<std::string>& files) {
    parser.add_option(flag, files)->allow_extra_args(false)->group("");
  }

  void add_model_and_inputs(CLI::App& parser) {
    add_model(parser);
    add_options_of_a_run(parser);
  }

  void add_resident(CLI::App& parser) {
    add_repeated(parser, "--resident", arguments_.resident, "PREFIX",
                 "Keep the outputs whose names begin so on the device, as a decoder's step does");
  }

  void add_doctor() {
    CLI::App& parser =
        add_command("doctor", doctor, "Check, time and calibrate a device, and write a report for a bug",
                    {"-o report.txt", "--json --seconds 0"});
    add_device(parser);
    add_seconds(parser, 0);
    add_path(parser, "-o,--output", arguments_.report_file, "Also write the report to this file")
        ->type_name("FILE");
  }

  void add_run() {
    CLI::App& parser = add_command(
        "run", run, "Run a model, and show or save its outputs",
        {"model.onnx -i image=cat.npy -o outputs.npz", "model.onnx --shape 1,3,224,224",
         "resnet.onnx -i cat.jpg --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 --labels labels.txt",
         "upscaler.onnx -i small.jpg -o large.png"});
    add_model_and_inputs(parser);
    add_repeated(parser, "-o,--output", arguments_.outputs, "[NAME=]FILE",
                 "A .npy, .npz or .pb file or a picture to write");
    add_by_position(parser, "--output-at", arguments_.outputs_at);
    add_for_launcher(parser, "--range", "BLACK,WHITE",
                     "The values of a picture that is written; default: 0,1 for floats");
    CLI::Option* labels = add_for_launcher(parser, "--labels", "[NAME=]FILE",
                                           "Show an output's top classes; the file has a label to a line");
    add_for_launcher(parser, "--top", "COUNT", "How many classes to show; default: 5")
        ->check(CLI::Range(1, 100'000'000).description(""))
        ->needs(labels);
  }

  void add_verify() {
    CLI::App& parser =
        add_command("verify", verify, "Check a model's outputs, and find the node that spoils them",
                    {"model.onnx --precision fp16 -i image=cat.npy",
                     "model.onnx --precision fp16 --keep-fp32 /head/MatMul", "models/mnist"});
    parser
        .add_option(
            "paths", arguments_.paths,
            "A model, to compare with the evaluator; or a folder with model.onnx and test_data_set_N/")
        ->required();
    add_options_of_a_run(parser);
    parser
        .add_option("--rtol", arguments_.relative_tolerance,
                    "The error allowed, as a part of an output's range")
        ->check(CLI::NonNegativeNumber);
    parser.add_option("--atol", arguments_.absolute_tolerance, "The error allowed on top of that")
        ->check(CLI::NonNegativeNumber);
  }

  void add_bench() {
    CLI::App& parser = add_command("bench", bench, "Time a model, from host memory to host memory",
                                   {"model.onnx", "resnet50.onnx --precision fp16 --shape image=8,3,224,224",
                                    "Xenova/all-MiniLM-L6-v2", "decoder_folder --past 512"});
    add_timing(parser);
  }

  void add_timing(CLI::App& parser) {
    add_model_and_inputs(parser);
    parser.add_option("--runs", arguments_.runs, "How many runs to time")
        ->capture_default_str()
        ->check(CLI::Range(1, 100'000'000));
  }

  void add_profile() {
    CLI::App& parser = add_command("profile", profile, "Time each kernel on the device",
                                   {"model.onnx --precision fp16", "model.onnx --trace trace.json"});
    add_timing(parser);
    add_resident(parser);
    add_path(parser, "--trace", arguments_.trace, "Also write a trace that Perfetto opens")
        ->type_name("FILE");
  }

  void add_tune() {
    const Command either = [](const Arguments& arguments) {
      return arguments.model.empty() ? calibrate(arguments) : tune(arguments);
    };
    CLI::App& parser =
        add_command("tune", either, "Calibrate the device, or find the best tiles for one model's kernels",
                    {"--seconds 30", "model.onnx --precision fp16 --shape image=8,3,224,224"});
    add_timing(parser);
    CLI::Option* model = parser.get_option("model")->required(false);
    model->description(model->get_description() + "; without it, the device is calibrated");
    for (const char* name : {"--precision", "--keep-fp32", "--input", "--shape", "--past", "--runs"})
      parser.get_option(name)->needs(model);
    add_seconds(parser, 0.1)->excludes(model);
  }

  CLI::Option* add_seconds(CLI::App& parser, double least) {
    return parser.add_option("--seconds", arguments_.seconds, "How long calibration may take")
        ->capture_default_str()
        ->check(CLI::Range(least, 3600.0))
        // NaN passes every range.
        ->check([](const std::string& number) {
          return std::isnan(std::stod(number)) ? "it is not a number" : "";
        });
  }

  void add_compile() {
    CLI::App& parser =
        add_command("compile", compile, "Write a model with its shaders and packed weights to one file",
                    {"model.onnx -o model.pumice --precision fp16", "model.onnx --target phone",
                     "model.onnx --target devices.json"});
    add_model_and_inputs(parser);
    add_path(parser, "-o,--output", arguments_.compiled_file, "Default: the model's path, ending in .pumice")
        ->type_name("FILE");
    add_target(parser);
  }

  void add_target(CLI::App& parser) {
    parser
        .add_option("--target", arguments_.target,
                    "A profile, or a file from `pumice devices --json`; default: the device at hand")
        ->type_name("PROFILE|FILE");
  }

  void add_dump() {
    CLI::App& parser =
        add_command("dump", dump, "Show what the compiler makes of a model", {"model.onnx --after glsl"});
    add_model_and_inputs(parser);
    add_resident(parser);
    add_target(parser);
    parser.add_option("--after", arguments_.stage, "The stage whose result is shown")
        ->capture_default_str()
        ->check(CLI::IsMember({"lower",        "append",         "int8",
                               "simplify",     "unread",         "int8-activations",
                               "few-channels", "polyphase",      "copy-inputs",
                               "winograd",     "fuse",           "repeats",
                               "narrow",       "layout",         "inline-operands",
                               "split",        "gates",          "column-groups",
                               "prologues",    "concatenations", "schedule",
                               "glsl",         "memory"}));
  }

  CLI::App app_{"Runs ONNX models on any Vulkan GPU.", "pumice"};
  Arguments arguments_;
  Command chosen_ = nullptr;
  bool only_parses_ = false;
};

}  // namespace
}  // namespace pumice::cli

/// What launcher.c calls.
extern "C" PUMICE_API int pumice_internal_command(int argc, char** argv) {
  using namespace pumice::cli;
  try {
    return CommandLine().execute(argc, argv);
  } catch (const std::bad_alloc&) {
    print_error("out of host memory; try smaller inputs");
  } catch (const std::exception& error) {
    print_error(error.what());
  }
  return kFailed;
}
