#include "codegen/matmul.hpp"

#include "codegen/loops.hpp"
#include "codegen/tiled.hpp"
#include "codegen_shaders.inc"
#include "schedule/matmul_indexing.hpp"

namespace pumice::codegen {
namespace {

using schedule::LinearIndex;
using schedule::MatmulOperand;

/// The templates know nothing of split-K. To them each split is one more batch, whose K is the length of a
/// split. The hooks take the template's batch number apart again, and add the start of the split to the index
/// along K.
class MatmulPrinter {
 public:
  MatmulPrinter(const schedule::Dispatch& dispatch, const schedule::MatmulMapping& mapping,
                ShaderBuilder& builder)
      : dispatch_(dispatch),
        mapping_(mapping),
        unit_(mapping.unit),
        builder_(builder),
        indexing_(dispatch.kernel, unit_, mapping.store_width),
        splits_(mapping.tile.k_splits),
        // If K is 0, the template still takes one step, over zeros.
        k_steps_(expr::max(
            expr::ceil_div(dispatch.kernel.split ? dispatch.kernel.split->length : indexing_.size().k,
                           tile_size().k),
            1)),
        shader_(dispatch.kernel, template_axes(), unit_, mapping.tile, mapping.store_width, builder) {}

  Shader print() {
    if (unit_.layout) shader_.add(print_prologue(dispatch_, builder_));
    shader_.define("A_IS_K_MAJOR", mapping_.a.is_k_major);
    shader_.define("B_IS_K_MAJOR", mapping_.b.is_k_major);
    shader_.define_size("K_STEPS", k_steps_);
    shader_.define("SPARE_REGISTERS", mapping_.spare_registers.throughout);
    shader_.define("SPARE_REGISTERS_IN_LAST_STEP", mapping_.spare_registers.in_last_step);
    if (unit_.layout) shader_.define_size("B_FRAGMENTS", indexing_.n_fragments());
    const Expr column_tiles = expr::ceil_div(indexing_.size().n, tile_size().n);
    if (mapping_.b.low) return print_split(*mapping_.b.low, column_tiles);
    add_load_hook("load_a", mapping_.a);
    if (unit_.layout) {
      mapping_.b.packed ? add_packed_fragment_hook("load_b", *mapping_.b.packed)
                        : add_dequantising_fragment_hooks();
      return shader_.finish({glsl::direct_tile, glsl::epilogue_loads, glsl::matmul_direct, glsl::direct_steps,
                             glsl::direct_store},
                            column_tiles);
    }
    shader_.define("PEELS_LAST_STEP", mapping_.peels_last_step);
    shader_.define("B_IS_IN_BLOCKS", mapping_.b.is_in_blocks);
    shader_.define("STREAMS_B", static_cast<int>(mapping_.tile.streams_b));
    mapping_.tile.streams_b ? add_block_hook(mapping_.b.packed.value()) : add_load_hook("load_b", mapping_.b);
    if (unit_.kind == target::UnitKind::cooperative)
      return shader_.finish({glsl::cooperative_tile, glsl::epilogue_loads, glsl::matmul_cooperative,
                             glsl::cooperative_store, glsl::pipeline},
                            column_tiles);
    if (!unit_.has_block_scales())
      return shader_.finish({glsl::per_invocation, glsl::matmul_per_invocation, glsl::pipeline},
                            column_tiles);
    add_scale_hooks("a", mapping_.a);
    add_scale_hooks("b", mapping_.b);
    return shader_.finish(
        {glsl::per_invocation, glsl::matmul_per_invocation, glsl::block_scales, glsl::pipeline},
        column_tiles);
  }

