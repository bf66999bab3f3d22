#include "onnx/source_sections.hpp"

#include "support/bytes.hpp"
#include "support/format.hpp"
#include "support/precision.hpp"

namespace pumice::onnx {
namespace {

constexpr const char* kModel = "model";
constexpr const char* kExternalPrefix = "external/";
constexpr const char* kPrecision = "precision";
constexpr const char* kKeptNodePrefix = "keep_fp32/";

Snapshot required(const Archive& file, const std::string& name) {
  const std::optional<Snapshot> section = file.find(name);
  require_intact(section.has_value(), text("it has no {}", name));
  return section.value();
}

}  // namespace

void write_source(const Source& source, const CompileOptions& options, ArchiveWriter& file) {
  file.add(kModel, source.model);
  for (const auto& [location, data] : source.external_data) file.add(kExternalPrefix + location, data);
  file.add(kPrecision, precision_name(options.precision));
  for (const std::string& node : options.keep_fp32) file.add(kKeptNodePrefix + node);
}

Source source_in(const Archive& file) { return {required(file, kModel), file.under(kExternalPrefix)}; }

CompileOptions options_in(const Archive& file) {
  const std::optional<Precision> precision =
      find_precision(as_characters(required(file, kPrecision).read().bytes));
  require_intact(precision.has_value(), "its precision is unknown");
  CompileOptions options{.precision = precision.value()};
  for (const auto& [node, nothing] : file.under(kKeptNodePrefix)) options.keep_fp32.push_back(node);
  return options;
}

}  // namespace pumice::onnx
