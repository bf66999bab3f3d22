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
/// Lets go of the memory behind all of a file that `map_file` gave. The bytes come back when they are read.
void release_pages(const MappedFile& file);

std::optional<std::string> environment_variable(const char* name);

/// Whether the standard error is a terminal on which a line can be redrawn.
bool errors_go_to_terminal();

/// Where the user's programs keep caches. Empty if there is no such place.
std::filesystem::path user_cache_folder();

/// vkGetInstanceProcAddr of the system's Vulkan loader, which then stays loaded. Throws
/// std::runtime_error with the system's reason.
void* open_vulkan_loader();

/// Once this was called, `process_is_exiting` turns true before the static destructors of the libraries
/// loaded so far run, and before all others too if the caller is the main thread.
void watch_for_exit();
bool process_is_exiting();

/// Whether this process is a fork of one that had called `watch_for_exit`, and so had a driver's threads.
bool is_forked_child();
/// Throws DeviceError if it is.
void refuse_after_fork();

}  // namespace pumice::os