 private:
  Shader print_split(const MatmulOperand::LowParts& low, const Expr& column_tiles) {
    const MatmulOperand& a = mapping_.a;
    const MatmulOperand& b = mapping_.b;
    const int width = unit_.format.vector_width();
    const Expr k_range = loaded_k() / width;
    const bool has_weights = b.packed.value().is_constant();
    shader_.define("B_IS_WEIGHT", static_cast<int>(has_weights));
    const auto add_hook = [&](std::string_view name, const MatmulOperand& operand) {
      const ir::Shape ranges{template_batches(), passes::count_of(operand.own_axes), k_range};
      shader_.add_float_hook(name, ranges, width, [&](const ir::Indices& at, int component) {
        return TiledShader::LoadedElement{
            indexing_.element_at(operand, unsplit(at, k_range), width, component)};
      });
    };
    add_hook("load_a", a);
    if (!has_weights) add_hook("load_whole_b", b);
    const ir::Tensor& scales = low.columns.scales;
    shader_.add_float_hook(
        "load_column_scales", {template_batches(), scales.shape()[1] / 4, 1}, 4,
        [&](const ir::Indices& at, int component) {
          return TiledShader::LoadedElement{scales({at[0] / splits_, (at[1] * 4) + component})};
        });
    if (unit_.layout) {
      add_packed_fragment_hook("load_b", b.packed.value());
      add_packed_fragment_hook("load_b_low", low.packed);
      return shader_.finish({glsl::split_matmul, glsl::direct_tile, glsl::epilogue_loads,
                             glsl::split_matmul_direct, glsl::direct_steps, glsl::direct_store},
                            column_tiles);
    }
    add_load_hook("load_b", b);
    add_load_hook("load_b_low", {.element = b.element, .own_axes = b.own_axes, .packed = low.packed});
    return shader_.finish({glsl::split_matmul, glsl::cooperative_tile, glsl::epilogue_loads,
                           glsl::split_matmul_cooperative, glsl::cooperative_store},
                          column_tiles);
  }

  [[nodiscard]] target::Mnk tile_size() const { return mapping_.tile.size(unit_); }
  /// The number of elements along K that one workgroup loads, including the padding up to a whole step.
  [[nodiscard]] Expr loaded_k() const { return k_steps_ * tile_size().k; }
  [[nodiscard]] Expr template_batches() const { return indexing_.size().batches * splits_; }

  [[nodiscard]] passes::MatmulAxes template_axes() const {
    passes::MatmulAxes axes = indexing_.axes();
    if (dispatch_.kernel.split) axes.batch.push_back(dispatch_.kernel.split->axis);
    return axes;
  }

  /// Converts a position as the template sees it to one in the whole matmul. On entry, `at[0]` is batch *
  /// splits + split, and `at[2]` is the index along K within that split, which is below `k_range`.
  [[nodiscard]] ir::Indices unsplit(ir::Indices at, const Expr& k_range) const {
    at[2] = ((at[0] % splits_) * k_range) + at[2];
    at[0] = at[0] / splits_;
    return at;
  }

  /// A vector of an operand that is not K-major covers several rows or columns. For a per-invocation unit it
  /// has one word for each of four of them, and otherwise one element for each.
  void add_load_hook(std::string_view name, const MatmulOperand& operand) {
    const int width = unit_.format.vector_width();
    const int lines_in_vector = operand.is_k_major                               ? 1
                                : unit_.kind == target::UnitKind::per_invocation ? 4
                                                                                 : width;
    const int depth = width / lines_in_vector;
    const LinearIndex lines(operand.own_axes, lines_in_vector);
    const Expr k_range = loaded_k() / depth;
    const auto element_at = [&](const ir::Indices& arguments, int component) -> TiledShader::LoadedElement {
      const ir::Indices at = unsplit(arguments, k_range);
      const int line = component / depth;
      const Expr k = (at[2] * depth) + (component % depth);
      schedule::Point unused;
      const Expr is_used = lines.place(at[1], line, unused);
      if (operand.packed)
        return {indexing_.packed_element(operand, {at[0], (at[1] * lines_in_vector) + line, k}), is_used};
      if (operand.is_k_major) return {indexing_.element_at(operand, at, width, component), is_used};
      return {indexing_.element_at(operand, {at[0], at[1], k}, lines_in_vector, line), is_used};
    };
    const ir::Shape ranges{template_batches(), lines.vectors(), k_range};
    const bool is_prefetched = mapping_.tile.stages > 0 && !mapping_.tile.is_lean;
    if (operand.is_dequantised && operand.is_k_major && is_prefetched &&
        shader_.add_unpacking_hooks(ranges, 1, element_at)) {
      shader_.define("UNPACKS_B", 1);
    } else {
      shader_.add_load_hook(name, ranges, width, element_at);
    }
  }

  /// A block beyond the end of K gets the scale 0, so its integers may be anything.
  void add_scale_hooks(std::string_view name, const MatmulOperand& operand) {
    const Expr blocks = loaded_k() / target::kScaledBlock;
    const ir::Indices at = ir::axes_of({template_batches(), passes::count_of(operand.own_axes), blocks});
    const MatmulOperand scale{.element = operand.scale.value(), .own_axes = operand.own_axes};
    shader_.add_scale_hooks(name, at,
                            indexing_.element_at(scale, unsplit(at, blocks), target::kScaledBlock, 0));
  }

