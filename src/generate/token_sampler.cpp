#include "generate/token_sampler.hpp"

#include <algorithm>

#include "onnx/ops/random.hpp"

namespace pumice::generate {
namespace {

using namespace onnx::ops;

constexpr const char* kSamplerTokens = "sampler.tokens";
constexpr const char* kSamplerLogprobs = "sampler.logprobs";

using ByElement = std::function<Expr(const Indices&)>;

/// Reduces each row of a matrix of this shape.
Tensor over_rows(Reducer reducer, const Shape& shape, const ByElement& element) {
  return ir::reduce(reducer, {shape[0]}, {shape[1]},
                    [&](const Indices& row, const Indices& column) { return element({row[0], column[0]}); });
}

/// For each row, the largest threshold such that the masses of the tokens whose keys reach it add up to
/// `wanted` of the row's total. The keys have 31 bits. Each round finds 6 or 7 bits of the threshold, which
/// is quicker than a sort.
Tensor threshold_for(const Tensor& keys, const ByElement& mass,
                     const std::function<Expr(const Expr&)>& wanted) {
  constexpr int kBitsInARound = 6;
  constexpr int kFirstShift = 24;
  const Expr& rows = keys.shape()[0];
  Tensor threshold = zeros_tensor(int32, {rows});
  std::optional<Tensor> first_sums;
  for (int shift = kFirstShift; shift >= 0; shift -= kBitsInARound) {
    const auto candidate = [&](const Indices& at) {
      return threshold({at[0]}) + cast(int32, at[1] * (1 << shift));
    };
    const Shape digits{rows, shift == kFirstShift ? 1 << (31 - kFirstShift) : 1 << kBitsInARound};
    const Tensor sums =
        ir::reduce(Reducer::sum, digits, {keys.shape()[1]}, [&](const Indices& at, const Indices& token) {
          const Indices element{at[0], token[0]};
          return select(less(keys(element), candidate(at)), 0, mass(element));
        });
    if (!first_sums) first_sums = sums;
    threshold = over_rows(Reducer::max, digits, [&](const Indices& at) {
      const Expr is_enough = less(0, sums(at)) && less_equal(wanted((*first_sums)({at[0], 0})), sums(at));
      return select(is_enough, candidate(at), threshold({at[0]}));
    });
  }
  return threshold;
}

class SamplerLowering {
 public:
  SamplerLowering(onnx::NodeContext& node, const onnx::Node& names, const SamplerForm& form)
      : node_(node), names_(names), form_(form), logits_(converted(input(kSamplerLogits), float32)) {}

  void lower(ElementType ids) {
    const Expr& rows = shape()[0];
    const Tensor scores = form_.penalises ? penalised() : logits_;
    const Tensor largest = over_rows(Reducer::max, shape(), scores);
    check_all(
        node_, {rows}, [&](const Indices& row) { return less(abs(largest(row)), expr::highest(float32)); },
        "the logits are not finite; if that is only so in fp16, `pumice verify` finds the node");
    const Tensor tokens = node_.apply("ArgMax", {form_.draws ? noisy_scores(scores, largest) : scores},
                                      {{"axis", int64_t{1}}, {"keepdims", int64_t{0}}});
    set_output(kSamplerTokens, tokens);
    set_output(kSamplerNextIds, ir::reshape(converted(tokens, ids), {rows, 1}));
    if (form_.has_logprobs) set_output(kSamplerLogprobs, logprobs_of(tokens));
    if (form_.penalises) {
      set_output(kSamplerNextSeen, ir::map(shape(), [&](const Indices& at) {
                   return input(kSamplerSeen)(at) || equal(to_index(tokens({at[0]})), at[1]);
                 }));
    }
  }

 private:
  [[nodiscard]] const Tensor& input(const std::string& name) const {
    return node_.input(std::ranges::find(names_.inputs, name) - names_.inputs.begin());
  }
  void set_output(const std::string& name, Tensor tensor) {
    node_.set_output(std::move(tensor), std::ranges::find(names_.outputs, name) - names_.outputs.begin());
  }
  [[nodiscard]] Expr setting(SamplerSetting which) const {
    return input(kSamplerSettings)({static_cast<int>(which)});
  }
  [[nodiscard]] const Shape& shape() const { return logits_.shape(); }

  [[nodiscard]] Tensor penalised() const {
    const Expr penalty = setting(SamplerSetting::repetition_penalty);
    return ir::map(shape(), [&](const Indices& at) {
      const Expr logit = logits_(at);
      return select(input(kSamplerSeen)(at), select(less(logit, 0), logit * penalty, logit / penalty), logit);
    });
  }

