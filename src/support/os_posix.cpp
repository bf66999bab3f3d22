#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <pumice/error.hpp>
#include <system_error>
#include <vector>

#include "support/os.hpp"

namespace pumice::os {
namespace {

[[noreturn]] void throw_errno() { throw std::system_error(errno, std::generic_category()); }

std::atomic<bool>& exit_flag() {
  static std::atomic<bool> exiting = false;
  return exiting;
}

std::atomic<bool>& fork_flag() {
  static std::atomic<bool> has_forked = false;
  return has_forked;
}

/// The exit handlers of NVIDIA's driver, run in a child, lose the parent's device. Handlers run in reverse
/// order, so the child leaves before it reaches those of the libraries loaded so far.
void cut_short_the_exit_of_children() {
#ifdef __GLIBC__
  const auto leave_if_forked = [](int status, void*) {
    if (!fork_flag()) return;
    (void)std::fflush(nullptr);
    _exit(status);
  };
  on_exit(leave_if_forked, nullptr);
#endif
}

void watch_for_forks() {
  // A handler would outlive its library: that of on_exit, and on macOS that of pthread_atfork too.
  keep_this_library_loaded();
  call_in_forked_children([] { fork_flag() = true; });
  cut_short_the_exit_of_children();
}

bool is_main_thread() {
#ifdef __APPLE__
  return pthread_main_np() != 0;
#elif defined(__linux__)
  return syscall(SYS_gettid) == getpid();
#else
  return false;
#endif
}

}  // namespace

class InputFile::Handle {
 public:
  // Without O_NONBLOCK, opening a FIFO would wait for a writer.
  explicit Handle(const std::filesystem::path& path)
      : descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (descriptor < 0) throw_errno();
  }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { close(descriptor); }

  [[nodiscard]] struct stat status() const {
    struct stat found{};
    if (fstat(descriptor, &found) != 0) throw_errno();
    return found;
  }

  int descriptor;
};

InputFile::InputFile(const std::filesystem::path& path) : handle_(std::make_unique<Handle>(path)) {
  const mode_t mode = handle_->status().st_mode;
  if (S_ISDIR(mode)) throw std::system_error(std::make_error_code(std::errc::is_a_directory));
  if (!S_ISREG(mode)) throw std::system_error(std::make_error_code(std::errc::not_supported));
}

InputFile::~InputFile() = default;

InputFile::Version InputFile::version() const {
  const struct stat status = handle_->status();
#ifdef __APPLE__
  const timespec modified = status.st_mtimespec;
#else
  const timespec modified = status.st_mtim;
#endif
  return {static_cast<uint64_t>(status.st_size), (modified.tv_sec * 1'000'000'000LL) + modified.tv_nsec};
}

size_t InputFile::read_some(uint64_t offset, std::span<std::byte> bytes) const {
  const size_t wanted = std::min<size_t>(bytes.size(), INT_MAX);  // macOS refuses to read more at once.
  while (true) {
    const ssize_t count = pread(handle_->descriptor, bytes.data(), wanted, static_cast<off_t>(offset));
    if (count >= 0) return count;
    if (errno != EINTR) throw_errno();
  }
}

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) return std::nullopt;
  return value;
}

bool write_text(std::FILE* stream, std::string_view text) {
  return std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fflush(stream) == 0;
}

bool errors_go_to_terminal() { return isatty(STDERR_FILENO) == 1 && environment_variable("TERM") != "dumb"; }

void prefer_huge_pages([[maybe_unused]] std::span<std::byte> memory) {
#ifdef MADV_HUGEPAGE
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  void* start = memory.data();
  size_t bytes = memory.size();
  if (std::align(page, page, start, bytes) != nullptr) madvise(start, bytes / page * page, MADV_HUGEPAGE);
#endif
}

std::filesystem::path user_cache_folder() {
  // The XDG specification says to ignore a relative path.
  std::filesystem::path chosen = environment_variable("XDG_CACHE_HOME").value_or("");
  if (chosen.is_absolute()) return chosen;
  const std::filesystem::path home = environment_variable("HOME").value_or("");
#ifdef __APPLE__
  constexpr const char* kBelowHome = "Library/Caches";
#else
  constexpr const char* kBelowHome = ".cache";
#endif
  return home.is_absolute() ? home / kBelowHome : std::filesystem::path();
}

void* load_function(const std::string& library, const char* name) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = handle != nullptr ? dlsym(handle, name) : nullptr;
  if (entry != nullptr) return entry;
  const char* reason = dlerror();
  throw std::runtime_error(reason != nullptr ? reason : library + ": no reason given");
}

void keep_this_library_loaded() {
  Dl_info library{};
  if (dladdr(&fork_flag(), &library) != 0) dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
}

void call_in_forked_children(void (*handler)()) {
  if (pthread_atfork(nullptr, nullptr, handler) != 0) throw std::bad_alloc();  // Its only error is ENOMEM.
}

void watch_for_exit() {
  struct Watcher {
    ~Watcher() { exit_flag() = true; }
  };
  static std::once_flag once;
  std::call_once(once, watch_for_forks);
  // Statics die in reverse order, and exit() destroys the calling thread's variables before any of them.
  static const Watcher kAmongStatics;
  if (is_main_thread()) {
    thread_local const Watcher kBeforeStatics;
  }
}

bool process_is_exiting() { return exit_flag(); }

bool exit_has_killed_other_threads() { return false; }

void call_when_thread_ends(void (*action)(void*), void* argument) {
  thread_local std::vector<std::unique_ptr<void, void (*)(void*)>> calls;
  calls.emplace_back(argument, action);
}

bool is_forked_child() { return fork_flag(); }

void refuse_after_fork() {
  if (!is_forked_child()) return;
  throw DeviceError(
      "this process was forked from one that had opened a Vulkan device, and a driver does not survive that; "
      "fork before the first session, or start the process anew, as multiprocessing's 'spawn' does");
}

}  // namespace pumice::os
