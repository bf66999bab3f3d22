// Turns the values that a segment reads into IR tensors, and records in the segment what was assumed about
// their shapes and elements.
#pragma once

#include <list>

#include "onnx/segment.hpp"

namespace pumice::onnx {

class SegmentInputs {
 public:
  /// See `LowerOptions` for `earlier` and `examples`. All five arguments must outlive this object.
  SegmentInputs(const Model& model, const Scope& scope, std::span<const Segment* const> earlier,
                std::span<const int64_t> examples, Segment& segment)
      : model_(model), scope_(scope), earlier_(earlier), examples_(examples), segment_(segment) {}

  /// The IR tensor for a numeric tensor in the scope. Call this at most once for each name.
  ///
  /// An axis becomes a symbol if the model, or the segment or node that produced the value, marks it as
  /// dynamic, or if an earlier lowering saw another size for it. Two axes share a symbol only if they have
  /// both the same declared name and the same size.
  ir::Tensor operand(const std::string& name);
  /// The IR tensor for one operand of an entry in `Scope::read_backs`.
  ir::Tensor read_back(size_t request, size_t position);
  /// Loads a uint32 scalar that each run supplies as an extra input: the random seed or the iteration
  /// counter.
  ir::Expr number(SegmentInput::Source source);
  [[nodiscard]] bool has_symbols() const { return !symbol_values_.empty(); }

  /// The elements of `tensor` if they follow from constants, dimensions, and small inputs whose values are on
  /// the host; otherwise nothing. The integers in those small inputs, and the bits of the floats, become
  /// symbols, so that a run with other values does not need a new lowering.
  std::optional<std::vector<ir::Expr>> known_elements(const ir::Tensor& tensor);
  /// The same for a tensor that the host can compute from such inputs. It then does so in each run.
  std::optional<std::vector<ir::Expr>> evaluated_elements(const ir::Tensor& tensor);

 private:
  ir::Tensor add(SegmentInput input, ElementType type, ir::Shape shape, const Value* value);
  ir::Shape shape_of(const std::string& name, const std::vector<int64_t>& sizes, uint64_t dynamic_axes);
  [[nodiscard]] bool was_seen_to_vary(const std::string& name, const std::vector<int64_t>& sizes,
                                      size_t axis) const;
  ir::Expr symbol(const std::string& name, int64_t value);
  ir::Expr element_form(int64_t number);
  std::optional<ir::Tensor> stand_in(const ir::Tensor& input, bool is_asked_for);

  const Model& model_;
  const Scope& scope_;
  std::span<const Segment* const> earlier_;
  std::span<const int64_t> examples_;
  Segment& segment_;
  /// The value of each of the segment's inputs, in the same order. Null for an input that is not on the host.
  std::vector<const Value*> values_;
  std::map<std::pair<std::string, int64_t>, ir::Expr> named_symbols_;
  /// The symbols' values in the run at hand, which differ from their examples if `examples_` is given.
  std::vector<int64_t> symbol_values_;
  /// Owns the values of the evaluated inputs.
  std::list<Value> evaluated_;
};

}  // namespace pumice::onnx
