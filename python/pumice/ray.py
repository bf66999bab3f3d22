"""Batch inference as a stage of Ray Data. Needs `pip install "pumice[ray]"`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

try:
    import ray
    import ray.data
except ImportError as error:
    raise ImportError('pumice.ray needs Ray Data; run `pip install "ray[data]"`') from error

from pumice._assigned_gpu import device_for
from pumice._core import ArgumentError, DeviceError
from pumice._loading import ModelSource, native_options, path_or_contents
from pumice._session import InferenceSession

__all__ = ["infer"]

_Batch = dict[str, np.ndarray]


class _Stage:
    """One actor, with its session."""

    def __init__(
        self,
        model: Any,
        options: dict[str, Any],
        preprocess: Callable[[_Batch], Mapping[str, Any]] | None,
        postprocess: Callable[[_Batch, dict[str, Any]], Mapping[str, Any]] | None,
    ) -> None:
        gpus = ray.get_runtime_context().get_accelerator_ids().get("GPU")
        self._open = partial(
            InferenceSession,
            model if isinstance(model, str) else ray.get(model[0]),
            device=device_for(str(gpus[0])) if gpus else None,
            **options,
        )
        self._session = self._open()
        self._preprocess = preprocess or self._columns_for_inputs
        self._postprocess = postprocess or _with_outputs

    def __call__(self, batch: _Batch) -> dict[str, Any]:
        names = [output.name for output in self._session.get_outputs()]
        outputs = self._run(self._preprocess(batch))
        return dict(self._postprocess(batch, dict(zip(names, outputs, strict=True))))

    def _run(self, feeds: Mapping[str, Any]) -> list[Any]:
        """A driver usually recovers from a loss. A batch that loses the device twice is likely the cause."""
        try:
            return self._session.run(None, feeds)
        except DeviceError:
            if not self._session.stats()["device_lost"]:
                raise
        self._session = self._open()
        return self._session.run(None, feeds)

    def _columns_for_inputs(self, batch: _Batch) -> dict[str, Any]:
        needed = [each.name for each in self._session.get_inputs()]
        if missing := [name for name in needed if name not in batch]:
            raise ArgumentError(
                f"the model needs the inputs {missing}, but the columns are {list(batch)}; "
                "rename them, or pass a preprocess function"
            )
        return {name: _stacked(name, batch[name]) for name in needed}


def _stacked(name: str, column: np.ndarray) -> np.ndarray:
    """A column of lists, as Parquet has them, arrives as an array of arrays."""
    if column.dtype != object or not all(isinstance(row, np.ndarray) for row in column):
        return column
    if len({row.shape for row in column}) > 1:
        raise ArgumentError(
            f"the rows of the column {name!r} differ in shape; pad them in a preprocess function"
        )
    return np.stack([_stacked(name, row) for row in column])


def _with_outputs(batch: _Batch, outputs: dict[str, Any]) -> dict[str, Any]:
    rows = len(next(iter(batch.values())))
    for name, output in outputs.items():
        if name in batch or np.shape(output)[:1] != (rows,):
            fault = "has the name of a column" if name in batch else f"does not have the batch's {rows} rows"
            raise ArgumentError(f"the output {name!r} {fault}; pass a postprocess function")
    return batch | outputs


def infer(
    dataset: "ray.data.Dataset",
    path_or_bytes: ModelSource,
    *,
    preprocess: Callable[[_Batch], Mapping[str, Any]] | None = None,
    postprocess: Callable[[_Batch, dict[str, Any]], Mapping[str, Any]] | None = None,
    precision: Literal["model", "fp16"] | None = None,
    keep_fp32: Sequence[str] = (),
    batch_size: int = 32,
    num_gpus: float = 1,
    **ray_options: Any,
) -> "ray.data.Dataset":
    """
    Returns the dataset with the model applied to each batch, by actors that each hold one session.

    path_or_bytes: a path must exist on every node. Bytes travel through Ray's object store.
    preprocess: from a batch, as arrays by column, to the model's inputs. By default those are the columns
        of the same names.
    postprocess: from the batch and the model's outputs by name to the new batch. By default the outputs are
        added as columns.
    num_gpus: an actor's share of a GPU. With 0, it uses the node's default device.
    ray_options: are passed to `Dataset.map_batches`, such as `compute`.
    """
    model = path_or_contents(path_or_bytes)
    native_options(precision, None, keep_fp32)  # Refuses here what every actor would.
    if num_gpus > 1:
        raise ArgumentError(
            f"num_gpus is {num_gpus}, but an actor uses one GPU; Ray starts an actor for each"
        )
    # In a list, so that Ray hands each actor the reference and keeps the object while the stage lives.
    shipped = str(Path(model).absolute()) if isinstance(model, str) else [ray.put(model)]
    options = {"precision": precision, "keep_fp32": list(keep_fp32)}
    return dataset.map_batches(
        _Stage,
        fn_constructor_args=(shipped, options, preprocess, postprocess),
        batch_size=batch_size,
        batch_format="numpy",
        num_gpus=num_gpus,
        **ray_options,
    )
