#include <fstream>
#include <nlohmann/json.hpp>

#include "feeds.hpp"
#include "onnx/reader.hpp"
#include "report.hpp"
#include "support/fail.hpp"
#include "support/output_file.hpp"
#include "support/paths.hpp"
#include "timed_session.hpp"

namespace pumice::cli {
namespace {

using runtime::KernelTiming;

double per_second(int64_t count, const KernelTiming& kernel) {
  return kernel.microseconds > 0 ? static_cast<double>(count) / kernel.microseconds * 1e6 : 0;
}

Json kernel_json(const KernelTiming& kernel) {
  const auto or_null = [](const std::optional<int64_t>& figure) { return figure ? Json(*figure) : Json(); };
  return {{"kernel", kernel.summary},
          {"nodes", kernel.nodes},
          {"wave", kernel.barrier_group},
          {"microseconds", kernel.microseconds},
          {"flops", kernel.operations},
          {"bytes", kernel.bytes},
          {"flops_per_second", per_second(kernel.operations, kernel)},
          {"bytes_per_second", per_second(kernel.bytes, kernel)},
          {"registers", or_null(kernel.registers)},
          {"spills", or_null(kernel.spills)}};
}

/// In Chrome's trace event format.
void write_trace(const std::filesystem::path& path, const std::string& device,
                 const std::vector<KernelTiming>& kernels) {
  Json events = Json::array();
  events.push_back(
      {{"name", "thread_name"}, {"ph", "M"}, {"pid", 1}, {"tid", 1}, {"args", {{"name", device}}}});
  for (const KernelTiming& kernel : kernels) {
    events.push_back({{"name", kernel.nodes.empty() ? kernel.summary : kernel.nodes.front()},
                      {"ph", "X"},
                      {"pid", 1},
                      {"tid", 1},
                      {"ts", kernel.start_microseconds},
                      {"dur", kernel.microseconds},
                      {"args", kernel_json(kernel)}});
  }
  std::ofstream file = os::create_file(path);
  file << Json{{"traceEvents", events}}.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n';
  if (!file.flush()) fail<ArgumentError>("cannot write the trace to {}", quote_path(path));
}

std::string some_nodes(const std::vector<std::string>& nodes) {
  if (nodes.size() < 2) return nodes.empty() ? "" : quote(nodes.front());
  return text("{} to {}, {} nodes", quote(nodes.front()), quote(nodes.back()), nodes.size());
}

/// All the dispatches of one kind.
struct KindTotal {
  /// Its summary is the kind.
  KernelTiming sum;
  int64_t dispatches = 0;
};

/// The longest comes first.
std::vector<KindTotal> totals_by_kind(const std::vector<KernelTiming>& kernels) {
  std::vector<KindTotal> totals;
  for (const KernelTiming& kernel : kernels) {
    const std::string kind = kernel.summary.substr(0, kernel.summary.find(' '));
    auto total =
        std::ranges::find_if(totals, [&](const KindTotal& each) { return each.sum.summary == kind; });
    if (total == totals.end()) total = totals.insert(total, {{.summary = kind}});
    total->sum.microseconds += kernel.microseconds;
    total->sum.operations += kernel.operations;
    total->sum.bytes += kernel.bytes;
    ++total->dispatches;
  }
  std::ranges::stable_sort(totals, std::greater(),
                           [](const KindTotal& each) { return each.sum.microseconds; });
  return totals;
}

Json kinds_json(const std::vector<KernelTiming>& kernels) {
  Json listed = Json::array();
  for (const auto& [sum, dispatches] : totals_by_kind(kernels)) {
    listed.push_back({{"kind", sum.summary},
                      {"dispatches", dispatches},
                      {"microseconds", sum.microseconds},
                      {"flops", sum.operations},
                      {"bytes", sum.bytes}});
  }
  return listed;
}

/// The columns "us", "%", "GFLOP/s" and "GB/s".
std::string time_and_rates(const KernelTiming& kernel, double total) {
  return text("{:9.1f} {:6.1f} {:9.0f} {:7.0f}", kernel.microseconds,
              total > 0 ? 100 * kernel.microseconds / total : 0, per_second(kernel.operations, kernel) / 1e9,
              per_second(kernel.bytes, kernel) / 1e9);
}

void print_kinds(const std::vector<KernelTiming>& kernels, double total) {
  print("\n{:>5} {:>9} {:>6} {:>9} {:>7}  kind", "times", "us", "%", "GFLOP/s", "GB/s");
  for (const auto& [sum, dispatches] : totals_by_kind(kernels))
    print("{:5} {}  {}", dispatches, time_and_rates(sum, total), sum.summary);
  print("{} dispatches take {:.1f} us on the device\n", kernels.size(), total);
}

void print_table(const std::vector<KernelTiming>& kernels, double total) {
  const bool has_statistics = std::ranges::any_of(
      kernels, [](const KernelTiming& kernel) { return kernel.registers || kernel.spills; });
  const auto columns = [&](const std::string& registers, const std::string& spills) {
    return has_statistics ? text(" {:>9} {:>6}", registers, spills) : "";
  };
  const auto shown = [](const std::optional<int64_t>& figure) {
    return figure ? std::to_string(*figure) : "-";
  };
  print("{:>5} {:>9} {:>6} {:>9} {:>7}{}  kernel: nodes", "wave", "us", "%", "GFLOP/s", "GB/s",
        columns("registers", "spills"));
  for (const KernelTiming& kernel : kernels) {
    print("{:5} {}{}  {}: {}", kernel.barrier_group, time_and_rates(kernel, total),
          columns(shown(kernel.registers), shown(kernel.spills)), kernel.summary, some_nodes(kernel.nodes));
  }
}

std::string_view name_of(runtime::HostTiming::Kind kind) {
  using enum runtime::HostTiming::Kind;
  switch (kind) {
    case submit: return "submit";
    case wait: return "wait";
    case download: return "download";
    case upload: return "upload";
    case host_operator: break;
  }
  return "host operator";
}

Json host_json(const std::vector<HostWork>& host_work) {
  Json listed = Json::array();
  for (const auto& [total, count] : host_work) {
    listed.push_back({{"work", name_of(total.kind)},
                      {"node", total.node.empty() ? Json() : Json(total.node)},
                      {"count", count},
                      {"microseconds", total.microseconds},
                      {"bytes", total.bytes}});
  }
  return listed;
}

void print_host_table(const std::vector<HostWork>& host_work, const std::map<std::string, int64_t>& stats) {
  print("\n{:>5} {:>9} {:>12}  on the host: for", "times", "us", "bytes");
  for (const auto& [total, count] : host_work) {
    print("{:5} {:9.1f} {:12}  {}: {}", count, total.microseconds, total.bytes, name_of(total.kind),
          total.node.empty() ? "the outputs" : quote(total.node));
  }
  print("segments: {}, waits before the last: {}", stats.at("segments"), stats.at("waits"));
}

}  // namespace

bool profile(const Arguments& arguments) {
  StatusLine status;
  const onnx::Model model = onnx::read_model(arguments.model);
  refuse_to_replace(arguments.trace, files_read(model, arguments));
  TimedSession timed(model, arguments, status);
  const Session& session = timed.session();
  const Feeds feeds = read_or_generate(session, arguments);
  status.show("timing");
  const Measurement measured = timed.measure(feeds, arguments.runs);
  const std::vector<KernelTiming>& kernels = measured.kernels;
  status.close();

  double total = 0;
  Json listed = Json::array();
  for (const KernelTiming& kernel : kernels) {
    total += kernel.microseconds;
    listed.push_back(kernel_json(kernel));
  }
  if (arguments.json) {
    print_json({{"device", session.device_name()},
                {"shapes", shapes_json(feeds)},
                {"microseconds", total},
                {"kinds", kinds_json(kernels)},
                {"kernels", listed},
                {"host", host_json(measured.host_work)},
                {"stats", session.stats()}});
  } else {
    print_setting(session, feeds);
    print_kinds(kernels, total);
    print_table(kernels, total);
    print_host_table(measured.host_work, session.stats());
  }
  if (!arguments.trace.empty()) write_trace(arguments.trace, session.device_name(), kernels);
  return true;
}

}  // namespace pumice::cli
