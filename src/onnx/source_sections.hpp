// The part of a compiled file that every later release can read: the original model, and the options that it
// was compiled with.
#pragma once

#include "onnx/model.hpp"
#include "support/archive.hpp"

namespace pumice::onnx {

void write_source(const Source& source, const CompileOptions& options, ArchiveWriter& file);

/// `source_in` and `options_in` read back what `write_source` wrote. Both throw ModelError for a damaged
/// file.
Source source_in(const Archive& file);
CompileOptions options_in(const Archive& file);

}  // namespace pumice::onnx
