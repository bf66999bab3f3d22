"""Decides what runs a session's model. This is the strict choice: Pumice, or an error."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

from pumice import _core, _settings
from pumice._backend import Backend, Request, Result
from pumice._core import Error, UnsupportedError
from pumice._engine import Engine
from pumice._errors import InvalidProtobuf
from pumice._loading import is_ort_format, read_model
from pumice._report import Usage

EXTERNAL_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


class Placement:
    def __init__(self, request: Request, model: _core.Model | None = None) -> None:
        """`model` is the request's, if it has been read before."""
        self.request, self.model = request, model
        self.retries_failed_devices = True
        self._is_reported = _settings.switch("PUMICE_REPORT", False)
        self.backend = self._reported(self._open())
        if isinstance(request.source, str):  # The program may change its working folder.
            self.request = replace(request, source=str(request.path))

    def reopened(self, settings: dict[str, Any]) -> "Placement":
        return type(self)(replace(self.request, settings=settings), self.model)

    def run(self, action: Callable[[Backend], Result]) -> Result:
        backend = self.backend
        try:
            return backend.measured(lambda: action(backend)) if backend.is_measured else action(backend)
        except Error as error:
            return self._recover(backend, error, action)

    def engine(self) -> Engine:
        """For what onnxruntime has no counterpart of."""
        if not isinstance(backend := self.backend, Engine):
            raise UnsupportedError(
                f"{self.request.name} runs in onnxruntime, which has no RunState or `generate`; "
                "pumice.InferenceSession runs a model in Pumice, or says why it cannot"
            )
        return backend

    def _open(self) -> Backend:
        try:
            return self._open_engine()
        except Error as error:
            self._refuse(error)

    def _recover(self, failed: Backend, error: Error, action: Callable[[Backend], Result]) -> Result:
        self._refuse(error)

    def _way_out(self) -> str:
        return (
            "To leave what Pumice lacks to onnxruntime, install that, `import onnxruntime` in the program, "
            "and start it with `python -m pumice.as_onnxruntime`."
        )

    def _refuse(self, error: Error) -> NoReturn:
        if self._is_refusal(error):
            error.args = (f"{error}\n{self._way_out()}",)
        raise error

    def _is_refusal(self, error: Error) -> bool:
        if isinstance(error, InvalidProtobuf):
            return is_ort_format(self.request.source)
        return isinstance(error, UnsupportedError)

    def _read(self) -> _core.Model:
        for call in self.request.options._calls:
            call.refuse()
        if self.model is None:
            self.model = read_model(
                self.request.source, self.request.options._entries.get(EXTERNAL_DATA_FOLDER)
            )
        return self.model

    def _open_engine(self) -> Engine:
        model, options = self._read(), self.request.options
        return Engine(
            model,
            **self.request.settings,
            folder=os.fsencode(self.request.path.parent) if isinstance(self.request.source, str) else b"",
            profile_prefix=options.profile_file_prefix if options.enable_profiling else None,
        )

    def _reported(self, backend: Backend) -> Backend:
        if self._is_reported:
            backend.usage = Usage(self.request.name, backend.place())
            backend.is_measured = True
        return backend