  /// Scores whose largest is a draw from the tokens that pass the filters, by Gumbel's trick.
  [[nodiscard]] Tensor noisy_scores(const Tensor& scores, const Tensor& largest) const {
    const auto gap = [&](const Indices& at) { return abs(largest({at[0]}) - scores(at)); };
    const Tensor scaled =
        ir::map(shape(), [&](const Indices& at) { return -gap(at) / setting(SamplerSetting::temperature); });
    const Tensor weights = map_elements(scaled, [](const Expr& score) { return min(exp(score), 1); });
    // The bits of a float that is not negative are in the order of its value. Unlike the weights, these keys
    // stay apart at any temperature.
    const Tensor keys = ir::map(shape(), [&](const Indices& at) {
      return expr::literal(int32, INT32_MAX) - bit_cast(int32, gap(at));
    });

    Tensor least_key = zeros_tensor(int32, {shape()[0]});
    const auto is_kept = [&](const Indices& at) { return less_equal(least_key({at[0]}), keys(at)); };
    if (form_.has_top_k) {
      least_key = threshold_for(
          keys, [](const Indices&) { return expr::literal(float32, 1); },
          [&](const Expr&) { return setting(SamplerSetting::top_k); });
    }
    if (form_.has_top_p) {
      const Tensor nucleus = threshold_for(
          keys, [&](const Indices& at) { return select(is_kept(at), weights(at), 0); },
          [&](const Expr& total) { return total * setting(SamplerSetting::top_p); });
      least_key =
          ir::map(nucleus.shape(), [&](const Indices& row) { return max(least_key(row), nucleus(row)); });
    }
    return ir::map(shape(), [&](const Indices& at) {
      const Expr is_likely = less_equal(setting(SamplerSetting::log_min_p), scaled(at));
      const Expr noise = -log(-log(uniform_at(input(kSamplerSeeds)({at[0]}), at[1])));
      return select(is_kept(at) && is_likely, scaled(at) + noise, expr::lowest(float32));
    });
  }

  [[nodiscard]] Tensor logprobs_of(const Tensor& tokens) const {
    const Tensor largest = over_rows(Reducer::max, shape(), logits_);
    const auto shifted = [&](const Indices& at) { return logits_(at) - largest({at[0]}); };
    const Tensor total =
        over_rows(Reducer::sum, shape(), [&](const Indices& at) { return exp(shifted(at)); });
    return ir::map(tokens.shape(), [&](const Indices& row) {
      return shifted({row[0], to_index(tokens(row))}) - log(total(row));
    });
  }

  onnx::NodeContext& node_;
  const onnx::Node& names_;
  const SamplerForm& form_;
  Tensor logits_;
};

}  // namespace

runtime::ModelWithOperators token_sampler(const SamplerForm& form, ElementType ids) {
  onnx::Model model;
  onnx::Node node{.op_type = "NextToken", .opset = 1};
  const auto add_input = [&](const std::string& name, ElementType type, std::vector<Dimension> shape) {
    model.graph.inputs.push_back({{name, type, std::move(shape)}, true});
    node.inputs.push_back(name);
  };
  const auto add_output = [&](const std::string& name) {
    model.graph.outputs.push_back({.info = {.name = name}});
    node.outputs.push_back(name);
  };
  const Dimension rows{.name = "rows"};
  add_input(kSamplerLogits, form.logits, {rows, {form.vocabulary}});
  add_output(kSamplerTokens);
  add_output(kSamplerNextIds);
  if (form.has_logprobs) add_output(kSamplerLogprobs);
  if (form.penalises || form.draws)
    add_input(kSamplerSettings, float32, {{static_cast<int64_t>(SamplerSetting::count)}});
  if (form.draws) add_input(kSamplerSeeds, uint32, {rows});
  if (form.penalises) {
    add_input(kSamplerSeen, boolean, {rows, {form.vocabulary}});
    add_output(kSamplerNextSeen);
  }
  model.graph.nodes.push_back(node);

  auto registry = std::make_shared<onnx::Registry>();
  const onnx::Parameter tensors{"tensors", onnx::Types::every(), any_number};
  registry->add({node.op_type, 1, {{tensors}, {tensors}}, [=](onnx::NodeContext& context) {
                   SamplerLowering(context, node, form).lower(ids);
                 }});
  return {std::move(model), std::move(registry)};
}

}  // namespace pumice::generate
