// The os_*.hpp files and this one have every call into the operating system. A port supplies their .cpp files
// and nothing else.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace pumice::os {

/// A regular file that is open for reading. Other programs may still write, replace or delete it. It is never
/// mapped, since reading a mapping of a file that has shrunk kills the process.
///
/// Any number of threads may use it. Every member throws std::system_error.
class InputFile {
 public:
  /// Differs after the file has been written.
  struct Version {
    uint64_t size = 0;
    int64_t modified = 0;
    bool operator==(const Version&) const = default;
  };

  explicit InputFile(const std::filesystem::path& path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  [[nodiscard]] Version version() const;
  /// Returns how many bytes it has read. That may be fewer than asked for, and is 0 at the end of the file.
  [[nodiscard]] size_t read_some(uint64_t offset, std::span<std::byte> bytes) const;
  /// False if the file ends too soon.
  [[nodiscard]] bool read_all(uint64_t offset, std::span<std::byte> bytes) const {
    for (size_t done = 0; done < bytes.size();) {
      const size_t count = read_some(offset + done, bytes.subspan(done));
      if (count == 0) return false;
      done += count;
    }
    return true;
  }

 private:
  class Handle;
  std::unique_ptr<Handle> handle_;
};

std::optional<std::string> environment_variable(const char* name);

/// Writes UTF-8 to `stdout` or `stderr`, and flushes it. A Windows console shows it whatever its code page,
/// and a file or a pipe gets exactly these bytes. Returns whether it succeeded.
bool write_text(std::FILE* stream, std::string_view text);

/// Whether the standard error is a terminal on which a line can be redrawn.
bool errors_go_to_terminal();

/// Asks for huge pages behind memory that has not been touched yet, where the system gives them only on
/// request. Each fresh page costs a fault, and with small pages those take far longer than filling them.
void prefer_huge_pages(std::span<std::byte> memory);

/// Where the user's programs keep caches. Empty if there is no such place.
std::filesystem::path user_cache_folder();

/// A function of a shared library, which then stays loaded. `library` is a path, or a name for the system to
/// search for. Throws std::runtime_error with the library's name and the system's reason.
void* load_function(const std::string& library, const char* name);

/// From now on, unloading the library that holds this code leaves it in memory.
void keep_this_library_loaded();

/// `handler` runs in the child of every later fork, and may do only what a signal handler may.
void call_in_forked_children(void (*handler)());

/// Once this was called, `process_is_exiting` turns true before the static destructors of the libraries
/// loaded so far run, and before all others too if the caller is the main thread.
void watch_for_exit();
bool process_is_exiting();
/// Windows kills all other threads before it runs the static destructors of a library. Those must then wait
/// for no thread, and take no lock that one may have held.
bool exit_has_killed_other_threads();

/// Calls `action(argument)`, with an argument that is not null, when this thread ends. The thread that ends
/// the process may leave it out. Use this in place of a `thread_local` with a destructor, which in a DLL
/// built by MinGW runs twice.
void call_when_thread_ends(void (*action)(void*), void* argument);

/// Whether this process is a fork of one that had called `watch_for_exit`, and so had a driver's threads.
bool is_forked_child();
/// Throws DeviceError if it is.
void refuse_after_fork();

}  // namespace pumice::os
