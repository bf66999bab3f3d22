#include "codegen/interface.hpp"

#include <algorithm>
#include <utility>

#include "codegen/spelling.hpp"
#include "codegen/templates.hpp"
#include "support/fail.hpp"

namespace pumice::codegen {
namespace {

/// An execution mode of SPV_KHR_float_controls, with the capability that it needs.
struct FloatControl {
  int mode;
  int capability;
};

constexpr FloatControl kDenormPreserve{4459, 4464};
constexpr FloatControl kSignedZeroInfNanPreserve{4461, 4466};
constexpr FloatControl kRoundingModeRte{4462, 4467};

/// Asks for IEEE 754's behaviour wherever the device can be asked.
std::string float_directives(const Target& target, bool converts_halves) {
  std::string modes;
  const auto ask_for = [&](FloatControl control, int bits) {
    modes += text(
        "spirv_execution_mode(extensions = [\"SPV_KHR_float_controls\"], capabilities = [{}], {}, {});\n",
        control.capability, control.mode, bits);
  };
  if (target.can_preserve_specials) ask_for(kSignedZeroInfNanPreserve, 32);
  if (target.can_round_to_even) ask_for(kRoundingModeRte, 32);
  if (converts_halves && target.half_conversion != HalfConversion::by_integers) {
    ask_for(kSignedZeroInfNanPreserve, 16);
    ask_for(kRoundingModeRte, 16);
    if (target.half_conversion == HalfConversion::native) ask_for(kDenormPreserve, 16);
    modes += "#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require\n#define NATIVE_HALVES\n";
  }
  return modes.empty() ? "" : "#extension GL_EXT_spirv_intrinsics : require\n" + modes;
}

/// The flag is set once, at the end, since no driver moves a load ahead of a store.
std::string with_overflow_report(const std::string& code, int binding) {
  return text(R"(layout(binding = {}) writeonly buffer OverflowFlag {{ uint overflowed; }};
#define main run_kernel
{}#undef main
void main() {{
  run_kernel();
  if (has_overflowed()) overflowed = 1u;
}}
)",
              binding, code);
}

template <class T>
size_t position_in(std::vector<T>& items, const T& item) {
  const auto position = static_cast<size_t>(std::ranges::find(items, item) - items.begin());
  if (position == items.size()) items.push_back(item);
  return position;
}

}  // namespace

std::string word_vector_type(int words) { return words == 1 ? "uint" : text("uvec{}", words); }

Interface::Interface(const Tensor& output, const passes::StorageMap& storage, const Target& target)
    : storage_(storage),
      target_(target),
      buffers_{output},
      binding_count_(parts_of(storage.bytes(output), target)) {
  bindings_.try_emplace(output, 0, binding_count_);
}

std::vector<Interface::Part> Interface::parts(const Tensor& tensor, int words) {
  const auto [entry, is_new] = bindings_.try_emplace(tensor, binding_count_, 0);
  auto& [first, count] = entry->second;
  if (is_new) {
    count = parts_of(storage_.bytes(tensor), target_);
    binding_count_ += count;
    buffers_.push_back(tensor);
  }
  std::vector<Part> found;
  for (int part = 0; part < count; ++part) {
    arrays_.emplace(first + part, words);
    found.push_back({text("b{}x{}", first + part, words), part * target_.part_bytes() / (4 * words)});
  }
  return found;
}

std::string Interface::read(const Tensor& tensor, int words, const std::string& index) {
  if (tensor == in_shared_memory_) {
    if (words == 4) return text("kept[{}]", index);
    if (words == 1) return text("kept[{0} >> 2][{0} & 3]", index);
    return text("(({0} & 1) == 0 ? kept[{0} >> 1].xy : kept[{0} >> 1].zw)", index);
  }
  std::string value;
  for (const auto& [array, first] : parts(tensor, words)) {
    value = first == 0 ? text("{}[{}]", array, index)
                       : text("{0} >= {1} ? {2}[{0} - {1}] : {3}", index, first, array, value);
  }
  return value;
}

std::string Interface::write(const Tensor& tensor, int words, const std::string& index,
                             const std::function<std::string(const std::string&)>& change) {
  if (tensor == in_shared_memory_) {
    ensure(words == 4, "shared memory is written in whole vectors");
    return change(text("kept[{}]", index));
  }
  std::string statement;
  for (const auto& [array, first] : parts(tensor, words)) {
    statement = first == 0 ? change(text("{}[{}]", array, index))
                           : text("if ({} >= {}) {} else {}", index, first,
                                  change(text("{}[{} - {}]", array, index, first)), statement);
  }
  return statement;
}

