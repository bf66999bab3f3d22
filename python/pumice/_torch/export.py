"""Turns one of Dynamo's graphs into an ONNX model. Parameters become inputs, so it holds no weights."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils import _pytree as pytree

from pumice import UnsupportedError
from pumice._loading import read_model
from pumice._torch.random_numbers import draws_random_numbers
from pumice._torch.tensors import root_cause, to_numpy, traced_value


class Signature:
    """Sorts the arguments that a graph uses, by position."""

    def __init__(self, graph: torch.fx.Graph) -> None:
        nodes = graph.find_nodes(op="placeholder")
        self.count = len(nodes)
        traced = {i: traced_value(node) for i, node in enumerate(nodes) if node.users}
        self.tensors = {i: value for i, value in traced.items() if isinstance(value, torch.Tensor)}
        self.dynamic_axes = [
            (i, axis)
            for i, tensor in self.tensors.items()
            for axis, size in enumerate(tensor.shape)
            if isinstance(size, torch.SymInt)
        ]
        axis_of_size = {str(self.tensors[i].shape[axis]): (i, axis) for i, axis in self.dynamic_axes}
        integers = {i: str(value) for i, value in traced.items() if isinstance(value, torch.SymInt)}
        self.sizes = {i: axis_of_size[name] for i, name in integers.items() if name in axis_of_size}
        """The integers that repeat the size of a tensor's axis."""
        self.integers = [i for i in integers if i not in self.sizes]
        self.constants = [i for i in traced if i not in self.tensors and i not in integers]


