#include "passes/fuse.hpp"

#include <algorithm>
#include <ranges>

#include "expr/walk.hpp"
#include "ir/graph.hpp"
#include "passes/draft.hpp"
#include "passes/in_place.hpp"
#include "passes/view.hpp"

namespace pumice::passes {
namespace {

/// One operation between a tensor and a smaller one, such as its mean, which costs less than to store the
/// result.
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

/// What follows from a tensor's operands.
struct Facts {
  /// The longest path from an input.
  size_t depth = 0;
  /// It is a Contract, or could be part of one's epilogue.
  bool follows_product = false;
  /// It is computed from indices and dimensions alone, in a few steps, as masks and positions are.
  bool is_generated = false;
};

class Fuser {
 public:
  Fuser(const std::vector<Tensor>& results, size_t most_buffers, HeadLimit fits)
      : results_(results.begin(), results.end()),
        order_(ir::topological_order(results)),
        most_buffers_(most_buffers),
        fits_(std::move(fits)) {
    for (const Tensor& tensor : order_) {
      for (const Tensor& operand : tensor.operands()) ++user_counts_[operand];
    }
    for (const Tensor& tensor : order_) facts_.emplace(tensor, facts_of(tensor));
    // Of two products that meet in a sum, the deeper one is then met first and takes the sum as its
    // epilogue, which leaves the other free to run early.
    std::ranges::stable_sort(order_, {}, [&](const Tensor& tensor) { return facts_.at(tensor).depth; });
  }

  /// Users come first, so that all who need a tensor are known when its turn comes.
  std::vector<Kernel> run() {
    for (const Tensor& tensor : std::views::reverse(order_)) {
      const bool is_given = tensor.as<ir::Input>() != nullptr || tensor.as<ir::Constant>() != nullptr;
      if (!is_given && !is_written_in_place(tensor) &&
          (results_.contains(tensor) || !fuse_into_users(tensor)))
        start_draft(tensor);
    }
    std::vector<Kernel> kernels = finish_live_drafts();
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
    size_t draft;
    Need need;
  };

  [[nodiscard]] Facts facts_of(const Tensor& tensor) const {
    constexpr size_t kDeepestGenerated = 32;
    Facts facts{.follows_product = tensor.as<ir::Contract>() != nullptr,
                .is_generated = is_computed_by_element(tensor)};
    for (const Tensor& operand : tensor.operands()) {
      facts.depth = std::max(facts.depth, facts_.at(operand).depth + 1);
      facts.is_generated &= facts_.at(operand).is_generated && facts.depth < kDeepestGenerated;
    }
    if (!is_computed_by_element(tensor)) return facts;
    facts.follows_product =
        std::ranges::any_of(expr::loads_in(ir::element_of(tensor)), [&](const Expr& load) {
          const Tensor operand = Tensor::read_by(load);
          return facts_.at(operand).follows_product && user_counts_.at(operand) == 1 &&
                 inverse_of(tensor, load);
        });
    return facts;
  }

  void note(size_t draft, const std::vector<Need>& needs) {
    for (const Need& need : needs) {
      std::vector<Use>& uses = uses_[Tensor::read_by(need.load)];
      const auto same = std::ranges::find_if(
          uses, [&](const Use& use) { return use.draft == draft && use.need.load == need.load; });
      if (same == uses.end()) {
        uses.push_back({draft, need});
        continue;
      }
      same->need.place = std::max(same->need.place, need.place);
      if (!same->need.inverse) same->need.inverse = need.inverse;
    }
  }

  void start_draft(const Tensor& tensor) {
    Draft& draft = drafts_.emplace_back(tensor);
    const Need whole = draft.first_need();
    const bool is_by_element = is_computed_by_element(Tensor::read_by(whole.load));
    note(drafts_.size() - 1, is_by_element ? draft.take_inline(whole) : anchor(draft, whole));
  }

  std::vector<Need> anchor(Draft& draft, const Need& need) const {
    const std::optional<FoundAttention> found = find_attention(Tensor::read_by(need.load), fits_);
    const bool attends = found && draft.has_room_for(found->attention, most_buffers_);
    return attends ? draft.take_attention(need, *found) : draft.take_anchor(need);
  }

  bool fuse_into_users(const Tensor& tensor) {
    const std::vector<Use> uses = std::move(uses_[tensor]);
    const auto has_room = [&](const Use& use) {
      return drafts_[use.draft].has_room_for(tensor, most_buffers_);
    };
    if (!std::ranges::all_of(uses, has_room)) return false;
    if (uses.empty() || is_view(tensor) || facts_.at(tensor).is_generated || is_dequantised(tensor)) {
      for (const Use& use : uses) note(use.draft, drafts_[use.draft].take_inline(use.need));
      return true;
    }
    if (uses.size() > 1) return is_cheap(tensor) && inline_into_all(tensor, uses);

    const auto& [number, need] = uses.front();
    Draft& draft = drafts_[number];
    if (is_computed_by_element(tensor)) {
      if (!is_worth_inlining(tensor, draft, need)) return false;
      note(number, draft.take_inline(need));
    } else if (draft.can_anchor(need)) {
      note(number, anchor(draft, need));
    } else if (draft.can_stage(need)) {
      note(number, draft.take_stage(need));
    } else {
      return false;
    }
    return true;
  }

  bool inline_into_all(const Tensor& tensor, const std::vector<Use>& uses) {
    constexpr size_t kMostUses = 2;
    const auto is_worth_it = [&](const Use& use) {
      return is_worth_inlining(tensor, drafts_[use.draft], use.need);
    };
    if (uses.size() > kMostUses || facts_.at(tensor).follows_product ||
        !std::ranges::all_of(uses, is_worth_it))
      return false;
    for (const Use& use : uses) note(use.draft, drafts_[use.draft].take_inline(use.need));
    return true;
  }

  [[nodiscard]] bool is_worth_inlining(const Tensor& tensor, const Draft& draft, const Need& need) const {
    if (need.place == Place::factor || (need.place == Place::reduction && draft.revisits(tensor)))
      return false;
    // If the product has to be stored anyway, it may as well do this work on the way out.
    return !facts_.at(tensor).follows_product || draft.can_anchor(need);
  }

  /// Simplification can drop the last load of a tensor that already has a draft.
  [[nodiscard]] std::vector<Kernel> finish_live_drafts() const {
    std::unordered_set<Tensor> live = results_;
    std::vector<Kernel> kernels;
    for (const Draft& draft : drafts_) {
      Kernel kernel = draft.finish();
      if (!live.contains(kernel.output)) continue;
      for (const Expr& load : loads_of(kernel)) live.insert(Tensor::read_by(load));
      kernels.push_back(std::move(kernel));
    }
    std::ranges::reverse(kernels);
    return kernels;
  }

  std::unordered_set<Tensor> results_;
  std::vector<Tensor> order_;
  size_t most_buffers_;
  HeadLimit fits_;
  std::unordered_map<Tensor, int> user_counts_;
  std::unordered_map<Tensor, Facts> facts_;
  std::unordered_map<Tensor, std::vector<Use>> uses_;
  std::vector<Draft> drafts_;
};

}  // namespace

std::vector<Kernel> fuse(const std::vector<Tensor>& results, size_t most_buffers, const HeadLimit& fits) {
  return Fuser(results, most_buffers, fits).run();
}

}  // namespace pumice::passes
