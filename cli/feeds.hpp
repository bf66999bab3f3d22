// Turns the command line's files and shapes into a model's inputs.
#pragma once

#include <pumice/session.hpp>

#include "tensor_files.hpp"

namespace pumice::cli {

/// "NAME=TEXT", split at the first "=". Without one, the name is empty.
struct Assignment {
  explicit Assignment(const std::string& argument);
  std::string name;
  std::string text;
};

bool declares(const std::vector<ValueInfo>& declared, std::string_view name);

/// What is declared under this name, or for none, at this position. A tensor if there is no such thing.
ValueInfo declaration_for(const std::vector<ValueInfo>& declared, const std::string& name, size_t position);

/// Reads each "[NAME=]FILE".
std::vector<NamedValue> read_inputs(const std::vector<std::string>& files,
                                    const std::vector<ValueInfo>& declared);

/// Tensors without a name take the inputs that are left, in the model's order.
Feeds assign_inputs(const std::vector<ValueInfo>& declared, const std::vector<NamedValue>& tensors);

/// Makes up the inputs that `feeds` lacks, in the "[NAME=]SIZES" given or else as declared. A dynamic
/// size is that of an axis with the same name in another input, or 1.
void generate_missing(const std::vector<ValueInfo>& declared, const std::vector<std::string>& shapes,
                      Feeds& feeds);

}  // namespace pumice::cli
