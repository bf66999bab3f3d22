"""A model in the real onnxruntime, behind Pumice's classes of values, options and errors."""

import ctypes
import itertools
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pumice import _core, _errors, _stand_in, ep
from pumice._backend import Backend, Destination, Request, Role, checked_names, write_output
from pumice._core import ArgumentError, CancelledError, Error, UnsupportedError
from pumice._loading import is_ort_format
from pumice._metadata import ModelMetadata, NodeArg
from pumice._options import RunOptions, SessionOptions, terminate_flag
from pumice._ort_value import OrtValue, dtype_of
from pumice._placement import EXTERNAL_DATA_FOLDER
from pumice._process import chosen_seed
from pumice._providers import CPU_PROVIDER, OWN_PROVIDER
from pumice._values import as_array

_ERRORS: dict[str, type[Error]] = {
    "NotImplemented": UnsupportedError,
    # What onnxruntime's Python half raises for a missing input, or an object that it cannot convert.
    "ValueError": ArgumentError,
    "TypeError": ArgumentError,
    "RuntimeError": ArgumentError,
}
# The others would ask for what was not set up, such as global threads, or for a file of fused nodes.
_PLAIN_OPTIONS = (
    "enable_cpu_mem_arena",
    "enable_mem_pattern",
    "enable_mem_reuse",
    "enable_profiling",
    "inter_op_num_threads",
    "intra_op_num_threads",
    "log_severity_level",
    "log_verbosity_level",
    "logid",
    "profile_file_prefix",
    "use_deterministic_compute",
)
_ENUM_OPTIONS = ("execution_mode", "execution_order", "graph_optimization_level")
_ONLY_FATAL_LOGS = 4
# onnxruntime converts these to and from no array. It packs the narrower types, which are left out.
_RAW_TYPES = {
    name
    for type_name, (_, name) in _core.element_types.items()
    if type_name.startswith(("bfloat16", "float8"))
}
_registering = threading.Lock()


@cache
def real_onnxruntime() -> Any:
    """None if it is not installed, or cannot be loaded."""
    try:
        return _stand_in.real_package()
    except ImportError:
        return None


def plugin_device(gpu: _core.Capabilities) -> Any:
    """onnxruntime's entry for this GPU. None if it cannot load the plugin, as before 1.24."""
    real = real_onnxruntime()
    if not hasattr(real, "OrtEpAssignedNode"):
        return None

    def entries() -> list[Any]:
        return [each for each in real.get_ep_devices() if each.ep_name == OWN_PROVIDER]

    with _registering:
        if not entries():
            try:
                real.register_execution_provider_library("pumice.as_onnxruntime", ep.get_library_path())
            except real.Fail:
                return None
    return next(
        (each for each in entries() if each.ep_metadata["uuid"].replace("-", "") == gpu.uuid.hex()), None
    )


def convert_to_onnx(ort_model: str | bytes, path: str) -> str:
    """Returns `path`. onnxruntime writes some models with subgraphs in a form that it cannot load."""
    real = real_onnxruntime()
    with _as_our_errors():
        options = real.SessionOptions()
        options.add_session_config_entry("session.load_model_format", "ORT")
        options.graph_optimization_level = real.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.optimized_model_filepath, options.log_severity_level = path, _ONLY_FATAL_LOGS
        real.InferenceSession(ort_model, options, [CPU_PROVIDER], enable_fallback=False)
    return path


@contextmanager
def _as_our_errors() -> Iterator[None]:
    """Programs catch the classes that the stand-in gives them, which are Pumice's."""
    try:
        yield
    except (Error, MemoryError, Warning):
        raise
    except Exception as error:
        name = type(error).__name__
        raise _ERRORS.get(name, getattr(_errors, name, Error))(str(error).strip()) from None


