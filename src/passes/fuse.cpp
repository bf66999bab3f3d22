#include "passes/fuse.hpp"

#include <algorithm>
#include <ranges>

#include "expr/walk.hpp"
#include "ir/graph.hpp"
#include "passes/in_place.hpp"
#include "passes/kernel_builder.hpp"
#include "passes/view.hpp"

namespace pumice::passes {
namespace {

/// Whether the tensor is one operation between a tensor and a smaller, broadcast one, as in x - mean.
/// Computing that twice costs less than storing it.
bool is_cheap(const Tensor& tensor) {
  const auto* map = tensor.as<ir::Map>();
  if (map == nullptr) return false;
  const auto operations = std::ranges::count_if(expr::nodes_of(map->body), [](const Expr& node) {
    return node.uses_data() && node.op() > expr::Op::cast && node.op() != expr::Op::round_to_type;
  });
  const std::vector<Expr> loads = expr::loads_in(map->body);
  return operations == 1 && loads.size() == 2 &&
         (loads[0].axes() == map->body.axes()) != (loads[1].axes() == map->body.axes());
}

/// Properties of a tensor that are derived from those of its operands.
struct Facts {
  /// The length of the longest path from an input or a constant to the tensor.
  size_t depth = 0;
  /// The tensor is a matmul's result, or could be computed in a matmul's epilogue.
  bool follows_matmul = false;
  /// An activation such as x * sigmoid(x) reads a matmul's result along several paths. To find where they
  /// meet again, each user takes an equal share of its operand. `matmul` is the last tensor on the way that
  /// follows a matmul, and a tensor with all its shares follows that matmul too.
  std::optional<Tensor> matmul{};
  double share_of_matmul = 0;
  /// The tensor is computed in a few steps from indices and dimensions alone, without any load, as a causal
  /// mask is.
  bool is_generated = false;
};

class Fuser {
 public:
  Fuser(const std::vector<Tensor>& stored, size_t most_tensors, AttentionLimit attention_fits)
      : stored_(stored.begin(), stored.end()),
        order_(ir::topological_order(stored)),
        most_tensors_(most_tensors),
        attention_fits_(std::move(attention_fits)) {
    for (const Tensor& tensor : order_) {
      for (const Tensor& operand : tensor.operands()) ++user_counts_[operand];
    }
    for (const Tensor& tensor : order_) facts_.emplace(tensor, facts_of(tensor));
    // When the results of two matmuls are added, only one can have the addition as its epilogue. With this
    // order it is the one further from the inputs, so the other can run early, beside other kernels.
    std::ranges::stable_sort(order_, {}, [&](const Tensor& tensor) { return facts_.at(tensor).depth; });
  }

  /// Visits the tensors from the results backwards, so that every load of a tensor is known when it is
  /// visited.
  std::vector<Kernel> run() {
    for (const Tensor& tensor : std::views::reverse(order_)) {
      const bool is_given = tensor.as<ir::Input>() != nullptr || tensor.as<ir::Constant>() != nullptr;
      if (!is_given && !is_written_in_place(tensor) && (stored_.contains(tensor) || !fuse_into_users(tensor)))
        start_kernel(tensor);
    }
    std::vector<Kernel> kernels = finish_live_kernels();
    for (const Tensor& tensor : order_) {
      if (is_written_in_place(tensor))
        std::ranges::move(kernels_in_place(tensor), std::back_inserter(kernels));
    }
    std::ranges::stable_sort(kernels, {},
                             [&](const Kernel& kernel) { return facts_.at(kernel.output).depth; });
    return kernels;
  }

 private:
  struct Use {
    size_t builder;
    PendingLoad pending;
  };

  [[nodiscard]] Facts facts_of(const Tensor& tensor) const {
    constexpr size_t kDeepestGenerated = 32;
    Facts facts{.follows_matmul = tensor.as<ir::Contract>() != nullptr,
                .is_generated = is_computed_by_element(tensor)};
    for (const Tensor& operand : tensor.operands()) {
      facts.depth = std::max(facts.depth, facts_.at(operand).depth + 1);
      facts.is_generated &= facts_.at(operand).is_generated && facts.depth < kDeepestGenerated;
    }
    if (is_computed_by_element(tensor)) follow_matmuls(tensor, facts);
    if (facts.follows_matmul) std::tie(facts.matmul, facts.share_of_matmul) = std::pair(tensor, 1);
    return facts;
  }

  void follow_matmuls(const Tensor& tensor, Facts& facts) const {
    std::unordered_map<Tensor, double> shares;
    std::unordered_set<Tensor> counted;
    for (const Expr& load : expr::loads_in(ir::element_of(tensor))) {
      const Tensor operand = Tensor::read_by(load);
      const Facts& source = facts_.at(operand);
      if (!source.matmul || !inverse_of(tensor, load) || !counted.insert(operand).second) continue;
      const double share = shares[*source.matmul] += source.share_of_matmul / user_counts_.at(operand);
      if (share > facts.share_of_matmul)
        std::tie(facts.matmul, facts.share_of_matmul) = std::pair(source.matmul, share);
    }
    constexpr double kRoundingError = 1e-9;
    facts.follows_matmul = facts.share_of_matmul > 1 - kRoundingError;
  }

