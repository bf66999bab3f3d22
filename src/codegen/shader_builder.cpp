#include "codegen/shader_builder.hpp"

#include <algorithm>
#include <utility>

#include "codegen/spelling.hpp"
#include "codegen_shaders.inc"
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

/// Wraps the kernel in a `main` that sets the overflow flag once, at the very end. Drivers do not move a load
/// ahead of a store, so a store to the flag in the middle of the kernel would delay all later loads.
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

/// Adds the item first, if it is not there yet.
template <class T>
size_t position_in(std::vector<T>& items, const T& item) {
  const auto position = static_cast<size_t>(std::ranges::find(items, item) - items.begin());
  if (position == items.size()) items.push_back(item);
  return position;
}

std::vector<Expr> outer_sizes_of(const passes::Kernel& kernel) {
  std::vector<Expr> sizes = passes::extents_of(kernel.outer);
  sizes.push_back(passes::count_of(kernel.outer));
  return sizes;
}

}  // namespace

std::string float_directives(const target::Features& features, bool converts_float16) {
  std::string modes;
  const auto ask_for = [&](FloatControl control, int bits) {
    modes += text(
        "spirv_execution_mode(extensions = [\"SPV_KHR_float_controls\"], capabilities = [{}], {}, {});\n",
        control.capability, control.mode, bits);
  };
  if (features.preserve_specials) ask_for(kSignedZeroInfNanPreserve, 32);
  if (features.round_to_even) ask_for(kRoundingModeRte, 32);
  if (converts_float16 && features.exact_float16_conversion) {
    ask_for(kSignedZeroInfNanPreserve, 16);
    ask_for(kRoundingModeRte, 16);
    if (features.float16_subnormal_mode) ask_for(kDenormPreserve, 16);
    modes += "#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require\n#define NATIVE_FLOAT16\n";
  }
  return modes.empty() ? "" : "#extension GL_EXT_spirv_intrinsics : require\n" + modes;
}

std::string word_vector_type(int words) { return words == 1 ? "uint" : text("uvec{}", words); }

ShaderBuilder::ShaderBuilder(const schedule::Dispatch& dispatch, const ShaderEnvironment& environment,
                             Parameters parameters)
    : environment_(environment),
      features_(dispatch.features),
      passed_(parameters),
      offsets_(parameters == Parameters::derived_sizes && !environment.has_literal_offsets
                   ? loads_of(dispatch.kernel)
                   : std::vector<Expr>(),
               environment.storage),
      outer_sizes_(outer_sizes_of(dispatch.kernel)),
      buffers_{dispatch.kernel.output},
      binding_count_(bindings_for(storage().bytes(buffers_.front()), environment.device.limits)) {
  bindings_.try_emplace(buffers_.front(), 0, binding_count_);
}

std::vector<ShaderBuilder::BoundArray> ShaderBuilder::arrays_of(const Tensor& tensor, int words) {
  const target::Limits& limits = environment_.device.limits;
  const auto [entry, is_new] = bindings_.try_emplace(tensor, binding_count_, 0);
  auto& [first, count] = entry->second;
  if (is_new) {
    count = bindings_for(storage().bytes(tensor), limits);
    binding_count_ += count;
    buffers_.push_back(tensor);
  }
  std::vector<BoundArray> arrays;
  for (int i = 0; i < count; ++i) {
    arrays_.emplace(first + i, words);
    arrays.push_back({text("b{}x{}", first + i, words), i * limits.bytes_per_binding() / (4 * words)});
  }
  return arrays;
}

std::string ShaderBuilder::read(const Tensor& tensor, int words, const std::string& index) {
  if (tensor == in_shared_memory_) {
    if (words == 4) return text("prologue_result[{}]", index);
    if (words == 1) return text("prologue_result[{0} >> 2][{0} & 3]", index);
    return text("(({0} & 1) == 0 ? prologue_result[{0} >> 1].xy : prologue_result[{0} >> 1].zw)", index);
  }
  std::string value;
  for (const auto& [array, first] : arrays_of(tensor, words)) {
    value = first == 0 ? text("{}[{}]", array, index)
                       : text("{0} >= {1} ? {2}[{0} - {1}] : {3}", index, first, array, value);
  }
  return value;
}

std::string ShaderBuilder::write(const Tensor& tensor, int words, const std::string& index,
                                 const std::function<std::string(const std::string&)>& change) {
  if (tensor == in_shared_memory_) {
    ensure(words == 4, "shared memory is written in whole vectors");
    return change(text("prologue_result[{}]", index));
  }
  std::string statement;
  for (const auto& [array, first] : arrays_of(tensor, words)) {
    statement = first == 0 ? change(text("{}[{}]", array, index))
                           : text("if ({} >= {}) {} else {}", index, first,
                                  change(text("{}[{} - {}]", array, index, first)), statement);
  }
  return statement;
}

std::string ShaderBuilder::only_array_of(const Tensor& tensor, int words) {
  const std::vector<BoundArray> all = arrays_of(tensor, words);
  ensure(all.size() == 1, "a tensor that is read as one array has one binding");
  return all.front().name;
}

std::optional<std::string> ShaderBuilder::length(const Tensor& tensor, int words) {
  const std::vector<BoundArray> all = arrays_of(tensor, words);
  return all.size() == 1 ? std::optional(all.front().name + ".length()") : std::nullopt;
}

