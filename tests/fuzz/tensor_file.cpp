// Reads any bytes as .npy, as .npz and as ONNX's .pb. What can be read must also survive being written.
#include <algorithm>
#include <cstdlib>

#include "npy.hpp"
#include "onnx/external_data.hpp"
#include "onnx/tensor_proto.hpp"
#include "zip.hpp"

namespace pumice::cli {
namespace {

void read_npy(ByteView file) {
  const Value value = parse_npy(file);
  const Value again = parse_npy(serialize_npy(value));
  if (again.shape() != value.shape() || !std::ranges::equal(again.bytes(), value.bytes())) std::abort();
}

void read_npz(ByteView file) {
  for (const ZipMember& member : parse_zip(file)) read_npy(member.contents);
}

void read_pb(ByteView file) {
  onnx::ExternalData none;
  onnx::parse_tensor(file, nullptr, none);
}

}  // namespace
}  // namespace pumice::cli

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) {
  using namespace pumice::cli;
  for (const auto read : {read_npy, read_npz, read_pb}) {
    try {
      read({data, size});
    } catch (const pumice::InternalError&) {
      throw;
    } catch (const pumice::Error&) {
      continue;
    }
  }
  return 0;
}
