#include "support/os_win32.hpp"

#include <io.h>

#include <algorithm>
#include <array>
#include <system_error>
#include <vector>

#include "support/os.hpp"

namespace pumice::os {
namespace {

/// std::system_category gives its messages in the ANSI code page.
class WindowsErrors : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "windows"; }

  [[nodiscard]] std::string message(int code) const override {
    std::array<wchar_t, 1024> buffer{};
    const DWORD flags =
        FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
    const DWORD size = FormatMessageW(flags, nullptr, code, 0, buffer.data(), DWORD{buffer.size()}, nullptr);
    const std::wstring_view words(buffer.data(), size);
    return win32::to_utf8(words.substr(0, words.find_last_not_of(L". \r\n") + 1)) + ", Windows error " +
           std::to_string(code);
  }
};

HANDLE handle_of(std::FILE* stream) {
  const int descriptor = _fileno(stream);  // Negative in a program with windows and no console.
  return descriptor < 0 ? INVALID_HANDLE_VALUE : reinterpret_cast<HANDLE>(_get_osfhandle(descriptor));
}

/// Makes a console obey escape sequences while it lives. The mode belongs to the console, which outlives this
/// process, so it is not left on.
class EscapeSequences {
 public:
  explicit EscapeSequences(HANDLE output)
      : output_(output), is_console_(GetConsoleMode(output, &mode_) != 0) {
    are_obeyed_ = is_console_ && SetConsoleMode(output, mode_ | ENABLE_PROCESSED_OUTPUT |
                                                            ENABLE_VIRTUAL_TERMINAL_PROCESSING) != 0;
  }
  EscapeSequences(const EscapeSequences&) = delete;
  EscapeSequences& operator=(const EscapeSequences&) = delete;
  ~EscapeSequences() {
    if (are_obeyed_) SetConsoleMode(output_, mode_);
  }

  [[nodiscard]] bool is_console() const { return is_console_; }
  [[nodiscard]] bool are_obeyed() const { return are_obeyed_; }

 private:
  HANDLE output_;
  DWORD mode_ = 0;
  bool is_console_;
  bool are_obeyed_ = false;
};

/// `write` is WriteFile or WriteConsoleW.
template <class Character, class Write>
bool write_all(HANDLE output, std::basic_string_view<Character> rest, const Write& write) {
  while (!rest.empty()) {
    DWORD count = 0;
    const auto wanted = static_cast<DWORD>(std::min<size_t>(rest.size(), MAXDWORD));
    if (write(output, rest.data(), wanted, &count, nullptr) == 0 || count == 0) return false;
    rest.remove_prefix(count);
  }
  return true;
}

std::optional<std::wstring> wide_variable(const char* name) {
  const std::wstring wide_name = win32::to_utf16(name);
  std::wstring value(GetEnvironmentVariableW(wide_name.c_str(), nullptr, 0), L'\0');
  if (value.empty()) return std::nullopt;
  const DWORD size =
      GetEnvironmentVariableW(wide_name.c_str(), value.data(), static_cast<DWORD>(value.size()));
  return value.substr(0, size);
}

using CallsAtThreadEnd = std::vector<std::pair<void (*)(void*), void*>>;

void WINAPI make_calls(void* list) {
  if (list == nullptr || exit_has_killed_other_threads()) return;
  const std::unique_ptr<CallsAtThreadEnd> calls(static_cast<CallsAtThreadEnd*>(list));
  for (const auto& [action, argument] : *calls) action(argument);
}

}  // namespace

std::wstring win32::to_utf16(std::string_view utf8) {
  const auto size = static_cast<int>(utf8.size());
  std::wstring utf16(utf8.size(), L'\0');
  utf16.resize(MultiByteToWideChar(CP_UTF8, 0, utf8.data(), size, utf16.data(), size));
  return utf16;
}

std::string win32::to_utf8(std::wstring_view utf16) {
  const auto size = static_cast<int>(utf16.size());
  std::string utf8(3 * utf16.size(), '\0');
  utf8.resize(WideCharToMultiByte(CP_UTF8, 0, utf16.data(), size, utf8.data(), 3 * size, nullptr, nullptr));
  return utf8;
}

void win32::throw_error(DWORD code) {
  // The commonest cause reads the same on every system.
  if (code == ERROR_FILE_NOT_FOUND || code == ERROR_PATH_NOT_FOUND)
    throw std::system_error(std::make_error_code(std::errc::no_such_file_or_directory));
  static const WindowsErrors kCategory;
  throw std::system_error(static_cast<int>(code), kCategory);
}

class InputFile::Handle {
 public:
  explicit Handle(const std::filesystem::path& path) : file(path, GENERIC_READ) {
    if (!file.is_open()) win32::throw_error();
  }

