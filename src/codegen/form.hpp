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

inline constexpr Form kHalfQuads{Form::Kind::quads, {16, 32, 32}, 32, 8};
inline constexpr Form kByteQuads{Form::Kind::quads, {16, 32, 64}, 32, 16};

/// Of floats, tensor cores take only float16.
Form form_for(const Target& target, bool multiplies_halves, bool suits_quads);
/// Both factors then lie along the depth.
Form form_for_bytes(const Target& target, bool suits_quads);

/// Whether its shaders use cooperative matrices, and so need subgroups of the target's size.
bool uses_tensor_cores(const Form& form, const Target& target);
/// What must stand at the top of a shader that does.
std::string cooperative_directives(const Form& form);

/// Writes 1 to each of the 32 words of its buffer if the device has `Quads::native` in this form.
std::string quad_probe(const Form& form);

}  // namespace pumice::codegen
