"""A compiled pipeline, as the capture layer and `pumice profile` describe it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools.other_gpus.driver_statistics import Statistics, read_statistics
from tools.other_gpus.machine_code import Loop, inner_loops

# A candidate that was dropped for its spills, or a kernel for other shapes or for the other side of a branch.
NOT_DISPATCHED = "not dispatched"


@dataclass(frozen=True)
class Pipeline:
    model: str
    # Its files are ID.spv, ID.asm and so on.
    id: str
    statistics: Statistics
    loops: Sequence[Loop]
    node: str = ""
    # As `pumice profile` words it: matmul [BATCH, M, N, K] in tiles of [M, N, K] on UNIT.
    summary: str = NOT_DISPATCHED

    @property
    def loop(self) -> Loop | None:
        """The one with the most multiply-adds."""
        return self.loops[0] if self.loops else None

    @property
    def kind(self) -> str:
        return self.summary.split(" [")[0]

    @property
    def is_tiled(self) -> bool:
        """Whether it is a matmul, which a convolution is too, or an attention."""
        return self.kind in ("matmul", "attention")

    @property
    def sizes(self) -> tuple[int, ...]:
        return numbers_after(self.kind, self.summary)

    @property
    def tile(self) -> tuple[int, ...]:
        return numbers_after("tiles of", self.summary)

    def __str__(self) -> str:
        return " ".join(filter(None, [self.model, self.node, f"({self.summary}; {self.id})"]))


def numbers_after(words: str, summary: str) -> tuple[int, ...]:
    found = re.search(rf"{re.escape(words)} \[([\d, ]+)\]", summary)
    return tuple(map(int, found[1].split(","))) if found else ()


def read_pipeline(
    driver: str, model: str, stem: Path, node: str = "", summary: str = NOT_DISPATCHED
) -> Pipeline:
    statistics = read_statistics(driver, stem.with_suffix(".statistics").read_text())
    assembly = stem.with_suffix(".asm")
    loops = inner_loops(driver, assembly.read_text()) if assembly.exists() else []
    return Pipeline(model, stem.name, statistics, loops, node, summary)


def main_node(nodes: Sequence[str]) -> str:
    """The first with a name of its own, rather than an operator's and a number, such as Reshape3."""
    return next(
        (node for node in nodes if not re.fullmatch(r"[A-Z][A-Za-z]+_?\d*", node)), nodes[0] if nodes else ""
    )


def read_capture(
    driver: str, model: str, folder: Path, kernels: Sequence[Mapping[str, Any]]
) -> list[Pipeline]:
    """`kernels` are those of the last run, from `pumice profile --json`.

    A pipeline is listed for each different kernel that it serves, and once if it serves none.
    """
    timed = (folder / "timed").read_text().split()[-len(kernels) :] if kernels else []
    uses: dict[tuple[str, str], str] = {}
    for pipeline_id, kernel in zip(timed, kernels, strict=True):
        uses.setdefault((pipeline_id, kernel["kernel"]), main_node(kernel["nodes"]))
    compiled = {file.stem for file in folder.glob("*.statistics")}
    uses.update({(pipeline_id, NOT_DISPATCHED): "" for pipeline_id in sorted(compiled.difference(timed))})
    return [
        read_pipeline(driver, model, folder / pipeline_id, node, summary)
        for (pipeline_id, summary), node in uses.items()
        if pipeline_id in compiled
    ]
