#include <algorithm>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "onnx/registry.hpp"
#include "report.hpp"

namespace pumice::cli {
namespace {

/// All the entries of one operator.
struct OperatorSummary {
  int64_t since;
  int64_t newest;
  std::string place;
};

std::string place_of(const onnx::Operator& entry) {
  const bool has_subgraph = std::ranges::count(entry.signature.attributes, onnx::AttributeKind::graph,
                                               &onnx::AttributeRule::kind) > 0;
  return has_subgraph ? "steered" : entry.lower ? "device" : "host";
}

}  // namespace

bool operators(const Arguments& arguments) {
  std::map<std::pair<std::string, std::string>, OperatorSummary> summaries;
  for (const onnx::Operator* entry : onnx::Registry::standard().entries()) {
    summaries.try_emplace({entry->domain, entry->name}, entry->since, 0, place_of(*entry))
        .first->second.newest = entry->newest;
  }
  Json list = Json::array();
  // By domain and place.
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> rows;
  for (const auto& [key, summary] : summaries) {
    const auto& [domain, name] = key;
    list.push_back({{"domain", domain},
                    {"name", name},
                    {"since", summary.since},
                    {"until", summary.newest},
                    {"runs", summary.place}});
    rows[{domain, summary.place}].push_back(summary.since > 1 ? text("{} {}", name, summary.since) : name);
  }
  if (arguments.json) {
    print_json(list);
    return true;
  }
  print("| domain | runs | operators |\n|---|---|---|");
  for (const auto& [key, names] : rows)
    print("| {} | {} | {} |", key.first.empty() ? "ai.onnx" : key.first, key.second, join(names, ", "));
  return true;
}

}  // namespace pumice::cli
