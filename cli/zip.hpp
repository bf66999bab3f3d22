// As much of the zip format as NumPy's .npz files use.
#pragma once

#include <string>

#include "bytes.hpp"

namespace pumice::cli {

struct ZipMember {
  std::string name;
  Bytes contents;
};

/// Takes stored and deflated members, and checks their checksums. Throws ArgumentError.
std::vector<ZipMember> parse_zip(ByteView file);

/// Stores the members uncompressed. Throws ArgumentError if they come to 4 GiB.
Bytes serialize_zip(const std::vector<ZipMember>& members);

}  // namespace pumice::cli