class OnnxruntimeBackend(Backend):
    """All values cross the host, also those that are bound to the device."""

    def __init__(
        self, request: Request, source: str | bytes, plugin: Any = None, precision: str = "model"
    ) -> None:
        """
        source: the request's model, or a copy of it.
        plugin: a result of `plugin_device`. With None, the request's providers run the whole model.
        """
        self._real = real = real_onnxruntime()
        self.uses_plugin = plugin is not None
        self._plugin, self._precision = plugin, precision
        self._kept: list[object] = []
        self._counter, self._runs = itertools.count(1), 0
        with _as_our_errors():
            options = self._converted(request.options, source is request.source)
            options.add_session_config_entry(
                "session.load_model_format", "ORT" if is_ort_format(source) else "ONNX"
            )
            providers = None
            if plugin is not None:
                kept = ",".join(request.settings["keep_fp32"])
                options.add_provider_for_devices([plugin], {"precision": precision, "keep_fp32": kept})
                options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
                if options.log_severity_level < 0:  # It would repeat the fallback's warning, or each error.
                    options.log_severity_level = _ONLY_FATAL_LOGS
            else:
                available = real.get_available_providers()
                providers = [
                    (name, dict(given)) for name, given in request.providers.items() if name in available
                ]
                providers = providers or [(CPU_PROVIDER, {})]
            if (seed := chosen_seed()) is not None:
                real.set_seed(seed)
            self._session = real.InferenceSession(source, options, providers, enable_fallback=plugin is None)
        self._input_types = {
            each.name: each.type for each in self.declared("inputs") + self.declared("defaulted_inputs")
        }
        self._output_types = {each.name: each.type for each in self.declared("outputs")}

    def nodes_by_provider(self) -> dict[str, list[tuple[str, str]]]:
        """The operator and the name of each node. Only a session with the plugin knows them."""
        nodes: dict[str, list[tuple[str, str]]] = {}
        for part in self._session.get_provider_graph_assignment_info():
            nodes.setdefault(part.ep_name, []).extend((node.op_type, node.name) for node in part.get_nodes())
        return nodes

    def declared(self, role: Role) -> list[NodeArg]:
        getter = {
            "inputs": self._session.get_inputs,
            "defaulted_inputs": self._session.get_overridable_initializers,
            "outputs": self._session.get_outputs,
        }[role]
        return [NodeArg(each.name, each.type, list(each.shape)) for each in getter()]

    def metadata(self) -> ModelMetadata:
        real = self._session.get_modelmeta()
        return ModelMetadata(**{name: getattr(real, name) for name in ModelMetadata.__annotations__})

    def device_name(self) -> str:
        if self.uses_plugin:
            return str(self._plugin.ep_metadata["name"])
        return str(self._session.get_providers()[0]).removesuffix("ExecutionProvider")

    def place(self) -> str:
        if not self.uses_plugin:
            return f"in onnxruntime on {self.device_name()}, precision model"
        counts = {provider: len(nodes) for provider, nodes in self.nodes_by_provider().items()}
        share = f"{counts.get(OWN_PROVIDER, 0)} of {sum(counts.values())} nodes"
        return f"in onnxruntime with {share} on {self.device_name()}, precision {self._precision}"

    def provider_options(self) -> dict[str, dict[str, str]]:
        if self.uses_plugin:
            return {OWN_PROVIDER: {"device": self.device_name()}, CPU_PROVIDER: {}}
        options = self._session.get_provider_options()
        return {name: options.get(name, {}) for name in self._session.get_providers()}

    def stats(self) -> dict[str, int]:
        return {"runs": self._runs}

    def names_for(self, output_names: Sequence[str] | None) -> Sequence[str]:
        return checked_names(output_names, self._output_types)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], options: RunOptions | None
    ) -> list[Any]:
        names, terminate = self.names_for(output_names), terminate_flag(options)
        feeds = {name: self._feed(name, value) for name, value in input_feed.items()}
        real_options = self._real.RunOptions()
        if self.uses_plugin:
            real_options.log_severity_level = _ONLY_FATAL_LOGS
        try:
            with options._forwarded_to(real_options) if options else nullcontext(), _as_our_errors():
                outputs = self._run(names, feeds, real_options)
        except Error as error:
            if terminate is not None and real_options.terminate:
                raise CancelledError(*error.args) from None
            raise
        self._runs = max(self._runs, next(self._counter))
        return outputs

    def run_into(
        self,
        destinations: Mapping[str, Destination],
        input_feed: Mapping[str, Any],
        options: RunOptions | None,
    ) -> dict[str, OrtValue]:
        results = {}
        contents = self.run(list(destinations), input_feed, options)
        for (name, place), content in zip(destinations.items(), contents, strict=True):
            if isinstance(place, OrtValue):
                write_output(name, content, place)
                results[name] = place
            else:
                is_numeric = isinstance(content, np.ndarray) and not content.dtype.hasobject
                results[name] = OrtValue(content, place != "cpu" and is_numeric)
        return results

    def end_profiling(self) -> str:
        return str(self._session.end_profiling())

    def profiling_start_time_ns(self) -> int:
        return int(self._session.get_profiling_start_time_ns())

    def _run(self, names: Sequence[str], feeds: dict[str, Any], options: Any) -> list[Any]:
        if not any(self._output_types[name] in _RAW_TYPES for name in names):
            return list(self._session.run(names, feeds, options))
        values = {
            name: value if isinstance(value, self._real.OrtValue) else self._real_value(value)
            for name, value in feeds.items()
        }
        return [_array_of(each) for each in self._session.run_with_ort_values(names, values, options)]

    def _feed(self, name: str, value: Any) -> Any:
        content = value._on_host() if isinstance(value, OrtValue) else value
        declared = self._input_types.get(name, "")
        type_name = next(
            (key for key, (_, spelled) in _core.element_types.items() if spelled == declared), None
        )
        if content is None or type_name is None:
            return content
        array = as_array(name, content, type_name)
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        with _as_our_errors():
            return self._real_value(array) if declared in _RAW_TYPES else array

    def _real_value(self, given: Any) -> Any:
        array = np.asarray(given, order="C")
        if (value := OrtValue(array)).data_type() not in _RAW_TYPES:
            return self._real.OrtValue.ortvalue_from_numpy(array)
        bits = array.view(f"u{array.itemsize}")
        return self._real.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, value.element_type())

    def _converted(self, ours: SessionOptions, is_original: bool) -> Any:
        options = self._real.SessionOptions()
        for name in _PLAIN_OPTIONS:
            setattr(options, name, getattr(ours, name))
        for name in _ENUM_OPTIONS:
            setattr(options, name, type(getattr(options, name))(int(getattr(ours, name))))
        for key, value in ours._entries.items():
            # A copy has its external data beside it.
            if key != "session.load_model_format" and (is_original or key != EXTERNAL_DATA_FOLDER):
                options.add_session_config_entry(key, value)
        for name, size in ours._sizes_by_name.items():
            options.add_free_dimension_override_by_name(name, size)
        for call in ours._calls:
            arguments = [self._argument(each) for each in call.arguments]
            self._kept.append(arguments)  # onnxruntime refers to the memory of these weights.
            getattr(options, call.method)(*arguments)
        return options

    def _argument(self, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return [self._argument(each) for each in given]
        if isinstance(given, OrtValue):
            return self._real_value(given.numpy())
        return str(given) if isinstance(given, Path) else given


def _array_of(value: Any) -> np.ndarray:
    if value.data_type() not in _RAW_TYPES:
        return np.array(value.numpy())
    array = np.empty(value.shape(), dtype_of(value.element_type()))
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array
