// Turns the values that a segment reads into tensors, and notes in the segment what that assumes.
#pragma once

#include "onnx/segment.hpp"

namespace pumice::onnx {

class SegmentInputs {
 public:
  /// See `LowerOptions` for `earlier` and `examples`. All five must outlive this.
  SegmentInputs(const Model& model, const Scope& scope, std::span<const Segment* const> earlier,
                std::span<const int64_t> examples, Segment& segment)
      : model_(model), scope_(scope), earlier_(earlier), examples_(examples), segment_(segment) {}

  /// For a tensor of numbers in the scope; each name is asked for once.
  ///
  /// An axis is a symbol if the model or its producer says that it is dynamic, or if an earlier lowering saw
  /// another size. Axes share a symbol only if they have both the same declared name and the same size.
  ir::Tensor operand(const std::string& name);
  ir::Tensor read_back(size_t request);
  /// The uint32 that each run supplies from this source.
  ir::Expr number(SegmentInput::Source source);

  /// The elements, if they follow from constants, dimensions, and small inputs that the host has at hand. The
  /// integers among those become symbols, so that other values need no other lowering.
  std::optional<std::vector<ir::Expr>> known_elements(const ir::Tensor& tensor);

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
  /// As the segment's inputs; null for those that are not on the host.
  std::vector<const Value*> values_;
  std::map<std::pair<std::string, int64_t>, ir::Expr> named_symbols_;
  int symbol_count_ = 0;
};

}  // namespace pumice::onnx
