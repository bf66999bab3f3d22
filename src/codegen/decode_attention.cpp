#include "codegen/decode_attention.hpp"

#include "codegen/code_block.hpp"
#include "codegen/key_range_hook.hpp"
#include "codegen_shaders.inc"
#include "schedule/split.hpp"

namespace pumice::codegen {
namespace {

using passes::count_of;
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
        split_(kernel.split.value().axis),
        mapping_(mapping),
        builder_(builder) {
    std::erase(axes_.m, split_);
  }

  Shader print() {
    const int reach = builder_.shuffle_reach();
    code_ += definition("WORKGROUP_SIZE", mapping_.workgroup_size);
    code_ += definition("INVOCATION", builder_.invocation_for_shuffles());
    code_ += definition("SHUFFLES", static_cast<int>(reach > 1 && mapping_.cluster_size <= reach));
    code_ += definition("CLUSTER_SIZE", mapping_.cluster_size);
    code_ += definition("KEYS_PER_ITERATION", mapping_.keys_per_iteration);
    code_ += definition("HEAD_VECTORS", vectors_per_invocation(attention_.head_axes));
    code_ += definition("VALUE_VECTORS", vectors_per_invocation(axes_.n));
    code_ += definition("STATISTICS_COLUMN", kernel_.output.shape().back() - schedule::kSoftmaxColumns);
    code_ += definition("QUERIES", mapping_.queries);
    code_ += definition("SPLITS", split_[0]);
    code_ += definition("BATCHES", builder_.size(count_of(axes_.batch)));
    code_ += definition("SIZE_M", builder_.size(count_of(axes_.m)));
    code_ += definition("KEYS", builder_.size(count_of(kernel_.inner)));
    code_ += key_range_hook(kernel_, axes_.batch, axes_.m, builder_);
    add_load_hook("load_query", attention_.query, axes_.m, attention_.head_axes);
    add_load_hook("load_key", attention_.key, kernel_.inner, attention_.head_axes);
    add_load_hook("load_value", attention_.value, kernel_.inner, axes_.n);
    add_score_hook();
    add_store_hook();
    const Expr workgroups =
        count_of(axes_.batch) * split_[0] * expr::ceil_div(count_of(axes_.m), mapping_.queries);
    return builder_.finish(mapping_.workgroup_size, code_.append(glsl::attention_decode), workgroups);
  }

 private:
  [[nodiscard]] Expr vectors_per_invocation(const ir::Indices& axes) const {
    return expr::ceil_div(LinearIndex(axes, kWidth).vectors(), mapping_.cluster_size);
  }

  /// Gives the kernel's axes their values from a hook's first two arguments: the batch, and the number of a
  /// query or a key, which counts through `line_axes`.
  [[nodiscard]] Point point_at(const ir::Indices& at, const ir::Indices& line_axes) const {
    Point point;
    LinearIndex(axes_.batch).place(at[0], 0, point);
    LinearIndex(line_axes).place(at[1], 0, point);
    return point;
  }

  void add_load_hook(std::string_view name, const Expr& element, const ir::Indices& line_axes,
                     const ir::Indices& element_axes) {
    const ir::Indices at = ir::axes_of({count_of(axes_.batch), count_of(line_axes),
                                        vectors_per_invocation(element_axes) * mapping_.cluster_size});
    CodeBlock block(builder_, argument_names(at, {"batch", "line", "vector"}));
    std::vector<std::string> components;
    for (int component = 0; component < kWidth; ++component) {
      Point point = point_at(at, line_axes);
      const Expr is_valid = LinearIndex(element_axes, kWidth).place(at[2], component, point);
      components.push_back(block.value(expr::select(is_valid, at_point(std::move(point))(element), 0)));
    }
    code_ += text("mat2x4 {}(int batch, int line, int vector) {{\n{}  return mat2x4({});\n}}\n", name,
                  block.code(), join(components, ", "));
  }

  void add_score_hook() {
    const ir::Indices at = ir::axes_of({count_of(axes_.batch), count_of(axes_.m), count_of(kernel_.inner)});
    auto names = argument_names(at, {"batch", "query", "key"});
    names.emplace(attention_.dot, "dot_product");
    Point point = point_at(at, axes_.m);
    point.emplace(kernel_.inner.front(), at[2]);
    CodeBlock block(builder_, std::move(names));
    const std::string score = block.value(at_point(std::move(point))(attention_.score));
    code_ += text("float score(int batch, int query, int key, float dot_product) {{\n{}  return {};\n}}\n",
                  block.code(), score);
  }

  void add_store_hook() {
    const ir::Indices at =
        ir::axes_of({count_of(axes_.batch), count_of(axes_.m), split_[0], kernel_.output.shape().back()});
    const Expr value = expr::variable(0, ElementType::float32);
    auto names = argument_names(at, {"batch", "query", "split", "column"});
    names.emplace(value, "value");
    Point point = point_at(at, axes_.m);
    point.emplace(split_, at[2]);
    ir::Indices index = at_point(std::move(point))(kernel_.output_index);
    index.back() = at[3];
    CodeBlock block(builder_, std::move(names));
    block.store(kernel_.output, {{index, value, expr::boolean(true)}}, false);
    code_ +=
        text("void store(int batch, int query, int split, int column, float value) {{\n{}}}\n", block.code());
  }

  const passes::Kernel& kernel_;
  const passes::Attention& attention_;
  /// Its `m` has only the axes that count queries, and not `split_`.
  passes::MatmulAxes axes_;
  Expr split_;
  const DecodeAttentionMapping& mapping_;
  ShaderBuilder& builder_;
  std::string code_;
};

}  // namespace

Shader print_mapping(const schedule::Dispatch& dispatch, const DecodeAttentionMapping& mapping,
                     ShaderBuilder& builder) {
  return DecodeAttentionPrinter(dispatch.kernel, mapping, builder).print();
}

}  // namespace pumice::codegen
