"""Between Python's objects and the engine's values."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from pumice import _core
from pumice._core import ArgumentError, UnsupportedError

# Arrays of NumPy's own types pass as they are. Everything else is wrapped in a `_core.Value`.
Native = np.ndarray | _core.Value


def dtype_named(name: str) -> np.dtype:
    if name in ("string", "bool"):
        return np.dtype(object if name == "string" else bool)
    if hasattr(np, name):
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise UnsupportedError(f"NumPy lacks the type {name}; run `pip install ml_dtypes`") from None
    return np.dtype(getattr(ml_dtypes, name))


def _encoded(name: str, element: object) -> bytes:
    if isinstance(element, str):
        return element.encode(errors="surrogateescape")
    if isinstance(element, bytes):
        return element
    raise ArgumentError(f"input {name!r} holds a {type(element).__name__} object; pass numbers or strings")


def _converted(elements: Any, type_name: str) -> np.ndarray:
    """Python's numbers have no width, so they take the model's type, unless that would change an integer."""
    if type_name == "string":
        return np.array(elements, object)
    given, wanted = np.asarray(elements), dtype_named(type_name)
    if given.dtype.kind in "US":
        return given
    if given.dtype.kind in "Oc":
        raise TypeError(f"it holds something that {type_name} cannot")
    if "float" in type_name:
        return given.astype(wanted)
    with np.errstate(invalid="ignore"):
        # NumPy reads a list as floats if it mixes small integers with those beyond int64.
        array = np.array(elements, wanted) if type_name == "uint64" else given.astype(wanted)
    if not np.array_equal(array, given):
        raise ValueError(f"it holds a number that {type_name} cannot")
    return array


def _from_dlpack(source: Any) -> np.ndarray:
    """NumPy takes neither a bare capsule nor bfloat16."""
    array, is_bfloat16 = _core.from_dlpack(source)
    return array.view(dtype_named("bfloat16")) if is_bfloat16 else array


def as_array(name: str, value: Any, type_name: str | None = None) -> np.ndarray:
    """Refers to the memory of an array or a DLPack producer. `type_name` is for lists and plain numbers."""
    try:
        if type_name is not None and type(value) in (list, tuple, int, float, bool, range):
            return _converted(value, type_name)
        if type(value).__name__ == "PyCapsule":
            return _from_dlpack(value)
        if not hasattr(value, "__dlpack__"):
            return np.asarray(value)
        try:
            return np.asarray(value) if hasattr(value, "__array__") else np.from_dlpack(value)
        except (TypeError, BufferError, RuntimeError):
            with suppress(ArgumentError):
                if (array := _from_dlpack(value)).dtype.name == "bfloat16":
                    return array
            raise
    except (ValueError, TypeError, OverflowError, BufferError, RuntimeError) as error:
        raise ArgumentError(f"input {name!r} is not an array on the CPU: {error}") from None


def tensor_to_native(name: str, value: Any, type_name: str | None = None) -> Native:
    """Copies only an array that is strided, unaligned or byte-swapped."""
    array = np.asarray(as_array(name, value, type_name), order="C")
    given = array.dtype
    if given.isbuiltin == 2 and given.name in _core.element_types:  # One of ml_dtypes'.
        return _core.Value.from_elements(given.name, array.shape, array.tobytes())
    if given.kind in "OUST":
        return _core.Value.from_strings(array.shape, [_encoded(name, element) for element in array.flat])
    if given.kind not in "fiub" or given.itemsize > 8:
        raise ArgumentError(f"input {name!r} has the type {given}; pass an array of real numbers or booleans")
    return array if given.isnative and array.flags.aligned else array.astype(given.newbyteorder("="))


def _map(name: str, value: Any, declared: _core.ValueInfo) -> _core.Value:
    if not isinstance(value, Mapping):
        raise ArgumentError(f"input {name!r} must be {declared.type}; pass a dict for each map")
    keys = tensor_to_native(name, list(value), declared.key_type)
    return _core.Value.map(keys, tensor_to_native(name, list(value.values()), declared.element_type))


def to_native(name: str, value: Any, declared: _core.ValueInfo | None) -> Native:
    """The result may refer to `value`."""
    if not isinstance(name, str):
        raise ArgumentError(f"an input's name must be a string, not {name!r}")
    if value is None:
        return _core.Value.none()
    if declared is None or declared.kind == "tensor":
        return tensor_to_native(name, value, declared.element_type if declared else None)
    if declared.kind == "map":
        return _map(name, value, declared)
    if not isinstance(value, list | tuple):
        raise ArgumentError(f"input {name!r} must be {declared.type}; pass a list")
    items = [
        _map(name, item, declared)
        if declared.key_type
        else tensor_to_native(name, item, declared.element_type)
        for item in value
    ]
    return _core.Value.sequence(declared.element_type, items)


def from_native(value: Native) -> Any:
    if isinstance(value, np.ndarray):
        return value
    if value.kind == "none":
        return None
    if value.kind == "sequence":
        return [from_native(item) for item in value.parts()]
    if value.kind == "map":
        keys, values = (from_native(part).tolist() for part in value.parts())
        return dict(zip(keys, values, strict=True))
    if value.type == "string":
        strings = [element.decode(errors="surrogateescape") for element in value.strings()]
        return np.array(strings, object).reshape(value.shape)
    return np.frombuffer(value.elements(), dtype_named(value.type)).reshape(value.shape).copy()
