// Prints expressions as straight-line GLSL, and hides how elements are packed into words.
//
// There is no vector IR. Each lane of a vector is an ordinary scalar expression, and a load reads the
// widest aligned vector that the simplifier shows its element to lie in. Equal text is computed once, so
// neighbouring lanes end up sharing one wide load.
#pragma once

#include <map>

#include "codegen/interface.hpp"

namespace pumice::codegen {

/// One element to store.
struct Lane {
  ir::Indices index;
  Expr value;
  /// False beyond the end of the vector axis. The first lane is always valid.
  Expr is_valid;
};

class Block {
 public:
  /// `names` says what the axes and variables are called in the surrounding code.
  Block(Interface& interface, std::unordered_map<Expr, std::string> names);

  /// A name or a literal that holds the value.
  std::string value(const Expr& expression);
  /// Elements, stored as `type`, in a vector of words.
  std::string packed(ElementType type, const std::vector<Expr>& lanes);
  /// Makes the shader set its overflow flag if this value, which it narrows, is too large for float16. A lane
  /// that is not valid may hold anything, and must not count.
  void check_overflow(const Expr& element, const Expr& is_valid);
  /// `fills_padding` says that invalid lanes fall on the tensor's padding, which may take any value.
  void store(const Tensor& tensor, const std::vector<Lane>& lanes, bool fills_padding);

  void statement(const std::string& line);
  [[nodiscard]] const std::string& code() const { return code_; }

 private:
  std::string let(const std::string& type, const std::string& definition);
  std::string compute(const Expr& expression);

  /// Reads the stored bits as an element of type `as`.
  std::string load(const Expr& node, ElementType as);
  [[nodiscard]] ElementType stored_type(const Expr& load) const;
  std::string word_at(const Tensor& tensor, const Expr& position);
  std::string halves(const Expr& low, const Expr& high);
  std::optional<std::string> bytes(std::span<const Expr> four);
  std::optional<std::string> bytes_in_memory(std::span<const Expr> four);
  std::vector<std::string> words_of(ElementType type, const std::vector<Expr>& values);
  void store_words(const Tensor& tensor, const Expr& first_word, const std::vector<std::string>& words);
  void store_alone(const Tensor& tensor, const Expr& position, const Expr& element, const Expr& is_valid);

  Interface& interface_;
  std::unordered_map<Expr, std::string> names_;
  std::map<std::string, std::string> defined_;
  std::string code_;
};

}  // namespace pumice::codegen
