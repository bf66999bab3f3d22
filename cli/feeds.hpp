// Turns the command line's files and shapes into a model's inputs.
#pragma once

#include <pumice/session.hpp>

#include "commands.hpp"
#include "onnx/model.hpp"
#include "tensor_files.hpp"

namespace pumice::cli {

/// "NAME=TEXT", split at the first "=". Without one, the name is empty.
struct Assignment {
  explicit Assignment(const std::string& argument);
  [[nodiscard]] std::filesystem::path path() const;

  std::string name;
  std::string text;
};

/// The files of -i and --input-at, or those of -o and --output-at.
std::vector<Assignment> assignments(const std::vector<std::string>& by_name,
                                    const std::vector<std::string>& by_position,
                                    const std::vector<ValueInfo>& declared);

bool declares(const std::vector<ValueInfo>& declared, std::string_view name);

/// What is declared under this name, or for none, at this position. A tensor if there is no such thing.
ValueInfo declaration_for(const std::vector<ValueInfo>& declared, const std::string& name, size_t position);

/// Tensors without a name take the inputs that are left, in the model's order.
Feeds assign_inputs(const std::vector<ValueInfo>& declared, const std::vector<NamedValue>& tensors);

/// Reads each "[NAME=]FILE", and makes up an input for each "[NAME=]SIZES". Without any file it makes up the
/// rest too; beside files, one that is left out is more likely forgotten. Only a decoder's mask, positions
/// and past are always made up, since they follow from its tokens.
Feeds read_or_generate(const Session& session, const Arguments& arguments);

/// All that a command reads: the model with its external data, its inputs, and the target of `compile`.
std::vector<std::filesystem::path> files_read(const onnx::Model& model, const Arguments& arguments);

/// Like `Session::run`. If inputs that were made up do not suit the model, the error says so.
std::vector<Value> run_on_arguments(Session& session, const Feeds& feeds, const Arguments& arguments,
                                    const RunOptions& options = {});

}  // namespace pumice::cli
