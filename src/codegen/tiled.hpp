// What tiled matmuls and tiled attention share: the macros and hooks that come before their templates.
// shaders/tile.glsl lists them.
#pragma once

#include "codegen/code_block.hpp"

namespace pumice::codegen {

/// The macros and the helpers through which a template uses a matrix unit.
std::string unit_definitions(const target::MatrixUnit& unit);

class TiledShader {
 public:
  /// `store_width` is as in schedule::MatmulMapping.
  TiledShader(const passes::Kernel& kernel, passes::MatmulAxes axes, const target::MatrixUnit& unit,
              const schedule::Tile& tile, int store_width, ShaderBuilder& builder);

  template <class Value>
  void define(std::string_view name, const Value& value) {
    code_ += definition(name, value);
  }
  /// Defines the macro as a literal if the size is fixed, and otherwise as a parameter.
  void define_size(std::string_view name, const Expr& size) { define(name, builder_.size(size)); }
  void add(std::string_view code) { code_ += code; }

  struct LoadedElement {
    Expr value;
    /// False where the element is padding that affects no result, so that it may have any value.
    Expr is_used = expr::boolean(true);
  };
  using ElementAt = std::function<LoadedElement(const ir::Indices& arguments, int component)>;
  /// Adds the hook `name(int batch, int line, int k)`, which returns `width` operand elements packed into a
  /// vector of words. The template must keep each argument below its entry in `ranges`.
  void add_load_hook(std::string_view name, const ir::Shape& ranges, int width, const ElementAt& element_at);
  /// The same, but the hook returns 4 floats as a vec4, or 8 as a mat2x4.
  void add_float_hook(std::string_view name, const ir::Shape& ranges, int width, const ElementAt& element_at);
  /// For quantised weights, adds two hooks in place of `load_b`. A template can then prefetch the weights as
  /// they are stored, and unpack them only when it needs them:
  ///   LoadedB load_b(int batch, int line, int k)
  ///   uvec4 unpack_b(LoadedB loaded, int batch, int line, int k, int vector)
  /// One load serves `vectors` operand vectors, whose components `element_at` counts through. Adds nothing
  /// and returns false if the loaded words would take more registers than those vectors.
  bool add_unpacking_hooks(const ir::Shape& ranges, int vectors, const ElementAt& element_at);
  /// Adds the two hooks that load and unpack the scale of a block of the operand "a" or "b". `scale` is an
  /// expression of their arguments `at`.
  void add_scale_hooks(std::string_view operand, const ir::Indices& at, const Expr& scale);

  /// Adds the hooks that store, and then the template. `column_tiles` is the number of workgroups that cover
  /// N.
  Shader finish(std::initializer_list<std::string_view> template_parts, const Expr& column_tiles);

 private:
  /// Adds to `block` the statement that returns the components from `first` on, as one vector of words.
  void return_vector(CodeBlock& block, const ir::Indices& arguments, int first, int width,
                     const ElementAt& element_at) const;

  /// Adds `load_for_epilogue`, which loads biases and residuals, `epilogue`, which turns a vector of
  /// accumulators into results, and `store`, which writes those. Drivers do not move a load ahead of a store,
  /// a loop or a barrier. With three hooks, a template can issue the loads long before it needs them.
  void add_store_hooks();

  const passes::Kernel& kernel_;
  passes::MatmulAxes axes_;
  const target::MatrixUnit& unit_;
  schedule::Tile tile_;
  int store_width_;
  ShaderBuilder& builder_;
  std::string code_;
};

}  // namespace pumice::codegen
