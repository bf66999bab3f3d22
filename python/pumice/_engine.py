"""A loaded model: what lies between InferenceSession and the native session."""

import os
import weakref
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pumice import _core
from pumice._backend import Backend, Destination, Role, checked_names, write_output
from pumice._core import ArgumentError
from pumice._loading import native_options, opening
from pumice._metadata import ModelMetadata, NodeArg, node_arg
from pumice._options import RunOptions, terminate_flag
from pumice._ort_value import OrtValue, pool_for
from pumice._providers import CPU_PROVIDER, OWN_PROVIDER
from pumice._state import RunState
from pumice._trace import Trace
from pumice._values import from_native, to_native


def precision_in_use(model: _core.Model | None, chosen: str | None) -> str:
    """Without a choice a compiled file decides, and then the environment."""
    if chosen is None and model is not None and (is_fp16 := model.is_compiled_for_fp16()) is not None:
        return "fp16" if is_fp16 else "model"
    return chosen or os.environ.get("PUMICE_PRECISION") or "model"


class Engine(Backend):
    def __init__(
        self,
        model: _core.Model,
        precision: str | None,
        device: int | str | None,
        keep_fp32: Sequence[str],
        folder: bytes = b"",
        profile_prefix: str | None = None,
    ) -> None:
        """`folder` is that of the model's file, if it has one. With a `profile_prefix` it keeps a trace."""
        options = native_options(precision, device, keep_fp32)
        self._precision = precision_in_use(model, precision)
        self._trace = None if profile_prefix is None else Trace(profile_prefix)
        timings = None
        if self._trace is not None and (pool := pool_for(device)) and pool.capabilities().timestamps:
            timings = self._trace.timings
        with opening():
            self.native = model.open(options, folder, timings)
        self._pool = pool_for(device)
        self._inputs = {info.name: info for info in self.native.inputs() + self.native.defaulted_inputs()}
        self._outputs = {info.name: info for info in self.native.outputs()}
        if self._trace is not None:  # As in onnxruntime, the file is also written without end_profiling.
            self.is_measured = True
            weakref.finalize(self, self._trace.write, self.device_name())

    def declared(self, role: Role) -> list[NodeArg]:
        return [node_arg(info) for info in getattr(self.native, role)()]

    def metadata(self) -> ModelMetadata:
        return ModelMetadata(*self.native.metadata())

    def device_name(self) -> str:
        return self.native.device_name()

    def place(self) -> str:
        return f"on {self.device_name()}, precision {self._precision}"

    def provider_options(self) -> dict[str, dict[str, str]]:
        return {OWN_PROVIDER: {"device": self.device_name()}, CPU_PROVIDER: {}}

    def stats(self) -> dict[str, int]:
        return self.native.stats()

    def end_profiling(self) -> str:
        return self._trace.write(self.device_name()) if self._trace else ""

    def profiling_start_time_ns(self) -> int:
        return self._trace.start_time_ns if self._trace else 0

    def note_run(self, start: float, end: float) -> None:
        super().note_run(start, end)
        if self._trace is not None:
            self._trace.add_run(start, end)

    @cached_property
    def _plain_dtypes(self) -> dict[str, np.dtype]:
        """For each input that an array of NumPy's can be without any conversion."""
        return {
            name: np.dtype(info.element_type)
            for name, info in self._inputs.items()
            if info.kind == "tensor" and info.element_type in np.sctypeDict
            if np.dtype(info.element_type).isbuiltin == 1
        }

    def has_input(self, name: str) -> bool:
        return name in self._inputs

    def names_for(self, output_names: Sequence[str] | None) -> Sequence[str]:
        return checked_names(output_names, self._outputs)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], options: RunOptions | None
    ) -> list[Any]:
        terminate = terminate_flag(options)
        names = self.names_for(output_names) if output_names else ()
        on_host, on_device = self._split(input_feed)
        if on_device:
            names = self.names_for(names)
            results = self._run_bound(on_host, on_device, dict.fromkeys(names, "cpu"), terminate)
            return [results[name]._content for name in names]
        outputs = self.native.run(names, on_host, terminate)
        return [each if type(each) is np.ndarray else from_native(each) for each in outputs]

    def run_with_state(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        state: RunState,
        options: RunOptions | None,
    ) -> list[Any]:
        terminate = terminate_flag(options)
        if not isinstance(state, RunState):
            raise ArgumentError(f"state must be a pumice.RunState, not {type(state)}")
        returned = [name for name in self._outputs if name not in state._carried]
        names = self.names_for(output_names) if output_names else returned
        on_host = self.on_host(input_feed)
        outputs = dict(
            zip(returned, self.native.run_with_state(on_host, state._native, terminate), strict=True)
        )
        return [
            from_native(outputs[name]) if name in outputs else state.read(state._carried[name])
            for name in names
        ]

    def on_host(self, input_feed: Mapping[str, Any]) -> dict[str, Any]:
        """The feeds as the native session takes them."""
        on_host, on_device = self._split(input_feed)
        return on_host | {name: tensor.read() for name, tensor in on_device.items()}

    def run_into(
        self,
        destinations: Mapping[str, Destination],
        input_feed: Mapping[str, Any],
        options: RunOptions | None,
    ) -> dict[str, OrtValue]:
        self.names_for(list(destinations))
        return self._run_bound(*self._split(input_feed), destinations, terminate_flag(options))

    def _split(self, input_feed: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, _core.DeviceTensor]]:
        """A value on another device goes by way of the host."""
        on_host: dict[str, Any] = {}
        on_device = {}
        plain_dtypes = self._plain_dtypes
        for name, value in input_feed.items():
            if type(value) is np.ndarray and value.dtype is plain_dtypes.get(name):
                flags = value.flags
                if flags.c_contiguous and flags.aligned:
                    on_host[name] = value
                    continue
            if self._holds(value):
                on_device[name] = value._content
            else:
                content = value._on_host() if isinstance(value, OrtValue) else value
                on_host[name] = to_native(name, content, self._inputs.get(name))
        return on_host, on_device

    def _holds(self, value: object) -> bool:
        return isinstance(value, OrtValue) and self._pool is not None and value._pool is self._pool

    def _run_bound(
        self,
        on_host: dict[str, Any],
        on_device: dict[str, _core.DeviceTensor],
        destinations: Mapping[str, Destination],
        terminate: _core.Flag | None,
    ) -> dict[str, OrtValue]:
        on_this_device = {
            name: place._content
            for name, place in destinations.items()
            if isinstance(place, OrtValue) and self._holds(place)
        }
        # A value that is also an input gets a new tensor. If it is a KV cache, that has the old one's buffer.
        in_place = {
            name: tensor for name, tensor in on_this_device.items() if tensor not in on_device.values()
        }
        replaced = on_this_device.keys() - in_place.keys()
        to_allocate = [
            name
            for name, place in destinations.items()
            if (place != "cpu" if isinstance(place, str) else name in replaced) and self._is_numeric(name)
        ]
        contents: dict[str, Any]
        if self._pool is None:
            contents = dict(
                zip(self._outputs, map(from_native, self.native.run((), on_host, terminate)), strict=True)
            )
        else:
            rest, allocated = self.native.run_bound(on_host, on_device, in_place, to_allocate, terminate)
            names = [info.name for info in self.native.outputs() if info.name not in {*in_place, *allocated}]
            contents = dict(zip(names, map(from_native, rest), strict=True)) | allocated

        results = {}
        for name, place in destinations.items():
            if isinstance(place, OrtValue):
                if name not in in_place:
                    write_output(name, contents[name], place)
                results[name] = place
            elif name in to_allocate:
                results[name] = OrtValue(contents[name], True, self._pool)
            else:
                results[name] = OrtValue(contents[name])
        return results

    def _is_numeric(self, output: str) -> bool:
        info = self._outputs[output]
        return info.type.startswith("tensor") and info.element_type != "string"
