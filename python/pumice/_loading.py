"""From what a caller passes to a model and the options that the native half takes."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pumice import _core
from pumice._core import ArgumentError, ModelError
from pumice._errors import InvalidGraph, InvalidProtobuf, NoSuchFile

ModelSource = str | os.PathLike[str] | bytes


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


def is_ort_format(model: str | bytes) -> bool:
    """Whether it is in onnxruntime's own format, whatever its name."""
    if isinstance(model, str):
        try:
            with Path(model).open("rb") as file:
                model = file.read(8)
        except (OSError, ValueError):
            return False
    return model[4:8] == b"ORTM"


def read_model(model: str | bytes, data_folder: str | None = None) -> _core.Model:
    """
    Raises the classes of error that onnxruntime has for this step. `data_folder` has the external data,
    if that is not beside the model.
    """
    if isinstance(model, str) and "\0" in model:  # The system would open the part before it.
        raise ArgumentError("the model's path holds a null character; pass a model's contents as bytes")
    try:
        folder = os.fsencode(data_folder or "")
        if isinstance(model, bytes):
            return _core.read_bytes(model, folder)
        return _core.read_file(os.fsencode(model), folder)
    except ModelError as error:
        if data_folder and not Path(data_folder).is_dir():
            raise NoSuchFile(
                f"{error}\nThe options name {data_folder!r} for the external data, but that is no folder."
            ) from None
        is_missing = isinstance(model, str) and not os.access(Path(model), os.F_OK)
        raise (NoSuchFile if is_missing else InvalidProtobuf)(*error.args) from None


@contextmanager
def opening() -> Iterator[None]:
    """Gives a model that can be read, but not opened, the class of error that onnxruntime has for it."""
    try:
        yield
    except ModelError as error:
        raise InvalidGraph(*error.args) from None
