#include "feeds.hpp"

#include <algorithm>
#include <bit>
#include <random>

#include "npy.hpp"
#include "support/element_type.hpp"

namespace pumice::cli {
namespace {

using Shape = std::vector<int64_t>;

const ValueInfo& find_input(const std::vector<ValueInfo>& declared, const std::string& name) {
  const auto found = std::ranges::find(declared, name, &ValueInfo::name);
  if (found == declared.end()) {
    fail<ArgumentError>("the model has no input {}; `pumice check` lists its inputs", quote(name));
  }
  return *found;
}

const ValueInfo& next_input(const std::vector<ValueInfo>& declared, const Feeds& feeds) {
  for (const ValueInfo& input : declared) {
    if (!feeds.contains(input.name)) return input;
  }
  fail<ArgumentError>("more inputs were given than the {} that the model takes", declared.size());
}

void add_feed(Feeds& feeds, const std::string& name, const Value& value) {
  if (!feeds.emplace(name, value).second) fail<ArgumentError>("the input {} is given twice", quote(name));
}

/// Floats are random in [0, 1). The rest are 1, which suits an index, a mask and a divisor alike.
Value generate(ElementType type, const Shape& shape) {
  std::minstd_rand random;
  const int64_t count = element_count(shape);
  Bytes bytes;
  bytes.reserve(count * byte_size(type));
  for (int64_t i = 0; i < count; ++i) {
    const float number = static_cast<float>(random() % 2048) / 2048;
    uint64_t bits = 1;
    if (type == ElementType::float16) bits = float_to_half(number);
    if (type == ElementType::float32) bits = std::bit_cast<uint32_t>(number);
    if (type == ElementType::float64) bits = std::bit_cast<uint64_t>(double{number});
    append_number(bytes, bits, byte_size(type));
  }
  return adopt_bytes(type, shape, std::move(bytes));
}

int64_t size_of(const Dimension& axis, const std::vector<ValueInfo>& declared, const Feeds& feeds) {
  if (axis.size || axis.name.empty()) return axis.size.value_or(1);
  for (const ValueInfo& input : declared) {
    if (!input.shape || !feeds.contains(input.name)) continue;
    const Shape& sizes = feeds.at(input.name).shape();
    for (size_t i = 0; i < std::min(sizes.size(), input.shape->size()); ++i) {
      if ((*input.shape)[i].name == axis.name) return sizes[i];
    }
  }
  return 1;
}

}  // namespace

Assignment::Assignment(const std::string& argument) : text(argument) {
  const size_t equals = argument.find('=');
  if (equals == std::string::npos) return;
  name = argument.substr(0, equals);
  text = argument.substr(equals + 1);
}

bool declares(const std::vector<ValueInfo>& declared, std::string_view name) {
  return std::ranges::count(declared, name, &ValueInfo::name) > 0;
}

std::vector<NamedValue> read_inputs(const std::vector<std::string>& files) {
  std::vector<NamedValue> inputs;
  for (const std::string& argument : files) {
    const auto [name, path] = Assignment(argument);
    std::vector<NamedValue> tensors = read_tensors(path);
    if (!name.empty()) {
      if (tensors.size() > 1)
        std::erase_if(tensors, [&](const NamedValue& each) { return each.name != name; });
      if (tensors.size() != 1) fail<ArgumentError>("{} has no array called {}", quote(path), quote(name));
      tensors.front().name = name;
    }
    inputs.insert(inputs.end(), tensors.begin(), tensors.end());
  }
  return inputs;
}

Feeds assign_inputs(const std::vector<ValueInfo>& declared, const std::vector<NamedValue>& tensors) {
  Feeds feeds;
  for (const auto& [name, value] : tensors) {
    if (!name.empty()) add_feed(feeds, name, value);
  }
  for (const auto& [name, value] : tensors) {
    if (name.empty()) add_feed(feeds, next_input(declared, feeds).name, value);
  }
  return feeds;
}

void generate_missing(const std::vector<ValueInfo>& declared, const std::vector<std::string>& shapes,
                      Feeds& feeds) {
  for (const std::string& argument : shapes) {
    const auto [name, sizes] = Assignment(argument);
    const ValueInfo& input = name.empty() ? next_input(declared, feeds) : find_input(declared, name);
    const auto shape = parse_sizes(sizes);
    if (!shape) fail<ArgumentError>("{} is not a shape; write it like 1,3,224,224", quote(sizes));
    add_feed(feeds, input.name, generate(input.type, *shape));
  }
  for (const ValueInfo& input : declared) {
    if (feeds.contains(input.name)) continue;
    if (!input.shape) fail<ArgumentError>("the model gives no shape for {}; pass --shape", quote(input.name));
    Shape shape;
    for (const Dimension& axis : *input.shape) shape.push_back(size_of(axis, declared, feeds));
    add_feed(feeds, input.name, generate(input.type, shape));
  }
}

}  // namespace pumice::cli
