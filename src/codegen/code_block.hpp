// Prints expressions as straight-line GLSL, and hides how elements are packed into 32-bit words.
//
// There is no vector IR: each component of a vector is an ordinary scalar expression. A load reads the widest
// aligned vector that its element can be proved to lie in, and picks the element from that. Equal text is
// computed only once, so neighbouring components end up sharing one wide load.
#pragma once

#include <map>

#include "codegen/shader_builder.hpp"

namespace pumice::codegen {

/// One component of a vector that is to be stored.
struct StoredElement {
  ir::Indices index;
  Expr value;
  /// False beyond the end of the vector axis. The first component of a vector is always valid.
  Expr is_valid;
};

struct EarlyLoads;

class CodeBlock {
 public:
  /// `names` says what the axes and variables are called in the surrounding code. With `early_loads`, which
  /// must outlive the block, all loads are printed there instead.
  CodeBlock(ShaderBuilder& builder, std::unordered_map<Expr, std::string> names,
            EarlyLoads* early_loads = nullptr);

  /// Adds the statements that compute the expression. Returns a name or a literal that holds its value.
  std::string value(const Expr& expression);
  /// Returns a vector of words that holds the components, converted to `type`.
  std::string packed(ElementType type, const std::vector<Expr>& components);
  /// Makes the shader set its overflow flag if this value, which it is about to narrow, is too large for
  /// float16. Where `is_valid` is false the value is garbage from padding, and is not checked.
  void check_overflow(const Expr& element, const Expr& is_valid);
  /// If `invalid_are_padding` is true, the invalid components fall on the tensor's padding, so they may be
  /// stored too.
  void store(const Tensor& tensor, const std::vector<StoredElement>& components, bool invalid_are_padding);

  void statement(const std::string& line);
  [[nodiscard]] const std::string& code() const { return code_; }

 private:
  /// Returns the name of a variable with this definition, and declares it unless the block has one already.
  std::string let(const std::string& type, const std::string& definition);
  std::string compute(const Expr& expression);

  /// Reads the stored bits as an element of type `as`.
  std::string load(const Expr& node, ElementType as);
  [[nodiscard]] ElementType stored_type(const Expr& load) const;
  std::string vector_at(const Tensor& tensor, int words, const Expr& index);
  std::string word_at(const Tensor& tensor, const Expr& position);
  struct BitField {
    std::string word;
    int offset;
  };
  /// Where a load of a narrow integer finds its bits. Returns nothing unless the offset is a constant.
  std::optional<BitField> bit_field_of(const Expr& load);
  std::optional<std::string> quantised_difference(const Expr& difference);
  std::optional<std::string> quantised_float16_word(const Expr& low, const Expr& high);
  std::string pair_word(ElementType type, const Expr& low, const Expr& high);
  std::optional<std::string> byte_word(std::span<const Expr> four);
  std::optional<std::string> quantised_byte_word(std::span<const Expr> four);
  std::optional<std::string> loaded_byte_word(std::span<const Expr> four);
  std::vector<std::string> words_of(ElementType type, const std::vector<Expr>& values);
  void store_words(const Tensor& tensor, const Expr& first_word, const std::vector<std::string>& words);
  void store_one(const Tensor& tensor, const Expr& position, const Expr& element, const Expr& is_valid);

  ShaderBuilder& builder_;
  std::unordered_map<Expr, std::string> names_;
  EarlyLoads* early_loads_;
  std::map<std::string, std::string> defined_;
  std::string code_;
};

/// The loads of other blocks, as a function of their own that a template calls earlier. The other blocks read
/// each vector as the member of that name in a struct `loaded`.
struct EarlyLoads {
  struct Vector {
    std::string name;
    int words;
    /// As `Expr::axes`, of its index.
    uint64_t axes;
    bool operator==(const Vector&) const = default;
  };

  CodeBlock block;
  std::vector<Vector> vectors{};

  [[nodiscard]] int words() const;
  /// Counts only the vectors whose index depends on the axis.
  [[nodiscard]] int words_along(const Expr& axis) const;
  /// Defines the struct `type` of the vectors, and the function `type signature` that loads them.
  [[nodiscard]] std::string function(std::string_view type, std::string_view signature) const;
};

/// Pairs the arguments of a hook with their names in GLSL. An argument that can only be 0 is a literal, and
/// needs no name.
std::unordered_map<Expr, std::string> argument_names(const ir::Indices& arguments,
                                                     const std::vector<std::string>& names);

}  // namespace pumice::codegen