  void note(size_t builder, const std::vector<PendingLoad>& loads) {
    for (const PendingLoad& pending : loads) {
      std::vector<Use>& uses = uses_[Tensor::read_by(pending.load)];
      const auto same = std::ranges::find_if(
          uses, [&](const Use& use) { return use.builder == builder && use.pending.load == pending.load; });
      if (same == uses.end()) {
        uses.push_back({builder, pending});
        continue;
      }
      same->pending.place = std::max(same->pending.place, pending.place);
      if (!same->pending.inverse) same->pending.inverse = pending.inverse;
    }
  }

  void start_kernel(const Tensor& tensor) {
    KernelBuilder& builder = builders_.emplace_back(tensor);
    const PendingLoad whole = builder.first_load();
    const bool is_by_element = is_computed_by_element(Tensor::read_by(whole.load));
    note(builders_.size() - 1, is_by_element ? builder.fuse_inline(whole) : fuse_reduction(builder, whole));
  }

  std::vector<PendingLoad> fuse_reduction(KernelBuilder& builder, const PendingLoad& pending) const {
    const std::optional<FoundAttention> found =
        find_attention(Tensor::read_by(pending.load), attention_fits_);
    const bool attends = found && builder.can_take(found->attention, most_tensors_);
    return attends ? builder.fuse_attention(pending, *found) : builder.fuse_as_root(pending);
  }

  bool fuse_into_users(const Tensor& tensor) {
    const std::vector<Use> uses = std::move(uses_[tensor]);
    const auto can_take_it = [&](const Use& use) {
      return builders_[use.builder].can_take(tensor, most_tensors_);
    };
    if (!std::ranges::all_of(uses, can_take_it)) return false;
    if (uses.empty() || is_view(tensor) || facts_.at(tensor).is_generated || is_dequantised(tensor)) {
      for (const Use& use : uses) note(use.builder, builders_[use.builder].fuse_inline(use.pending));
      return true;
    }
    if (uses.size() > 1) return is_cheap(tensor) && inline_into_all(tensor, uses);

    const auto& [number, pending] = uses.front();
    KernelBuilder& builder = builders_[number];
    if (is_computed_by_element(tensor)) {
      if (!is_worth_inlining(tensor, builder, pending)) return false;
      note(number, builder.fuse_inline(pending));
    } else if (builder.can_fuse_as_root(pending)) {
      note(number, fuse_reduction(builder, pending));
    } else if (builder.can_fuse_along_rows(pending)) {
      note(number, builder.fuse_along_rows(pending));
    } else {
      return false;
    }
    return true;
  }

  bool inline_into_all(const Tensor& tensor, const std::vector<Use>& uses) {
    constexpr size_t kMostUses = 2;
    const auto is_worth_it = [&](const Use& use) {
      return is_worth_inlining(tensor, builders_[use.builder], use.pending);
    };
    if (uses.size() > kMostUses || facts_.at(tensor).follows_matmul ||
        !std::ranges::all_of(uses, is_worth_it))
      return false;
    for (const Use& use : uses) note(use.builder, builders_[use.builder].fuse_inline(use.pending));
    return true;
  }

  [[nodiscard]] bool is_worth_inlining(const Tensor& tensor, const KernelBuilder& builder,
                                       const PendingLoad& pending) const {
    if (pending.place == Place::operand || (pending.place == Place::reduction && builder.revisits(tensor)))
      return false;
    // If this kernel cannot also take in the matmul before `tensor`, that matmul gets a kernel of its own.
    // The work is then free in the matmul's epilogue, so it is left there.
    return !facts_.at(tensor).follows_matmul || builder.can_fuse_as_root(pending);
  }

  /// Leaves out the kernels whose output nobody reads. Simplifying an inlined expression can remove the last
  /// load of a tensor after its kernel was started.
  [[nodiscard]] std::vector<Kernel> finish_live_kernels() const {
    std::unordered_set<Tensor> live = stored_;
    std::vector<Kernel> kernels;
    for (const KernelBuilder& builder : builders_) {
      Kernel kernel = builder.finish();
      if (!live.contains(kernel.output)) continue;
      for (const Expr& load : loads_of(kernel)) live.insert(Tensor::read_by(load));
      kernels.push_back(std::move(kernel));
    }
    std::ranges::reverse(kernels);
    return kernels;
  }

  std::unordered_set<Tensor> stored_;
  std::vector<Tensor> order_;
  size_t most_tensors_;
  AttentionLimit attention_fits_;
  std::unordered_map<Tensor, int> user_counts_;
  std::unordered_map<Tensor, Facts> facts_;
  std::unordered_map<Tensor, std::vector<Use>> uses_;
  std::vector<KernelBuilder> builders_;
};

}  // namespace

std::vector<Kernel> fuse(const std::vector<Tensor>& stored, size_t most_tensors,
                         const AttentionLimit& attention_fits) {
  return Fuser(stored, most_tensors, attention_fits).run();
}

}  // namespace pumice::passes
