#include "dlpack.hpp"

#include <nanobind/ndarray.h>

#include <pumice/error.hpp>

#include <vector>

namespace nb = nanobind;

namespace pumice::python {
namespace {

using HostArray = nb::ndarray<nb::device::cpu>;

constexpr nb::dlpack::dtype kBfloat16{static_cast<uint8_t>(nb::dlpack::dtype_code::Bfloat), 16, 1};

/// The same memory as elements of `type`, in an object of the framework's.
template <class Framework>
nb::object retyped(const HostArray& array, nb::dlpack::dtype type) {
  const nb::capsule owner(new HostArray(array),
                          [](void* held) noexcept { delete static_cast<HostArray*>(held); });
  const std::vector<size_t> shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  return nb::cast(nb::ndarray<Framework>(array.data(), shape.size(), shape.data(), owner, array.stride_ptr(),
                                         type, nb::device::cpu::value));
}

/// Returns an array, and whether its uint16 elements are the bits of bfloat16.
nb::tuple from_dlpack(nb::handle source) {
  HostArray array;
  if (!nb::try_cast(source, array, /*convert=*/false))
    throw ArgumentError("it is no writable DLPack tensor in host memory, or its capsule has been used");
  const bool is_bfloat16 = array.dtype() == kBfloat16;
  return nb::make_tuple(retyped<nb::numpy>(array, is_bfloat16 ? nb::dtype<uint16_t>() : array.dtype()),
                        is_bfloat16);
}

}  // namespace

void define_dlpack(nb::module_& module) {
  module.def("from_dlpack", from_dlpack);
  module.def("bfloat16_producer",
             [](const HostArray& bits) { return retyped<nb::array_api>(bits, kBfloat16); });
}

}  // namespace pumice::python
