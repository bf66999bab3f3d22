#include "onnx/check.hpp"

#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "onnx/reader.hpp"
#include "report.hpp"

namespace pumice::cli {
namespace {

std::string type_text(const onnx::Declaration& declared) {
  if (!declared.unsupported_type.empty()) return declared.unsupported_type;
  return declared.has_type ? text("{}", declared.info.type) : "unstated";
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

void print_report(const onnx::Graph& graph, const onnx::CheckReport& report) {
  for (const onnx::Declaration& input : graph.inputs) print_declaration("input", input);
  for (const onnx::Declaration& output : graph.outputs) print_declaration("output", output);
  for (const onnx::OperatorUse& use : report.operators) {
    print("{:6} x {}, opset {}{}", use.node_count, quote(onnx::qualified_name(use.domain, use.op_type)),
          use.opset, use.supported ? "" : "  NOT SUPPORTED");
  }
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

Json report_json(const onnx::Graph& graph, const onnx::CheckReport& report) {
  Json result{{"supported", report.problems.empty()},
              {"inputs", declarations_json(graph.inputs)},
              {"outputs", declarations_json(graph.outputs)},
              {"operators", Json::array()},
              {"problems", Json::array()}};
  for (const onnx::OperatorUse& use : report.operators) {
    result["operators"].push_back({{"operator", onnx::qualified_name(use.domain, use.op_type)},
                                   {"opset", use.opset},
                                   {"count", use.node_count},
                                   {"supported", use.supported}});
  }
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
  if (arguments.json) {
    print_json(report_json(model.graph, report));
  } else {
    print_report(model.graph, report);
  }
  if (!report.problems.empty()) print_error(onnx::describe_problems(report));
  return report.problems.empty();
}

}  // namespace pumice::cli
