#include <nlohmann/json.hpp>

#include "compile_target.hpp"
#include "feeds.hpp"
#include "onnx/check.hpp"
#include "onnx/reader.hpp"
#include "report.hpp"
#include "status_line.hpp"
#include "support/fail.hpp"
#include "support/os.hpp"
#include "support/output_file.hpp"
#include "support/paths.hpp"

namespace pumice::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".pumice";

fs::path destination_of(const Arguments& arguments) {
  if (arguments.compiled_file.empty()) return fs::path(arguments.model).replace_extension(kExtension);
  fs::path path = arguments.compiled_file;
  if (path.extension() != kExtension && os::kind_of(path) != os::FileKind::missing)
    fail<ArgumentError>("{} exists and would be lost; give a name that ends in {}", quote_path(path),
                        kExtension);
  return path;
}

}  // namespace

bool compile(const Arguments& arguments) {
  StatusLine status;
  const fs::path path = destination_of(arguments);
  const onnx::Model model = onnx::read_model(arguments.model);
  // A compiled file may be compiled again in its place, since the new one holds the same model.
  if (!model.archive || !os::is_same_file(path, arguments.model))
    refuse_to_replace(path, files_read(model, arguments));
  onnx::require_supported(model, onnx::Registry::standard());  // Before a missing GPU can hide that.
  const auto run_model = [&](Session& session, const RunOptions& options) {
    status.show("compiling");
    run_on_arguments(session, read_or_generate(session, arguments), arguments, options);
  };
  const auto [target, programs, shaders] =
      runtime::precompile(model, arguments.session, target_of(arguments), run_model, path, status.progress());
  status.close();

  const uint64_t bytes = os::InputFile(path).version().size;
  if (arguments.json) {
    print_json({{"file", os::text_of(path)},
                {"target", target},
                {"programs", programs},
                {"shaders", shaders},
                {"bytes", bytes}});
  } else {
    print("wrote {} for {}: programs {}, shaders {}, bytes {}", quote_path(path), quote(target), programs,
          shaders, bytes);
  }
  return true;
}

}  // namespace pumice::cli
