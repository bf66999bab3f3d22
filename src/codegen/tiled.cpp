#include "codegen/tiled.hpp"

#include <algorithm>

#include "codegen/spelling.hpp"
#include "codegen_shaders.inc"
#include "schedule/column_groups.hpp"

namespace pumice::codegen {
namespace {

using passes::count_of;
using schedule::LinearIndex;

/// Defines PREFIX_M, PREFIX_N and PREFIX_K.
std::string definitions(std::string_view prefix, const target::Mnk& sizes) {
  return text("#define {0}_M {1}\n#define {0}_N {2}\n#define {0}_K {3}\n", prefix, sizes.m, sizes.n, sizes.k);
}

/// A load whose index depends on the kernel's sums, as in a lookup table, cannot be issued before them.
bool can_load_before_results(const passes::Kernel& kernel) {
  return std::ranges::count(expr::nodes_of(expr::loads_in(kernel.value)), expr::Op::variable, &Expr::op) == 0;
}

}  // namespace

std::string unit_definitions(const target::MatrixUnit& unit) {
  std::string glsl = definitions("FRAGMENT", unit.fragment()) +
                     definition("VECTOR_WIDTH", unit.format.vector_width()) +
                     definition("WORKER_SIZE", unit.worker_size) +
                     definition("HAS_PARTIAL_SUMS", static_cast<int>(unit.has_partial_sums)) +
                     definition("SPLITS_FLOAT32", static_cast<int>(unit.splits_float32));
  if (unit.has_block_scales()) glsl += definition("SCALED_BLOCK", target::kScaledBlock);
  glsl += unit.format.helpers;
  if (unit.layout) {
    glsl += definition("INSTRUCTION_K", unit.shape.k);
    glsl += definition("OPERANDS_THROUGH_SHARED", static_cast<int>(unit.layout->loads_through_shared_memory));
    glsl += unit.layout->helpers;
  }
  return glsl.append(unit.helpers);
}

TiledShader::TiledShader(const passes::Kernel& kernel, passes::MatmulAxes axes,
                         const target::MatrixUnit& unit, const schedule::Tile& tile, int store_width,
                         ShaderBuilder& builder)
    : kernel_(kernel),
      axes_(std::move(axes)),
      unit_(unit),
      tile_(tile),
      store_width_(store_width),
      builder_(builder) {
  if (unit.format.operand == ElementType::float16) builder_.use_float16();
  if (unit.has_partial_sums) builder_.use_overflow_flag();
  define("IS_LEAN", static_cast<int>(tile.is_lean));
  define("WORKGROUP_SIZE", tile.workgroup_size(unit));
  define("PIPELINE_STAGES", tile.stages);
  define("STORE_VEC4S", store_width / 4);
  add(definitions("WORKERS", tile.workers) + definitions("FRAGMENTS", tile.fragments));
  define_size("BATCHES", count_of(axes_.batch));
  define_size("SIZE_M", count_of(axes_.m));
  define_size("SIZE_N", count_of(axes_.n));
}

void TiledShader::return_vector(CodeBlock& block, const ir::Indices& arguments, int first, int width,
                                const ElementAt& element_at) const {
  std::vector<Expr> values;
  values.reserve(width);
  for (int component = first; component < first + width; ++component) {
    const auto [value, is_used] = element_at(arguments, component);
    // The checks of partial sums look at every operand and result, so they must not see garbage.
    values.push_back(unit_.has_partial_sums ? expr::select(is_used, value, 0) : value);
    if (unit_.format.operand == ElementType::float16) block.check_overflow(value, is_used);
  }
  block.statement(text("return {};", block.packed(unit_.format.operand, values)));
}

void TiledShader::add_load_hook(std::string_view name, const ir::Shape& ranges, int width,
                                const ElementAt& element_at) {
  const ir::Indices at = ir::axes_of(ranges);
  CodeBlock block(builder_, argument_names(at, {"batch", "line", "k"}));
  return_vector(block, at, 0, width, element_at);
  code_ += text("{} {}(int batch, int line, int k) {{\n{}}}\n",
                word_vector_type(width * 4 / unit_.format.vector_width()), name, block.code());
}

void TiledShader::add_float_hook(std::string_view name, const ir::Shape& ranges, int width,
                                 const ElementAt& element_at) {
  const ir::Indices at = ir::axes_of(ranges);
  CodeBlock block(builder_, argument_names(at, {"batch", "line", "k"}));
  std::vector<std::string> floats;
  floats.reserve(width);
  for (int component = 0; component < width; ++component)
    floats.push_back(block.value(expr::cast(ElementType::float32, element_at(at, component).value)));
  code_ += text("{0} {1}(int batch, int line, int k) {{\n{2}  return {0}({3});\n}}\n",
                width == 8 ? "mat2x4" : "vec4", name, block.code(), join(floats, ", "));
}

bool TiledShader::add_unpacking_hooks(const ir::Shape& ranges, int vectors, const ElementAt& element_at) {
  const ir::Indices at = ir::axes_of(ranges);
  const auto names = argument_names(at, {"batch", "line", "k"});
  const int width = unit_.format.vector_width();
  EarlyLoads loads{{builder_, names}};
  std::string unpacking;
  for (int vector = 0; vector < vectors; ++vector) {
    CodeBlock block(builder_, names, &loads);
    return_vector(block, at, vector * width, width, element_at);
    unpacking +=
        vector + 1 < vectors ? text("  if (vector == {}) {{\n{}  }}\n", vector, block.code()) : block.code();
  }
  if (loads.words() == 0 || loads.words() > vectors * 4) return false;
  code_ += loads.function("LoadedB", "load_b(int batch, int line, int k)");
  code_ +=
      text("uvec4 unpack_b(LoadedB loaded, int batch, int line, int k, int vector) {{\n{}}}\n", unpacking);
  return true;
}

void TiledShader::add_scale_hooks(std::string_view operand, const ir::Indices& at, const Expr& scale) {
  const auto names = argument_names(at, {"batch", "line", "k"});
  EarlyLoads loads{{builder_, names}};
  CodeBlock block(builder_, names, &loads);
  block.statement(text("return {};", block.value(scale)));
  const std::string type = text("LoadedScale_{}", operand);
  code_ += loads.function(type, text("load_scale_{}(int batch, int line, int k)", operand));
  code_ += text("float unpack_scale_{}({} loaded, int batch, int line, int k) {{\n{}}}\n", operand, type,
                block.code());
}

void TiledShader::add_store_hooks() {
  const LinearIndex columns(axes_.n, store_width_);
  const ir::Indices at = ir::axes_of({count_of(axes_.batch), count_of(axes_.m), columns.vectors()});
  auto names = argument_names(at, {"batch", "row", "column_vector"});
  const Expr result = results_of(kernel_.body).front();
  const std::string accumulator_type = glsl_type(result.type());
  const std::string value_type = glsl_type(kernel_.value.type());
  // The epilogue leaves its results in the accumulators. If their type cannot hold a result, `store` computes
  // it instead.
  const bool has_epilogue =
      (value_type == accumulator_type || (value_type == "uint" && accumulator_type == "int")) &&
      kernel_.value.op() != expr::Op::bit_cast;
  const auto name_of = [](size_t component) { return text("values[{}][{}]", component / 4, component % 4); };
  std::vector<std::pair<int, Expr>> epilogue_values;
  std::vector<StoredElement> components;
  for (int component = 0; component < store_width_; ++component) {
    const Expr before_epilogue = expr::variable(component, result.type());
    const Expr after_epilogue = expr::variable(component, kernel_.value.type());
    names.emplace(before_epilogue, name_of(component));
    names.emplace(after_epilogue, text("{}({})", value_type, name_of(component)));
    schedule::Point point{{result, before_epilogue}};
    LinearIndex(axes_.batch).place(at[0], 0, point);
    LinearIndex(axes_.m).place(at[1], 0, point);
    const Expr is_valid = columns.place(at[2], component, point);
    const auto sum_at = [&](int column) { return expr::variable(column, result.type()); };
    const bool is_stored = schedule::place_column_group(kernel_, component, sum_at, point);
    expr::Rewriter rewrite = schedule::at_point(std::move(point));
    if (has_epilogue && is_stored) epilogue_values.emplace_back(component, rewrite(kernel_.value));
    components.push_back({rewrite(kernel_.output_index),
                          has_epilogue ? after_epilogue : rewrite(kernel_.value),
                          is_stored ? is_valid : expr::boolean(false)});
  }
  EarlyLoads loads{{builder_, names}};
  CodeBlock epilogue(builder_, names, can_load_before_results(kernel_) ? &loads : nullptr);
  // In a group of columns a result reads other columns' sums, so all are computed before any sum is replaced.
  std::vector<std::string> assignments;
  for (const auto& [component, value] : epilogue_values) {
    const std::string computed = builder_.fresh_name();
    epilogue.statement(text("{0} {1} = {0}({2});", accumulator_type, computed, epilogue.value(value)));
    assignments.push_back(text("{} = {};", name_of(component), computed));
  }
  for (const std::string& assignment : assignments) epilogue.statement(assignment);
  CodeBlock store(builder_, names);
  store.store(
      kernel_.output, components,
      axes_.n.size() == 1 && schedule::can_store_into_padding(kernel_, builder_.storage(), store_width_));
  define("EPILOGUE_WORDS", loads.words());
  define("EPILOGUE_ROW_WORDS", loads.words_along(at[1]));
  code_ += loads.function("LoadedForEpilogue", "load_for_epilogue(int batch, int row, int column_vector)");
  code_ +=
      text("void epilogue(LoadedForEpilogue loaded, {0}inout {1}) {{\n{2}}}\nvoid store({0}{1}) {{\n{3}}}\n",
           "int batch, int row, int column_vector, ",
           is_float(result.type()) ? "vec4 values[STORE_VEC4S]" : "ivec4 values[STORE_VEC4S]",
           epilogue.code(), store.code());
}

Shader TiledShader::finish(std::initializer_list<std::string_view> template_parts, const Expr& column_tiles) {
  add_store_hooks();
  code_.append(unit_definitions(unit_)).append(glsl::tile);
  if (unit_.splits_float32) code_ += glsl::split_float32;
  for (const std::string_view part : template_parts) code_ += part;
  const Expr workgroups =
      count_of(axes_.batch) * expr::ceil_div(count_of(axes_.m), tile_.size(unit_).m) * column_tiles;
  Shader shader = builder_.finish(tile_.workgroup_size(unit_), code_, workgroups);
  if (unit_.needs_full_subgroups) shader.subgroup_size = unit_.worker_size;
  return shader;
}

}  // namespace pumice::codegen
