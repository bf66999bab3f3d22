#include "codegen/attention_in_parts.hpp"

#include <algorithm>
#include <bit>

#include "codegen/templates.hpp"
#include "codegen/tiled.hpp"

namespace pumice::codegen {
namespace {

constexpr int kLanes = 8;
constexpr int kLargestTeam = 32;

class PartsWriter {
 public:
  PartsWriter(const passes::Kernel& kernel, const passes::StorageMap& storage, const Target& target)
      : kernel_(kernel),
        attention_(kernel.attention.value()),
        axes_(roles_of(attention_, kernel.outer)),
        interface_(kernel.output, storage, target),
        items_(ir::joined({axes_.batch, axes_.rows})),
        keys_(kernel.inner.front()[0]),
        team_(static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(
            std::max(vectors_of(attention_.depth), vectors_of(axes_.columns)), kLargestTeam)))) {}

  Shader write() {
    const Target& target = interface_.target();
    const int invocations = target.wants_small_shaders ? 64 : target.group_invocations >= 256 ? 256 : 128;
    const bool is_light = own_vectors(attention_.depth) + own_vectors(axes_.columns) == 2;
    const bool shuffles = target.has_shuffles && team_ <= target.subgroup_size;
    define("INVOCATIONS", invocations);
    define("INVOCATION", interface_.invocation_for_shuffles());
    define("SHUFFLES", static_cast<int>(shuffles));
    define("TEAM", team_);
    define("KEYS_AT_ONCE", !is_light ? 1 : target.wants_small_shaders ? 2 : 4);
    define("DEPTH_VECTORS", own_vectors(attention_.depth));
    define("COLUMN_VECTORS", own_vectors(axes_.columns));
    define("STATISTICS", kernel_.output.shape().back() - passes::Attention::kStatistics);
    define("PARTS", attention_.parts);
    define("ITEMS", interface_.size(items_.elements()));
    define("KEYS", interface_.size(keys_));
    add_load_hook("load_query", attention_.factors.left, attention_.depth);
    add_load_hook("load_key", attention_.factors.right, attention_.depth);
    add_load_hook("load_value", attention_.value, axes_.columns);
    add_score_hook();
    add_store_hook();

    Shader shader = interface_.finish(invocations, "", code_.append(template_named("attention_in_parts")));
    shader.groups = items_.elements();
    shader.summary = {"attention",
                      {Counter(axes_.batch).elements(), Counter(axes_.rows).elements() / attention_.parts,
                       keys_, Counter(attention_.depth).elements()},
                      text("in {} parts", attention_.parts)};
    return shader;
  }

 private:
  static int64_t vectors_of(const ir::Indices& axes) {
    return Counter(axes, kLanes).vectors().as_int().value();
  }
  [[nodiscard]] int64_t own_vectors(const ir::Indices& axes) const {
    return (vectors_of(axes) + team_ - 1) / team_;
  }

  template <class Value>
  void define(std::string_view name, const Value& value) {
    code_ += text("#define {} {}\n", name, value);
  }

  /// For a hook's first two arguments.
  [[nodiscard]] Point point_at(const ir::Indices& at) const {
    Point point{{kernel_.inner.front(), at[1]}};
    items_.place(at[0], 0, point);
    return point;
  }

  void add_load_hook(std::string_view name, const Expr& element, const ir::Indices& along) {
    const ir::Indices at = ir::axes_of({items_.elements(), keys_, own_vectors(along) * team_});
    Block block(interface_, argument_names(at, {"item", "key", "vector"}));
    std::vector<std::string> lanes;
    for (int lane = 0; lane < kLanes; ++lane) {
      Point point = point_at(at);
      const Expr is_valid = Counter(along, kLanes).place(at[2], lane, point);
      lanes.push_back(block.value(expr::select(is_valid, at_point(std::move(point))(element), 0)));
    }
    code_ += text("mat2x4 {}(int item, int key, int vector) {{\n{}  return mat2x4({});\n}}\n", name,
                  block.code(), join(lanes, ", "));
  }

  void add_score_hook() {
    const ir::Indices at = ir::axes_of({items_.elements(), keys_});
    auto names = argument_names(at, {"item", "key"});
    names.emplace(attention_.product, "product");
    Block block(interface_, std::move(names));
    const std::string score = block.value(at_point(point_at(at))(attention_.score));
    code_ +=
        text("float score(int item, int key, float product) {{\n{}  return {};\n}}\n", block.code(), score);
  }

  void add_store_hook() {
    const ir::Indices at = ir::axes_of({items_.elements(), kernel_.output.shape().back()});
    const Expr value = expr::variable(0, ElementType::float32);
    auto names = argument_names(at, {"item", "column"});
    names.emplace(value, "value");
    ir::Indices index = at_point(point_at(at))(kernel_.output_index);
    index.back() = at[1];
    Block block(interface_, std::move(names));
    block.store(kernel_.output, {{index, value, expr::boolean(true)}}, false);
    code_ += text("void store(int item, int column, float value) {{\n{}}}\n", block.code());
  }

  const passes::Kernel& kernel_;
  const passes::Attention& attention_;
  passes::ProductAxes axes_;
  Interface interface_;
  /// The axis of the parts is the last of them.
  Counter items_;
  Expr keys_;
  int team_;
  std::string code_;
};

}  // namespace

Shader generate_attention_in_parts(const passes::Kernel& kernel, const passes::StorageMap& storage,
                                   const Target& target) {
  return PartsWriter(kernel, storage, target).write();
}

}  // namespace pumice::codegen
