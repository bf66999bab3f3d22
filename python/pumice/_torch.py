"""The backend of torch.compile(model, backend="pumice"). PyTorch finds it through an entry point."""

import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pumice import ArgumentError, InferenceSession, UnsupportedError
from pumice._values import dtype_named

_SESSION_OPTIONS = ("precision", "device", "keep_fp32")
# One graph serves each module of a class, and each has its own weights.
_MOST_EXPORTS = 64
_SAMPLED_ELEMENTS = 64


def _to_numpy(tensor: torch.Tensor) -> np.ndarray:
    plain = tensor.detach().cpu().resolve_neg()
    if plain.dtype == torch.bfloat16:
        return plain.view(torch.int16).numpy().view(dtype_named("bfloat16"))
    return plain.numpy()


def _to_torch(array: np.ndarray) -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


class _Weight:
    """A parameter whose values an export has built in."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor
        # Writes through `.data` leave the version alone, so some elements are watched too.
        self._elements = _to_numpy(tensor)
        self._step = max(self._elements.size // _SAMPLED_ELEMENTS, 1) | 1
        self._state = self._present_state()

    def is_unchanged(self) -> bool:
        return self._present_state() == self._state

    def _present_state(self) -> tuple[int, int, bytes]:
        version = 0 if self.tensor.is_inference() else self.tensor._version
        return (version, self.tensor.data_ptr(), self._elements.flat[:: self._step].tobytes())


class _Signature:
    """Where a graph's arguments come from, and which axes of its inputs are dynamic."""

    def __init__(self, graph: torch.fx.GraphModule, examples: Sequence[Any], freezes: bool) -> None:
        traced = [node.meta.get("example_value") for node in graph.graph.nodes if node.op == "placeholder"]
        tensors = [i for i, each in enumerate(examples) if isinstance(each, torch.Tensor)]
        self.weights = [i for i in tensors if freezes and isinstance(examples[i], torch.nn.Parameter)]
        self.inputs = [i for i in tensors if i not in self.weights]
        self.dynamic_axes = [
            [
                axis
                for axis, size in enumerate(getattr(traced[i], "shape", ()))
                if isinstance(size, torch.SymInt)
            ]
            for i in self.inputs
        ]
        axes = {
            str(traced[i].shape[axis]): (i, axis)
            for i, dynamic in zip(self.inputs, self.dynamic_axes, strict=True)
            for axis in dynamic
        }
        numbers = [i for i in range(len(examples)) if i not in tensors]
        self.sizes = {i: axes[str(traced[i])] for i in numbers if str(traced[i]) in axes}
        """The arguments that repeat the size of an input's axis."""
        self.constants = [i for i in numbers if i not in self.sizes]


class _Exportable(torch.nn.Module):
    """The graph as a function of its inputs alone, with only tensors as results."""

    def __init__(self, graph: torch.fx.GraphModule, signature: _Signature, arguments: Sequence[Any]) -> None:
        super().__init__()
        self.graph = graph
        self.weights = torch.nn.ParameterList(arguments[i] for i in signature.weights)
        self.signature = signature
        self.constants = {i: arguments[i] for i in signature.constants}

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        given = dict(zip(self.signature.inputs, inputs, strict=True))
        given |= dict(zip(self.signature.weights, self.weights, strict=True))
        given |= {i: given[tensor].shape[axis] for i, (tensor, axis) in self.signature.sizes.items()}
        given |= self.constants
        return tuple(self.graph(*(given[i] for i in range(len(given)))))


