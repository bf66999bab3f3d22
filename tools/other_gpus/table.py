"""Lays pipelines out for the terminal."""

from collections.abc import Sequence

from tools.other_gpus.pipelines import Pipeline

HEADINGS = (
    *("model", "node", "kernel", "subgroup", "registers", "spills", "waves"),
    *("loop", "multiply-adds", "ratio", "scratch", "by", "id"),
)
LEGEND = """\
loop: instructions in the inner loop (* if an outer loop holds it). ratio: those for each multiply-add.
scratch: its accesses to scratch memory. by: the instruction that does most of its multiply-adds."""
NUMBER_COLUMNS = range(HEADINGS.index("subgroup"), HEADINGS.index("by"))
LONGEST_NODE = 24


def cells_of(pipeline: Pipeline) -> list[str]:
    statistics, loop = pipeline.statistics, pipeline.loop
    kernel = pipeline.summary.replace(" in tiles of", "").replace(", ", ",")
    cells: list[object] = [pipeline.model, pipeline.node[-LONGEST_NODE:], kernel]
    cells += [statistics.subgroup_size, statistics.registers, statistics.spills, statistics.waves]
    if loop is None:
        cells += [None] * 5
    else:
        cells += [f"{'*' if loop.is_nested else ''}{loop.instructions}", loop.multiply_adds]
        cells += [f"{loop.instructions_per_multiply_add:.3f}", loop.scratch_accesses, loop.opcode]
    return ["-" if cell is None else str(cell) for cell in [*cells, pipeline.id]]


def table(pipelines: Sequence[Pipeline]) -> str:
    rows = [list(HEADINGS), *map(cells_of, pipelines)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, column: int) -> str:
        return cell.rjust(widths[column]) if column in NUMBER_COLUMNS else cell.ljust(widths[column])

    return "\n".join("  ".join(map(padded, row, range(len(row)))).rstrip() for row in rows)


def summary(pipelines: Sequence[Pipeline]) -> str:
    statistics = {pipeline.id: pipeline.statistics for pipeline in pipelines}.values()
    spills = [each.spills for each in statistics if each.spills > 0]
    parts = [f"{len(statistics)} pipelines", f"{len(spills)} spill"]
    if spills:
        parts[-1] += f" (at most {max(spills)})"
    if waves := [each.statistics.waves for each in pipelines if each.is_tiled and each.statistics.waves]:
        parts.append(f"waves of matmul and attention at least {min(waves)}")
    if statistics:
        parts.append(f"longest {max(each.instructions for each in statistics)} instructions")
    return ", ".join(parts)
