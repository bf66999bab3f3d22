"""InferenceSession, whose names and behaviour follow onnxruntime's."""

import copy
import difflib
import os
import shutil
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pumice._backend import Request, Role
from pumice._core import ArgumentError, UnsupportedError
from pumice._engine import Engine
from pumice._io_binding import IOBinding, SessionIOBinding
from pumice._loading import ModelSource, native_options, path_or_contents
from pumice._memory import OrtMemoryInfo, host_memory
from pumice._metadata import ModelMetadata, NodeArg, with_sizes
from pumice._options import RunOptions, SessionOptions, terminate_flag
from pumice._ort_value import OrtValue
from pumice._placement import Placement
from pumice._providers import (
    ProviderOptions,
    Providers,
    options_by_provider,
    settings_for,
    warn_of_unavailable,
)
from pumice._state import RunState

_PICKLE_FORMAT = 1
# Two runs at once keep the device busy while the next input is copied.
_BACKGROUND_THREADS = 2


class InferenceSession:
    """An ONNX model on a Vulkan device. Any number of threads may run it at once."""

    _pumice_placement: type[Placement] = Placement

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        *,
        precision: Literal["model", "fp16"] | None = None,
        device: int | str | None = None,
        keep_fp32: Sequence[str] = (),
        **ignored: Any,
    ) -> None:
        """
        precision: "model" computes in the model's own types; "fp16" stores and multiplies float32 as
            float16. With None, PUMICE_PRECISION decides, and without that it is "model".
        device: an index, a UUID or part of a name from `pumice devices`, or "reference" for the evaluator
            on the CPU. With None, PUMICE_DEVICE decides, and without that the best GPU is used.
        keep_fp32: the names of nodes that are never narrowed to float16; `pumice verify` finds them.

        The options of "PumiceExecutionProvider" may give those three instead, or a `device_id`, which counts
        the GPUs best first. As in onnxruntime, an unknown keyword is ignored.
        """
        model = path_or_contents(path_or_bytes)
        if not isinstance(sess_options, SessionOptions | None):
            raise ArgumentError(f"sess_options must be a pumice.SessionOptions, not {type(sess_options)}")
        native_options(precision, device, keep_fp32)  # Checks their types.
        options = sess_options or SessionOptions()
        requested = options_by_provider(providers, provider_options) or dict(options._providers)
        keywords = {"precision": precision, "device": device, "keep_fp32": list(keep_fp32)}
        _warn_of_misspellings(ignored, keywords)
        self.__load(model, options, settings_for(keywords, requested), requested)
        self.__placement.retries_failed_devices = ignored.get("enable_fallback") not in (0, "0")
        if isinstance(self.__placement.backend, Engine):
            warn_of_unavailable(requested, self.device_name())
        if path := self._sess_options.optimized_model_filepath:
            self.__save_copy(model, path)

    def __save_copy(self, model: str | bytes, path: str) -> None:
        if (read := self.__placement.model) is not None:
            read.save_copy(b"" if isinstance(model, bytes) else os.fsencode(model), os.fsencode(path))
        elif isinstance(model, bytes):
            Path(path).write_bytes(model)
        else:
            with suppress(shutil.SameFileError):
                shutil.copyfile(model, path)

    def __load(
        self,
        model: str | bytes,
        options: SessionOptions,
        settings: dict[str, Any],
        providers: Mapping[str, Mapping[Any, Any]],
    ) -> None:
        options = copy.deepcopy(options)
        self.__placement = self._pumice_placement(Request(model, options, settings, providers))
        self.__background: dict[int, ThreadPoolExecutor] = {}
        # These are private in onnxruntime too, but programs read them.
        self._model_path = model if isinstance(model, str) else None
        self._model_bytes = model if isinstance(model, bytes) else None
        self._sess_options = options
        self._providers = InferenceSession.get_providers(self)
        self._provider_options = InferenceSession.get_provider_options(self)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
        *,
        state: RunState | None = None,
    ) -> list[Any]:
        """
        Returns the named outputs, or all of them for None. Releases the GIL.

        A tensor is an array, a sequence a list, a map a dict, and an empty optional None. An input tensor
        may also be nested lists, a DLPack producer on the CPU, or an OrtValue. Outputs are new objects.

        With a `state`, the inputs that are not fed come from it, and the outputs that it carries stay in it.
        None then stands for the other outputs.
        """
        if state is not None:
            engine = self.__placement.engine()
            return engine.measured(
                lambda: engine.run_with_state(output_names, input_feed, state, run_options)
            )
        return self.__run(output_names, input_feed, run_options)

    def __run(
        self, names: Sequence[str] | None, feeds: Mapping[str, Any], options: RunOptions | None
    ) -> list[Any]:
        return self.__placement.run(lambda backend: backend.run(names, feeds, options))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """
        Returns at once. Another thread then calls `callback(outputs, user_data, error)`, where `error` is a
        message or "". The inputs must not change until then.
        """
        names, feeds = self.__placement.backend.names_for(output_names), dict(input_feed)
        terminate_flag(run_options)  # Checks its type.

        def work() -> None:
            try:
                outputs, message = self.__run(names, feeds, run_options), ""
            except Exception as error:
                outputs, message = [], str(error) or type(error).__name__
            try:
                callback(outputs, user_data, message)
            except Exception:  # Nobody waits for this thread, so nobody else would show it.
                traceback.print_exc()

        # A forked child has none of its parent's threads, so each process has its own.
        threads = self.__background.setdefault(os.getpid(), ThreadPoolExecutor(_BACKGROUND_THREADS, "pumice"))
        threads.submit(work)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """The outputs are on the CPU; an IOBinding can leave them on the device."""
        return [OrtValue(output) for output in self.__run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding | SessionIOBinding, run_options: RunOptions | None = None
    ) -> None:
        binding = iobinding._binding if isinstance(iobinding, SessionIOBinding) else iobinding
        if not binding._outputs:
            raise ArgumentError("no output is bound; call bind_output for each that you want")
        binding._results = self.__placement.run(
            lambda backend: backend.run_into(binding._outputs, binding._inputs, run_options)
        )

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: Any,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        """A tensor of zeros, on the CPU or on this session's device."""
        device = self.__placement.request.settings["device"]
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type, device=device)

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run needs; those with a default value in the model are left out."""
        return self.__declared("inputs")

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs with a default value in the model."""
        return self.__declared("defaulted_inputs")

    def get_outputs(self) -> list[NodeArg]:
        return self.__declared("outputs")

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        """Host memory, from which a run can take any input."""
        return [host_memory() for _ in self.__declared("inputs")]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        """Host memory, where `run` puts every output."""
        return [host_memory() for _ in self.__declared("outputs")]

    def get_modelmeta(self) -> ModelMetadata:
        return self.__placement.backend.metadata()

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self.__placement.backend.provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The entry of Pumice's provider names the device that is really used."""
        return self.__placement.backend.provider_options()

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Opens the model anew if the options ask for something else. What they leave out stays as it is."""
        requested = options_by_provider(providers, provider_options)
        before = self.__placement.request.settings
        if (settings := before | settings_for({}, requested)) != before:
            self.__placement = self.__placement.reopened(settings)
            self._provider_options = InferenceSession.get_provider_options(self)
        if isinstance(self.__placement.backend, Engine):
            warn_of_unavailable(requested, self.device_name())

    def enable_fallback(self) -> None:
        """Undoes `disable_fallback`."""
        self.__placement.retries_failed_devices = True

    def disable_fallback(self) -> None:
        """Under the stand-in, a run whose device fails then raises, as it always does otherwise."""
        self.__placement.retries_failed_devices = False

    def end_profiling(self) -> str:
        """Writes the profile that the options ask for, and returns the file's name, if there is one."""
        return self.__placement.backend.end_profiling()

    def get_profiling_start_time_ns(self) -> int:
        return self.__placement.backend.profiling_start_time_ns()

    def device_name(self) -> str:
        return self.__placement.backend.device_name()

    def stats(self) -> dict[str, int]:
        """Counters by name. Later releases may add more."""
        return self.__placement.backend.stats()

    def _pumice_engine(self) -> Engine:
        return self.__placement.engine()

    def __declared(self, role: Role) -> list[NodeArg]:
        sizes = self._sess_options._sizes_by_name
        return [with_sizes(each, sizes) for each in self.__placement.backend.declared(role)]

    def __getstate__(self) -> dict[str, Any]:
        """The model's path or bytes, the options, and the attributes that a subclass or caller has added."""
        own = (
            "_model_path",
            "_model_bytes",
            "_sess_options",
            "_providers",
            "_provider_options",
        )
        added = {
            name: value
            for name, value in vars(self).items()
            if name not in own and not name.startswith("_InferenceSession__")
        }
        request = self.__placement.request
        return {
            "format": _PICKLE_FORMAT,
            "arguments": {"model": request.source, **request.settings},
            "providers": {
                name: {str(key): str(value) for key, value in options.items()}
                for name, options in request.providers.items()
            },
            "options": self._sess_options,
            "added": added,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _PICKLE_FORMAT:
            raise UnsupportedError("this session was pickled by a later release of Pumice; upgrade Pumice")
        vars(self).update(state["added"])
        settings = dict(state["arguments"])
        self.__load(settings.pop("model"), state["options"], settings, state.get("providers", {}))


def _warn_of_misspellings(ignored: Iterable[str], known: Iterable[str]) -> None:
    for name in ignored:
        for meant in difflib.get_close_matches(name, known, 1, cutoff=0.85):
            warnings.warn(
                f"InferenceSession ignores the keyword {name!r}; did you mean {meant!r}?", stacklevel=3
            )
