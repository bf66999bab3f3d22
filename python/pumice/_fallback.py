"""The stand-in's choice of what runs a model: Pumice, else onnxruntime with the plugin, else that alone."""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from pumice import _core, _settings
from pumice._backend import Backend, Request, Result
from pumice._core import ArgumentError, CancelledError, DeviceError, Error
from pumice._engine import Engine, precision_in_use
from pumice._errors import InvalidProtobuf, NoSuchFile
from pumice._fallback_warnings import warn_of_move, warn_of_no_gpu
from pumice._loading import is_ort_format
from pumice._onnxruntime_backend import OnnxruntimeBackend, convert_to_onnx, plugin_device, real_onnxruntime
from pumice._ort_value import pool_for
from pumice._placement import Placement
from pumice._providers import OWN_PROVIDER


def can_fall_back() -> bool:
    return _settings.switch("PUMICE_FALLBACK", True) and real_onnxruntime() is not None


class Fallback(Placement):
    """
    A model moves only once its new place has loaded it, and has finished the run that failed. So what no
    engine can do raises Pumice's own error, and leaves the session as it was.
    """

    def __init__(self, request: Request, model: _core.Model | None = None) -> None:
        self._is_allowed = _settings.switch("PUMICE_FALLBACK", True)
        self._moving = threading.Lock()
        super().__init__(request, model)

    def _open(self) -> Backend:
        if any(map(self.request.path.match, _settings.listed("PUMICE_CPU_MODELS"))):
            if real_onnxruntime() is None:
                raise ArgumentError(
                    f"PUMICE_CPU_MODELS names {self.request.name}, but onnxruntime, which would run it, is "
                    "not installed; run `pip install onnxruntime`"
                )
            return OnnxruntimeBackend(replace(self.request, providers={}), self.request.source)
        try:
            self._read()
            if self._is_allowed and (reason := self._why_no_gpu()) and real_onnxruntime() is not None:
                # What onnxruntime cannot load, such as a compiled file, is better slow than not at all.
                with suppress(Error):
                    backend = OnnxruntimeBackend(self.request, self.request.source)
                    warn_of_no_gpu(backend, reason)
                    return backend
            return self._open_engine()
        except Error as error:
            if not self._may_move(error):
                self._refuse(error)
            return self._move(error, None, lambda backend: backend)[0]

    def _recover(self, failed: Backend, error: Error, action: Callable[[Backend], Result]) -> Result:
        is_ours = isinstance(failed, Engine)
        # onnxruntime's message names the node that failed, and the plugin's nodes are called after it.
        is_the_plugins = (
            isinstance(failed, OnnxruntimeBackend)
            and failed.uses_plugin
            and (OWN_PROVIDER in str(error) or isinstance(error, DeviceError))
        )
        if not (is_ours or is_the_plugins) or (
            isinstance(error, DeviceError) and not self.retries_failed_devices
        ):
            raise error
        if not self._may_move(error):
            self._refuse(error)
        with self._moving:
            if self.backend is failed:
                start = time.perf_counter()
                backend, result = self._move(error, failed, action)
                self.backend = self._reported(backend)
                backend.note_run(start, time.perf_counter())
                return result
        return self.run(action)  # Another thread has moved it.

    def _way_out(self) -> str:
        if not self._is_allowed:
            return "Unset PUMICE_FALLBACK to leave what Pumice lacks to onnxruntime."
        return "Run `pip install onnxruntime`, and what Pumice lacks is left to that."

    def _may_move(self, error: Error) -> bool:
        """A file that Pumice cannot read stays refused, since it may point to data outside its folder."""
        if isinstance(error, ArgumentError | CancelledError | NoSuchFile):
            return False
        if isinstance(error, InvalidProtobuf) and not self._is_refusal(error):
            return False
        return self._is_allowed and real_onnxruntime() is not None

    def _why_no_gpu(self) -> str:
        """A device that is named is wanted, even a software driver."""
        is_named = self.request.settings["device"] not in (None, "") or os.environ.get("PUMICE_DEVICE")
        return "" if is_named else _why_the_machine_has_no_gpu()

    def _move(
        self, error: Error, failed: Backend | None, action: Callable[[Backend], Result]
    ) -> tuple[Backend, Result]:
        """`failed` is None during the load."""
        precision = precision_in_use(self.model, self.request.settings["precision"])
        last = error
        with ExitStack() as files:
            for source, plugin in self._ways(error, failed, files):
                try:
                    backend = OnnxruntimeBackend(self.request, source, plugin, precision)
                    result = action(backend)
                except CancelledError:
                    raise
                except Error as failure:
                    last = failure
                    continue
                if failed is None and (reason := self._why_no_gpu()):
                    warn_of_no_gpu(backend, reason)
                else:
                    warn_of_move(self.request.name, backend, error)
                return backend, result
        if isinstance(error, InvalidProtobuf):  # Only onnxruntime can tell what is wrong with an .ort file.
            raise last from None
        if last is not error:
            error.args = (f"{error}\nonnxruntime cannot run it either: {last}",)
        raise error

    def _ways(
        self, error: Error, failed: Backend | None, files: ExitStack
    ) -> Iterator[tuple[str | bytes, object]]:
        """The source and the plugin of each way in which onnxruntime may run the model, the best first."""
        source = self.request.source
        if failed is not None and self.model is not None and isinstance(source, str):
            # The model's files may have been changed or removed since the load.
            try:
                source = _temporary_path(files)
                self.model.save_copy(b"", os.fsencode(source))
            except (OSError, Error):
                return
        if plugin := self._plugin(error, failed):
            # The plugin gets ONNX alone. For an .ort file onnxruntime does not tell which nodes it has left
            # to the CPU, and in 1.24 its branches fail.
            with suppress(OSError, Error):
                yield (
                    (convert_to_onnx(source, _temporary_path(files)) if is_ort_format(source) else source),
                    plugin,
                )
        yield source, None

    def _plugin(self, error: Error, failed: Backend | None) -> object:
        """None where it cannot help, or would change the results."""
        # onnxruntime shows a plugin the model's own weights, not those from add_initializer.
        has_other_weights = any(call.method == "add_initializer" for call in self.request.options._calls)
        has_failed = isinstance(error, DeviceError) or isinstance(failed, OnnxruntimeBackend)
        if has_other_weights or has_failed or self._why_no_gpu():
            return None
        try:
            pool = pool_for(self.request.settings["device"])
        except DeviceError:
            return None
        return pool and plugin_device(pool.capabilities())


@cache
def _why_the_machine_has_no_gpu() -> str:
    """A software driver does not count, since it is many times slower than onnxruntime's CPU kernels."""
    try:
        devices = _core.Instance().devices()
    except DeviceError as error:
        return str(error)
    is_software = all(device.kind == "software" for device in devices)
    return f"Vulkan has only the software driver {devices[0].name}" if is_software else ""


def _temporary_path(files: ExitStack) -> str:
    """onnxruntime has read or mapped a model's files once it has loaded it, so they need not last."""
    folder = files.enter_context(tempfile.TemporaryDirectory(prefix="pumice-", ignore_cleanup_errors=True))
    return str(Path(folder, "model.onnx"))
