// Puts a tensor together from runs of other tensors' elements, whatever their type: strings and packed ones
// too.
#pragma once

#include <pumice/value.hpp>

namespace pumice {

class TensorBuilder {
 public:
  explicit TensorBuilder(ElementType type) : type_(type) {}

  /// Throws ArgumentError unless `source` is a tensor of the builder's type. The elements must exist.
  void append(const Value& source, int64_t first, int64_t count = 1);
  /// Elements whose bits are all zero, or empty strings.
  void append_zeros(int64_t count);

  Value finish(std::vector<int64_t> shape) &&;

 private:
  ElementType type_;
  int64_t count_ = 0;
  std::vector<std::byte> bytes_;
  std::vector<std::string> strings_;
};

}  // namespace pumice
