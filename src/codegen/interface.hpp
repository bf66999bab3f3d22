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

  // These see a tensor's memory as an array of vectors of 1, 2 or 4 words, however many bindings it takes.
  std::string read(const Tensor& tensor, int words, const std::string& index);
  /// A statement. `change` makes one from the name of the vector.
  std::string write(const Tensor& tensor, int words, const std::string& index,
                    const std::function<std::string(const std::string&)>& change);
  /// The count of vectors, if the shader can ask for it.
  std::optional<std::string> length(const Tensor& tensor, int words);

  /// From now on the tensor lies in shared memory, and is written in whole vectors.
  void keep_in_shared_memory(const Tensor& tensor);
  /// Adds a line to the shader's declarations. False if it is there already.
  bool declare(const std::string& declaration);
  /// A GLSL expression that numbers the invocations so that shuffles reach neighbours, if the target has
  /// them.
  std::string invocation_for_shuffles();

  /// The value of a dimension that the host computes, in the GLSL type of the expression.
  std::string parameter(const Expr& dimension);
  /// The same, or a literal for an index that is one.
  std::string size(const Expr& size) { return size.as_int() ? to_string(size) : parameter(size); }
  /// Notes a value of which the shader needs every bit, if it is a size that may outgrow its 32.
  void needs_whole(const Expr& value);
  /// Adds the functions of doubles. Throws UnsupportedError if the device has none.
  void use_float64();
  /// Adds the conversions to and from float16.
  void use_halves() { uses_halves_ = true; }
  /// Adds the binding of `Shader::has_overflow_flag`.
  void use_overflow_flag() { uses_overflow_flag_ = true; }
  /// A name that nothing else in the shader has.
  std::string fresh_name();

  /// The whole shader: `directives` stand at the top, and `code` after the declarations and the prelude.
  [[nodiscard]] Shader finish(int invocations, const std::string& directives, const std::string& code) const;

 private:
  /// One binding of a tensor, and the index of its first vector.
  struct Part {
    std::string array;
    int64_t first;
  };

  std::vector<Part> parts(const Tensor& tensor, int words);
  std::string word_parameter(const Expr& dimension);
  [[nodiscard]] int storage_bindings() const { return binding_count_ + (uses_overflow_flag_ ? 1 : 0); }

  const passes::StorageMap& storage_;
  const Target& target_;
  std::vector<Tensor> buffers_;
  /// The first binding of each of those, and how many it takes.
  std::unordered_map<Tensor, std::pair<int, int>> bindings_;
  int binding_count_;
  /// Pairs of a binding and a count of words.
  std::set<std::pair<int, int>> arrays_;
  std::vector<Expr> parameters_;
  std::vector<Expr> narrow_sizes_;
  std::optional<Tensor> in_shared_memory_;
  std::set<std::string> declarations_;
  int name_count_ = 0;
  bool uses_shuffles_ = false;
  bool uses_float64_ = false;
  bool uses_halves_ = false;
  bool uses_overflow_flag_ = false;
};

/// "uint", "uvec2" or "uvec4".
std::string word_vector_type(int words);

}  // namespace pumice::codegen
