// Examines the device at hand, and writes a report for a bug. The report says what the device is and does. It
// holds no UUID, no path and nothing else about the user or the computer.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "calibration_report.hpp"
#include "commands.hpp"
#include "device_list.hpp"
#include "runtime/calibration/cache.hpp"
#include "runtime/calibration/checkup.hpp"
#include "runtime/device_facts.hpp"
#include "runtime/self_checks.hpp"
#include "schedule/model_table.hpp"
#include "status_line.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"
#include "support/output_file.hpp"

namespace pumice::cli {
namespace {

using runtime::Checkup;
using Lines = std::vector<std::string>;

struct Report {
  vk::Capabilities device;
  std::vector<runtime::SelfCheck> self_checks{};
  /// Whether the kernels were chosen by an earlier calibration.
  bool was_calibrated = false;
  Checkup checkup{};
  std::optional<runtime::Calibration> calibration{};
  bool is_calibration_kept = false;
  /// What ended the examination early, such as a lost device.
  std::string error{};

  [[nodiscard]] int64_t wrong_kernels() const {
    return std::ranges::count_if(checkup.kernels, &Checkup::Kernel::is_wrong) +
           (calibration
                ? std::ranges::count_if(calibration->tiles, &runtime::Calibration::TimedTile::is_wrong)
                : 0);
  }
  [[nodiscard]] bool passed() const { return error.empty() && wrong_kernels() == 0; }
};

Report examine(const vk::Device& device, double calibration_seconds) {
  StatusLine status;
  status.show("examining");
  Report report{device.capabilities()};
  try {
    report.self_checks = runtime::self_checks_of(device);
    target::DeviceFacts facts = runtime::facts_of(device);
    schedule::PerformanceModel model = runtime::performance_model_for(report.device);
    report.was_calibrated = runtime::apply_calibration(device, facts, model);
    report.checkup = runtime::check_up(device, facts, model, status.progress());
    if (calibration_seconds == 0) return report;
    report.calibration = runtime::calibrate(device, calibration_seconds, status.progress());
    report.is_calibration_kept = runtime::store_calibration(device, report.calibration->model);
  } catch (const DeviceError& error) {
    report.error = error.what();
  }
  return report;
}

// ---- JSON ----

Json optional_json(const std::optional<int64_t>& number) { return number ? Json(*number) : Json(); }
Json optional_json(const std::string& words) { return words.empty() ? Json() : Json(words); }

Json anonymous_device_json(const vk::Capabilities& device) {
  Json listed = device_json(device, 0, true);
  for (const char* key : {"uuid", "index", "default"}) listed.erase(key);
  return listed;
}

Json report_json(const Report& report) {
  Json self_checks = Json::object();
  for (const auto& [name, passed] : report.self_checks) self_checks[name] = passed;
  Json ceilings = Json::object();
  for (const auto& [unit, rate] : report.checkup.ceilings) ceilings[unit] = rate;
  Json kernels = Json::array();
  for (const Checkup::Kernel& kernel : report.checkup.kernels) {
    kernels.push_back({{"family", kernel.family},
                       {"type", to_string(kernel.type)},
                       {"unit", optional_json(kernel.unit)},
                       {"wrong", kernel.is_wrong},
                       {"fault", optional_json(kernel.fault)},
                       {"microseconds", kernel.seconds * 1e6},
                       {"operations", kernel.operations},
                       {"bytes", kernel.bytes},
                       {"bound_by", kernel.is_bound_by_memory ? "memory" : "arithmetic"},
                       {"share_of_ceiling", kernel.share_of_ceiling},
                       {"registers", optional_json(kernel.registers)},
                       {"spills", optional_json(kernel.spills)}});
  }
  return {{"version", PUMICE_VERSION},
          {"passed", report.passed()},
          {"error", optional_json(report.error)},
          {"device", anonymous_device_json(report.device)},
          {"self_checks", self_checks},
          {"was_calibrated", report.was_calibrated},
          {"bytes_per_second", report.checkup.bytes_per_second},
          {"operations_per_second", ceilings},
          {"kernels", kernels},
          {"calibration", report.calibration ? calibration_json(*report.calibration) : Json()},
          {"calibration_kept", report.is_calibration_kept}};
}

// ---- Text ----

Lines device_lines(const vk::Capabilities& device) {
  Lines lines;
  const auto add = [&](const std::string& key, const Json& value) {
    lines.push_back(text("{:<21}{}", key, value.is_string() ? value.get<std::string>() : value.dump()));
  };
  Json listed = anonymous_device_json(device);
  for (const char* key : {"limits", "features", "cooperative_matrices", "fragment_shapes", "quirks"})
    listed.erase(key);
  listed.update(limits_json(device.limits));
  for (const auto& [key, value] : listed.items()) add(key, value);
  Lines present;
  Lines absent;
  for (const auto& [name, has] : vk::list_features(device.features))
    (has ? present : absent).emplace_back(name);
  add("features", join(present, " "));
  add("lacks", join(absent, " "));
  for (const auto& [operand, accumulator, m, n, k] : device.cooperative_matrices)
    add("matrix shape", text("{} {}x{}x{}, summed in {}", operand, m, n, k, accumulator));
  for (const std::string& quirk : device.quirks) add("quirk", quirk);
  return lines;
}

std::string bandwidth_text(double bytes_per_second) { return text("{:.1f} GB/s", bytes_per_second / 1e9); }

std::string kernel_line(const Checkup::Kernel& kernel) {
  std::string line = text("{:<6} {:<22}{:<8}",
                          kernel.is_wrong        ? "WRONG"
                          : kernel.fault.empty() ? "right"
                                                 : "failed",
                          kernel.family, kernel.type);
  if (kernel.seconds > 0) {
    line += text("{:>12}{:>15} {:4.0f}% of the {} ceiling", bandwidth_text(kernel.bytes / kernel.seconds),
                 kernel.operations > 0 ? rate_text(kernel.operations / kernel.seconds) : "",
                 100 * kernel.share_of_ceiling, kernel.is_bound_by_memory ? "memory" : "arithmetic");
  }
  line += kernel.fault;
  if (kernel.registers) line += text(", {} registers", *kernel.registers);
  if (kernel.spills) line += text(", {} spills", *kernel.spills);
  return kernel.unit.empty() ? line : text("{}, on {}", line, kernel.unit);
}

std::string report_text(const Report& report) {
  std::string all = "pumice " PUMICE_VERSION "\n";
  const auto add_section = [&](std::string_view title, const Lines& lines) {
    all += text("\n{}\n  {}\n", title, lines.empty() ? "none" : join(lines, "\n  "));
  };
  add_section("Device", device_lines(report.device));
  Lines self_checks;
  for (const auto& [name, passed] : report.self_checks)
    self_checks.push_back(
        text("{:<6} {}{}", passed ? "right" : "WRONG", name, passed ? "" : ", so it is switched off"));
  add_section("Self-checks", self_checks);
  Lines ceilings{text("{:>14}  memory", bandwidth_text(report.checkup.bytes_per_second))};
  for (const auto& [unit, rate] : report.checkup.ceilings)
    ceilings.push_back(text("{:>14}  {}", rate_text(rate), unit));
  add_section("Ceilings", ceilings);
  Lines kernels;
  std::ranges::transform(report.checkup.kernels, std::back_inserter(kernels), kernel_line);
  add_section(
      report.was_calibrated ? "Kernels, as calibrated earlier" : "Kernels, with the family's defaults",
      kernels);
  if (report.calibration) {
    Lines lines = calibration_lines(*report.calibration);
    if (!report.is_calibration_kept) lines.emplace_back("the cache folder does not take the result");
    add_section("Calibration", lines);
    all += text("\n# What the measurements suggest\n{}", to_table(report.calibration->suggested));
  }
  if (!report.error.empty()) return text("{}\nThe examination ended early: {}", all, report.error);
  return report.passed() ? all + "\nNo kernel is wrong."
                         : text("{}\nWrong kernels: {}. Please attach this report to a bug.", all,
                                report.wrong_kernels());
}

}  // namespace

bool doctor(const Arguments& arguments) {
  const std::optional<vk::Device> device = runtime::device_for(arguments.session);
  if (!device) fail<ArgumentError>("the reference evaluator has no kernels to check; choose a Vulkan device");
  // A path that cannot be written is refused before the long examination.
  std::optional<OutputFile> file;
  if (!arguments.report_file.empty()) file.emplace(arguments.report_file);
  const Report report = examine(*device, arguments.seconds);
  const std::string contents = arguments.json ? json_text(report_json(report)) : report_text(report);
  print_line(contents);
  if (file) {
    const std::string lines = contents + '\n';
    file->append(std::as_bytes(std::span(lines)));
    file->finish();
  }
  return report.passed();
}

}  // namespace pumice::cli