void ShaderBuilder::keep_in_shared_memory(const Tensor& tensor) {
  in_shared_memory_ = tensor;
  declare(text("shared uvec4 prologue_result[{}];", storage().bytes(tensor) / 16));
}

bool ShaderBuilder::declare(const std::string& declaration) {
  return declarations_.insert(declaration).second;
}

std::string ShaderBuilder::invocation_for_shuffles() {
  uses_shuffles_ = features_.subgroup_shuffle;
  return uses_shuffles_ ? text("int(gl_SubgroupID) * {} + int(gl_SubgroupInvocationID)", shuffle_reach())
                        : "int(gl_LocalInvocationIndex)";
}

bool ShaderBuilder::is_parameter(const Expr& node) const {
  using expr::Op;
  if (passed_ == Parameters::only_symbols) return node.op() == Op::symbol;
  const bool is_polynomial =
      node.type() == expr::kIndex && (node.op() == Op::add || node.op() == Op::multiply);
  return node.is_dimension() && !is_float(node.type()) && !is_polynomial;
}

std::string ShaderBuilder::word_parameter(const Expr& dimension) {
  return text("p{}", position_in(parameters_, offsets_.resolved(dimension)));
}

std::string ShaderBuilder::parameter(const Expr& dimension) {
  std::string low = word_parameter(dimension);
  if (dimension.type() == expr::kIndex) return low;
  if (!is_two_words(dimension.type())) return text("{}({})", glsl_type(dimension.type()), low);
  const Expr high = expr::apply(expr::Op::floor_divide, {dimension, int64_t{1} << 32});
  return text("uvec2({}, {})", low, word_parameter(high));
}

void ShaderBuilder::require_exact(const Expr& value) {
  const bool may_outgrow = value.bounds().low < INT32_MIN || value.bounds().high > INT32_MAX;
  if (value.type() == expr::kIndex && value.is_dimension() && may_outgrow && !ir::uses_step(value))
    position_in(must_fit_32_bits_, offsets_.resolved(value));
}

bool ShaderBuilder::may_take_remainder_by_zero(const Expr& index) const {
  return std::ranges::any_of(expr::nodes_of(index), [&](const Expr& node) {
    if (node.op() != expr::Op::floor_modulo || node[1].bounds().low > 0) return false;
    return std::ranges::none_of(outer_sizes_,
                                [&](const Expr& size) { return (size % node[1]).as_int() == 0; });
  });
}

void ShaderBuilder::use_float64() {
  if (!features_.float64) fail<UnsupportedError>("this device cannot compute in float64");
  uses_float64_ = true;
}

std::string ShaderBuilder::fresh_name() { return text("t{}", name_count_++); }

std::string ShaderBuilder::binding_declarations() const {
  std::string glsl;
  for (const auto& [binding, words] : arrays_) {
    // Several arrays of one binding alias each other, so none of them may be declared `restrict`.
    const bool is_alone = std::ranges::count(arrays_, binding, &std::pair<int, int>::first) == 1;
    glsl += text("layout(binding = {0}) {2}{3}buffer B{0}x{1} {{ {4} b{0}x{1}[]; }};\n", binding, words,
                 is_alone ? "restrict " : "",
                 binding < bindings_.at(buffers_.front()).second ? "" : "readonly ", word_vector_type(words));
  }
  if (parameters_.empty()) return glsl;
  glsl +=
      text("layout({}) uniform Parameters {{",
           environment_.has_parameter_buffer ? text("binding = {}", storage_bindings()) : "push_constant");
  for (size_t i = 0; i < parameters_.size(); ++i) glsl += text(" int p{};", i);
  return glsl + " };\n";
}

Shader ShaderBuilder::finish(int workgroup_size, const std::string& code, const Expr& workgroups) const {
  const target::Limits& limits = environment_.device.limits;
  if (storage_bindings() > limits.storage_buffers) {
    fail<UnsupportedError>(
        "its tensors take {} bindings of {} bytes, but the device has {}; use a smaller batch or input",
        storage_bindings(), limits.bytes_per_binding(), limits.storage_buffers);
  }
  std::string source = "#version 450\n#extension GL_EXT_control_flow_attributes : require\n";
  if (uses_shuffles_) source += "#extension GL_KHR_shader_subgroup_shuffle : require\n";
  source += float_directives(features_, uses_float16_);
  const passes::Storage output = storage().of(buffers_.front());
  if (output.type == ElementType::float16 && output.innermost) source += "#define STORES_FLOAT16\n";
  source += text("layout(local_size_x = {}) in;\n{}", workgroup_size, binding_declarations());
  for (const std::string& declaration : declarations_) source += declaration + "\n";
  source.append(glsl::prelude).append(glsl::prelude_real);
  if (uses_float16_) source.append(glsl::prelude_half);
  if (uses_float64_) source.append(glsl::prelude_float64).append(glsl::prelude_real);
  return {.glsl = source + "\n" + (uses_overflow_flag_ ? with_overflow_report(code, binding_count_) : code),
          .subgroup_size = uses_shuffles_ ? shuffle_reach() : 0,
          .buffers = buffers_,
          .has_overflow_flag = uses_overflow_flag_,
          .parameters = parameters_,
          .must_fit_32_bits = must_fit_32_bits_,
          .workgroups = workgroups};
}

}  // namespace pumice::codegen
