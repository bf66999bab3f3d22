// What the scheduler decides, as plain data. The printer turns each Dispatch into a shader, and makes no
// choice of its own.
#pragma once

#include "schedule/linear_index.hpp"
#include "schedule/split_operand.hpp"
#include "schedule/tile.hpp"
#include "target/device_facts.hpp"

namespace pumice::schedule {

/// The mapping of every kernel that is not tiled: elementwise work, pooling, depthwise convolution,
/// reductions, softmax, norms and GEMV. Each point, or vector of points, gets a cluster of invocations, which
/// share out its inner iterations.
struct LoopMapping {
  /// A power of two. With 1, each invocation works alone.
  int cluster_size = 1;
  /// If set, a cluster computes `coarsening` neighbouring points along this outer axis, not just one. That
  /// saves loads where the points share them, as overlapping windows and the columns of a GEMV do.
  std::optional<Expr> coarsened_axis{};
  /// For a matmul with few rows: a cluster also computes `rows` neighbouring points along this outer axis,
  /// which share the loads of the weights.
  std::optional<Expr> row_axis{};
  int rows = 1;
  int workgroup_size = 128;
  /// How many elements along the kernel's vector axis are handled together.
  int vector_width = 4;
  /// An inner loop with at most this many iterations for each invocation is unrolled, so that its loads
  /// overlap.
  int64_t most_unrolled_iterations = 0;
  /// Whether the driver may unroll a longer one.
  bool driver_may_unroll = true;
  int coarsening = kCoarsening;
  /// Inner axes that each iteration covers whole. Neighbouring points then share a load in the shader's text,
  /// whereas in an unrolled loop the driver would have to find that out.
  ir::Indices written_out_axes{};

  static constexpr int kCoarsening = 4;
};

/// One operand of a matmul, as the template reads it.
struct MatmulOperand {
  /// The operand as an expression of the kernel's axes.
  Expr element;
  /// The M axes for A, or the N axes for B.
  ir::Indices own_axes;
  /// Whether the elements of a loaded vector are neighbours along K, as opposed to along M or N.
  bool is_k_major = true;
  /// If set, the shader reads this copy instead of `element`. It is in the order that the template wants, and
  /// padded with zeros along K.
  std::optional<Tensor> packed{};
  /// If true, that copy is from `MatmulIndexing::packed_as_blocks`.
  bool is_in_blocks = false;
  /// If true, loads beyond the end of K need not give zeros, because they are integers and the other
  /// operand's are zero. Whole words can then be loaded without a check.
  bool may_skip_k_check = false;
  /// Whether the shader computes the operand from quantised weights, as the model stores them.
  bool is_dequantised = false;
  /// Present exactly if the unit has block scales. `element` is then an int8, and the operand is its product
  /// with this float32, which is constant within each block along K.
  std::optional<Expr> scale{};

  struct LowParts {
    Tensor packed;
    ColumnScales columns;
  };
  /// Present for B exactly if the unit splits float32. `packed` then has the high parts, in the same order.
  std::optional<LowParts> low{};
};

/// The registers of an invocation that its tile leaves for loading the epilogue's operands early. They are
/// negative where nothing may be loaded early.
struct SpareRegisters {
  int throughout = -1;
  /// The last step prefetches nothing.
  int in_last_step = -1;
};

struct MatmulMapping {
  target::MatrixUnit unit;
  Tile tile;
  /// The number of columns that one store writes: 4 or 8.
  int store_width;
  MatmulOperand a;
  MatmulOperand b;
  /// Whether the last step along K stands after the loop, which then needs no branch around its loads.
  bool peels_last_step = false;
  SpareRegisters spare_registers{};
};

/// Flash attention with a tile of queries in each workgroup.
struct AttentionMapping {
  target::MatrixUnit unit;
  Tile tile;
  /// The number of columns that one store writes: 4 or 8.
  int store_width;
  /// If set, a score is its dot product times this, and the softmax works on the dot products themselves.
  std::optional<double> dot_scale;
};

/// Attention with a few queries and one split of the keys in each workgroup; see
/// shaders/attention_decode.glsl.
struct DecodeAttentionMapping {
  int workgroup_size;
  /// The number of invocations that share the elements of one key.
  int cluster_size;
  /// The number of keys that a cluster loads together.
  int keys_per_iteration;
  /// The number of queries in a workgroup, which share the loads of keys and values.
  int queries;

  static constexpr int kVectorWidth = 8;
};

using Mapping = std::variant<LoopMapping, MatmulMapping, AttentionMapping, DecodeAttentionMapping>;

/// Batches, M, N and K. For attention: batches, queries, keys and the head size.
struct MatmulSize {
  Expr batches;
  Expr m;
  Expr n;
  Expr k;

  [[nodiscard]] std::vector<Expr> all() const { return {batches, m, n, k}; }
};

/// Tells `pumice tune` which workload and tile a dispatch's time belongs to.
struct TuningTag {
  Digest kernel;
  MatmulSize size;
  Tile tile;
  /// How many values of `Tuning::trial` give this kernel different tiles.
  size_t trials = 0;
  /// Whether the dispatch is the merge of split-K, and not the matmul itself.
  bool is_merge = false;
};

/// What a dispatch does, for people. The three fields read as one phrase: "matmul [1, 64, 256, 256] in tiles
/// of ...".
struct Summary {
  std::string kind;
  std::vector<Expr> sizes;
  std::string mapping;
};

struct Dispatch {
  Kernel kernel;
  Mapping mapping;
  /// The optional features that the shader may use.
  target::Features features;
  Summary summary;
  /// Present if the kernel has a prologue. Its clusters, one for each row, make up the workgroup.
  std::optional<LoopMapping> prologue_mapping{};
  /// Present for a tiled kernel if the performance model has a Tuning.
  std::optional<TuningTag> tuning_tag{};
  /// Whether the candidate should give way to a later one if the driver spills this shader's registers.
  bool yields_on_spills = false;
};

/// One way to compute a kernel.
struct Candidate {
  /// The condition on the dimensions under which this candidate is to be used, unless an earlier one is.
  Expr condition;
  /// They run in order. The last writes the kernel's output, and any others write scratch tensors.
  std::vector<Dispatch> dispatches;
};

/// A kernel's candidates, best first. A run uses the first whose condition holds. The last two at least are
/// unconditional: the very last is a small shader without optional features, in case the driver cannot
/// compile an earlier one.
using Candidates = std::vector<Candidate>;

struct ScheduledGraph {
  std::vector<Tensor> inputs;
  std::vector<Tensor> results;
  /// A kernel comes after the kernels whose outputs it reads.
  std::vector<Candidates> kernels;
  passes::StorageMap storage;
  /// As `passes::KernelGraph::steps`.
  std::unordered_map<Tensor, std::shared_ptr<const ScheduledGraph>> steps;
};

/// The kernel of the last dispatch, which has the output and the origins that all the candidates share.
inline const Kernel& last_kernel_of(const Candidates& candidates) {
  return candidates.front().dispatches.back().kernel;
}

/// Checks every dispatch, as `passes::verify` checks kernels. Throws InternalError.
void verify(const ScheduledGraph& graph);
/// Lists each kernel's candidates, for people.
std::string to_string(const ScheduledGraph& graph);

}  // namespace pumice::schedule
