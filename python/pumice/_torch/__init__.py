"""The backend of torch.compile(model, backend="pumice"). PyTorch finds it through an entry point."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from pumice import ArgumentError, ModelError, UnsupportedError
from pumice._torch.export import Export, Signature
from pumice._torch.random_numbers import split_at_random_nodes
from pumice._torch.results import Results
from pumice._torch.weights import BoundModel, Options

# Also Dynamo's own limit on compiles of one function.
_MOST_EXPORTS = 8


class _NoGradient(torch.autograd.Function):
    """Ties a result to what it came from, so that training fails rather than missing a gradient."""

    @staticmethod
    def forward(context: Any, result: torch.Tensor, *sources: torch.Tensor) -> torch.Tensor:
        return result.detach()

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> None:
        raise UnsupportedError("Pumice computes no gradients; train without backend='pumice'")


class _Compiled(torch.nn.Module):
    """Takes the place of a graph without random numbers."""

    def __init__(self, graph: torch.fx.GraphModule, options: Options) -> None:
        super().__init__()
        self._graph = graph
        self._options = options
        self._results = Results(graph.graph)
        self._signature = Signature(graph.graph)
        self._models: list[tuple[Export, BoundModel]] = []
        # A graph that only takes views, or writes to its arguments, leaves Pumice nothing to return.
        self._is_eager = not self._results.has_new_tensors
        grad_switches = graph.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
        self._final_grad_mode = grad_switches[-1].args[0] if grad_switches else None

    def forward(self, *arguments: Any) -> Any:
        if self._is_eager:
            return self._graph(*arguments)
        try:
            export, model = self._model_for(arguments)
            arrays = model.run([arguments[i] for i in export.weights], export.feeds(arguments))
            results = self._results.assemble(arrays, arguments)
        except (UnsupportedError, ModelError) as error:
            self._is_eager = True
            self._models.clear()
            _warn_of_fallback(error)
            return self._graph(*arguments)
        sources = [each for each in arguments if getattr(each, "requires_grad", False)]
        if sources:
            with torch.enable_grad():
                for i in self._results.needing_gradients:
                    results[i] = _NoGradient.apply(results[i], *sources)
        if self._final_grad_mode is not None:
            torch.set_grad_enabled(self._final_grad_mode)
        return pytree.tree_unflatten(results, self._results.structure)

    def _model_for(self, arguments: Sequence[Any]) -> tuple[Export, BoundModel]:
        for export, model in self._models:
            if export.fits(arguments):
                return export, model
        if len(self._models) == _MOST_EXPORTS:
            raise UnsupportedError(
                "the ONNX exporter needs a new export for each size or integer it is given"
            )
        export = Export(self._graph, self._signature, self._results.computed, arguments)
        self._models.append((export, BoundModel(export.model, export.weight_names, self._options)))
        return self._models[-1]


def _warn_of_fallback(reason: Exception) -> None:
    warnings.warn(f"PyTorch runs a part of the model in Pumice's place: {reason}", stacklevel=1)


def compile_graph(
    graph: torch.fx.GraphModule,
    examples: Sequence[Any],
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Sequence[Any]]:
    """`mode` changes nothing."""
    for name in (options or {}).keys() - set(Options._fields):
        raise ArgumentError(f"there is no option {name!r}; use one of {', '.join(Options._fields)}")
    checked = Options(**(options or {}))
    prepared: Callable[..., Sequence[Any]] | None = None

    def run(*arguments: Any) -> Sequence[Any]:
        """The work waits for the first call, which has real sizes where `examples` has symbols."""
        nonlocal prepared
        if prepared is None:
            try:
                prepared = split_at_random_nodes(
                    graph, arguments, lambda part: _Compiled(part, checked)
                ).forward
            except UnsupportedError as error:
                prepared = graph.forward
                _warn_of_fallback(error)
        return prepared(*arguments)

    return run
