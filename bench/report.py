"""Turns the rows of time_models.py into a table and a chart."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Row = dict[str, Any]
OURS = "Pumice fp16"
TIMES = {"ms": "NumPy to NumPy", "resident_ms": "on the GPU"}
# Each of our precisions has a peer to beat. The table has a column for these ratios.
RIVALS = [(OURS, "torch.compile"), ("Pumice fp32", "PyTorch default")]


def case_name(row: Row) -> str:
    return f"{row['model']}, batch {row['batch']}" if row["batch"] else row["model"]


def line(row: Row) -> str:
    result = row.get("failure") or f"{cell(row)} ms, error {row['error']:.1e}"
    return f"{case_name(row):26} {row['engine']:16} {row['settings']:15} {result}"


def best_rows(rows: list[Row]) -> dict[str, dict[str, Row]]:
    """By case and engine, the fastest setting that gave the right answer."""
    best: dict[str, dict[str, Row]] = {case_name(row): {} for row in rows}
    for row in sorted(rows, key=lambda row: next((row[key] for key in TIMES if key in row), float("inf"))):
        best[case_name(row)].setdefault(row["engine"], row)
    return best


def engines_in(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(row["engine"] for row in rows))


def cell(row: Row | None) -> str:
    if row is None or "failure" in row:
        return "" if row is None else "fails"
    first, *others = (f"{row[key]:.3g}" for key in TIMES if key in row)
    return " ".join([first, *(f"({other})" for other in others)])


def quotient(case: dict[str, Row], ours: str, theirs: str) -> Row | None:
    a, b = case.get(ours, {}), case.get(theirs, {})
    return {key: a[key] / b[key] for key in TIMES if key in a and key in b} or None


def geometric_mean(column: list[Row | None]) -> Row | None:
    """Only of a full column, since means over different cases do not compare."""
    rows = [row or {} for row in column]
    keys = [key for key in TIMES if all(key in row for row in rows)]
    return {key: statistics.geometric_mean(row[key] for row in rows) for key in keys} or None


def comparisons(best: dict[str, dict[str, Row]], engines: list[str]) -> Iterator[str]:
    reduced = [(engine, engine.partition(" without ")[0]) for engine in engines if " without " in engine]
    for ours, theirs in [(OURS, "PyTorch graph"), *RIVALS, *reduced]:
        quotients = {name: quotient(case, ours, theirs) or {} for name, case in best.items()}
        for key, where in TIMES.items():
            if ratios := {name: each[key] for name, each in quotients.items() if key in each}:
                mean, worst = statistics.geometric_mean(ratios.values()), max(ratios, key=ratios.__getitem__)
                yield (
                    f"- {ours} over {theirs}, {where}, {len(ratios)} of {len(best)} cases: "
                    f"geometric mean {mean:.2f}, at most {ratios[worst]:.2f} ({worst})"
                )


def table(rows: list[Row]) -> str:
    best, engines = best_rows(rows), engines_in(rows)
    columns = {engine: [case.get(engine) for case in best.values()] for engine in engines}
    for ours, theirs in RIVALS:
        if ours in engines and theirs in engines:
            columns[f"{ours} / {theirs}"] = [quotient(case, ours, theirs) for case in best.values()]
    unit = "ms (on the GPU)" if any("ms" in row for row in rows) else "ms on the GPU"
    lines = [[unit, *columns], ["---"] * (len(columns) + 1)]
    for position, name in enumerate(best):
        lines.append([name.replace("|", r"\|"), *(cell(column[position]) for column in columns.values())])
    if len(best) > 1:
        lines.append(["geometric mean", *(cell(geometric_mean(column)) for column in columns.values())])
    return "\n".join([*(f"| {' | '.join(cells)} |" for cells in lines), "", *comparisons(best, engines), ""])


def draw_chart(rows: list[Row], path: Path) -> None:
    """A dot for each time, since bars mean nothing on a logarithmic axis."""
    import matplotlib
    from matplotlib.figure import Figure

    best = best_rows(rows)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "text.parse_math": False}):
        figure = Figure(figsize=(9, 1.6 + 0.36 * len(best)), layout="constrained")
        axes = figure.subplots()
        for engine, marker in zip(engines_in(rows), "oosD^vPX*h" * len(rows), strict=False):
            times = [case.get(engine, {}).get("ms", float("nan")) for case in best.values()]
            is_ours = engine == OURS
            axes.plot(times, list(best), marker, label=engine, markersize=10 if is_ours else 6, alpha=0.85)
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_xlabel("milliseconds from NumPy input to NumPy output (less is better)")
        axes.invert_yaxis()
        axes.grid(alpha=0.3)
        figure.legend(loc="outside upper center", ncols=4, frameon=False)
        figure.savefig(path, metadata={"Date": None})
