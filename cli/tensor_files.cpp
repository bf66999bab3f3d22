#include "tensor_files.hpp"

#include <cerrno>
#include <fstream>

#include "npy.hpp"
#include "onnx/type_proto.hpp"
#include "support/element_type.hpp"
#include "support/paths.hpp"
#include "support/snapshot.hpp"
#include "zip.hpp"

namespace pumice::cli {
namespace {

constexpr std::string_view kMemberSuffix = ".npy";

std::vector<NamedValue> parse_npz(ByteView file) {
  std::vector<NamedValue> tensors;
  for (auto& [name, contents] : parse_zip(file)) {
    if (name.ends_with(kMemberSuffix)) name.resize(name.size() - kMemberSuffix.size());
    try {
      // numpy.savez calls the arrays that it is given without a name arr_0, arr_1 and so on.
      tensors.push_back({name == text("arr_{}", tensors.size()) ? "" : name, parse_npy(contents)});
    } catch (const ArgumentError& error) {
      fail<ArgumentError>("its member {}: {}", quote(name), error.what());
    }
  }
  return tensors;
}

Bytes serialize_for_numpy(TensorFormat format, const std::vector<NamedValue>& tensors) {
  for (const auto& [name, value] : tensors) {
    if (is_numeric_tensor(value) && numpy_has(value.type())) continue;
    fail<ArgumentError>("the output {} is {}, which NumPy's files cannot hold; write it to a .pb file",
                        quote(name), onnx::describe_type(onnx::type_of(value)));
  }
  if (format == TensorFormat::npy) return serialize_npy(tensors.at(0).value);
  std::vector<ZipMember> members;
  members.reserve(tensors.size());
  for (const auto& [name, value] : tensors)
    members.push_back({text("{}{}", name, kMemberSuffix), serialize_npy(value)});
  return serialize_zip(members);
}

}  // namespace

TensorFormat format_of(const std::filesystem::path& path) {
  std::string extension = os::text_of(path.extension());
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (extension == ".npy") return TensorFormat::npy;
  if (extension == ".npz") return TensorFormat::npz;
  if (extension == ".pb") return TensorFormat::pb;
  fail<ArgumentError>(
      "{} is not a tensor file; its name must end in .npy, .npz or .pb. The command of the Python package "
      "also "
      "reads and writes pictures, such as .jpg and .png, and reads .wav files",
      quote_path(path));
}

std::vector<NamedValue> read_tensors(const std::filesystem::path& path, const ValueInfo& declared) {
  const TensorFormat format = format_of(path);
  if (format == TensorFormat::pb) return {onnx::read_value_file(path, declared)};
  try {
    const SharedBytes file = read_file(path);
    if (format == TensorFormat::npz) return parse_npz(file.bytes);
    return {{"", parse_npy(file.bytes)}};
  } catch (const std::system_error& error) {
    fail<ArgumentError>("cannot open {}: {}; check the path", quote_path(path), error.code().message());
  } catch (const ArgumentError& error) {
    fail<ArgumentError>("cannot read {}: {}", quote_path(path), error.what());
  }
}

void write_tensors(const std::filesystem::path& path, const std::vector<NamedValue>& tensors,
                   bool is_optional) {
  const TensorFormat format = format_of(path);
  const Bytes contents = format == TensorFormat::pb
                             ? onnx::serialize_value(tensors.at(0).name, tensors.at(0).value, is_optional)
                             : serialize_for_numpy(format, tensors);
  std::ofstream file = os::create_file(path);
  file.write(reinterpret_cast<const char*>(contents.data()), std::ssize(contents));
  file.close();
  if (!file) {
    const std::string cause = std::generic_category().message(errno);
    fail<ArgumentError>("cannot write {}: {}; choose another path", quote_path(path), cause);
  }
}

}  // namespace pumice::cli
