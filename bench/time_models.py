"""Checks and times models on Pumice and on each peer that is installed, side by side.

python bench/time_models.py --out results                           the headline models on everything
python bench/time_models.py resnet50 --batch 1 --peers              Pumice alone
python bench/time_models.py zoo headline --peers default graph compile --on-gpu
python bench/time_models.py models/yunet --peers cpu webgpu         a folder in ONNX's test layout
"""

import argparse
import importlib.util
import json
import sys
import time
from collections.abc import Iterator
from concurrent.futures import Future, TimeoutError, as_completed
from contextlib import suppress
from pathlib import Path
from typing import Any

import report
from cases import TOLERANCES, Case
from engines import ENGINES, OPTIONAL_FEATURES, PEERS
from export import export
from model_specs import EXPORTERS, HEADLINE, NAMES, ZOO, Spec
from report import Row
from workers import Workers, described, start, time_started

GROUPS = {"headline": HEADLINE, "zoo": tuple(ZOO)}
# The worker of this engine also exports a case and computes its reference, so PyTorch loads once a case.
TORCH = "graph"


def write_model(case: Case) -> None:
    if case.spec and not case.path.exists():
        export(case.spec, case.path.parent)


def prepare(
    workers: Workers, engines: list[str], arguments: argparse.Namespace
) -> dict[tuple[Case, str], list[Future[Any]]]:
    """Starts each engine on a case as soon as its model is written. Returns what each timing depends on."""
    deadline = time.monotonic() + arguments.patience
    writers = {case.path: case for case in reversed(workers.cases)}
    models = {path: workers.of(TORCH, case).submit(write_model, case) for path, case in writers.items()}
    references = {case: workers.of(TORCH, case).submit(case.keep_expected) for case in workers.cases}
    tasks = {
        (case, engine): [models[case.path], references[case]] for case in references for engine in engines
    }
    with suppress(TimeoutError):
        for written in as_completed(models.values(), arguments.patience):
            for (case, engine), needed in tasks.items():
                if written is models[case.path] and not written.exception():
                    needed.append(workers.of(engine, case).submit(start, engine, case, arguments.precision))
    workers.finish(deadline - time.monotonic())
    return tasks


def measure(cases: list[Case], engines: list[str], arguments: argparse.Namespace) -> Iterator[Row]:
    """Nothing is timed until all is ready, and then one engine at a time."""
    with Workers(cases) as workers:
        began = time.monotonic()
        tasks = prepare(workers, engines, arguments)
        print(f"ready after {time.monotonic() - began:.0f} s", file=sys.stderr, flush=True)
        for (case, engine), needed in tasks.items():
            try:
                for task in needed:
                    task.result(timeout=0)
                worker = workers.of(engine, case)
                timing = worker.submit(time_started, engine, case, arguments.seconds, arguments.on_gpu)
                rows = timing.result(arguments.patience)
            except Exception as error:
                rows = [{"engine": engine, "settings": "", "failure": described(error)}]
            yield from ({"model": case.label, "batch": case.batch, **row} for row in rows)


def cases_of(model: str, arguments: argparse.Namespace) -> list[Case]:
    if Path(model, "model.onnx").is_file():
        return [Case(Path(model).resolve().name, Path(model, "model.onnx"))]
    if model in GROUPS:
        return [case for name in GROUPS[model] for case in cases_of(name, arguments)]
    if model not in NAMES:
        sys.exit(
            f"{model!r} is neither a folder with a model.onnx, nor one of {', '.join([*GROUPS, *NAMES])}"
        )
    cases = []
    for batch in ZOO[model].batches if model in ZOO else arguments.batch:
        spec = Spec(model, arguments.exporter, batch if model in ZOO else None, arguments.small)
        cases.append(Case(model, arguments.models_dir / spec.file_name, spec, batch))
    return cases


def installed(engines: list[str]) -> list[str]:
    missing = [name for name in engines if not importlib.util.find_spec(ENGINES[name].package)]
    for name in missing:
        print(f"{name} is left out: {ENGINES[name].package} is not installed", file=sys.stderr)
    return [name for name in engines if name not in missing]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "models", nargs="*", default=HEADLINE, help=f"{', '.join([*GROUPS, *NAMES])}, or a folder"
    )
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    parser.add_argument(
        "--without", nargs="*", choices=OPTIONAL_FEATURES, default=[], help="also time Pumice without each"
    )
    parser.add_argument("--on-gpu", action="store_true", help="time only with the tensors left on the GPU")
    parser.add_argument("--precision", nargs="+", choices=list(TOLERANCES), default=["fp16", "fp32"])
    parser.add_argument("--batch", nargs="+", type=int, default=[1, 32], help="the zoo has its own")
    parser.add_argument("--exporter", choices=EXPORTERS, default="torchscript")
    parser.add_argument("--small", action="store_true", help="a few narrow layers, to try this script out")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to time each setting")
    parser.add_argument(
        "--models-dir", type=Path, default=Path(".dev/models"), help="keeps models and references"
    )
    parser.add_argument("--patience", type=float, default=1800, help="seconds until an engine is given up")
    parser.add_argument("--out", type=Path, help="a folder for times.md, times.json and times.svg")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    cases = list(dict.fromkeys(case for model in arguments.models for case in cases_of(model, arguments)))
    ours = ["pumice", *(f"pumice without {feature}" for feature in arguments.without)]
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
    rows = []
    for row in measure(cases, installed([*ours, *arguments.peers]), arguments):
        rows.append(row)
        print(report.line(row), file=sys.stderr, flush=True)
        if arguments.out:
            (arguments.out / "times.json").write_text(json.dumps(rows, indent=2))
    groups = [[row for row in rows if (row["model"] in ZOO) == in_zoo] for in_zoo in (False, True)]
    tables = "\n".join(report.table(group) for group in groups if group)
    print(tables, flush=True)
    if arguments.out:
        (arguments.out / "times.md").write_text(tables)
        if not arguments.on_gpu:
            report.draw_chart(rows, arguments.out / "times.svg")
    sys.exit(any("failure" in row and row["engine"].lower().startswith("pumice") for row in rows))


if __name__ == "__main__":
    main()
