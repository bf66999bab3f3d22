"""Checks and times models on Pumice and on each peer that is installed, side by side.

python bench/time_models.py --out results                           the headline models on everything
python bench/time_models.py resnet50 --batch 1 --peers              Pumice alone
python bench/time_models.py models/yunet --peers cpu webgpu         a folder in ONNX's test layout
"""

import argparse
import contextlib
import importlib.util
import json
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, wait
from pathlib import Path
from typing import Any

import numpy as np

import report
from cases import TOLERANCES, Case, error_of, median_milliseconds
from engines import ENGINES, Runner, Setting
from export import export_missing
from model_specs import EXPORTERS, HEADLINE, NAMES, Spec
from report import Row

# In a worker: what it has made ready, or why a setting failed.
started: list[tuple[Setting, Runner | str]] = []


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:300]


def start(engine: str, case: Case, precisions: list[str]) -> None:
    for setting in ENGINES[engine].settings(case, precisions):
        try:
            runner = setting.start()
            runner.run()
            started.append((setting, runner))
        except Exception as error:
            started.append((setting, described(error)))


def check_and_time(setting: Setting, runner: Runner, expected: list[np.ndarray], seconds: float) -> Row:
    """A wrong result's time counts in no comparison. It is kept, since a peer may miss by a hair."""
    error = error_of(runner.run(), expected)
    times = {"ms": median_milliseconds(runner.run, seconds)}
    if not error <= TOLERANCES[setting.precision]:
        return {"failure": f"wrong by {error:.1e} of an output's range, in {times['ms']:.3g} ms"}
    if runner.run_resident:
        times["resident_ms"] = median_milliseconds(runner.run_resident, seconds)
    return {"error": error, **times}


def time_started(expected: list[np.ndarray], seconds: float) -> list[Row]:
    rows = []
    for setting, runner in started:
        row = (
            {"failure": runner}
            if isinstance(runner, str)
            else check_and_time(setting, runner, expected, seconds)
        )
        rows.append({"engine": setting.column, "settings": setting.details, **row})
    return rows


class Worker:
    """A process for each engine and case, so that all compile together, and a peer may crash or hang."""

    def __init__(self, task: Callable[..., Any], *arguments: object) -> None:
        self.process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.pid = self.process.submit(os.getpid)
        self.first: Future[Any] = self.process.submit(task, *arguments)

    def rows(self, engine: str, expected: list[np.ndarray], arguments: argparse.Namespace) -> list[Row]:
        try:
            self.first.result(timeout=0)
            return self.process.submit(time_started, expected, arguments.seconds).result(arguments.patience)
        except Exception as error:
            return [{"engine": engine, "settings": "", "failure": described(error)}]

    def end(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid.result(), signal.SIGTERM)


def measure(cases: list[Case], engines: list[str], arguments: argparse.Namespace) -> list[Row]:
    """Nothing is timed until all is ready, and then one engine at a time."""
    references = {case: Worker(case.expected) for case in cases}
    workers = {
        (case, engine): Worker(start, engine, case, arguments.precision)
        for case in cases
        for engine in engines
    }
    everyone = [*references.values(), *workers.values()]
    rows = []
    with contextlib.ExitStack() as at_the_end:
        for worker in everyone:
            at_the_end.callback(worker.end)
        wait([worker.first for worker in everyone], arguments.patience)
        for worker in everyone:
            if not worker.first.done():
                worker.end()
        for (case, engine), worker in workers.items():
            for row in worker.rows(engine, references[case].first.result(), arguments):
                rows.append({"model": case.label, "batch": case.batch, **row})
                print(report.line(rows[-1]), file=sys.stderr, flush=True)
    return rows


def cases_of(model: str, arguments: argparse.Namespace) -> list[Case]:
    if Path(model, "model.onnx").is_file():
        return [Case(Path(model).resolve().name, Path(model, "model.onnx"))]
    if model not in NAMES:
        sys.exit(f"{model!r} is neither a folder with a model.onnx, nor one of {', '.join(NAMES)}")
    spec = Spec(model, arguments.exporter, small=arguments.small)
    return [Case(model, arguments.models_dir / spec.file_name, spec, batch) for batch in arguments.batch]


def installed(engines: list[str]) -> list[str]:
    missing = [name for name in engines if not importlib.util.find_spec(ENGINES[name].package)]
    for name in missing:
        print(f"{name} is left out: {ENGINES[name].package} is not installed", file=sys.stderr)
    return [name for name in engines if name not in missing]


def parse_arguments() -> argparse.Namespace:
    peers = [name for name in ENGINES if name != "pumice"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=HEADLINE, help=f"{', '.join(NAMES)}, or a folder")
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    parser.add_argument("--precision", nargs="+", choices=list(TOLERANCES), default=["fp16", "fp32"])
    parser.add_argument("--batch", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--exporter", choices=EXPORTERS, default="torchscript")
    parser.add_argument("--small", action="store_true", help="a few narrow layers, to try this script out")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to time each setting")
    parser.add_argument(
        "--models-dir", type=Path, default=Path(".dev/models"), help="keeps the exported files"
    )
    parser.add_argument("--patience", type=float, default=1800, help="seconds until an engine is given up")
    parser.add_argument("--out", type=Path, help="a folder for times.md, times.json and times.svg")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    cases = [case for model in arguments.models for case in cases_of(model, arguments)]
    export_missing([case.spec for case in cases if case.spec], arguments.models_dir)
    rows = measure(cases, installed(["pumice", *arguments.peers]), arguments)
    print(report.table(rows))
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        (arguments.out / "times.json").write_text(json.dumps(rows, indent=2))
        (arguments.out / "times.md").write_text(report.table(rows))
        report.draw_chart(rows, arguments.out / "times.svg")
    sys.exit(any("failure" in row and row["engine"].lower().startswith("pumice") for row in rows))


if __name__ == "__main__":
    main()
