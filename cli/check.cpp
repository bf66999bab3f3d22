#include "onnx/check.hpp"

#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "onnx/reader.hpp"
#include "onnx/type_proto.hpp"
#include "onnx/waits.hpp"
#include "onnx/writer.hpp"
#include "report.hpp"
#include "support/os_files.hpp"

namespace pumice::cli {
namespace {

std::string type_text(const onnx::Declaration& declared) {
  if (!declared.unsupported_type.empty()) return declared.unsupported_type;
  return declared.has_type ? onnx::describe_type(declared.info) : "unstated";
}

void print_declaration(std::string_view role, const onnx::Declaration& declared) {
  std::string shape = "of any shape";
  if (declared.info.shape) {
    std::vector<std::string> axes;
    for (const auto& [size, name] : *declared.info.shape) {
      axes.push_back(size ? text("{}", *size) : name.empty() ? "?" : quote(name));
    }
    shape = text("{}", axes);
  }
  print("{} {}: {} {}", role, quote(declared.info.name), type_text(declared), shape);
}

std::string_view reason_text(onnx::HostReason reason) {
  switch (reason) {
    case onnx::HostReason::host_operator: return "it is serial, or is not about tensors of numbers";
    case onnx::HostReason::not_numbers: return "it has strings, a sequence, a map or an optional";
    case onnx::HostReason::float64: break;
  }
  return "only if the device lacks float64";
}

std::string_view reason_text(onnx::WaitReason reason) {
  switch (reason) {
    case onnx::WaitReason::computed_size: return "computed numbers decide a size, a branch or a trip count";
    case onnx::WaitReason::computed_size_if_large:
      return "only if the integers that decide come from a tensor of more than 4096 elements";
    case onnx::WaitReason::host_operator: return "it runs on the host";
    case onnx::WaitReason::each_iteration: break;
  }
  return "once in each iteration, since the host must start the next";
}

/// The nodes of one operator that wait for one reason.
struct WaitGroup {
  std::string op_type;
  onnx::WaitReason reason;
  std::vector<std::string> nodes;
};

std::vector<WaitGroup> grouped(const std::vector<onnx::Wait>& waits) {
  std::vector<WaitGroup> groups;
  for (const onnx::Wait& wait : waits) {
    const std::string name = onnx::qualified_name(wait.node->domain, wait.node->op_type);
    auto group = std::ranges::find_if(
        groups, [&](const WaitGroup& each) { return each.op_type == name && each.reason == wait.reason; });
    if (group == groups.end()) group = groups.insert(group, {name, wait.reason, {}});
    group->nodes.push_back(label(*wait.node));
  }
  return groups;
}

void print_report(const onnx::Graph& graph, const onnx::CheckReport& report,
                  const std::vector<WaitGroup>& waits) {
  for (const onnx::Declaration& input : graph.inputs) print_declaration("input", input);
  for (const onnx::Declaration& output : graph.outputs) print_declaration("output", output);
  for (const onnx::OperatorUse& use : report.operators) {
    print("{:6} x {}, opset {}{}", use.node_count, quote(onnx::qualified_name(use.domain, use.op_type)),
          use.opset, use.supported ? "" : "  NOT SUPPORTED");
  }
  for (const onnx::HostUse& use : report.host_uses) {
    print("on the host: {} at {}: {}", quote(onnx::qualified_name(use.domain, use.op_type)),
          onnx::describe_nodes(use.nodes), reason_text(use.reason));
  }
  for (const auto& [op_type, reason, nodes] : waits)
    print("the device waits for the host: {} at {}: {}", quote(op_type), onnx::describe_nodes(nodes),
          reason_text(reason));
  if (report.problems.empty()) print("Pumice supports every operator of this model.");
}

Json declarations_json(const std::vector<onnx::Declaration>& declarations) {
  Json list = Json::array();
  for (const onnx::Declaration& declared : declarations) {
    Json shape;
    if (declared.info.shape) {
      shape = Json::array();
      for (const auto& [size, name] : *declared.info.shape) {
        shape.push_back(size ? Json(*size) : name.empty() ? Json() : Json(name));
      }
    }
    list.push_back({{"name", declared.info.name}, {"type", type_text(declared)}, {"shape", shape}});
  }
  return list;
}

Json report_json(const onnx::Graph& graph, const onnx::CheckReport& report,
                 const std::vector<WaitGroup>& waits) {
  Json result{{"supported", report.problems.empty()},
              {"inputs", declarations_json(graph.inputs)},
              {"outputs", declarations_json(graph.outputs)},
              {"operators", Json::array()},
              {"on_host", Json::array()},
              {"waits", Json::array()},
              {"problems", Json::array()}};
  for (const onnx::OperatorUse& use : report.operators) {
    result["operators"].push_back({{"operator", onnx::qualified_name(use.domain, use.op_type)},
                                   {"opset", use.opset},
                                   {"count", use.node_count},
                                   {"supported", use.supported}});
  }
  for (const onnx::HostUse& use : report.host_uses) {
    result["on_host"].push_back({{"operator", onnx::qualified_name(use.domain, use.op_type)},
                                 {"nodes", use.nodes},
                                 {"reason", reason_text(use.reason)}});
  }
  for (const auto& [op_type, reason, nodes] : waits)
    result["waits"].push_back({{"operator", op_type}, {"nodes", nodes}, {"reason", reason_text(reason)}});
  for (const onnx::Problem& problem : report.problems) {
    result["problems"].push_back({{"operator", onnx::qualified_name(problem.domain, problem.op_type)},
                                  {"opset", problem.opset},
                                  {"nodes", problem.nodes},
                                  {"reason", problem.reason}});
  }
  return result;
}

}  // namespace

bool check(const Arguments& arguments) {
  const onnx::Model model = onnx::read_model(arguments.model);
  const onnx::CheckReport report = onnx::check(model, onnx::Registry::standard());
  std::vector<WaitGroup> waits;
  if (report.problems.empty()) waits = grouped(onnx::find_waits(model, onnx::Registry::standard()));
  if (arguments.json) {
    Json result = report_json(model.graph, report, waits);
    for (const std::filesystem::path& file : onnx::files_of(model, arguments.model))
      result["files"].push_back(os::text_of(file));
    print_json(result);
  } else {
    print_report(model.graph, report, waits);
  }
  if (!report.problems.empty()) print_error(onnx::describe_problems(report));
  return report.problems.empty();
}

}  // namespace pumice::cli
