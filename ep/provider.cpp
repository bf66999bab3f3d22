#include "provider.hpp"

#include <algorithm>
#include <set>

#include "fused_node.hpp"
#include "memory_device.hpp"
#include "onnx/registry.hpp"
#include "partition.hpp"
#include "runtime/internal_api.hpp"

namespace pumice::ep {
namespace {

std::unique_ptr<FusedNode> compile_group(const Api& api, const OrtGraph* graph, const OrtNode* fused,
                                         SessionOptions options, const runtime::Hooks& hooks,
                                         const OrtLogger* logger) {
  const GraphReader reader(api, graph, GraphReader::Weights::copied);
  onnx::Model model = reader.model_of(reader.nodes_of(graph), reader.outputs_of(fused));
  // The others are in other groups.
  std::erase_if(options.keep_fp32,
                [&](const std::string& label) { return onnx::nodes_labelled(model.graph, label).empty(); });
  std::vector<std::string> input_names;
  for (const OrtValueInfo* input : reader.inputs_of(fused)) input_names.push_back(reader.name_of(input));
  Session session = internal::open_session(std::move(model), options, hooks);
  return std::make_unique<FusedNode>(api, std::move(session), input_names,
                                     internal::open_tensor_pool(options.device), logger);
}

/// Whether the nodes are all that the graph has, and compute all its outputs.
bool is_whole_graph(const Api& api, const OrtGraph* graph, const Nodes& nodes) {
  const GraphReader reader(api, graph, GraphReader::Weights::borrowed);
  std::set<std::string> computed;
  for (const OrtNode* node : nodes) {
    for (const OrtValueInfo* output : reader.outputs_of(node)) computed.insert(reader.name_of(output));
  }
  return nodes.size() == reader.nodes_of(graph).size() &&
         std::ranges::all_of(reader.outputs_of(graph), [&](const OrtValueInfo* output) {
           return computed.contains(reader.name_of(output));
         });
}

/// See `Claims::branches`.
Owned<OrtKernelRegistry> registry_with_if(const Api& api) {
  const OrtEpApi& ep = api.ep();
  const Owned<OrtKernelDefBuilder> builder(api.get<OrtKernelDefBuilder*>(ep.CreateKernelDefBuilder),
                                           ep.ReleaseKernelDefBuilder);
  api.check(ep.KernelDefBuilder_SetOperatorType(builder.get(), "If"));
  api.check(ep.KernelDefBuilder_SetDomain(builder.get(), ""));
  api.check(ep.KernelDefBuilder_SetSinceVersion(builder.get(), 1, onnx::kNewestOpset));
  api.check(ep.KernelDefBuilder_SetExecutionProvider(builder.get(), kProviderName));
  api.check(ep.KernelDefBuilder_SetInputMemType(builder.get(), 0, OrtMemTypeCPUInput));  // The condition.
  const Owned<OrtKernelDef> definition(api.get<OrtKernelDef*>(ep.KernelDefBuilder_Build, builder.get()),
                                       ep.ReleaseKernelDef);
  Owned<OrtKernelRegistry> registry(api.get<OrtKernelRegistry*>(ep.CreateKernelRegistry),
                                    ep.ReleaseKernelRegistry);
  const auto create = [](void* functions, const OrtKernelInfo* node, OrtKernelImpl** kernel) {
    return static_cast<const OrtEpApi*>(functions)->CreateIfKernel(node, kernel);
  };
  api.check(
      ep.KernelRegistry_AddKernel(registry.get(), definition.get(), create, const_cast<OrtEpApi*>(&ep)));
  return registry;
}

}  // namespace

Provider::Provider(Api api, const Abilities& abilities, SessionOptions options, const OrtLogger* logger)
    : OrtEp{.ort_version_supported = kApiVersion},
      api_(api),
      abilities_(abilities),
      options_(std::move(options)),
      kernels_(registry_with_if(api)) {
  if (api.get<OrtLoggingLevel>(api->Logger_GetLoggingSeverityLevel, logger) == ORT_LOGGING_LEVEL_VERBOSE)
    verbose_logger_ = logger;
  GetName = [](const OrtEp*) noexcept { return kProviderName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    auto& provider = static_cast<Provider&>(*self);
    return provider.api_.guarded([&] { provider.claim(graph, claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused_nodes, size_t count,
               OrtNodeComputeInfo** compiled, OrtNode** /*context_nodes*/) noexcept {
    auto& provider = static_cast<Provider&>(*self);
    return provider.api_.guarded([&] { provider.compile({graphs, count}, fused_nodes, compiled); });
  };
  // If the session is one fused node, all that a run copies to the device are its feeds, which outlive the
  // run.
  OnRunStart = [](OrtEp* self, const OrtRunOptions*) noexcept -> OrtStatus* {
    MemoryDevice::borrow_sources(static_cast<Provider&>(*self).is_one_fused_node_);
    return nullptr;
  };
  OnRunEnd = [](OrtEp*, const OrtRunOptions*, bool) noexcept -> OrtStatus* {
    MemoryDevice::borrow_sources(false);
    return nullptr;
  };
  GetKernelRegistry = [](OrtEp* self, const OrtKernelRegistry** kernels) noexcept -> OrtStatus* {
    *kernels = static_cast<Provider&>(*self).kernels_.get();
    return nullptr;
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** compiled, size_t count) noexcept {
    for (OrtNodeComputeInfo* node : std::span(compiled, count)) delete static_cast<FusedNode*>(node);
  };
}

void Provider::claim(const OrtGraph* graph, OrtEpGraphSupportInfo* claims) {
  is_in_subgraph_ = api_.get<const OrtNode*>(api_->Graph_GetParentNode, graph) != nullptr;
  const OrtNodeFusionOptions fusion{.ort_version_supported = kApiVersion, .drop_constant_initializers = true};
  const auto [groups, branches] = claims_in(api_, abilities_, graph);
  const bool claims_all =
      !is_in_subgraph_ && groups.size() == 1 && is_whole_graph(api_, graph, groups.front());
  whole_graph_size_ = claims_all ? groups.front().size() : 0;
  for (const Nodes& group : groups)
    api_.check(api_.ep().EpGraphSupportInfo_AddNodesToFuse(claims, group.data(), group.size(), &fusion));
  for (const OrtNode* node : branches) api_.check(api_.ep().EpGraphSupportInfo_AddSingleNode(claims, node));
}

void Provider::compile(std::span<const OrtGraph* const> graphs, const OrtNode* const* fused_nodes,
                       OrtNodeComputeInfo** compiled) {
  is_one_fused_node_ =
      graphs.size() == 1 && api_.get<size_t>(api_->Graph_GetNumNodes, graphs.front()) == whole_graph_size_;
  std::vector<std::unique_ptr<FusedNode>> nodes;
  for (const OrtGraph* graph : graphs)
    nodes.push_back(compile_group(api_, graph, fused_nodes[nodes.size()], options_,
                                  {.may_never_run = is_in_subgraph_}, verbose_logger_));
  std::ranges::transform(nodes, compiled, &std::unique_ptr<FusedNode>::release);
}

}  // namespace pumice::ep
