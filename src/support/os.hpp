// Every call into the operating system. A port supplies another os_*.cpp and nothing else.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace pumice::os {

/// A whole file, mapped read-only for as long as `owner` or a copy of it lives.
struct MappedFile {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
};

/// Throws std::system_error, also for anything but a regular file.
MappedFile map_file(const std::filesystem::path& path);

std::optional<std::string> environment_variable(const char* name);

}  // namespace pumice::os
