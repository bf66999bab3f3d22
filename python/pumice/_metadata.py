"""What a model says about itself."""

from collections.abc import Mapping
from dataclasses import dataclass

from pumice import _core


@dataclass(frozen=True)
class NodeArg:
    """What a model declares about one of its inputs or outputs."""

    name: str
    type: str
    """Such as "tensor(float)" or "seq(map(int64,tensor(float)))"."""
    shape: list[int | str | None]
    """A dynamic size is its name, or None. The list is empty where the model states no rank."""


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]


def node_arg(info: _core.ValueInfo) -> NodeArg:
    axes = info.shape if info.shape and info.kind == "tensor" else []
    return NodeArg(
        info.name, info.type, [axis.name or None if axis.size is None else axis.size for axis in axes]
    )


def with_sizes(declared: NodeArg, sizes_by_name: Mapping[str, int]) -> NodeArg:
    shape = [sizes_by_name.get(axis, axis) if isinstance(axis, str) else axis for axis in declared.shape]
    return NodeArg(declared.name, declared.type, shape)
