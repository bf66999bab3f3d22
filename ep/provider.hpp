// Pumice's part in one session of ONNX Runtime.
#pragma once

#include <pumice/session.hpp>

#include "abilities.hpp"
#include "api.hpp"

namespace pumice::ep {

class Provider : public OrtEp {
 public:
  Provider(Api api, const Abilities& abilities, SessionOptions options);

 private:
  void claim(const OrtGraph* graph, OrtEpGraphSupportInfo* claims);
  void compile(std::span<const OrtGraph* const> graphs, const OrtNode* const* fused_nodes,
               OrtNodeComputeInfo** compiled) const;

  Api api_;
  Abilities abilities_;
  SessionOptions options_;
  Owned<OrtKernelRegistry> kernels_;
  /// Of the graph last claimed from. Its groups are compiled next, and do not tell of their parent.
  bool is_in_subgraph_ = false;
};

}  // namespace pumice::ep
