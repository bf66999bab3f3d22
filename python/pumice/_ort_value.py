"""OrtValue: a value in host memory, or a tensor that stays on the device."""

import math
import re
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from pumice import _core
from pumice._core import ArgumentError, UnsupportedError
from pumice._memory import OrtMemoryInfo
from pumice._values import as_array, dtype_named, from_native, tensor_to_native

_pools: "weakref.WeakSet[_core.TensorPool]" = weakref.WeakSet()
_pools_lock = threading.Lock()
# The values whose `data_ptr` was asked for, by that number.
_handed_out: "weakref.WeakValueDictionary[int, OrtValue]" = weakref.WeakValueDictionary()


def pool_for(device: int | str | None) -> _core.TensorPool | None:
    """One for each open device, however it is named. None for the evaluator, which has only host memory."""
    pool = _core.open_pool("" if device is None else str(device))
    if pool is None:
        return None
    with _pools_lock:
        pool = next((each for each in _pools if each.shares_device(pool)), pool)
        _pools.add(pool)
    return pool


def dtype_of(element_type: Any) -> np.dtype:
    """From a NumPy type or a number of ONNX's TensorProto.DataType."""
    for name, (number, _) in _core.element_types.items():
        if isinstance(element_type, int) and number == element_type:
            return dtype_named(name)
    try:
        if element_type is not None:
            return np.dtype(element_type)
    except TypeError:
        pass
    raise ArgumentError(
        f"{element_type!r} is not an element type; pass one of NumPy's, or ONNX's number for one"
    )


def value_at(pointer: int) -> "OrtValue":
    if pointer not in _handed_out:
        raise ArgumentError(
            "a pointer to device memory must come from OrtValue.data_ptr() of a value that still lives; "
            "Pumice cannot reach CUDA's memory, so move that tensor to the CPU"
        )
    return _handed_out[pointer]


class OrtValue:
    """Make one with the class methods alone. Each device type but "cpu" means the Vulkan device."""

    def __init__(
        self, content: Any, is_on_device: bool = False, pool: _core.TensorPool | None = None
    ) -> None:
        self._content = content
        self._is_on_device = is_on_device
        self._pool = pool
        """Where `_content` is from, if that is a `_core.DeviceTensor`."""

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: np.ndarray,
        /,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        *,
        device: int | str | None = None,
    ) -> "OrtValue":
        """On the CPU it refers to the array. `device` chooses among GPUs as for a session; the ids do not."""
        array = as_array("numpy_obj", numpy_obj)
        native = tensor_to_native("numpy_obj", array)
        if device_type == "cpu":
            return cls(array)
        pool = pool_for(device)
        return cls(pool.upload(native) if pool else array.copy(), True, pool)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: np.ndarray, /, onnx_element_type: int) -> "OrtValue":
        """Refers to the array, whose bits it takes for elements of that type, such as uint16 for bfloat16."""
        array, dtype = as_array("data", data), dtype_of(onnx_element_type)
        if array.dtype == dtype:
            return cls.ortvalue_from_numpy(array)
        if re.match(r"u?int[24]$|float[46]_", dtype.name):
            raise UnsupportedError(
                f"Pumice does not take packed {dtype.name}; pass an array of ml_dtypes' type"
            )
        if array.itemsize != dtype.itemsize or array.dtype.hasobject or dtype.hasobject:
            raise ArgumentError(f"an array of {array.dtype} cannot hold the bits of {dtype.name}")
        return cls.ortvalue_from_numpy(array.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
        *,
        device: int | str | None = None,
    ) -> "OrtValue":
        """A tensor of zeros. A `memory_info` takes the place of the device type."""
        if memory_info is not None:
            device_type = memory_info._type_name()
        return cls.ortvalue_from_numpy(np.zeros(shape, dtype_of(element_type)), device_type, device=device)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        """Refers to the memory of a producer or a capsule on the CPU."""
        return cls.ortvalue_from_numpy(data)

    def device_name(self) -> str:
        return "vulkan" if self._is_on_device else "cpu"

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray | _core.DeviceTensor)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list) and not any(isinstance(item, dict) for item in self._content)

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def data_type(self) -> str:
        """Such as "tensor(float)"."""
        return _core.element_types[self._type_name()][1]

    def element_type(self) -> int:
        """The number of ONNX's TensorProto.DataType."""
        return _core.element_types[self._type_name()][0]

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self.shape()) * dtype_named(self._type_name()).itemsize

    def data_ptr(self) -> int:
        """For a value on the device this is no address, but a number that IOBinding takes as one."""
        if self._is_on_device:
            _handed_out[id(self)] = self
            return id(self)
        if not self.numpy().flags.c_contiguous:
            raise ArgumentError("the value's array is strided; make it with np.ascontiguousarray")
        return self.numpy().ctypes.data

    def numpy(self) -> np.ndarray:
        """The array itself on the CPU, and a copy from the device."""
        tensor = self._tensor()
        if isinstance(tensor, _core.DeviceTensor):
            return from_native(tensor.read())
        return tensor.copy() if self._is_on_device else tensor

    def update_inplace(self, data: "np.ndarray | OrtValue") -> None:
        tensor, array = self._tensor(), as_array("data", data)
        self._require_form_of(array)
        if isinstance(tensor, _core.DeviceTensor):
            tensor.write(tensor_to_native("data", array))
        else:
            tensor[...] = array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False and self._is_on_device:
            raise ArgumentError("a value on the device cannot become an array without a copy")
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        if options.get("copy") is False and self._is_on_device:
            raise BufferError("a value on the device cannot be shared without a copy; leave out copy=False")
        if (array := self.numpy()).dtype.name != "bfloat16":
            return array.__dlpack__(**options)
        bits = np.array(array) if options.pop("copy", None) else array
        return _core.bfloat16_producer(bits.view(np.uint16)).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        """The CPU, to which a value on the device is copied."""
        return (1, 0)

    def _replace(self, tensor: _core.DeviceTensor) -> None:
        self._require_form_of(tensor)
        self._content = tensor

    def _require_form_of(self, content: np.ndarray | _core.DeviceTensor) -> None:
        if (form := OrtValue(content)._form()) != self._form():
            raise ArgumentError(f"the value is {self._form()}, and cannot take {form}")

    def _on_host(self) -> Any:
        return self.numpy() if self._is_on_device else self._content

    def _tensor(self) -> np.ndarray | _core.DeviceTensor:
        if not self.is_tensor():
            raise ArgumentError(
                "this OrtValue is not a tensor; `run` gives sequences and maps as lists and dicts"
            )
        return self._content

    def _type_name(self) -> str:
        tensor = self._tensor()
        if isinstance(tensor, _core.DeviceTensor):
            return tensor.type
        return "string" if tensor.dtype.kind in "OUST" else tensor.dtype.name

    def _form(self) -> str:
        return f"{self._type_name()} {self.shape()}"


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    """Each copy has ended when this returns, so a stream changes nothing."""
    if len(src) != len(dst):
        raise ArgumentError(f"there are {len(src)} values to copy, but {len(dst)} to copy into")
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)
