#include "made_up.hpp"

#include <algorithm>
#include <random>

#include "onnx/type_proto.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"
#include "support/float_format.hpp"

namespace pumice::cli {

std::optional<int64_t> known_size(const Dimension& axis, const std::vector<ValueInfo>& declared,
                                  const InputShapes& known) {
  if (axis.size || axis.name.empty()) return axis.size;
  for (const ValueInfo& input : declared) {
    if (!input.shape || !known.contains(input.name)) continue;
    const Sizes& sizes = known.at(input.name);
    for (size_t i = 0; i < std::min(sizes.size(), input.shape->size()); ++i) {
      if ((*input.shape)[i].name == axis.name) return sizes[i];
    }
  }
  return std::nullopt;
}

Sizes made_up_shape(const ValueInfo& input, const std::vector<ValueInfo>& declared,
                    const InputShapes& known) {
  if (!input.shape) fail<ArgumentError>("the model gives no shape for {}; pass --shape", quote(input.name));
  Sizes shape;
  for (const Dimension& axis : *input.shape) {
    const bool is_batch = shape.empty() || axis.name.starts_with("batch");
    shape.push_back(known_size(axis, declared, known).value_or(is_batch ? 1 : kMadeUpExtent));
  }
  return shape;
}

Value made_up_value(const ValueInfo& input, const Sizes& shape) {
  if (input.kind != ValueKind::tensor || input.type == ElementType::string) {
    fail<ArgumentError>("the input {} is {}, and cannot be generated; pass a file with -i", quote(input.name),
                        onnx::describe_type(input));
  }
  std::minstd_rand random;
  const int64_t count = element_count(shape);
  std::vector<std::byte> bytes(byte_count(input.type, count));
  for (int64_t i = 0; i < count; ++i) {
    set_element_bits(
        input.type, bytes, i,
        is_float(input.type) ? encode_float(input.type, static_cast<double>(random() % 2048) / 2048) : 1);
  }
  return adopt_bytes(input.type, shape, std::move(bytes));
}

}  // namespace pumice::cli
