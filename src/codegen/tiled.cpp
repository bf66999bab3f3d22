#include "codegen/tiled.hpp"

#include <algorithm>

#include "codegen/spelling.hpp"
#include "codegen/templates.hpp"
#include "codegen/tuning.hpp"
#include "support/element_type.hpp"

namespace pumice::codegen {
namespace {

/// Each variant takes a driver a third of a second to compile, so it has to be this much faster at some size.
constexpr double kLeastGain = 1.2;

struct TileChoice {
  /// Whether it beats the choices after it.
  Expr is_best;
  Tile tile;
};

/// The product with its dynamic sizes scaled from their examples by a power of two, as far as they can be.
ProductSize scaled(const ProductSize& product, int power) {
  const auto scale = [&](const Expr& size) -> Expr {
    if (size.as_int()) return size;
    const int64_t example = std::max<int64_t>(example_value(size), 1);
    if (power >= 0) return example << power;
    expr::Rewriter at_smallest([](const Expr& node, expr::Rewriter&) {
      return node.op() == expr::Op::symbol ? std::optional<Expr>(1) : std::nullopt;
    });
    return max(max(at_smallest(size), example >> -power), 1);
  };
  return {scale(product.batches), scale(product.rows), scale(product.columns), scale(product.depth)};
}

std::vector<TileChoice> estimated_choices(const TileSpace& space, const Target& target) {
  if (target.wants_small_shaders) return {{expr::boolean(true), space.legal.front()}};
  std::vector<Tile> winners;
  for (const int power : {0, 5, -5}) {
    const ProductSize sample = scaled(space.size, power);
    const auto cost = [&](const Tile& tile) {
      return static_cast<double>(example_value(space.cost(sample, tile)));
    };
    const Tile best = std::ranges::min(space.legal, {}, cost);
    if (winners.empty() || cost(best) * kLeastGain < cost(std::ranges::min(winners, {}, cost)))
      winners.push_back(best);
  }
  std::vector<TileChoice> choices;
  for (auto tile = winners.begin(); tile != winners.end(); ++tile) {
    Expr is_best = expr::boolean(true);
    for (auto later = tile + 1; later != winners.end(); ++later)
      is_best = is_best && less_equal(space.cost(space.size, *tile), space.cost(space.size, *later));
    choices.push_back({is_best, *tile});
  }
  return choices;
}

/// A tile that is not legal comes from a damaged or foreign file, and is passed over.
std::vector<TileChoice> tuned_choices(const TileSpace& space, const Tuning& tuning, const Digest& kernel) {
  if (tuning.trial) {
    if (*tuning.trial >= space.legal.size()) return {};
    return {{expr::boolean(true), space.legal[*tuning.trial]}};
  }
  std::vector<TileChoice> choices;
  for (auto entry = tuning.winners.lower_bound({kernel});
       entry != tuning.winners.end() && entry->first.kernel == kernel; ++entry) {
    const auto& [workload, tile] = *entry;
    Expr applies = expr::boolean(std::ranges::count(space.legal, tile) > 0);
    for (size_t i = 0; i < workload.size.size(); ++i)
      applies = applies && equal(space.size.all()[i], workload.size[i]);
    if (applies.as_int() != 0) choices.push_back({applies, tile});
  }
  return choices;
}

}  // namespace

std::vector<Variant> tiled_variants(const TileSpace& space, const Target& target,
                                    const std::function<Shader(const Tile&)>& write) {
  if (target.forced_tile) return {{expr::boolean(true), write(*target.forced_tile)}};
  std::vector<TileChoice> choices;
  Digest kernel;
  if (target.tuning != nullptr) {
    kernel = digest_of(write(space.legal.front()).glsl);
    choices = tuned_choices(space, *target.tuning, kernel);
  }
  std::ranges::move(estimated_choices(space, target), std::back_inserter(choices));
  std::vector<Variant> variants;
  for (const auto& [is_best, tile] : choices) {
    Shader& shader = variants.emplace_back(Variant{is_best, write(tile)}).shader;
    if (target.tuning != nullptr) shader.tiling = {kernel, space.size, tile, space.legal.size()};
    if (expr::proven(is_best)) break;
  }
  return variants;
}

int store_lanes(const passes::Kernel& kernel, const passes::ProductAxes& axes,
                const passes::StorageMap& storage) {
  const ElementType type = storage.of(kernel.output).type;
  const Expr columns = axes.columns.back()[0];
  const bool fills_eight =
      type == ElementType::float16 ? columns.bounds().high > 4 : is_byte(type) && (columns % 8).as_int() == 0;
  return fills_eight ? 8 : 4;
}

std::unordered_map<Expr, std::string> argument_names(const ir::Indices& arguments,
                                                     const std::vector<std::string>& names) {
  std::unordered_map<Expr, std::string> named;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].op() == expr::Op::axis) named.emplace(arguments[i], names[i]);
  }
  return named;
}

