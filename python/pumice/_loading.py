"""From what a caller passes to a model and the options that the native half takes."""

import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TypeVar

from pumice import _core
from pumice._core import ArgumentError, ModelError
from pumice._errors import InvalidGraph, InvalidProtobuf, NoSuchFile

ModelSource = str | os.PathLike[str] | bytes
Opened = TypeVar("Opened")


def path_or_contents(model: ModelSource) -> str | bytes:
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if isinstance(model, str | os.PathLike):
        return os.fsdecode(model)
    raise ArgumentError(f"the model must be a path or bytes, not {type(model).__name__}")


def native_options(
    precision: str | None, device: int | str | None, keep_fp32: Sequence[str]
) -> _core.Options:
    if not isinstance(precision, str | None):
        raise ArgumentError(f"precision is {precision!r}; pass 'fp16' or 'model'")
    is_list = isinstance(keep_fp32, Collection) and not isinstance(keep_fp32, str)
    if not is_list or not all(isinstance(name, str) for name in keep_fp32):
        raise ArgumentError(f"keep_fp32 must be a list of the names of nodes, not {keep_fp32!r}")
    return _core.Options(precision, "" if device is None else str(device), list(keep_fp32))


def load(model: str | bytes, open_model: Callable[[_core.Model], Opened]) -> Opened:
    """Reads the model and opens it, with errors of the classes that onnxruntime has for each step."""
    if isinstance(model, str) and "\0" in model:  # The system would open the part before it.
        raise ArgumentError("the model's path holds a null character; pass a model's contents as bytes")
    try:
        read = _core.read_bytes(model) if isinstance(model, bytes) else _core.read_file(os.fsencode(model))
    except ModelError as error:
        is_missing = isinstance(model, str) and not os.access(Path(model), os.F_OK)
        raise (NoSuchFile if is_missing else InvalidProtobuf)(*error.args) from None
    try:
        return open_model(read)
    except ModelError as error:
        raise InvalidGraph(*error.args) from None
