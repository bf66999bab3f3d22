#include "codegen/interface.hpp"

#include <algorithm>
#include <utility>

#include "codegen/spelling.hpp"
#include "codegen/templates.hpp"
#include "support/fail.hpp"

namespace pumice::codegen {
namespace {

/// SPV_KHR_float_controls' SignedZeroInfNanPreserve for 32-bit floats.
constexpr std::string_view kPreserveSpecials = R"(#extension GL_EXT_spirv_intrinsics : require
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4466], 4461, 32);
)";

template <class T>
size_t position_in(std::vector<T>& items, const T& item) {
  const auto position = static_cast<size_t>(std::ranges::find(items, item) - items.begin());
  if (position == items.size()) items.push_back(item);
  return position;
}

}  // namespace

std::string word_vector_type(int words) { return words == 1 ? "uint" : text("uvec{}", words); }

Interface::Interface(const Tensor& output, const passes::StorageMap& storage, const Target& target)
    : storage_(storage), target_(target), buffers_{output} {}

std::string Interface::array(const Tensor& tensor, int words) {
  const size_t binding = position_in(buffers_, tensor);
  arrays_.emplace(binding, words);
  return text("b{}x{}", binding, words);
}

std::string Interface::word_parameter(const Expr& dimension) {
  return text("p{}", position_in(parameters_, dimension));
}

std::string Interface::parameter(const Expr& dimension) {
  std::string low = word_parameter(dimension);
  if (dimension.type() == expr::kIndex) return low;
  if (!is_two_words(dimension.type())) return text("{}({})", glsl_type(dimension.type()), low);
  const Expr high = expr::apply(expr::Op::floor_divide, {dimension, int64_t{1} << 32});
  return text("uvec2({}, {})", low, word_parameter(high));
}

void Interface::use_float64() {
  if (!target_.has_float64) fail<UnsupportedError>("this device cannot compute in float64");
  uses_float64_ = true;
}

std::string Interface::fresh_name() { return text("t{}", name_count_++); }

Shader Interface::finish(int invocations, const std::string& directives, const std::string& code) const {
  ensure(std::cmp_less_equal(buffers_.size(), target_.storage_buffers),
         "fusion keeps to the limit on buffers");
  if (std::cmp_greater(parameters_.size() * 4, target_.push_bytes)) {
    fail<TooManyParameters>(
        "a kernel depends on {} dynamic sizes, but the device passes at most {}; export the "
        "model with fewer dynamic axes",
        parameters_.size(), target_.push_bytes / 4);
  }
  std::string glsl = "#version 450\n#extension GL_EXT_control_flow_attributes : require\n" + directives;
  if (target_.can_preserve_specials) glsl += kPreserveSpecials;
  glsl += text("layout(local_size_x = {}) in;\n", invocations);
  // Several arrays of one binding are aliases, which rules out `restrict`.
  for (const auto& [binding, words] : arrays_) {
    const bool is_alone = std::ranges::count(arrays_, binding, &std::pair<size_t, int>::first) == 1;
    glsl += text("layout(binding = {0}) {2}{3}buffer B{0}x{1} {{ {4} b{0}x{1}[]; }};\n", binding, words,
                 is_alone ? "restrict " : "", binding == 0 ? "" : "readonly ", word_vector_type(words));
  }
  if (!parameters_.empty()) {
    glsl += "layout(push_constant) uniform Parameters {";
    for (size_t i = 0; i < parameters_.size(); ++i) glsl += text(" int p{};", i);
    glsl += " };\n";
  }
  glsl.append(templates::prelude()).append(templates::prelude_real());
  if (uses_float64_) glsl.append(templates::prelude_float64()).append(templates::prelude_real());
  return {.glsl = glsl + "\n" + code, .buffers = buffers_, .parameters = parameters_};
}

}  // namespace pumice::codegen