  [[nodiscard]] BY_HANDLE_FILE_INFORMATION information() const {
    BY_HANDLE_FILE_INFORMATION found{};
    if (GetFileInformationByHandle(file.handle(), &found) == 0) win32::throw_error();
    return found;
  }

  win32::SharedFile file;
};

InputFile::InputFile(const std::filesystem::path& path) : handle_(std::make_unique<Handle>(path)) {
  if (GetFileType(handle_->file.handle()) != FILE_TYPE_DISK)
    throw std::system_error(std::make_error_code(std::errc::not_supported));
  if ((handle_->information().dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0)
    throw std::system_error(std::make_error_code(std::errc::is_a_directory));
}

InputFile::~InputFile() = default;

InputFile::Version InputFile::version() const {
  const BY_HANDLE_FILE_INFORMATION found = handle_->information();
  return {win32::joined(found.nFileSizeHigh, found.nFileSizeLow), win32::ticks_of(found.ftLastWriteTime)};
}

size_t InputFile::read_some(uint64_t offset, std::span<std::byte> bytes) const {
  OVERLAPPED position{};
  position.Offset = static_cast<DWORD>(offset);
  position.OffsetHigh = static_cast<DWORD>(offset >> 32U);
  const auto wanted = static_cast<DWORD>(std::min<size_t>(bytes.size(), MAXDWORD));
  DWORD count = 0;
  if (ReadFile(handle_->file.handle(), bytes.data(), wanted, &count, &position) == 0 &&
      GetLastError() != ERROR_HANDLE_EOF)
    win32::throw_error();
  return count;
}

std::optional<std::string> environment_variable(const char* name) {
  const auto value = wide_variable(name);
  if (!value) return std::nullopt;
  return win32::to_utf8(*value);
}

bool write_text(std::FILE* stream, std::string_view text) {
  (void)std::fflush(stream);  // What the program has printed comes first.
  const HANDLE output = handle_of(stream);
  const EscapeSequences escapes(output);
  if (escapes.is_console()) return write_all<wchar_t>(output, win32::to_utf16(text), WriteConsoleW);
  return write_all(output, text, WriteFile);
}

bool errors_go_to_terminal() { return EscapeSequences(handle_of(stderr)).are_obeyed(); }

// Large pages need a privilege that users do not have.
void prefer_huge_pages(std::span<std::byte> /*memory*/) {}

std::filesystem::path user_cache_folder() {
  const std::filesystem::path folder = wide_variable("LOCALAPPDATA").value_or(L"");
  // MinGW does not take a path on a network share for absolute.
  const bool is_absolute = folder.is_absolute() || folder.native().starts_with(LR"(\\)");
  return is_absolute ? folder : std::filesystem::path();
}

void* load_function(const std::string& library, const char* name) try {
  std::wstring path = win32::to_utf16(library);
  std::ranges::replace(path, L'/', L'\\');
  // Not from the working folder, where anyone may have left a library of this name.
  const HMODULE module = LoadLibraryExW(path.c_str(), nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
  const FARPROC entry = module != nullptr ? GetProcAddress(module, name) : nullptr;
  if (entry == nullptr) win32::throw_error();
  return reinterpret_cast<void*>(entry);
} catch (const std::system_error& error) {
  throw std::system_error(error.code(), library);
}

void keep_this_library_loaded() {
  static const wchar_t kInsideThisLibrary = 0;
  HMODULE library = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     &kInsideThisLibrary, &library);
}

void call_in_forked_children(void (*)()) {}

// A program's own statics die while every library and thread is whole, so only what follows them counts.
void watch_for_exit() {}
bool process_is_exiting() { return exit_has_killed_other_threads(); }

bool exit_has_killed_other_threads() {
  // It is documented, but in no header.
  static const FARPROC kIsShuttingDown =
      GetProcAddress(GetModuleHandleW(L"ntdll.dll"), "RtlDllShutdownInProgress");
  return reinterpret_cast<BOOLEAN(NTAPI*)()>(reinterpret_cast<void*>(kIsShuttingDown))() != 0;
}

void call_when_thread_ends(void (*action)(void*), void* argument) {
  // Unlike those of a DLL's thread-local variables, this destructor runs without the loader lock, for which a
  // driver's threads may be waiting.
  static const DWORD kSlot = [] {
    keep_this_library_loaded();
    const DWORD slot = FlsAlloc(make_calls);
    if (slot == FLS_OUT_OF_INDEXES) throw std::bad_alloc();
    return slot;
  }();
  if (FlsGetValue(kSlot) == nullptr) {
    auto calls = std::make_unique<CallsAtThreadEnd>();
    if (FlsSetValue(kSlot, calls.get()) == 0) throw std::bad_alloc();
    calls.release();
  }
  static_cast<CallsAtThreadEnd*>(FlsGetValue(kSlot))->emplace_back(action, argument);
}

bool is_forked_child() { return false; }
void refuse_after_fork() {}

}  // namespace pumice::os
