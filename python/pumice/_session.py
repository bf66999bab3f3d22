"""InferenceSession, whose names and behaviour follow onnxruntime's."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pumice import _core
from pumice._core import ArgumentError
from pumice._values import from_native, to_native


@dataclass(frozen=True)
class NodeArg:
    """What a model declares about one of its inputs or outputs."""

    name: str
    type: str
    """Such as "tensor(float)" or "seq(map(int64,tensor(float)))"."""
    shape: list[int | str | None]
    """A dynamic size is its name, or None. The list is empty where the model states no rank."""


def _node_arg(info: _core.ValueInfo) -> NodeArg:
    shape = [(axis.name or None) if axis.size is None else axis.size for axis in info.shape or []]
    shape = shape if info.kind == "tensor" else []
    return NodeArg(info.name, info.type, shape)


class InferenceSession:
    """An ONNX model on a Vulkan device. Any number of threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        *,
        precision: Literal["fp16"] | None = None,
        device: int | str | None = None,
    ) -> None:
        """
        precision: None computes in the model's own types; "fp16" stores and multiplies float32 as float16.
        device: an index or part of a name from `pumice devices`, or "reference" for the evaluator on the
            CPU. With None, PUMICE_DEVICE decides, and without that the best GPU is used.
        """
        if precision not in (None, "fp16"):
            raise ArgumentError(f"precision is {precision!r}; pass 'fp16', or None for the model's own types")
        options = (precision == "fp16", "" if device is None else str(device))
        if isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self._session = _core.open_bytes(bytes(path_or_bytes), *options)
        elif isinstance(path_or_bytes, str | os.PathLike):
            path = os.fsencode(path_or_bytes)
            if b"\0" in path:  # The system would open the part before it.
                raise ArgumentError(
                    "the model's path holds a null character; pass a model's contents as bytes"
                )
            self._session = _core.open_file(path, *options)
        else:
            raise ArgumentError(f"the model must be a path or bytes, not {type(path_or_bytes).__name__}")
        self._containers = {info.name: info for info in self._session.inputs() if info.kind != "tensor"}

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """
        Returns the named outputs, or all of them for None. Releases the GIL.

        A tensor is an array, a sequence a list, a map a dict, and an empty optional None.
        Outputs are new objects.
        """
        if isinstance(output_names, str):
            raise ArgumentError(f"output_names must be a list, such as [{output_names!r}], or None")
        feeds = {
            name: to_native(name, value, self._containers.get(name)) for name, value in input_feed.items()
        }
        return [from_native(output) for output in self._session.run(output_names or (), feeds)]

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run needs; those with a default value in the model are left out."""
        return [_node_arg(info) for info in self._session.inputs()]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self._session.outputs()]

    def device_name(self) -> str:
        return self._session.device_name()

    def stats(self) -> dict[str, int]:
        """Counters by name. Later releases may add more."""
        return self._session.stats()
