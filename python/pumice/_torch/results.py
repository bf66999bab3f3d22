"""Gives a graph's results the strides, and the shared memory, that they have in eager PyTorch.

ONNX has only values. But the code after a graph break may call `view`, which depends on strides, or write
through one result and read another. Dynamo has traced both, with symbols for the dynamic sizes.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree as pytree

from pumice import UnsupportedError
from pumice._torch.tensors import to_torch, traced_value


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset_bytes: int
    """From the start of the storage, or for a view of an argument, from that argument's first element."""
    storage_bytes: int


def _storage_of(value: Any) -> int | None:
    """A number that is the same for all views of one storage."""
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return StorageWeakRef(value.untyped_storage()).cdata if is_dense else None


def _origin(node: torch.fx.Node, storage: int | None) -> torch.fx.Node:
    """Follows views back to the node that brought this storage into the graph."""
    while True:
        for source in node.all_input_nodes:
            if storage in map(_storage_of, pytree.tree_leaves(traced_value(source))):
                node = source
                break
        else:
            return node


def _offset_bytes(tensor: torch.Tensor) -> Any:
    return tensor.storage_offset() * tensor.itemsize


def _symbol(number: Any) -> Any:
    """The symbol that a traced number is, if it is just one."""
    return number.node.expr if isinstance(number, torch.SymInt) and number.node.expr.is_Symbol else None


def _numbers_in(value: Any) -> tuple[Any, ...]:
    if isinstance(value, torch.Tensor):
        return (
            (*value.shape, *value.stride(), value.storage_offset()) if value.layout == torch.strided else ()
        )
    return (value,)


def _view(
    storage: torch.UntypedStorage, offset_bytes: int, layout: _Layout, traced: torch.Tensor
) -> torch.Tensor:
    view = torch.empty(0, dtype=traced.dtype, device=traced.device)
    view.set_(storage, offset_bytes // traced.itemsize, layout.shape, layout.strides)
    view = view.conj() if traced.is_conj() else view
    return view._neg_view() if traced.is_neg() else view


def _write(view: torch.Tensor, values: torch.Tensor) -> None:
    """PyTorch refuses to write along an expanded axis, whose elements are all one."""
    index = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in view.stride())
    view[index].copy_(values[index])


class Results:
    """Results are numbered in the order of the leaves of what the graph returns."""

    def __init__(self, graph: torch.fx.Graph) -> None:
        placeholders = graph.find_nodes(op="placeholder")
        self._arguments = [traced_value(node) for node in placeholders]
        self._leaves, self.structure = pytree.tree_flatten(graph.output_node().args[0])
        self._traced = [
            traced_value(each) if isinstance(each, torch.fx.Node) else each for each in self._leaves
        ]
        self._storages = list(map(_storage_of, self._traced))
        self._views: dict[int, int] = {}
        """For each result that is a view of an argument, that argument's position."""
        for i, storage in enumerate(self._storages):
            if storage is not None and (origin := _origin(self._leaves[i], storage)) in placeholders:
                self._views[i] = placeholders.index(origin)
        self.computed = [
            i
            for i, each in enumerate(self._leaves)
            if isinstance(each, torch.fx.Node) and i not in self._views
        ]
        """The results that the model must give."""
        self.needing_gradients = [
            i for i, each in enumerate(self._traced) if getattr(each, "requires_grad", False)
        ]
        self.has_new_tensors = any(isinstance(self._traced[i], torch.Tensor) for i in self.computed)
        self._symbols_in_arguments = [
            (i, place, symbol)
            for i, argument in enumerate(self._arguments)
            for place, number in enumerate(_numbers_in(argument))
            if (symbol := _symbol(number)) is not None
        ]
        self._layouts_for = lru_cache(maxsize=64)(self._layouts)

    def assemble(self, arrays: Sequence[np.ndarray], arguments: Sequence[Any]) -> list[Any]:
        """`arrays` are the values of the computed results. They are taken over."""
        results = list(self._leaves)
        symbols = {
            symbol: _numbers_in(arguments[i])[place] for i, place, symbol in self._symbols_in_arguments
        }
        for i, array in zip(self.computed, arrays, strict=True):
            traced = self._traced[i]
            if isinstance(traced, torch.Tensor):
                results[i] = to_torch(array, traced.is_complex())
                found = zip(traced.shape, array.shape, strict=False)
            else:
                results[i] = array.item()
                found = zip([traced], [results[i]], strict=True)
            # These add the sizes that depend on data.
            symbols = {
                _symbol(number): value for number, value in found if _symbol(number) is not None
            } | symbols

        storages: dict[int | None, torch.UntypedStorage] = {}
        for i, layout in self._layouts_for(tuple(symbols.items())).items():
            traced = self._traced[i]
            if i in self._views:
                base = arguments[self._views[i]]
                offset_bytes = _offset_bytes(base) + layout.offset_bytes
                results[i] = _view(base.untyped_storage(), offset_bytes, layout, traced)
                continue
            values = results[i].reshape(layout.shape).to(traced.device, traced.dtype)
            storage = self._storages[i]
            if self._storages.count(storage) == 1 and values.stride() == layout.strides:
                results[i] = values
                continue
            if storage not in storages:
                memory = torch.zeros(layout.storage_bytes, dtype=torch.uint8, device=traced.device)
                storages[storage] = memory.untyped_storage()
            results[i] = _view(storages[storage], layout.offset_bytes, layout, traced)
            _write(results[i], values)
        return results

    def _layouts(self, symbols: tuple[tuple[Any, int], ...]) -> dict[int, _Layout]:
        values = dict(symbols)

        def evaluate(number: Any) -> int:
            value = number.node.expr.xreplace(values) if isinstance(number, torch.SymInt) else number
            if getattr(value, "free_symbols", None):
                raise UnsupportedError("the strides of a result depend on its data")
            return int(value)

        layouts = {}
        for i, traced in enumerate(self._traced):
            if self._storages[i] is None:
                continue
            start = _offset_bytes(self._arguments[self._views[i]]) if i in self._views else 0
            layouts[i] = _Layout(
                tuple(map(evaluate, traced.shape)),
                tuple(map(evaluate, traced.stride())),
                evaluate(_offset_bytes(traced)) - evaluate(start),
                0 if i in self._views else evaluate(traced.untyped_storage().nbytes()),
            )
        return layouts
