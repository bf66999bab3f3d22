#include "provider.hpp"

#include <algorithm>

#include "partition.hpp"
#include "runtime/session_opener.hpp"
#include "support/fail.hpp"
#include "tensors.hpp"

namespace pumice::ep {
namespace {

/// A group of nodes, as the one node that ONNX Runtime has made of them. Several threads may run it at once.
class FusedNode : public OrtNodeComputeInfo {
 public:
  /// The session's outputs are the node's. `input_names` are the node's too, in its order.
  FusedNode(Api api, Session session, const std::vector<std::string>& input_names)
      : OrtNodeComputeInfo{.ort_version_supported = kApiVersion}, api_(api), session_(std::move(session)) {
    for (const ValueInfo& input : session_.inputs()) {
      const auto found = std::ranges::find(input_names, input.name);
      ensure(found != input_names.end(), "a fused node is given all that its nodes read");
      positions_.emplace(input.name, found - input_names.begin());
    }
    CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
      *state = nullptr;
      return nullptr;
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
    Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
      auto& node = static_cast<FusedNode&>(*self);
      return node.api_.guarded([&] { node.run(context); });
    };
  }

 private:
  void run(OrtKernelContext* context) {
    Feeds feeds;
    for (const auto& [name, position] : positions_)
      feeds.emplace(
          name, view_of(api_, api_.get<const OrtValue*>(api_->KernelContext_GetInput, context, position)));
    for (size_t position = 0; const Value& output : session_.run(feeds))
      write_output(api_, context, position++, output);
  }

  Api api_;
  Session session_;
  std::map<std::string, size_t> positions_;
};

std::unique_ptr<FusedNode> compile_group(const Api& api, const OrtGraph* graph, const OrtNode* fused,
                                         SessionOptions options) {
  const GraphReader reader(api, graph, GraphReader::Weights::copied);
  onnx::Model model = reader.model_of(reader.nodes_of(graph), reader.outputs_of(fused));
  // The others are in other groups.
  std::erase_if(options.keep_fp32,
                [&](const std::string& label) { return onnx::nodes_labelled(model.graph, label).empty(); });
  std::vector<std::string> input_names;
  for (const OrtValueInfo* input : reader.inputs_of(fused)) input_names.push_back(reader.name_of(input));
  return std::make_unique<FusedNode>(api, runtime::SessionOpener::open(std::move(model), options),
                                     input_names);
}

}  // namespace

Provider::Provider(Api api, SessionOptions options)
    : OrtEp{.ort_version_supported = kApiVersion}, api_(api), options_(std::move(options)) {
  GetName = [](const OrtEp*) noexcept { return kProviderName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    const auto& provider = static_cast<Provider&>(*self);
    return provider.api_.guarded([&] { provider.claim(graph, claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused_nodes, size_t count,
               OrtNodeComputeInfo** compiled, OrtNode** /*context_nodes*/) noexcept {
    const auto& provider = static_cast<Provider&>(*self);
    return provider.api_.guarded([&] { provider.compile({graphs, count}, fused_nodes, compiled); });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** compiled, size_t count) noexcept {
    for (OrtNodeComputeInfo* node : std::span(compiled, count)) delete static_cast<FusedNode*>(node);
  };
}

void Provider::claim(const OrtGraph* graph, OrtEpGraphSupportInfo* claims) const {
  const OrtNodeFusionOptions fusion{.ort_version_supported = kApiVersion, .drop_constant_initializers = true};
  for (const Nodes& group : claimed_groups(api_, graph))
    api_.check(api_.ep().EpGraphSupportInfo_AddNodesToFuse(claims, group.data(), group.size(), &fusion));
}

void Provider::compile(std::span<const OrtGraph* const> graphs, const OrtNode* const* fused_nodes,
                       OrtNodeComputeInfo** compiled) const {
  std::vector<std::unique_ptr<FusedNode>> nodes;
  for (const OrtGraph* graph : graphs)
    nodes.push_back(compile_group(api_, graph, fused_nodes[nodes.size()], options_));
  std::ranges::transform(nodes, compiled, &std::unique_ptr<FusedNode>::release);
}

}  // namespace pumice::ep
