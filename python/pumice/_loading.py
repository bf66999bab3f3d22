"""From what a caller passes to a model and the options that the native half takes."""

import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pumice import _core
from pumice._core import ArgumentError, ModelError, UnsupportedError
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
    if data_folder and not is_ort_format(model):
        return _read_beside(model, Path(data_folder))
    if isinstance(model, str) and "\0" in model:  # The system would open the part before it.
        raise ArgumentError("the model's path holds a null character; pass a model's contents as bytes")
    try:
        return _core.read_bytes(model) if isinstance(model, bytes) else _core.read_file(os.fsencode(model))
    except ModelError as error:
        is_missing = isinstance(model, str) and not os.access(Path(model), os.F_OK)
        raise (NoSuchFile if is_missing else InvalidProtobuf)(*error.args) from None


def _read_beside(model: str | bytes, folder: Path) -> _core.Model:
    """The reader looks for external data only beside a model's file, so a copy is put there briefly."""
    if isinstance(model, str) and (
        not Path(model).is_file() or Path(model).resolve().parent == folder.resolve()
    ):
        return read_model(model)
    if isinstance(model, bytes):
        with suppress(InvalidProtobuf):  # It may have no external data.
            return read_model(model)
    if not folder.is_dir():
        raise NoSuchFile(f"there is no folder {str(folder)!r}, which the options name for the external data")
    contents = model if isinstance(model, bytes) else Path(model).read_bytes()
    try:
        with tempfile.NamedTemporaryFile(suffix=".onnx", prefix=".pumice-", dir=folder, delete=False) as file:
            try:
                file.write(contents)
                file.close()
                return read_model(file.name)
            finally:
                Path(file.name).unlink()
    except OSError as error:
        raise UnsupportedError(
            f"Pumice takes external data only from a folder that it can write to ({error.strerror}); "
            "load the model by its path, with its data beside it"
        ) from None


@contextmanager
def opening() -> Iterator[None]:
    """Gives a model that can be read, but not opened, the class of error that onnxruntime has for it."""
    try:
        yield
    except ModelError as error:
        raise InvalidGraph(*error.args) from None
