"""InferenceSession, whose names and behaviour follow onnxruntime's."""

import copy
import os
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

from pumice import _core
from pumice._core import ArgumentError, UnsupportedError
from pumice._engine import Engine
from pumice._io_binding import IOBinding
from pumice._loading import ModelSource, native_options, path_or_contents, read_model
from pumice._metadata import ModelMetadata, NodeArg, node_arg
from pumice._options import RunOptions, SessionOptions, terminate_flag
from pumice._ort_value import OrtValue
from pumice._providers import (
    ProviderOptions,
    Providers,
    get_available_providers,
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
        disabled_optimizers: object = None,
        enable_fallback: object = None,
        read_config_from_model: object = None,
    ) -> None:
        """
        precision: "model" computes in the model's own types; "fp16" stores and multiplies float32 as
            float16. With None, PUMICE_PRECISION decides, and without that it is "model".
        device: an index, a UUID or part of a name from `pumice devices`, or "reference" for the evaluator
            on the CPU. With None, PUMICE_DEVICE decides, and without that the best GPU is used.
        keep_fp32: the names of nodes that are never narrowed to float16; `pumice verify` finds them.

        The options of "PumiceExecutionProvider" may give those three instead, or a `device_id`, which counts
        the GPUs best first. The last three keywords are onnxruntime's, and change nothing.
        """
        model = path_or_contents(path_or_bytes)
        if not isinstance(sess_options, SessionOptions | None):
            raise ArgumentError(f"sess_options must be a pumice.SessionOptions, not {type(sess_options)}")
        native_options(precision, device, keep_fp32)  # Checks their types.
        requested = options_by_provider(providers, provider_options)
        keywords = {"precision": precision, "device": device, "keep_fp32": list(keep_fp32)}
        settings = settings_for(keywords, requested)
        self.__load(model, sess_options or SessionOptions(), settings)
        warn_of_unavailable(requested, self.device_name())
        if path := self._sess_options.optimized_model_filepath:
            original = b"" if isinstance(model, bytes) else os.fsencode(model)
            self.__engine.model.save_copy(original, os.fsencode(path))

    def __load(self, model: str | bytes, options: SessionOptions, settings: dict[str, Any]) -> None:
        folder = b"" if isinstance(model, bytes) else os.fsencode(Path(model).absolute().parent)
        self.__engine = Engine(read_model(model), **settings, folder=folder)
        self.__source = model if isinstance(model, bytes) else str(Path(model).absolute())
        self.__settings = settings
        self.__background: dict[int, ThreadPoolExecutor] = {}
        # These are private in onnxruntime too, but programs read them.
        self._model_path = model if isinstance(model, str) else None
        self._model_bytes = model if isinstance(model, bytes) else None
        self._sess_options = copy.deepcopy(options)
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
            return self.__engine.run_with_state(output_names, input_feed, state, terminate_flag(run_options))
        return self.__engine.run(output_names, input_feed, terminate_flag(run_options))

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
        names, feeds, flag = (
            self.__engine.names_for(output_names),
            dict(input_feed),
            terminate_flag(run_options),
        )

        def work() -> None:
            try:
                outputs, message = self.__engine.run(names, feeds, flag), ""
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
        return [
            OrtValue(output)
            for output in self.__engine.run(output_names, input_dict_ort_values, terminate_flag(run_options))
        ]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding._outputs:
            raise ArgumentError("no output is bound; call bind_output for each that you want")
        iobinding._results = self.__engine.run_into(
            iobinding._outputs, iobinding._inputs, terminate_flag(run_options)
        )

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run needs; those with a default value in the model are left out."""
        return self.__node_args(self.__engine.native.inputs())

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs with a default value in the model."""
        return self.__node_args(self.__engine.native.defaulted_inputs())

    def get_outputs(self) -> list[NodeArg]:
        return self.__node_args(self.__engine.native.outputs())

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*self.__engine.native.metadata())

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The entry of Pumice's provider names the device that is really used."""
        ours, cpu = get_available_providers()
        return {ours: {"device": self.__engine.native.device_name()}, cpu: {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Opens the model anew if the options ask for something else. What they leave out stays as it is."""
        requested = options_by_provider(providers, provider_options)
        settings = self.__settings | settings_for({}, requested)
        if settings != self.__settings:
            self.__engine = Engine(self.__engine.model, **settings, folder=self.__engine.folder)
            self.__settings = settings
            self._provider_options = InferenceSession.get_provider_options(self)
        warn_of_unavailable(requested, self.device_name())

    def enable_fallback(self) -> None:
        """Changes nothing: a failed run is never tried again elsewhere."""

    def disable_fallback(self) -> None:
        """Changes nothing: a failed run is never tried again elsewhere."""

    def end_profiling(self) -> str:
        """The name of the file with the profile, which is empty: none is written."""
        return ""

    def device_name(self) -> str:
        return self.__engine.native.device_name()

    def stats(self) -> dict[str, int]:
        """Counters by name. Later releases may add more."""
        return self.__engine.native.stats()

    def _pumice_engine(self) -> Engine:
        return self.__engine

    def __node_args(self, infos: list[_core.ValueInfo]) -> list[NodeArg]:
        return [node_arg(info, self._sess_options._sizes_by_name) for info in infos]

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
        return {
            "format": _PICKLE_FORMAT,
            "arguments": {"model": self.__source, **self.__settings},
            "options": self._sess_options,
            "added": added,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _PICKLE_FORMAT:
            raise UnsupportedError("this session was pickled by a later release of Pumice; upgrade Pumice")
        vars(self).update(state["added"])
        settings = dict(state["arguments"])
        self.__load(settings.pop("model"), state["options"], settings)
