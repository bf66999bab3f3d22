#include "codegen/decode_attention.hpp"

#include "codegen/code_block.hpp"
#include "codegen_shaders.inc"
#include "schedule/split.hpp"

namespace pumice::codegen {
namespace {

using schedule::at_point;
using schedule::DecodeAttentionMapping;
using schedule::LinearIndex;
using schedule::Point;

constexpr int kWidth = DecodeAttentionMapping::kVectorWidth;

class DecodeAttentionPrinter {
 public:
  DecodeAttentionPrinter(const passes::Kernel& kernel, const DecodeAttentionMapping& mapping,
                         ShaderBuilder& builder)
      : kernel_(kernel),
        attention_(*kernel.as<passes::Attention>()),
        axes_(roles_of(attention_, kernel.outer)),
        mapping_(mapping),
        builder_(builder),
        points_(ir::joined({axes_.batch, axes_.m})),
        keys_(kernel.inner.front()[0]) {}

  Shader print() {
    const passes::Split& split = kernel_.split.value();
    const int reach = builder_.shuffle_reach();
    code_ += definition("WORKGROUP_SIZE", mapping_.workgroup_size);
    code_ += definition("INVOCATION", builder_.invocation_for_shuffles());
    code_ += definition("SHUFFLES", static_cast<int>(reach > 1 && mapping_.cluster_size <= reach));
    code_ += definition("CLUSTER_SIZE", mapping_.cluster_size);
    code_ += definition("KEYS_PER_ITERATION", mapping_.keys_per_iteration);
    code_ += definition("HEAD_VECTORS", vectors_per_invocation(attention_.head_axes));
    code_ += definition("VALUE_VECTORS", vectors_per_invocation(axes_.n));
    code_ += definition("STATISTICS_COLUMN", kernel_.output.shape().back() - schedule::kSoftmaxColumns);
    code_ += definition("SPLITS", split.axis[0]);
    code_ += definition("KEYS_PER_SPLIT", builder_.size(split.length));
    code_ += definition("POINTS", builder_.size(points_.elements()));
    code_ += definition("KEYS", builder_.size(keys_));
    add_load_hook("load_query", attention_.query, attention_.head_axes);
    add_load_hook("load_key", attention_.key, attention_.head_axes);
    add_load_hook("load_value", attention_.value, axes_.n);
    add_score_hook();
    add_store_hook();
    return builder_.finish(mapping_.workgroup_size, code_.append(glsl::attention_decode), points_.elements());
  }

 private:
  [[nodiscard]] Expr vectors_per_invocation(const ir::Indices& axes) const {
    return expr::ceil_div(LinearIndex(axes, kWidth).vectors(), mapping_.cluster_size);
  }

  /// Gives the kernel's axes their values from a hook's first two arguments, `point` and `key`.
  [[nodiscard]] Point point_at(const ir::Indices& at) const {
    Point point{{kernel_.inner.front(), at[1]}};
    points_.place(at[0], 0, point);
    return point;
  }

  void add_load_hook(std::string_view name, const Expr& element, const ir::Indices& element_axes) {
    const ir::Indices at = ir::axes_of(
        {points_.elements(), keys_, vectors_per_invocation(element_axes) * mapping_.cluster_size});
    CodeBlock block(builder_, argument_names(at, {"point", "key", "vector"}));
    std::vector<std::string> components;
    for (int component = 0; component < kWidth; ++component) {
      Point point = point_at(at);
      const Expr is_valid = LinearIndex(element_axes, kWidth).place(at[2], component, point);
      components.push_back(block.value(expr::select(is_valid, at_point(std::move(point))(element), 0)));
    }
    code_ += text("mat2x4 {}(int point, int key, int vector) {{\n{}  return mat2x4({});\n}}\n", name,
                  block.code(), join(components, ", "));
  }

  void add_score_hook() {
    const ir::Indices at = ir::axes_of({points_.elements(), keys_});
    auto names = argument_names(at, {"point", "key"});
    names.emplace(attention_.dot, "dot_product");
    CodeBlock block(builder_, std::move(names));
    const std::string score = block.value(at_point(point_at(at))(attention_.score));
    code_ += text("float score(int point, int key, float dot_product) {{\n{}  return {};\n}}\n", block.code(),
                  score);
  }

  void add_store_hook() {
    const ir::Indices at = ir::axes_of({points_.elements(), kernel_.output.shape().back()});
    const Expr value = expr::variable(0, ElementType::float32);
    auto names = argument_names(at, {"point", "column"});
    names.emplace(value, "value");
    ir::Indices index = at_point(point_at(at))(kernel_.output_index);
    index.back() = at[1];
    CodeBlock block(builder_, std::move(names));
    block.store(kernel_.output, {{index, value, expr::boolean(true)}}, false);
    code_ += text("void store(int point, int column, float value) {{\n{}}}\n", block.code());
  }

  const passes::Kernel& kernel_;
  const passes::Attention& attention_;
  passes::MatmulAxes axes_;
  const DecodeAttentionMapping& mapping_;
  ShaderBuilder& builder_;
  /// Flattens the batches, heads, queries and splits. The template relies on the splits coming last.
  LinearIndex points_;
  Expr keys_;
  std::string code_;
};

}  // namespace

Shader print_mapping(const schedule::Dispatch& dispatch, const DecodeAttentionMapping& mapping,
                     ShaderBuilder& builder) {
  return DecodeAttentionPrinter(dispatch.kernel, mapping, builder).print();
}

}  // namespace pumice::codegen
