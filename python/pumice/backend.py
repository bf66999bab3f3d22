"""Pumice as an onnx.backend. It needs the onnx package, and takes the keywords precision and keep_fp32."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from pumice import ArgumentError, InferenceSession, ModelError, UnsupportedError

__all__ = [
    "PumiceBackend",
    "PumiceRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

_Model = onnx.ModelProto | str | os.PathLike[str] | bytes


def _by_name(inputs: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) > len(names):
        raise ArgumentError(f"{len(values)} inputs are given, but the model takes only {list(names)}")
    return dict(zip(names, values, strict=False))


class PumiceRep(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._input_names = [
            each.name for each in session.get_inputs() + session.get_overridable_initializers()
        ]
        self._outputs = namedtupledict("Outputs", [each.name for each in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list in the model's order, a dict, or one array. Index the result by position or name."""
        return self._outputs(*self.session.run(None, _by_name(inputs, self._input_names)))


class PumiceBackend(Backend):
    """ONNX knows only the devices "CPU" and "CUDA". "CPU", its default, means Pumice's default device."""

    _session_class: type[InferenceSession] = InferenceSession

    @classmethod
    def _open(cls, model: _Model, device: str | None, options: Mapping[str, Any]) -> InferenceSession:
        # ONNX's test runner passes its own keywords along.
        known = {key: options[key] for key in ("precision", "keep_fp32") if key in options}
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return cls._session_class(source, device=device, **known)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0].upper() in ("CPU", "GPU", "VULKAN")

    @classmethod
    def is_compatible(cls, model: _Model, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls._open(model, "reference", kwargs)  # It makes the same check, and compiles nothing.
        except (ModelError, UnsupportedError):
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: _Model, device: str = "CPU", **kwargs: Any) -> PumiceRep:
        """The device "VULKAN:1" is the one with that index, and "VULKAN:name" one with that in its name."""
        if not cls.supports_device(device):
            raise UnsupportedError(f"Pumice has no device {device!r}; use 'VULKAN'")
        kind, _, selection = device.partition(":")
        return PumiceRep(cls._open(model, selection if selection and kind.upper() != "CPU" else None, kwargs))

    @classmethod
    def run_model(cls, model: _Model, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """The inputs are arrays. `opset_version` is by default the newest of the onnx package."""
        given = _by_name(inputs, [name for name in node.input if name])
        feeds = {name: np.asarray(value) for name, value in given.items()}
        declared = [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(each.dtype), each.shape
            )
            for name, each in feeds.items()
        ]
        outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = kwargs.get("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], "node", declared, outputs),
            opset_imports=[onnx.helper.make_opsetid(node.domain, version)],
        )
        return cls.run_model(model, feeds, device, **kwargs)


is_compatible = PumiceBackend.is_compatible
prepare = PumiceBackend.prepare
run_model = PumiceBackend.run_model
run_node = PumiceBackend.run_node
supports_device = PumiceBackend.supports_device
