"""Turns the rows of time_models.py into a table and a chart."""

import statistics
from pathlib import Path
from typing import Any

Row = dict[str, Any]
OURS = "Pumice fp16"


def case_name(row: Row) -> str:
    return f"{row['model']}, batch {row['batch']}" if row["batch"] else row["model"]


def line(row: Row) -> str:
    result = row.get("failure") or f"{cell(row)} ms, error {row['error']:.1e}"
    return f"{case_name(row):24} {row['engine']:16} {row['settings']:15} {result}"


def best_rows(rows: list[Row]) -> dict[str, dict[str, Row]]:
    """By case and engine, the fastest setting that gave the right answer."""
    best: dict[str, dict[str, Row]] = {case_name(row): {} for row in rows}
    for row in sorted(rows, key=lambda row: row.get("ms", float("inf"))):
        best[case_name(row)].setdefault(row["engine"], row)
    return best


def engines_in(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(row["engine"] for row in rows))


def cell(row: Row | None) -> str:
    if row is None or "failure" in row:
        return "" if row is None else "fails"
    return f"{row['ms']:.3g}" + (f" ({row['resident_ms']:.3g})" if "resident_ms" in row else "")


def ratios(rows: list[Row], peer: str, key: str) -> list[float]:
    pairs = [(case.get(OURS, {}), case.get(peer, {})) for case in best_rows(rows).values()]
    return [ours[key] / theirs[key] for ours, theirs in pairs if key in ours and key in theirs]


def table(rows: list[Row]) -> str:
    engines = engines_in(rows)
    lines = [f"| ms (on the GPU) | {' | '.join(engines)} |", "|---" * (len(engines) + 1) + "|"]
    for name, case in best_rows(rows).items():
        lines.append(
            " | ".join(["| " + name.replace("|", r"\|"), *(cell(case.get(engine)) for engine in engines)])
            + " |"
        )
    lines.append("")
    for peer in ("PyTorch graph", "torch.compile"):
        for key, where in (("ms", "NumPy to NumPy"), ("resident_ms", "on the GPU")):
            if found := ratios(rows, peer, key):
                mean = statistics.geometric_mean(found)
                lines.append(
                    f"- {OURS} over {peer}, {where}: geometric mean {mean:.2f}, at most {max(found):.2f}"
                )
    return "\n".join(lines) + "\n"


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