TiledShader::TiledShader(const passes::Kernel& kernel, const passes::ProductAxes& axes,
                         const passes::StorageMap& storage, const Target& target, const Form& form,
                         const Tile& tile)
    : kernel_(kernel), axes_(axes), form_(form), tile_(tile), interface_(kernel.output, storage, target) {
  const auto define_each = [&](const std::array<const char*, 3>& names, const Extent3& extent) {
    define(names[0], extent.rows);
    define(names[1], extent.columns);
    define(names[2], extent.depth);
  };
  if (form.factor_type() == ElementType::float16) interface_.use_halves();
  define("COOPERATIVE", static_cast<int>(uses_tensor_cores(form, target)));
  define("EMULATED", static_cast<int>(target.quads == Quads::emulated));
  define("HAS_DOT_PRODUCT", static_cast<int>(uses_dot_products()));
  define("VECTOR", form.vector);
  define("INVOCATIONS", form.invocations(tile));
  define("STAGES", tile.stages);
  define("STORE_QUADS", store_lanes(kernel, axes, storage) / 4);
  define_each({"FRAGMENT_ROWS", "FRAGMENT_COLUMNS", "FRAGMENT_DEPTH"}, form.fragment);
  define_each({"WORKER_ROWS", "WORKER_COLUMNS", "WORKER_DEPTH"}, tile.workers);
  define_each({"ROW_FRAGMENTS", "COLUMN_FRAGMENTS", "DEPTH_FRAGMENTS"}, tile.fragments);
  define_size("BATCHES", Counter(axes.batch).elements());
  define_size("ROWS", Counter(axes.rows).elements());
  define_size("COLUMNS", Counter(axes.columns).elements());
}

void TiledShader::add_load_hook(std::string_view name, const ir::Shape& ranges, int lanes,
                                const LaneValue& element) {
  const ir::Indices at = ir::axes_of(ranges);
  std::vector<Expr> values;
  values.reserve(lanes);
  Block block(interface_, argument_names(at, {"batch", "own", "depth"}));
  for (int lane = 0; lane < lanes; ++lane) {
    const auto [value, is_used] = element(at, lane);
    values.push_back(value);
    if (form_.factor_type() == ElementType::float16) block.check_overflow(value, is_used);
  }
  block.statement(text("return {};", block.packed(form_.factor_type(), values)));
  code_ += text("{} {}(int batch, int own, int depth) {{\n{}}}\n", word_vector_type(lanes * 4 / form_.vector),
                name, block.code());
}

void TiledShader::add_store_hooks() {
  const passes::StorageMap& storage = interface_.storage();
  const Counter columns(axes_.columns, store_lanes(kernel_, axes_, storage));
  const ir::Indices at =
      ir::axes_of({Counter(axes_.batch).elements(), Counter(axes_.rows).elements(), columns.vectors()});
  auto names = argument_names(at, {"batch", "row", "column_vector"});
  const Expr& result = kernel_.stages.front().result;
  const std::string sum_type = glsl_type(result.type());
  const std::string value_type = glsl_type(kernel_.value.type());
  const bool fits_sums = (value_type == sum_type || (value_type == "uint" && sum_type == "int")) &&
                         kernel_.value.op() != expr::Op::bit_cast;
  const auto sum_name = [](size_t lane) { return text("sums[{}][{}]", lane / 4, lane % 4); };
  std::vector<Expr> finished;
  std::vector<Lane> lanes;
  for (int lane = 0; lane < columns.lanes(); ++lane) {
    const Expr sum = expr::variable(lane, result.type());
    const Expr finished_sum = expr::variable(lane, kernel_.value.type());
    names.emplace(sum, sum_name(lane));
    names.emplace(finished_sum, text("{}({})", value_type, sum_name(lane)));
    Point point{{result, sum}};
    Counter(axes_.batch).place(at[0], 0, point);
    Counter(axes_.rows).place(at[1], 0, point);
    const Expr is_valid = columns.place(at[2], lane, point);
    expr::Rewriter rewrite = at_point(std::move(point));
    if (fits_sums) finished.push_back(rewrite(kernel_.value));
    lanes.push_back(
        {rewrite(kernel_.output_index), fits_sums ? finished_sum : rewrite(kernel_.value), is_valid});
  }
  Block finish(interface_, names);
  for (size_t lane = 0; lane < finished.size(); ++lane)
    finish.statement(text("{} = {}({});", sum_name(lane), sum_type, finish.value(finished[lane])));
  Block store(interface_, names);
  store.store(kernel_.output, lanes,
              axes_.columns.size() == 1 && spare_lanes_are_padding(kernel_, storage, columns.lanes()));
  code_ += text("void finish({0}inout {1}) {{\n{2}}}\nvoid store({0}{1}) {{\n{3}}}\n",
                "int batch, int row, int column_vector, ",
                is_float(result.type()) ? "vec4 sums[STORE_QUADS]" : "ivec4 sums[STORE_QUADS]", finish.code(),
                store.code());
}

Shader TiledShader::finish(std::string_view template_name, const Expr& tiled_columns) {
  add_store_hooks();
  for (const char* part : {"sums", "tile", form_.kind == Form::Kind::quads ? "quads" : "fragments"})
    code_ += template_named(part);
  code_ += template_named(template_name);
  const bool is_cooperative = uses_tensor_cores(form_, interface_.target());
  std::string directives = is_cooperative ? cooperative_directives(form_) : "";
  if (uses_dot_products()) directives += "#extension GL_EXT_integer_dot_product : require\n";
  Shader shader = interface_.finish(form_.invocations(tile_), directives, code_);
  if (is_cooperative) shader.subgroup_size = interface_.target().subgroup_size;
  const Extent3 size = form_.size_of(tile_);
  shader.groups = Counter(axes_.batch).elements() *
                  expr::ceil_div(Counter(axes_.rows).elements(), size.rows) *
                  expr::ceil_div(tiled_columns, size.columns);
  return shader;
}

}  // namespace pumice::codegen
