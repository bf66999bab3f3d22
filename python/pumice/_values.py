"""Between Python's objects and the engine's values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pumice import _core
from pumice._core import ArgumentError, UnsupportedError

# Arrays of NumPy's own types pass as they are. Everything else is wrapped in a `_core.Value`.
Native = np.ndarray | _core.Value


def _dtype(name: str) -> np.dtype:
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


def _tensor(name: str, value: Any, dtype: str | None = None) -> Native:
    """Copies only an array that is strided, unaligned or byte-swapped."""
    try:
        array = np.asarray(value, object if dtype == "string" else dtype, order="C")
    except (ValueError, TypeError, OverflowError) as error:
        raise ArgumentError(f"input {name!r} is not an array: {error}") from None
    given = array.dtype
    if given.isbuiltin == 2 and _core.has_type(given.name):  # One of ml_dtypes'.
        return _core.Value.from_elements(given.name, array.shape, array.tobytes())
    if given.kind in "OUST":
        return _core.Value.from_strings(array.shape, [_encoded(name, element) for element in array.flat])
    if given.kind not in "fiub" or given.itemsize > 8:
        raise ArgumentError(f"input {name!r} has the type {given}; pass an array of real numbers or booleans")
    return array if given.isnative and array.flags.aligned else array.astype(given.newbyteorder("="))


def _map(name: str, value: Any, declared: _core.ValueInfo) -> _core.Value:
    if not isinstance(value, Mapping):
        raise ArgumentError(f"input {name!r} must be {declared.type}; pass a dict for each map")
    keys = _tensor(name, list(value), declared.key_type)
    return _core.Value.map(keys, _tensor(name, list(value.values()), declared.element_type))


def to_native(name: str, value: Any, declared: _core.ValueInfo | None) -> Native:
    """`declared` is needed for an input that is not a tensor. The result may refer to `value`."""
    if not isinstance(name, str):
        raise ArgumentError(f"an input's name must be a string, not {name!r}")
    if value is None:
        return _core.Value.none()
    if declared is None:
        return _tensor(name, value)
    if declared.kind == "map":
        return _map(name, value, declared)
    if not isinstance(value, list | tuple):
        raise ArgumentError(f"input {name!r} must be {declared.type}; pass a list")
    items = [_map(name, item, declared) if declared.key_type else _tensor(name, item) for item in value]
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
    return np.frombuffer(value.elements(), _dtype(value.type)).reshape(value.shape).copy()
