// What products and attention share: the text around a template, and a variant for each tile that is chosen.
#pragma once

#include "codegen/form.hpp"
#include "codegen/lanes.hpp"
#include "support/format.hpp"

namespace pumice::codegen {

/// The macros and hooks of one tiled shader.
class TiledShader {
 public:
  TiledShader(const passes::Kernel& kernel, const passes::ProductAxes& axes,
              const passes::StorageMap& storage, const Target& target, const Form& form, const Tile& tile);

  [[nodiscard]] Interface& interface() { return interface_; }

  template <class Value>
  void define(std::string_view name, const Value& value) {
    code_ += text("#define {} {}\n", name, value);
  }
  /// A literal, unless the size is dynamic.
  void define_size(std::string_view name, const Expr& size) { define(name, interface_.size(size)); }
  void add(std::string_view code) { code_ += code; }

  struct Loaded {
    Expr element;
    /// False where the element is padding that reaches no result, and may be anything.
    Expr is_used = expr::boolean(true);
  };
  using LaneValue = std::function<Loaded(const ir::Indices& arguments, int lane)>;
  /// `uvecN name(int batch, int own, int depth)`, whose arguments stay below `ranges`, and whose result holds
  /// `lanes` elements of the form's factors.
  void add_load_hook(std::string_view name, const ir::Shape& ranges, int lanes, const LaneValue& element);

  /// Adds the store hooks and the template. A tile spans `tiled_columns` of the result.
  Shader finish(std::string_view template_name, const Expr& tiled_columns);

 private:
  /// `finish` turns a vector of sums into results, and `store` writes those. They are apart so that a
  /// template can have the loads of many vectors in flight: no driver moves a load ahead of a store.
  void add_store_hooks();
  [[nodiscard]] bool uses_dot_products() const {
    return form_.kind == Form::Kind::registers && form_.factor_type() == ElementType::int8 &&
           interface_.target().has_integer_dot_product;
  }

  const passes::Kernel& kernel_;
  const passes::ProductAxes& axes_;
  Form form_;
  Tile tile_;
  Interface interface_;
  std::string code_;
};

/// The columns that one store writes: 8 of float16 or of bytes where they fit, and else 4.
int store_lanes(const passes::Kernel& kernel, const passes::ProductAxes& axes,
                const passes::StorageMap& storage);

/// Names for those of a hook's arguments that are not the literal 0.
std::unordered_map<Expr, std::string> argument_names(const ir::Indices& arguments,
                                                     const std::vector<std::string>& names);

struct TileSpace {
  ProductSize size;
  /// Not empty.
  std::vector<Tile> legal;
  /// The time that a tile is expected to take at some size, in any unit.
  std::function<Expr(const ProductSize&, const Tile&)> cost;
};

/// One variant for a fixed size; for a dynamic one, the few tiles that win as it grows. Tuned tiles come
/// first.
std::vector<Variant> tiled_variants(const TileSpace& space, const Target& target,
                                    const std::function<Shader(const Tile&)>& write);

}  // namespace pumice::codegen
