// A session's cache of lowered and compiled segments.
#pragma once

#include "onnx/host_context.hpp"
#include "onnx/lower.hpp"
#include "runtime/cache_growth.hpp"
#include "runtime/gpu_runner.hpp"
#include "runtime/widening.hpp"

namespace pumice::runtime {

/// Where a segment begins: a graph, a node in it, and how many tensors have been read back for that node.
struct SegmentStart {
  const onnx::Graph* graph = nullptr;
  size_t node = 0;
  size_t read_backs = 0;
  auto operator<=>(const SegmentStart&) const = default;
};

struct Lowering {
  onnx::Segment segment;
  SegmentStart start;
  /// How often segments with this start had been widened to float32 when this one was lowered.
  int widenings = 0;
  /// Null unless the segment runs on a Vulkan device.
  std::shared_ptr<const LoadedProgram> loaded;
  /// The outputs that could be appended to an input, and those of them that the program does append.
  std::vector<passes::Continuation> continuations;
  std::vector<passes::Continuation> appends;
  passes::CachePlan caches;
  /// Null unless the program appends.
  std::shared_ptr<CacheGrowth> growth;

  /// The continuations to turn into appends if the outputs `kept` stay on the device. Each input has at most
  /// one.
  [[nodiscard]] std::vector<passes::Continuation> appends_for(const std::set<std::string>& kept) const;
  [[nodiscard]] bool holds_for(std::span<const int64_t> symbol_values) const;
};

struct BoundLowering {
  std::shared_ptr<const Lowering> lowering;
  /// The segment's own. If the program appends, one more follows: the slices that its caches have room for.
  std::vector<int64_t> symbol_values;
};

/// The outputs that stay on the device, and so are appended to their inputs where they can be.
struct Appendable {
  std::set<std::string> outputs{};
  /// See `Keeping::reserved_slices`.
  int64_t reserved_slices = 0;
};

/// Most models are one segment, with one lowering for all their shapes. Another is made when a guard fails,
/// and shares the weights and pipelines of those before. Safe to use from several threads.
class Lowerings {
 public:
  /// `runner` is null for the reference evaluator, and must outlive this.
  Lowerings(onnx::Definitions definitions, GpuRunner* runner, std::optional<Discovery> discovery)
      : definitions_(std::move(definitions)), runner_(runner), discovery_(std::move(discovery)) {}

  [[nodiscard]] const onnx::Definitions& definitions() const { return definitions_; }
  [[nodiscard]] GpuRunner* runner() const { return runner_; }
  [[nodiscard]] onnx::PreparedNodes& prepared_nodes() { return prepared_nodes_; }
  [[nodiscard]] int64_t count() const { return count_; }

  /// Returns a lowering that fits the scope's values, for the segment that begins at this node of the scope's
  /// graph.
  BoundLowering find_or_make(const onnx::Scope& scope, size_t node, const Appendable& kept,
                             const IsCancelled& is_cancelled);
  /// Compiles the first segment before any run, for a scope whose tensors have shapes but no elements. Does
  /// nothing if the segment's extent depends on elements.
  void prepare(const onnx::Scope& scope, const IsCancelled& is_cancelled);
  /// Call this after a run of `lowering` has overflowed float16. It drops that lowering, so that the next one
  /// keeps more nodes in float32. It neither compiles nor waits for a compile.
  void widen(const Lowering& lowering, std::span<const size_t> overflows, Widening least);
  /// Call this after a run has shown that `lowering` was wrong to assume no padding. It drops that lowering,
  /// and no later one assumes so.
  void expect_padding(const Lowering& lowering);
  [[nodiscard]] int64_t overflow_count() const { return overflow_count_; }

 private:
  struct Form {
    std::shared_ptr<const Lowering> lowering;
    /// The last symbol values for which the guards held. A run with the same values need not check them
    /// again.
    std::optional<std::vector<int64_t>> last_fit{};
  };
  /// The most recently used comes first.
  using Forms = std::list<Form>;
  struct Widened {
    int count = 0;
    Widening reach = Widening::none;
  };

  std::optional<BoundLowering> find(const SegmentStart& start, const onnx::Scope& scope,
                                    const Appendable& kept);
  Lowering lower(const SegmentStart& start, const onnx::Scope& scope, std::span<const int64_t> examples = {});
  /// Lowers the segment with the example values that a compiled file lists, so that the file's program is
  /// found. Returns nothing if none of those programs fits this run.
  std::optional<Lowering> lower_as_precompiled(const SegmentStart& start, const onnx::Scope& scope,
                                               const std::set<std::string>& kept);
  BoundLowering load(Lowering made, const onnx::Scope& scope, const Appendable& kept,
                     const IsCancelled& is_cancelled);
  void compile(Lowering& lowering, std::vector<int64_t>& symbol_values, const Appendable& kept,
               const IsCancelled& is_cancelled);

  onnx::Definitions definitions_;
  GpuRunner* runner_;
  std::optional<Discovery> discovery_;
  onnx::PreparedNodes prepared_nodes_;
  std::atomic<int64_t> count_ = 0;
  std::atomic<int64_t> overflow_count_ = 0;
  std::atomic<bool> expects_padding_ = false;
  /// Held while compiling, so that threads with the same new shape compile it once.
  std::mutex make_mutex_;
  /// Protects the members below. It is not held during a compile, so other runs go on meanwhile.
  std::mutex list_mutex_;
  std::map<SegmentStart, Forms> forms_;
  std::map<SegmentStart, Widened> widened_;
  std::set<std::string> float32_nodes_;
};

}  // namespace pumice::runtime
