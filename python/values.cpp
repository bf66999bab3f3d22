#include "values.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "runtime/internal_api.hpp"
#include "support/element_type.hpp"

namespace nb = nanobind;

namespace pumice::python {
namespace {

using InputArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

nb::dlpack::dtype dtype_of(ElementType type) {
  using enum nb::dlpack::dtype_code;
  const internal::TypeTraits traits = internal::traits_of(type);
  const auto integer_code = traits.is_signed ? Int : UInt;
  const auto code = traits.is_float ? Float : traits.is_integer ? integer_code : Bool;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * traits.bytes), 1};
}

ElementType type_of(const InputArray& array) {
  using enum nb::dlpack::dtype_code;
  const auto code = static_cast<nb::dlpack::dtype_code>(array.dtype().code);
  if (code == Bool) return ElementType::boolean;
  const std::string family = code == Float ? "float" : code == Int ? "int" : "uint";
  const auto type = internal::type_named(family + std::to_string(array.dtype().bits));
  if (!type || dtype_of(*type) != array.dtype())
    throw InternalError("internal error, please report it: _values.py passed a type that Pumice lacks");
  return *type;
}

Value from_strings(std::vector<int64_t> shape, const std::vector<nb::bytes>& elements) {
  std::vector<std::string> strings;
  for (const nb::bytes& element : elements) strings.emplace_back(element.c_str(), element.size());
  return {std::move(shape), std::move(strings)};
}

/// The items are copied, since the arrays that Python made for them may not last.
Value sequence_of(const std::string& declared_type, const nb::list& objects) {
  std::vector<Value> items;
  for (const nb::handle object : objects) items.push_back(internal::owned_copy(view_of(object)));
  const ElementType type = items.empty() ? internal::type_named(declared_type).value() : items.front().type();
  return Value::sequence(type, std::move(items));
}

nb::list handed_over_parts(const Value& value) { return hand_over(internal::parts(value)); }

}  // namespace

Value view_of(nb::handle object) {
  if (nb::isinstance<Value>(object)) return nb::cast<Value>(object);
  const auto array = nb::cast<InputArray>(object, /*convert=*/false);
  return {type_of(array),
          {array.shape_ptr(), array.shape_ptr() + array.ndim()},
          {static_cast<const std::byte*>(array.data()), array.nbytes()}};
}

Feeds feeds_of(const nb::dict& inputs) {
  Feeds feeds;
  for (const auto& [name, object] : inputs) feeds.emplace(nb::cast<std::string>(name), view_of(object));
  return feeds;
}

nb::object hand_over(Value value) {
  if (!is_numeric_tensor(value) || !internal::traits_of(value.type()).is_in_numpy)
    return nb::cast(std::move(value));
  auto kept = std::make_unique<Value>(std::move(value));
  const nb::capsule owner(kept.get(), [](void* held) noexcept { delete static_cast<Value*>(held); });
  const Value& tensor = *kept.release();
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  auto* data = const_cast<std::byte*>(tensor.bytes().data());
  return nb::cast(
      nb::ndarray<nb::numpy>(data, shape.size(), shape.data(), owner, nullptr, dtype_of(tensor.type())));
}

nb::list hand_over(std::vector<Value> values) {
  nb::list objects;
  for (Value& value : values) objects.append(hand_over(std::move(value)));
  return objects;
}

std::string_view name_of(ValueKind kind) {
  return std::array{"tensor", "sequence", "map", "none"}.at(static_cast<size_t>(kind));
}

nb::str decoded(const std::string& text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
}

void define_values(nb::module_& module) {
  nb::dict element_types;
  for (const ElementType type : internal::element_types()) {
    element_types[nb::cast(to_string(type))] =
        nb::make_tuple(static_cast<int>(type), internal::type_name({.type = type}));
  }
  module.attr("element_types") = element_types;
  nb::class_<Value>(module, "Value")
      .def_static("from_elements",
                  [](const std::string& type, std::vector<int64_t> shape, const nb::bytes& elements) {
                    return internal::packed(internal::type_named(type).value(), std::move(shape),
                                            std::as_bytes(std::span(elements.c_str(), elements.size())));
                  })
      .def_static("from_strings", from_strings)
      .def_static("sequence", sequence_of)
      .def_static("map",
                  [](nb::handle keys, nb::handle values) {
                    return Value::map(internal::owned_copy(view_of(keys)),
                                      internal::owned_copy(view_of(values)));
                  })
      .def_static("none", Value::none)
      .def_prop_ro("kind", [](const Value& value) { return name_of(value.kind()); })
      .def_prop_ro("type", [](const Value& value) { return to_string(value.type()); })
      .def_prop_ro("shape", &Value::shape)
      .def("parts", handed_over_parts)
      .def("strings",
           [](const Value& value) {
             nb::list strings;
             for (const std::string& string : value.strings())
               strings.append(nb::bytes(string.data(), string.size()));
             return strings;
           })
      .def("elements", [](const Value& value) {
        const std::vector<std::byte> elements = internal::unpacked(value);
        return nb::bytes(elements.data(), elements.size());
      });
}

}  // namespace pumice::python
