// Collects what a shader takes from outside: buffers, parameters and helper functions. Each is declared when
// the code first needs it, and `finish` puts the declarations in front of the code.
#pragma once

#include <set>

#include "codegen/shader.hpp"
#include "codegen/slice_offsets.hpp"
#include "support/format.hpp"

namespace pumice::codegen {

/// Which dimensions the host computes and passes to a shader.
enum class Parameters : uint8_t {
  /// Any that would take a division, a comparison or the like. The shader then only adds and multiplies them.
  derived_sizes,
  /// Only the symbols, from which the shader derives all other sizes. That is slower, but needs fewer
  /// parameters.
  only_symbols,
};

class ShaderBuilder {
 public:
  ShaderBuilder(const schedule::Dispatch& dispatch, const ShaderEnvironment& environment,
                Parameters parameters);

  [[nodiscard]] const passes::StorageMap& storage() const { return environment_.storage; }

  // ---- Buffers ----
  // These view a tensor as one array of vectors of 1, 2 or 4 words, however many bindings it takes.

  /// Returns a GLSL expression for the vector at `index`.
  std::string read(const Tensor& tensor, int words, const std::string& index);
  /// Returns a GLSL statement that changes the vector at `index`. `change` makes that statement from the
  /// vector's name.
  std::string write(const Tensor& tensor, int words, const std::string& index,
                    const std::function<std::string(const std::string&)>& change);
  /// Returns the name of the array. The tensor must have just one binding.
  std::string only_array_of(const Tensor& tensor, int words);
  /// Returns a GLSL expression for the number of vectors, if the tensor has just one binding.
  std::optional<std::string> length(const Tensor& tensor, int words);
  /// From now on the tensor lies in shared memory and has no binding. It must be written in whole vectors of
  /// 4 words.
  void keep_in_shared_memory(const Tensor& tensor);

  // ---- Dimensions ----

  [[nodiscard]] const SliceOffsets& offsets() const { return offsets_; }
  /// Whether the host should compute this expression and pass it as a parameter.
  [[nodiscard]] bool is_parameter(const Expr& node) const;
  /// Returns the value of a dimension that the host computes, in the GLSL type of the expression.
  std::string parameter(const Expr& dimension);
  /// The same, but a constant index becomes a literal.
  std::string size(const Expr& size) { return size.as_int() ? to_string(size) : parameter(size); }
  /// Records that the shader needs all the bits of this value. If it is a dimension that could outgrow 32
  /// bits, it joins `Shader::must_fit_32_bits`.
  void require_exact(const Expr& value);
  /// Whether the index takes a remainder by a size that may be 0 while the shader runs. Proofs about an index
  /// assume that `i % n` is below `n`, and then do not hold.
  [[nodiscard]] bool may_take_remainder_by_zero(const Expr& index) const;

  // ---- Optional features and helpers ----

  /// How many neighbouring invocations a shuffle can reach: the subgroup size, or 1 if the shader may not use
  /// shuffles.
  [[nodiscard]] int shuffle_reach() const {
    return features_.subgroup_shuffle ? environment_.device.subgroup_size : 1;
  }
  /// Returns a GLSL expression for the invocation's number in its workgroup, such that each subgroup has
  /// consecutive numbers.
  std::string invocation_for_shuffles();
  /// Adds the float64 functions. Throws UnsupportedError if the device has no float64.
  void use_float64();
  /// Adds the conversions to and from float16.
  void use_float16() { uses_float16_ = true; }
  /// Whether `use_float16` also adds arithmetic on pairs of float16.
  [[nodiscard]] bool has_float16_arithmetic() const { return features_.exact_float16_conversion; }
  /// Adds the binding of `Shader::has_overflow_flag`.
  void use_overflow_flag() { uses_overflow_flag_ = true; }
  /// Adds a line to the shader's declarations. Returns false if it was there already.
  bool declare(const std::string& declaration);
  /// Returns a name that nothing else in the shader has.
  std::string fresh_name();

  /// Returns the whole shader, with `code` after the declarations and the preludes.
  [[nodiscard]] Shader finish(int workgroup_size, const std::string& code, const Expr& workgroups) const;

 private:
  /// The array through which one binding of a tensor is seen, and the index in the tensor of that array's
  /// first vector.
  struct BoundArray {
    std::string name;
    int64_t first;
  };

  std::vector<BoundArray> arrays_of(const Tensor& tensor, int words);
  std::string word_parameter(const Expr& dimension);
  [[nodiscard]] int storage_bindings() const { return binding_count_ + (uses_overflow_flag_ ? 1 : 0); }
  [[nodiscard]] std::string binding_declarations() const;

  ShaderEnvironment environment_;
  target::Features features_;
  Parameters passed_;
  SliceOffsets offsets_;
  /// The extents of the outer axes, and their product. Nothing runs if one is 0.
  std::vector<Expr> outer_sizes_;
  std::vector<Tensor> buffers_;
  /// For each tensor in `buffers_`, its first binding and how many bindings it takes.
  std::unordered_map<Tensor, std::pair<int, int>> bindings_;
  int binding_count_;
  /// The arrays to declare, each as its binding and the words in one of its vectors.
  std::set<std::pair<int, int>> arrays_;
  std::vector<Expr> parameters_;
  std::vector<Expr> must_fit_32_bits_;
  std::optional<Tensor> in_shared_memory_;
  std::set<std::string> declarations_;
  int name_count_ = 0;
  bool uses_shuffles_ = false;
  bool uses_float64_ = false;
  bool uses_float16_ = false;
  bool uses_overflow_flag_ = false;
};

/// The GLSL that asks for IEEE 754 behaviour, as far as the device lets a shader ask for it.
std::string float_directives(const target::Features& features, bool converts_float16);

/// "uint", "uvec2" or "uvec4".
std::string word_vector_type(int words);

/// A line of GLSL that defines a macro.
template <class Value>
std::string definition(std::string_view name, const Value& value) {
  return text("#define {} {}\n", name, value);
}

}  // namespace pumice::codegen
