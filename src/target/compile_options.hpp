// What the user asks of a compile, as opposed to what the device can do or how fast it is.
#pragma once

#include <functional>
#include <pumice/value.hpp>
#include <string>

namespace pumice::target {

/// Answers every question about how much accuracy the compiler may give up for speed.
class PrecisionPolicy {
 public:
  PrecisionPolicy(Precision precision = Precision::model) : precision_(precision) {}

  [[nodiscard]] Precision precision() const { return precision_; }

  /// The narrowest type to which the operands of a matmul may be rounded, if the model gives them this type.
  /// The tensors between matmuls may be stored as float16 where this returns float16.
  [[nodiscard]] ElementType operand_type_for(ElementType type) const {
    return type == ElementType::float32 && precision_ == Precision::fp16 ? ElementType::float16 : type;
  }
  /// Whether a matmul may add up a few products in float16 before it moves their sum to float32.
  [[nodiscard]] bool may_narrow_sums() const { return precision_ == Precision::fp16; }
  /// Whether a convolution may take Winograd's form, whose transforms amplify rounding errors.
  [[nodiscard]] bool may_use_winograd() const { return precision_ == Precision::fp16; }
  /// Whether quantising may multiply by the reciprocal of the scale. That is quicker than dividing, but can
  /// move a value that lies exactly between two integers to the other one.
  [[nodiscard]] bool may_quantise_by_reciprocal() const { return precision_ == Precision::fp16; }
  /// Whether a matmul may quantise its activations to int8, if the model permits that too.
  [[nodiscard]] bool may_quantise_activations() const { return precision_ == Precision::fp16; }

 private:
  Precision precision_;
};

/// Receives the name of a pass, and the program after that pass as text. `pumice dump` prints it.
using DumpObserver = std::function<void(std::string_view pass, const std::string& dump)>;

struct CompileOptions {
  PrecisionPolicy precision{};
  /// Fuse nothing, and let no two tensors share memory. That helps to find a fault.
  bool unoptimised = false;
  /// Run the verifier after every pass.
  bool verifies = false;
  DumpObserver on_dump{};
};

}  // namespace pumice::target