  /// For B packed in blocks: names its array, and adds the hook that says where a fragment starts there. A
  /// fragment beyond the end of N is replaced by the last one, and one beyond the end of K by the block of
  /// zeros.
  void add_block_hook(const Tensor& packed) {
    const ir::Shape& shape = packed.shape();
    const ir::Indices arguments = ir::axes_of({template_batches(), INT32_MAX, loaded_k() / unit_.shape.k});
    const ir::Indices at = unsplit(arguments, loaded_k() / unit_.shape.k);
    const Expr fragment = ir::flatten({at[0], expr::min(at[1], shape[1] - 1), expr::min(at[2], shape[2] - 1)},
                                      {shape[0], shape[1], shape[2]});
    CodeBlock block(builder_, argument_names(arguments, {"batch", "n_fragment", "k_fragment"}));
    block.statement(text(
        "return {};", block.value(fragment * (unit_.shape.n * unit_.shape.k / unit_.format.vector_width()))));
    shader_.define("PACKED_B", builder_.only_array_of(packed, 4));
    shader_.add(text("int start_of_b(int batch, int n_fragment, int k_fragment) {{\n{}}}\n", block.code()));
  }

  /// For B packed as fragments: one load gives a lane all its elements of a fragment.
  void add_packed_fragment_hook(std::string_view name, const Tensor& packed) {
    const Expr vectors_per_split = loaded_k() / unit_.shape.k * unit_.worker_size;
    const Expr vectors = indexing_.k_fragments() * unit_.worker_size;
    CodeBlock block(builder_, {});
    if (splits_ > 1) {
      block.statement(text("k += int(uint(batch) % {}u) * {};", splits_, builder_.size(vectors_per_split)));
      block.statement(text("batch = int(uint(batch) / {}u);", splits_));
    }
    block.statement(text("int at = (batch * B_FRAGMENTS + line) * {} + k;", builder_.size(vectors)));
    const bool may_pass_the_end = vectors_per_split * splits_ != vectors;
    block.statement(text("return {}({});",
                         may_pass_the_end ? text("k >= {} ? uvec4(0u) : ", builder_.size(vectors)) : "",
                         builder_.read(packed, 4, "at")));
    shader_.add(text("uvec4 {}(int batch, int line, int k) {{\n{}}}\n", name, block.code()));
  }

  /// For quantised weights, which stay as the model has them: each lane dequantises its own elements of a
  /// fragment.
  void add_dequantising_fragment_hooks() {
    const int width = unit_.format.vector_width();
    const Expr fragments_per_split = loaded_k() / unit_.shape.k;
    // Describes a hook that gives `count` fragments along K at a time.
    const auto ranges = [&](int count) {
      return ir::Shape{template_batches(), indexing_.n_fragments(),
                       fragments_per_split / count * unit_.worker_size};
    };
    const auto elements = [&](int count, int run) {
      return [&, count, run](const ir::Indices& at, int component) {
        const Expr k_fragment = (at[2] / unit_.worker_size * count) + (component / width);
        const ir::Indices in_split{at[0], at[1], k_fragment, at[2] % unit_.worker_size};
        return TiledShader::LoadedElement{indexing_.fragment_element(
            mapping_.b, unsplit(in_split, fragments_per_split), component % width, run)};
      };
    };
    const int pairs = mapping_.tile.fragments.k;
    if (shader_.add_unpacking_hooks(ranges(2 * pairs), 2 * pairs, elements(2 * pairs, pairs))) {
      shader_.define("UNPACKS_B", 1);
    } else {
      shader_.add_load_hook("load_b", ranges(1), width, elements(1, 1));
    }
  }

  const schedule::Dispatch& dispatch_;
  const schedule::MatmulMapping& mapping_;
  const target::MatrixUnit& unit_;
  ShaderBuilder& builder_;
  schedule::MatmulIndexing indexing_;
  int splits_;
  /// The number of steps along K that one workgroup takes.
  Expr k_steps_;
  TiledShader shader_;
};

}  // namespace

Shader print_mapping(const schedule::Dispatch& dispatch, const schedule::MatmulMapping& mapping,
                     ShaderBuilder& builder) {
  return MatmulPrinter(dispatch, mapping, builder).print();
}

}  // namespace pumice::codegen
