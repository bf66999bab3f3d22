// Pumice's part in one session of ONNX Runtime.
#pragma once

#include <pumice/session.hpp>

#include "abilities.hpp"
#include "api.hpp"

namespace pumice::ep {

class Provider : public OrtEp {
 public:
  Provider(Api api, const Abilities& abilities, SessionOptions options, const OrtLogger* logger);

 private:
  void claim(const OrtGraph* graph, OrtEpGraphSupportInfo* claims);
  void compile(std::span<const OrtGraph* const> graphs, const OrtNode* const* fused_nodes,
               OrtNodeComputeInfo** compiled);

  Api api_;
  Abilities abilities_;
  SessionOptions options_;
  Owned<OrtKernelRegistry> kernels_;
  /// Of the graph last claimed from. Its groups are compiled next, and do not tell of their parent.
  bool is_in_subgraph_ = false;
  /// The number of nodes in that graph, if it is the main graph and one group is all of it. Otherwise 0.
  size_t whole_graph_size_ = 0;
  bool is_one_fused_node_ = false;
  /// The session's, if it logs that much.
  const OrtLogger* verbose_logger_ = nullptr;
};

}  // namespace pumice::ep
