// Takes any bytes as a compiled file. No fuzzer finds a checksum, so they are also read with a right header,
// down to the programs in them.
#include <pumice/error.hpp>

#include "onnx/reader.hpp"
#include "plan/encode.hpp"
#include "plan/print.hpp"
#include "support/archive.hpp"
#include "support/bytes.hpp"

namespace pumice {
namespace {

/// Any refusal is a right answer.
void survive(const std::function<void()>& read) try { read(); } catch (const InternalError&) {
  throw;
} catch (const Error&) {
  return;
}

void read_program(std::span<const std::byte> bytes) {
  const plan::Program program = plan::decode(bytes);
  plan::describe_shaders(program);
  const Encoder once = plan::encode(program);
  if (!std::ranges::equal(once.bytes(), plan::encode(plan::decode(once.bytes())).bytes())) std::abort();
}

void read_with_header(std::vector<std::byte> file) {
  const Encoder header = archive_header(SharedBytes{file});
  if (file.size() < header.bytes().size()) return;
  copy_bytes(header.bytes(), file);
  survive([&] { onnx::read_model(file); });
  for (const auto& entry : Archive(SharedBytes{file}).under("compiled/program/"))
    survive([&] { read_program(entry.second.read().bytes); });
}

}  // namespace
}  // namespace pumice

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) {
  pumice::survive([&] { pumice::onnx::read_model({data, size}); });
  pumice::survive([&] { pumice::read_with_header({data, data + size}); });
  pumice::survive([&] { pumice::read_program({data, size}); });
  return 0;
}
