// What a shader takes from outside: buffers and dimensions, declared as its code comes to need them.
#pragma once

#include <pumice/error.hpp>

#include <set>

#include "codegen/shader.hpp"

namespace pumice::codegen {

/// A shader would need more push constants than the device has.
class TooManyParameters : public UnsupportedError {
 public:
  using UnsupportedError::UnsupportedError;
};

class Interface {
 public:
  Interface(const Tensor& output, const passes::StorageMap& storage, const Target& target);

  [[nodiscard]] const passes::StorageMap& storage() const { return storage_; }
  [[nodiscard]] const Target& target() const { return target_; }

  /// The name of the tensor's memory as an array of vectors of 1, 2 or 4 words.
  std::string array(const Tensor& tensor, int words);
  /// The value of a dimension that the host computes, in the GLSL type of the expression.
  std::string parameter(const Expr& dimension);
  /// Adds the functions of doubles. Throws UnsupportedError if the device has none.
  void use_float64();
  /// A name that nothing else in the shader has.
  std::string fresh_name();

  /// The whole shader: `directives` stand at the top, and `code` after the declarations and the prelude.
  [[nodiscard]] Shader finish(int invocations, const std::string& directives, const std::string& code) const;

 private:
  std::string word_parameter(const Expr& dimension);

  const passes::StorageMap& storage_;
  const Target& target_;
  std::vector<Tensor> buffers_;
  /// Pairs of a binding and a count of words.
  std::set<std::pair<size_t, int>> arrays_;
  std::vector<Expr> parameters_;
  int name_count_ = 0;
  bool uses_float64_ = false;
};

/// "uint", "uvec2" or "uvec4".
std::string word_vector_type(int words);

}  // namespace pumice::codegen
