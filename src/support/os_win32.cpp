// Checked only by compiling it: see tools/cross.py. Text is UTF-8 on our side.
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <atomic>
#include <system_error>

#include "support/os.hpp"

namespace pumice::os {
namespace {

[[noreturn]] void throw_last_error() {
  throw std::system_error(static_cast<int>(GetLastError()), std::system_category());
}

using Handle = std::unique_ptr<void, decltype(&CloseHandle)>;

Handle owned(HANDLE handle) {
  if (handle == nullptr || handle == INVALID_HANDLE_VALUE) throw_last_error();
  return {handle, CloseHandle};
}

std::optional<std::filesystem::path> wide_variable(const std::filesystem::path& name) {
  std::wstring value(GetEnvironmentVariableW(name.c_str(), nullptr, 0), L'\0');
  if (value.empty()) return std::nullopt;
  value.resize(GetEnvironmentVariableW(name.c_str(), value.data(), static_cast<DWORD>(value.size())));
  return value;
}

std::atomic<bool>& exit_flag() {
  static std::atomic<bool> exiting = false;
  return exiting;
}

}  // namespace

MappedFile map_file(const std::filesystem::path& path) {
  const Handle file = owned(CreateFileW(path.c_str(), GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE,
                                        nullptr, OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL, nullptr));
  if (GetFileType(file.get()) != FILE_TYPE_DISK)
    throw std::system_error(std::make_error_code(std::errc::not_supported));
  LARGE_INTEGER size{};
  if (GetFileSizeEx(file.get(), &size) == 0) throw_last_error();
  if (size.QuadPart == 0) return {};
  const Handle mapping = owned(CreateFileMappingW(file.get(), nullptr, PAGE_READONLY, 0, 0, nullptr));
  void* start = MapViewOfFile(mapping.get(), FILE_MAP_READ, 0, 0, 0);
  if (start == nullptr) throw_last_error();
  return {.bytes = {static_cast<const std::byte*>(start), static_cast<size_t>(size.QuadPart)},
          .owner = std::shared_ptr<void>(start, UnmapViewOfFile)};
}

void release_pages(const MappedFile& file) {
  // For pages that are not locked, this takes them out of the working set.
  VirtualUnlock(const_cast<std::byte*>(file.bytes.data()), file.bytes.size());
}

std::optional<std::string> environment_variable(const char* name) {
  const auto value = wide_variable(name);
  if (!value) return std::nullopt;
  const std::u8string text = value->u8string();
  return std::string(text.begin(), text.end());
}

bool errors_go_to_terminal() {
  DWORD mode = 0;
  return GetConsoleMode(GetStdHandle(STD_ERROR_HANDLE), &mode) != 0 &&
         (mode & ENABLE_VIRTUAL_TERMINAL_PROCESSING) != 0;
}

std::filesystem::path user_cache_folder() {
  const std::filesystem::path folder = wide_variable("LOCALAPPDATA").value_or(std::filesystem::path());
  return folder.is_absolute() ? folder : std::filesystem::path();
}

void* open_vulkan_loader() {
  // Not from the working folder, where anyone may have left a library of this name.
  const HMODULE library = LoadLibraryExW(L"vulkan-1.dll", nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
  const FARPROC entry = library != nullptr ? GetProcAddress(library, "vkGetInstanceProcAddr") : nullptr;
  if (entry == nullptr) throw_last_error();
  return reinterpret_cast<void*>(entry);
}

void watch_for_exit() {
  struct Watcher {
    ~Watcher() { exit_flag() = true; }
  };
  // Statics die in reverse order. Nothing tells which thread is the main one.
  static const Watcher kAmongStatics;
}

bool process_is_exiting() { return exit_flag(); }

bool is_forked_child() { return false; }
void refuse_after_fork() {}

}  // namespace pumice::os