class _Export:
    """A session for one set of weights and constants, and for the shapes that the exporter left open."""

    def __init__(
        self,
        graph: torch.fx.GraphModule,
        signature: _Signature,
        arguments: Sequence[Any],
        options: dict[str, Any],
    ) -> None:
        self._signature = signature
        self._constants = [arguments[i] for i in signature.constants]
        self.weights = [_Weight(arguments[i]) for i in signature.weights]
        self._names = [f"argument_{i}" for i in signature.inputs]
        dynamic = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in signature.dynamic_axes)
        with torch.inference_mode(False), torch.no_grad():
            program = torch.onnx.export(
                _Exportable(graph, signature, arguments).eval(),
                tuple(arguments[i].detach().clone() for i in signature.inputs),
                input_names=self._names,
                dynamic_shapes=(dynamic,) if any(dynamic) else None,
                dynamo=True,
                verbose=False,
            )
        kinds = {spec.kind.name for spec in program.exported_program.graph_signature.output_specs}
        self.mutates = any("MUTATION" in kind for kind in kinds)
        # The session has mapped the files by the time they are deleted.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            program.save(Path(folder, "model.onnx"), external_data=True)
            self.session = InferenceSession(Path(folder, "model.onnx"), **options)
        self._shapes = {each.name: each.shape for each in self.session.get_inputs()}

    def fits(self, arguments: Sequence[Any]) -> bool:
        return (
            all(
                arguments[i] is weight.tensor
                for i, weight in zip(self._signature.weights, self.weights, strict=True)
            )
            and [arguments[i] for i in self._signature.constants] == self._constants
            and all(
                not isinstance(declared, int) or declared == size
                for name, i in zip(self._names, self._signature.inputs, strict=True)
                for declared, size in zip(self._shapes.get(name, ()), arguments[i].shape, strict=False)
            )
        )

    def run(self, arguments: Sequence[Any]) -> list[np.ndarray]:
        pairs = zip(self._names, self._signature.inputs, strict=True)
        return self.session.run(
            None, {name: _to_numpy(arguments[i]) for name, i in pairs if name in self._shapes}
        )


class _NoGradient(torch.autograd.Function):
    """Ties a result to what it came from, so that training fails rather than missing a gradient."""

    @staticmethod
    def forward(context: Any, result: torch.Tensor, *sources: torch.Tensor) -> torch.Tensor:
        return result.detach()

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> None:
        raise UnsupportedError("Pumice computes no gradients; train without backend='pumice'")


class _Compiled:
    def __init__(self, graph: torch.fx.GraphModule, examples: Sequence[Any], options: dict[str, Any]) -> None:
        self._graph = graph
        self._signature = _Signature(graph, examples, options.pop("freeze", True))
        self._options = options
        self._exports: list[_Export] = []
        self._is_eager = False
        self._traced_results = [node.meta.get("example_value") for node in graph.graph.output_node().args[0]]

    def __call__(self, *arguments: Any) -> Sequence[Any]:
        export = None if self._is_eager else self._export_for(arguments)
        if export is None:
            return self._graph(*arguments)
        sources = [
            each for each in arguments if torch.is_grad_enabled() and getattr(each, "requires_grad", False)
        ]
        pairs = zip(export.run(arguments), self._traced_results, strict=True)
        return [_result(array, traced, sources) for array, traced in pairs]

    def _export_for(self, arguments: Sequence[Any]) -> _Export | None:
        export = next((each for each in self._exports if each.fits(arguments)), None)
        if export is not None and all(weight.is_unchanged() for weight in export.weights):
            return export
        self._exports = [each for each in self._exports[1 - _MOST_EXPORTS :] if each is not export]
        export = _Export(self._graph, self._signature, arguments, self._options)
        if export.mutates:
            warnings.warn(
                "a part of the model changes its inputs or buffers in place, which ONNX cannot express; "
                "PyTorch runs that part. For inference, call model.eval() first.",
                stacklevel=1,
            )
            self._is_eager = True
            return None
        self._exports.append(export)
        return export


def _result(array: np.ndarray, traced: Any, sources: list[torch.Tensor]) -> Any:
    if not isinstance(traced, torch.Tensor):
        return array.item()
    tensor = _to_torch(array).to(traced.device)
    return _NoGradient.apply(tensor, *sources) if sources and traced.requires_grad else tensor


def compile_graph(
    graph: torch.fx.GraphModule,
    examples: Sequence[Any],
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Sequence[Any]]:
    """The export waits for the first call, which has the real sizes and weights. `mode` changes nothing."""
    for name in (options or {}).keys() - {*_SESSION_OPTIONS, "freeze"}:
        raise ArgumentError(f"there is no option {name!r}; use {', '.join(_SESSION_OPTIONS)} or freeze")
    if not graph.graph.output_node().args[0]:
        return graph.forward
    return _Compiled(graph, examples, dict(options or {}))
