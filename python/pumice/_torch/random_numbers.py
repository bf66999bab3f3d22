"""Leaves random numbers to PyTorch, so that `torch.manual_seed` gives the ones that it does in eager mode.

    y = conv(x); noise = randn_like(y); z = relu(y + noise)

becomes two graphs for Pumice, with PyTorch's own `randn_like` between them.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.passes.split_module import split_module
from torch.utils._python_dispatch import TorchDispatchMode

from pumice import UnsupportedError
from pumice._torch.tensors import root_cause, traced_value


def draws_random_numbers(target: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    """For one of ATen's operators. Dropout, attention and recurrent layers draw only if they drop."""
    if torch.Tag.nondeterministic_seeded not in getattr(target, "tags", ()):
        return False
    parameters = target._schema.arguments
    given = {each.name: each.default_value for each in parameters if each.has_default_value()}
    given |= {each.name: value for each, value in zip(parameters, arguments, strict=False)} | dict(keywords)
    return all(given.get(name) not in (False, 0) for name in ("train", "training", "dropout", "dropout_p"))


class _Watcher(TorchDispatchMode):
    has_seen_a_draw = False

    def __torch_dispatch__(
        self, target: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        self.has_seen_a_draw |= draws_random_numbers(target, args, kwargs or {})
        return target(*args, **(kwargs or {}))


class _Finder(torch.fx.Interpreter):
    """A node may be any Python function, so only running it shows which of ATen's operators it calls."""

    def __init__(self, graph: torch.fx.GraphModule) -> None:
        super().__init__(graph)
        self.random_nodes: set[torch.fx.Node] = set()

    def run_node(self, node: torch.fx.Node) -> Any:
        if isinstance(node.target, torch._ops.HigherOrderOperator):  # These refuse to run under a watcher.
            return super().run_node(node)
        with _Watcher() as watcher:
            result = super().run_node(node)
        if watcher.has_seen_a_draw:
            self.random_nodes.add(node)
        return result


def _random_nodes(graph: torch.fx.GraphModule, arguments: Sequence[Any]) -> set[torch.fx.Node]:
    finder = _Finder(graph)
    # Dynamo's own fake tensors are not used, since a node may change one's shape in place.
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True, static_shapes=True)
    fakes = [mode.from_tensor(each) if isinstance(each, torch.Tensor) else each for each in arguments]
    try:
        with torch.no_grad(), mode:
            finder.run(*fakes)
    except RuntimeError as error:
        raise UnsupportedError(f"PyTorch cannot trace it again: {root_cause(error)}") from error
    return finder.random_nodes


def _unpack_tuples(graph: torch.fx.Graph) -> None:
    """Makes each reader of a tuple, such as a shape, take its items: only those can be inputs of a model."""
    for node in list(graph.nodes):
        readers = [
            each for each in node.users if each.target is not operator.getitem or each.args[0] is not node
        ]
        if not readers or not isinstance(traced_value(node), tuple | list):
            continue
        with graph.inserting_before(node.next):
            items = [graph.call_function(operator.getitem, (node, i)) for i in range(len(traced_value(node)))]
        for item, value in zip(items, traced_value(node), strict=True):
            item.meta["example_value"] = value
        for reader in readers:
            replace = {node: tuple(items)}
            reader.args, reader.kwargs = torch.fx.map_arg(
                (reader.args, reader.kwargs), lambda each, replace=replace: replace.get(each, each)
            )


def split_at_random_nodes(
    graph: torch.fx.GraphModule,
    arguments: Sequence[Any],
    compile_part: Callable[[torch.fx.GraphModule], torch.nn.Module],
) -> torch.nn.Module:
    """Returns a module that does what the graph does, with each part between random nodes compiled."""
    random_nodes = _random_nodes(graph, arguments)
    if not random_nodes:
        return compile_part(graph)
    _unpack_tuples(graph.graph)
    nodes = list(graph.graph.nodes)
    draws_so_far = accumulate(node in random_nodes for node in nodes)
    # Random nodes get the odd numbers.
    part_of = {
        node: 2 * count - (node in random_nodes) for node, count in zip(nodes, draws_so_far, strict=True)
    }
    parts = split_module(graph, graph, part_of.__getitem__, keep_original_order=True)
    for number in {number for number in part_of.values() if number % 2 == 0}:
        if (part := getattr(parts, f"submod_{number}", None)) is not None:
            setattr(parts, f"submod_{number}", compile_part(part))
    return parts