std::optional<std::string> Interface::length(const Tensor& tensor, int words) {
  const std::vector<Part> all = parts(tensor, words);
  return all.size() == 1 ? std::optional(all.front().array + ".length()") : std::nullopt;
}

void Interface::keep_in_shared_memory(const Tensor& tensor) {
  in_shared_memory_ = tensor;
  declare(text("shared uvec4 kept[{}];", storage_.bytes(tensor) / 16));
}

bool Interface::declare(const std::string& declaration) { return declarations_.insert(declaration).second; }

std::string Interface::invocation_for_shuffles() {
  uses_shuffles_ = target_.has_shuffles;
  return uses_shuffles_
             ? text("int(gl_SubgroupID) * {} + int(gl_SubgroupInvocationID)", target_.subgroup_size)
             : "int(gl_LocalInvocationIndex)";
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

void Interface::needs_whole(const Expr& value) {
  const bool may_outgrow = value.bounds().low < INT32_MIN || value.bounds().high > INT32_MAX;
  if (value.type() == expr::kIndex && value.is_dimension() && may_outgrow && !ir::uses_step(value))
    position_in(narrow_sizes_, value);
}

void Interface::use_float64() {
  if (!target_.has_float64) fail<UnsupportedError>("this device cannot compute in float64");
  uses_float64_ = true;
}

std::string Interface::fresh_name() { return text("t{}", name_count_++); }

Shader Interface::finish(int invocations, const std::string& directives, const std::string& code) const {
  if (storage_bindings() > target_.storage_buffers) {
    fail<UnsupportedError>(
        "its tensors take {} bindings of {} bytes, but the device has {}; use a smaller batch or input",
        storage_bindings(), target_.part_bytes(), target_.storage_buffers);
  }
  if (std::cmp_greater(parameters_.size() * 4, target_.push_bytes)) {
    fail<TooManyParameters>(
        "a kernel depends on {} dynamic sizes, but the device passes at most {}; export the "
        "model with fewer dynamic axes",
        parameters_.size(), target_.push_bytes / 4);
  }
  std::string glsl = "#version 450\n#extension GL_EXT_control_flow_attributes : require\n" + directives;
  if (uses_shuffles_) glsl += "#extension GL_KHR_shader_subgroup_shuffle : require\n";
  glsl += float_directives(target_, uses_halves_);
  const Tensor& output = buffers_.front();
  if (storage_.of(output).type == ElementType::float16 && storage_.of(output).innermost)
    glsl += "#define STORES_HALVES\n";
  glsl += text("layout(local_size_x = {}) in;\n", invocations);
  // Several arrays of one binding are aliases, which rules out `restrict`.
  for (const auto& [binding, words] : arrays_) {
    const bool is_alone = std::ranges::count(arrays_, binding, &std::pair<int, int>::first) == 1;
    glsl += text("layout(binding = {0}) {2}{3}buffer B{0}x{1} {{ {4} b{0}x{1}[]; }};\n", binding, words,
                 is_alone ? "restrict " : "",
                 binding < bindings_.at(buffers_.front()).second ? "" : "readonly ", word_vector_type(words));
  }
  if (!parameters_.empty()) {
    glsl += text("layout({}) uniform Parameters {{",
                 target_.has_parameter_buffer ? text("binding = {}", storage_bindings()) : "push_constant");
    for (size_t i = 0; i < parameters_.size(); ++i) glsl += text(" int p{};", i);
    glsl += " };\n";
  }
  for (const std::string& declaration : declarations_) glsl += declaration + "\n";
  glsl.append(template_named("prelude")).append(template_named("prelude_real"));
  if (uses_halves_) glsl.append(template_named("prelude_half"));
  if (uses_float64_) glsl.append(template_named("prelude_float64")).append(template_named("prelude_real"));
  return {.glsl = glsl + "\n" + (uses_overflow_flag_ ? with_overflow_report(code, binding_count_) : code),
          .subgroup_size = uses_shuffles_ ? target_.subgroup_size : 0,
          .buffers = buffers_,
          .has_overflow_flag = uses_overflow_flag_,
          .parameters = parameters_,
          .narrow_sizes = narrow_sizes_};
}

}  // namespace pumice::codegen
