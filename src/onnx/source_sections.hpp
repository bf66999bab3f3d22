// The part of a compiled file that every later release reads: the model as it was given, and the options.
#pragma once

#include "onnx/model.hpp"
#include "support/archive.hpp"

namespace pumice::onnx {

void write_source(const Source& source, const CompileOptions& options, ArchiveWriter& file);

/// These throw ModelError.
Source source_in(const Archive& file);
CompileOptions options_in(const Archive& file);

}  // namespace pumice::onnx
