#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <pumice/error.hpp>
#include <system_error>

#include "support/os.hpp"

namespace pumice::os {
namespace {

[[noreturn]] void throw_errno() { throw std::system_error(errno, std::generic_category()); }

class FileDescriptor {
 public:
  explicit FileDescriptor(int number) : number_(number) {
    if (number_ < 0) throw_errno();
  }
  FileDescriptor(const FileDescriptor&) = delete;
  FileDescriptor& operator=(const FileDescriptor&) = delete;
  ~FileDescriptor() { close(number_); }
  [[nodiscard]] int number() const { return number_; }

 private:
  int number_;
};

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
  // Unlike atexit, on_exit keeps a handler when its library is unloaded.
  Dl_info library{};
  if (dladdr(&fork_flag(), &library) != 0) dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
  const auto leave_if_forked = [](int status, void*) {
    if (!fork_flag()) return;
    (void)std::fflush(nullptr);
    _exit(status);
  };
  on_exit(leave_if_forked, nullptr);
#endif
}

void watch_for_forks() {
  pthread_atfork(nullptr, nullptr, [] { fork_flag() = true; });
  cut_short_the_exit_of_children();
}

bool is_main_thread() {
#ifdef SYS_gettid
  return syscall(SYS_gettid) == getpid();
#else
  return false;
#endif
}

}  // namespace

MappedFile map_file(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a FIFO would wait for a writer.
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (fstat(file.number(), &status) != 0) throw_errno();
  if (S_ISDIR(status.st_mode)) throw std::system_error(std::make_error_code(std::errc::is_a_directory));
  if (!S_ISREG(status.st_mode)) throw std::system_error(std::make_error_code(std::errc::not_supported));
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {};
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (start == MAP_FAILED) throw_errno();
  return {.bytes = {static_cast<const std::byte*>(start), size},
          .owner = std::shared_ptr<void>(start, [size](void* mapping) { munmap(mapping, size); })};
}

void release_pages(const MappedFile& file) {
  madvise(const_cast<std::byte*>(file.bytes.data()), file.bytes.size(), MADV_DONTNEED);
}

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) return std::nullopt;
  return value;
}

bool errors_go_to_terminal() { return isatty(STDERR_FILENO) == 1 && environment_variable("TERM") != "dumb"; }

std::filesystem::path user_cache_folder() {
  // The XDG specification says to ignore a relative path.
  std::filesystem::path chosen = environment_variable("XDG_CACHE_HOME").value_or("");
  if (chosen.is_absolute()) return chosen;
  const std::filesystem::path home = environment_variable("HOME").value_or("");
  return home.is_absolute() ? home / ".cache" : std::filesystem::path();
}

void* open_vulkan_loader() {
  void* library = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "vkGetInstanceProcAddr") : nullptr;
  if (entry != nullptr) return entry;
  const char* reason = dlerror();
  throw std::runtime_error(reason != nullptr ? reason : "no reason given");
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

bool is_forked_child() { return fork_flag(); }

void refuse_after_fork() {
  if (!is_forked_child()) return;
  throw DeviceError(
      "this process was forked from one that had opened a Vulkan device, and a driver does not survive that; "
      "fork before the first session, or start the process anew, as multiprocessing's 'spawn' does");
}

}  // namespace pumice::os