class _Exportable(torch.nn.Module):
    """The graph as a function of its tensors and of the magnitudes of its integers."""

    def __init__(
        self,
        graph: torch.fx.GraphModule,
        signature: Signature,
        results: Sequence[int],
        signs: dict[int, int],
        constants: dict[int, Any],
    ) -> None:
        super().__init__()
        self.graph = graph
        self.signature = signature
        self.results = results
        self.signs = signs
        self.constants = constants

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        given = dict(zip([*self.signature.tensors, *self.signs], inputs, strict=True))
        given |= {i: -given[i] for i, sign in self.signs.items() if sign < 0}
        given |= {i: given[tensor].shape[axis] for i, (tensor, axis) in self.signature.sizes.items()}
        given |= self.constants
        results = pytree.tree_leaves(self.graph(*(given.get(i) for i in range(self.signature.count))))
        return tuple(results[i] for i in self.results)


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """The exporter's warnings concern its own workings, which the user did not call and cannot change."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)


def _check_behaviour(exported: torch.export.ExportedProgram) -> None:
    """Refuses what the exporter translates into something that eager PyTorch would not compute."""
    if any("MUTATION" in each.kind.name for each in exported.graph_signature.output_specs):
        raise UnsupportedError(
            "it changes its inputs or buffers in place, which ONNX cannot express "
            "(for inference, call model.eval() first)"
        )
    for module in exported.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            if draws_random_numbers(node.target, node.args, node.kwargs):
                raise UnsupportedError("it draws random numbers inside a branch or a loop")
            if node.target is torch.ops.aten.as_strided.default:
                source = node.args[0].meta["val"]
                if not source.is_contiguous() or source._base is not None or node.args[0].op == "placeholder":
                    raise UnsupportedError("it has as_strided, which reads memory that ONNX cannot describe")


def _name(position: int) -> str:
    return f"argument_{position}"


class Export:
    """Raises UnsupportedError if the graph has no ONNX form. `results` are the positions of those wanted."""

    def __init__(
        self,
        graph: torch.fx.GraphModule,
        signature: Signature,
        results: Sequence[int],
        arguments: Sequence[Any],
    ) -> None:
        self._signature = signature
        self._constants = {i: arguments[i] for i in signature.constants}
        # The exporter takes it for granted that an integer is not negative.
        self._signs = {i: -1 if arguments[i] < 0 else 1 for i in signature.integers}
        program = self._export(graph, results, arguments)
        exported = program.exported_program
        _check_behaviour(exported)
        self.model = read_model(program.model_proto.SerializeToString())

        has_dynamic_axes = {i for i, _ in signature.dynamic_axes}
        self.weights = [
            i
            for i in signature.tensors
            if isinstance(arguments[i], torch.nn.Parameter) and i not in has_dynamic_axes
        ]
        self.weight_names = list(map(_name, self.weights))
        self._inputs = [i for i in signature.tensors if i not in self.weights]

        placeholders = {
            node.name: node.meta.get("val") for node in exported.graph.find_nodes(op="placeholder")
        }
        specs = [each for each in exported.graph_signature.input_specs if each.kind.name == "USER_INPUT"]
        traced = [placeholders[each.arg.name] for each in specs]
        self._traced_numbers = self._numbers(
            dict(zip([*signature.tensors, *self._signs], traced, strict=True))
        )
        self._example_numbers = self._numbers(self._with_magnitudes(arguments))
        symbols = [each for each in self._traced_numbers if isinstance(each, torch.SymInt)]
        self._shape_env: Any = symbols[0].node.shape_env if symbols else None
        self._guards = self._shape_env and self._shape_env.produce_guards_expression(
            symbols, guards=self._shape_env.get_pruned_guards(symbols), ignore_static=False
        )

    def fits(self, arguments: Sequence[Any]) -> bool:
        """The exporter may assume more of sizes and integers than Dynamo did, and ONNX checks none of it."""
        if any(arguments[i] != value for i, value in self._constants.items()):
            return False
        numbers = self._numbers(self._with_magnitudes(arguments))
        symbols = []
        for number, traced, example in zip(numbers, self._traced_numbers, self._example_numbers, strict=True):
            if isinstance(traced, torch.SymInt):
                symbols.append(number)
            elif number != example:
                return False
        return not self._guards or self._shape_env.evaluate_guards_expression(self._guards, symbols)

    def feeds(self, arguments: Sequence[Any]) -> dict[str, np.ndarray]:
        tensors = {_name(i): to_numpy(arguments[i]) for i in self._inputs}
        return tensors | {
            _name(i): np.array(sign * arguments[i], np.int64) for i, sign in self._signs.items()
        }

    def _with_magnitudes(self, arguments: Sequence[Any]) -> dict[int, Any]:
        tensors = {i: arguments[i] for i in self._signature.tensors}
        return tensors | {i: sign * arguments[i] for i, sign in self._signs.items()}

    def _numbers(self, inputs: dict[int, Any]) -> list[Any]:
        """All that may differ between two calls that Dynamo gives to this graph, elements aside."""
        sizes = [inputs[i].shape[axis] for i, axis in self._signature.dynamic_axes]
        return sizes + [inputs[i] for i in self._signs]

    def _export(self, graph: torch.fx.GraphModule, results: Sequence[int], arguments: Sequence[Any]) -> Any:
        signature = self._signature
        if any(
            type(each) is not FakeTensor or each.layout != torch.strided
            for each in signature.tensors.values()
        ):
            raise UnsupportedError("it takes a sparse tensor or a subclass of Tensor")
        auto = torch.export.Dim.AUTO
        dynamic = [{axis: auto for j, axis in signature.dynamic_axes if j == i} for i in signature.tensors]
        exportable = _Exportable(graph, signature, results, self._signs, self._constants).eval()
        with torch.inference_mode(False), torch.no_grad(), _quiet_exporter():
            # Only their layout is read. New tensors also keep two arguments apart that happen to be the same.
            inputs = [
                torch.empty_strided(each.shape, each.stride(), dtype=each.dtype, device=each.device)
                if isinstance(each, torch.Tensor)
                else each
                for each in self._with_magnitudes(arguments).values()
            ]
            try:
                return torch.onnx.export(
                    exportable,
                    tuple(inputs),
                    input_names=[_name(i) for i in [*signature.tensors, *self._signs]],
                    dynamic_shapes=((*dynamic, *(auto for _ in self._signs)),),
                    dynamo=True,
                    verbose=False,
                )
            except torch.onnx.OnnxExporterError as error:
                raise UnsupportedError(
                    f"PyTorch's ONNX exporter cannot export it: {root_cause(error)}"
                ) from error
