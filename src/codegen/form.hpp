// The kinds of fragment that tiled templates multiply.
#pragma once

#include <pumice/value.hpp>
#include <string>

#include "codegen/target.hpp"

namespace pumice::codegen {

struct Form {
  enum class Kind : uint8_t {
    /// 4x4 sums in one invocation; see shaders/fragments.glsl.
    registers,
    /// Cooperative matrices of any layout; also there.
    cooperative,
    /// Those of shaders/quads.glsl.
    quads,
  };

  Kind kind = Kind::registers;
  Extent3 fragment{4, 4, 4};
  int invocations_per_worker = 1;
  /// Elements in 16 bytes of a factor: four floats, eight halves or sixteen bytes.
  int vector = 4;

  [[nodiscard]] ElementType factor_type() const {
    return vector == 4 ? ElementType::float32 : vector == 8 ? ElementType::float16 : ElementType::int8;
  }
  [[nodiscard]] Extent3 size_of(const Tile& tile) const;
  [[nodiscard]] int invocations(const Tile& tile) const {
    return tile.workers.volume() * invocations_per_worker;
  }
};

/// For products of bytes, both of which lie along the depth.
inline constexpr Form kBytesForm{Form::Kind::registers, {4, 4, 16}, 1, 16};

/// Tensor cores take only float16 factors.
Form form_for(const Target& target, bool multiplies_halves, bool suits_quads);

/// Whether its shaders use cooperative matrices, and so need subgroups of the target's size.
bool uses_tensor_cores(const Form& form, const Target& target);
/// What must stand at the top of a shader that does.
std::string_view cooperative_directives();

/// Writes 1 to each of the 32 words of its buffer if the device has `Quads::native`.
std::string quad_probe();

}  // namespace pumice::codegen
