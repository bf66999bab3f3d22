"""Checks Pumice against ONNX Runtime, then times it from NumPy input to NumPy output.

python bench/time_models.py resnet50 minilm --precision fp16 --batch 1 32 --torch
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import pumice
from export import export_missing
from model_specs import EXPORTERS, NAMES, Spec

# The error allowed, as a part of the output's range.
TOLERANCES = {"model": 1e-4, "fp16": 1e-2}
Row = dict[str, Any]


@dataclass(frozen=True)
class Case:
    label: str
    spec: Spec
    path: Path
    batch: int
    is_exported: bool


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        return float("inf")
    return float(np.abs(actual - expected).max() / np.ptp(expected))


def median_milliseconds(run: Callable[[], object], seconds: float) -> float:
    """The first third of the time warms up."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 6 or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 3 :]) * 1e3


def check_and_time(
    run: Callable[[], np.ndarray], expected: np.ndarray, precision: str, seconds: float
) -> Row:
    """A wrong result gets no time. Replays are checked too, since they take another path than a first run."""
    start = time.perf_counter()
    errors = [relative_error(run(), expected)]
    first = (time.perf_counter() - start) * 1e3
    median = median_milliseconds(run, seconds)
    error = float(np.max([*errors, relative_error(run(), expected)]))
    if not error <= TOLERANCES[precision]:
        return {"failure": f"wrong by {error:.1e} of the output's range"}
    return {"median_ms": median, "error": error, "first_run_ms": first}


def cuda_graph_runner(case: Case, feeds: dict[str, np.ndarray]) -> Callable[[], np.ndarray]:
    import torch

    import architectures

    layout = (
        torch.channels_last if case.spec.name.startswith(("resnet", "mobilenet")) else torch.contiguous_format
    )
    model = architectures.build(case.spec).to("cuda", torch.half, memory_format=layout)
    inputs = [torch.from_numpy(array).cuda() for array in feeds.values()]
    torch.backends.cudnn.benchmark = True

    def forward() -> torch.Tensor:
        return model(*(x.to(torch.half, memory_format=layout) if x.dim() == 4 else x for x in inputs)).float()

    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        for _ in range(3):
            forward()
        with torch.cuda.graph(graph):
            output = forward()

    def run(_weights: object = model) -> np.ndarray:  # The graph does not keep them alive.
        for tensor, array in zip(inputs, feeds.values(), strict=True):
            tensor.copy_(torch.from_numpy(array))
        graph.replay()
        return output.cpu().numpy()

    return run


class Benchmark:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        # Holding the last session keeps the device open for the next.
        self.session: pumice.InferenceSession | None = None

    def time_pumice(
        self, case: Case, feeds: dict[str, np.ndarray], expected: np.ndarray, precision: str
    ) -> Row:
        session = pumice.InferenceSession(case.path, precision="fp16" if precision == "fp16" else None)
        if self.session is None:
            print(f"device: {session.device_name()}")
        self.session = session
        row = check_and_time(lambda: session.run(None, feeds)[0], expected, precision, self.arguments.seconds)
        return {**row, "device": session.device_name(), "stats": session.stats()}

    def rows(self, case: Case) -> Iterator[Row]:
        reference = onnxruntime.InferenceSession(case.path, providers=["CPUExecutionProvider"])
        feeds = case.spec.feeds(case.batch)
        expected = reference.run(None, feeds)[0]
        del reference  # Its threads would go on spinning.
        heading = {"model": case.label, "batch": case.batch}
        for precision in self.arguments.precision:
            try:
                row = self.time_pumice(case, feeds, expected, precision)
            except pumice.Error as error:
                row = {"failure": str(error)}
            yield {**heading, "engine": "pumice", "precision": precision, **row}
        if self.arguments.torch and case.is_exported:
            try:
                row = check_and_time(cuda_graph_runner(case, feeds), expected, "fp16", self.arguments.seconds)
            except (RuntimeError, AssertionError) as error:
                row = {"failure": repr(error)[:300]}
            yield {**heading, "engine": "torch graph", "precision": "fp16", **row}


def row_text(row: Row) -> str:
    start = f"{row['model']:16} batch {row['batch']:<3} {row['engine']:12} {row['precision']:6}"
    if "failure" in row:
        return f"{start} FAILED: {row['failure']}"
    counters = "".join(f", {name} {count}" for name, count in row.get("stats", {}).items())
    details = f"error {row['error']:.1e}, first run {row['first_run_ms']:.0f} ms{counters}"
    return f"{start} {row['median_ms']:8.3f} ms  ({details})"


def make_case(model: str, batch: int, arguments: argparse.Namespace) -> Case:
    name, _, file = model.partition("=")
    if name not in NAMES:
        sys.exit(f"{name!r} is not a model; choose from {', '.join(NAMES)}")
    spec = Spec(name, arguments.exporter, small=arguments.small)
    if file:
        return Case(Path(file).name, spec, Path(file), batch, is_exported=False)
    if arguments.fixed_shapes:
        spec = replace(spec, batch=batch)
    return Case(name, spec, arguments.models_dir / spec.file_name, batch, is_exported=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "models", nargs="+", help=f"{', '.join(NAMES)}; or NAME=FILE.onnx for a file with NAME's inputs"
    )
    parser.add_argument("--precision", nargs="+", choices=list(TOLERANCES), default=["fp16"])
    parser.add_argument("--batch", nargs="+", type=int, default=[1])
    parser.add_argument("--exporter", choices=EXPORTERS, default="torchscript")
    parser.add_argument("--fixed-shapes", action="store_true", help="export a model for each batch size")
    parser.add_argument("--small", action="store_true", help="a few narrow layers, to try this script out")
    parser.add_argument("--torch", action="store_true", help="also time PyTorch's CUDA graphs in fp16")
    parser.add_argument("--seconds", type=float, default=0.6, help="how long to time each row")
    parser.add_argument(
        "--models-dir", type=Path, default=Path(".dev/models"), help="keeps the exported files"
    )
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    cases = [make_case(model, batch, arguments) for model in arguments.models for batch in arguments.batch]
    export_missing([case.spec for case in cases if case.is_exported], arguments.models_dir)
    benchmark = Benchmark(arguments)
    rows = []
    for case in cases:
        for row in benchmark.rows(case):
            print(row_text(row), flush=True)
            rows.append(row)
    if arguments.json:
        arguments.json.write_text(json.dumps(rows, indent=2))
    sys.exit(any("failure" in row for row in rows))


if __name__ == "__main__":
    main()
