#include "npy.hpp"

#include <algorithm>
#include <bit>
#include <charconv>

#include "support/element_type.hpp"

namespace pumice::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kAlignment = 64;
constexpr size_t kMostNumpyAxes = 64;

/// Such as "f4": NumPy's code for the type, without the byte order.
std::string type_code(ElementType type) {
  const char integer_kind = is_signed(type) ? 'i' : 'u';
  return text("{}{}", is_float(type) ? 'f' : is_integer(type) ? integer_kind : 'b', byte_size(type));
}

/// The header is a Python dictionary: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
class Header {
 public:
  explicit Header(std::string_view dictionary) : compact_(dictionary) {
    std::erase_if(compact_, [](char c) { return c == ' ' || c == '\t' || c == '\n'; });
    std::ranges::replace(compact_, '"', '\'');
  }

  [[nodiscard]] ElementType type() const {
    std::string_view code = descr();
    if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
    for (int number = 1; number <= UINT8_MAX; ++number) {
      const auto type = element_type_from_onnx(number);
      if (type && numpy_has(*type) && type_code(*type) == code) return *type;
    }
    fail<ArgumentError>("it holds the type {}; save an array of real numbers or booleans", quote(descr()));
  }

  [[nodiscard]] bool is_big_endian() const { return descr().starts_with('>'); }

  [[nodiscard]] bool is_fortran_order() const {
    const std::string_view flag = between("'fortran_order':", ",}");
    if (flag != "True" && flag != "False") damaged();
    return flag == "True";
  }

  [[nodiscard]] std::vector<int64_t> shape() const {
    std::string sizes(between("'shape':(", ")"));
    std::erase(sizes, 'L');  // Python 2 wrote "3L".
    const auto shape = parse_sizes(sizes);
    if (!shape || shape->size() > kMostNumpyAxes) damaged();
    return *shape;
  }

 private:
  [[noreturn]] static void damaged() { fail<ArgumentError>("its header is damaged; save it again"); }

  [[nodiscard]] std::string_view descr() const {
    if (compact_.find("'descr':[") != std::string::npos) {
      fail<ArgumentError>("it holds records; save one field as a plain array");
    }
    return between("'descr':'", "'");
  }

  [[nodiscard]] std::string_view between(std::string_view opening, std::string_view closers) const {
    const size_t found = compact_.find(opening);
    if (found == std::string::npos) damaged();
    const std::string_view rest = std::string_view(compact_).substr(found + opening.size());
    const size_t length = rest.find_first_of(closers);
    if (length == std::string_view::npos) damaged();
    return rest.substr(0, length);
  }

  std::string compact_;
};

Bytes from_fortran_order(ByteView elements, const std::vector<int64_t>& shape, size_t width) {
  Bytes reordered(elements.size());
  for (size_t source = 0; source < elements.size() / width; ++source) {
    size_t target = 0;
    size_t rest = source;
    for (const int64_t size : shape) {
      target = (target * size) + (rest % size);
      rest /= size;
    }
    std::copy_n(&elements[source * width], width, &reordered[target * width]);
  }
  return reordered;
}

}  // namespace

std::optional<std::vector<int64_t>> parse_sizes(std::string_view list) {
  std::vector<int64_t> sizes;
  while (!list.empty()) {
    const std::string_view item = list.substr(0, list.find(','));
    const char* end = item.data() + item.size();
    const auto [stop, error] = std::from_chars(item.data(), end, sizes.emplace_back());
    if (error != std::errc{} || stop != end || sizes.back() < 0) return std::nullopt;
    list.remove_prefix(std::min(list.size(), item.size() + 1));
  }
  return sizes;
}

Value parse_npy(ByteView file) {
  ByteReader reader(file);
  if (reader.take_text(kMagic.size()) != kMagic) fail<ArgumentError>("it is not a .npy file; use numpy.save");
  const uint64_t version = reader.take_number(2);
  if (version < 1 || version > 3)
    fail<ArgumentError>("its .npy version is not 1.0, 2.0 or 3.0; save it again");
  const Header header(reader.take_text(reader.take_number(version == 1 ? 2 : 4)));
  const ElementType type = header.type();
  const std::vector<int64_t> shape = header.shape();
  const size_t width = byte_size(type);
  const ByteView stored = reader.take(element_count(shape) * width);
  if (!reader.rest().empty()) fail<ArgumentError>("more follows its first array; save one array to a file");

  Bytes elements = header.is_fortran_order() ? from_fortran_order(stored, shape, width)
                                             : Bytes(stored.begin(), stored.end());
  if (header.is_big_endian()) {
    for (size_t at = 0; at < elements.size(); at += width) std::reverse(&elements[at], &elements[at] + width);
  }
  return adopt_bytes(type, shape, std::move(elements));
}

Bytes serialize_npy(const Value& value) {
  const std::string sizes = join(value.shape(), ", ") + (value.shape().size() == 1 ? "," : "");
  std::string header = text("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                            byte_size(value.type()) == 1 ? '|' : '<', type_code(value.type()), sizes);
  Bytes file;
  append_text(file, kMagic);
  append_number(file, /*version*/ 1, 2);
  while ((file.size() + 2 + header.size() + 1) % kAlignment != 0) header += ' ';
  header += '\n';
  append_number(file, header.size(), 2);
  append_text(file, header);
  append(file, value.bytes());
  return file;
}

}  // namespace pumice::cli
