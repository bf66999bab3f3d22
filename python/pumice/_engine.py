"""A loaded model: what lies between InferenceSession and the native session."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pumice import _core
from pumice._core import ArgumentError
from pumice._loading import native_options, opening
from pumice._ort_value import OrtValue, pool_for
from pumice._state import RunState
from pumice._values import from_native, to_native

# A value to write into, or the device type on which each run makes a new one.
Destination = OrtValue | str


def checked_names(output_names: Sequence[str] | None, outputs: Collection[str]) -> list[str]:
    """All the outputs, if none is named."""
    if isinstance(output_names, str):
        raise ArgumentError(f"output_names must be a list, such as [{output_names!r}], or None")
    for name in output_names or ():
        if name not in outputs:
            raise ArgumentError(
                f"the model has no output {name!r}; use the names of its outputs: "
                + ", ".join(map(repr, outputs))
            )
    return list(output_names or outputs)


class Engine:
    def __init__(
        self,
        model: _core.Model,
        precision: str | None,
        device: int | str | None,
        keep_fp32: Sequence[str],
        folder: bytes = b"",
    ) -> None:
        """`folder` is that of the model's file, if it has one."""
        options = native_options(precision, device, keep_fp32)
        self.model, self.folder = model, folder
        with opening():
            self.native = model.open(options, folder)
        self._pool = pool_for(device)
        self._inputs = {info.name: info for info in self.native.inputs() + self.native.defaulted_inputs()}
        self._outputs = {info.name: info for info in self.native.outputs()}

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
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], terminate: _core.Flag | None
    ) -> list[Any]:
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
        terminate: _core.Flag | None,
    ) -> list[Any]:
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
        terminate: _core.Flag | None,
    ) -> dict[str, OrtValue]:
        self.names_for(list(destinations))
        return self._run_bound(*self._split(input_feed), destinations, terminate)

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
                    _write(name, contents[name], place)
                results[name] = place
            elif name in to_allocate:
                results[name] = OrtValue(contents[name], True, self._pool)
            else:
                results[name] = OrtValue(contents[name])
        return results

    def _is_numeric(self, output: str) -> bool:
        info = self._outputs[output]
        return info.type.startswith("tensor") and info.element_type != "string"


def _write(name: str, content: Any, place: OrtValue) -> None:
    try:
        if isinstance(content, _core.DeviceTensor):
            place._replace(content)
        else:
            place.update_inplace(content)
    except ValueError as error:
        raise ArgumentError(f"the output {name!r} does not fit what is bound to it: {error}") from None
