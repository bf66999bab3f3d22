"""What is timed: a model, its inputs, and the outputs that count as right."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from model_specs import Spec

Feeds = dict[str, np.ndarray]
# The error allowed, as a part of an output's range.
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}


@dataclass(frozen=True)
class Case:
    """A model of export.py at some batch size, or without a spec a folder in ONNX's test layout."""

    label: str
    path: Path
    spec: Spec | None = None
    batch: int | None = None

    def feeds(self) -> Feeds:
        if self.spec and self.batch:
            return self.spec.feeds(self.batch)
        graph = onnx.load(self.path, load_external_data=False).graph
        weights = {weight.name for weight in graph.initializer}
        names = [each.name for each in graph.input if each.name not in weights]
        return dict(zip(names, self._test_data("input"), strict=True))

    def keep_expected(self) -> None:
        """Writes the output of eager PyTorch in float32 beside the model, unless it is there."""
        if self.spec and not self._expected_path.exists():
            import architectures

            self.path.parent.mkdir(parents=True, exist_ok=True)
            unfinished = self._expected_path.with_suffix(".unfinished.npy")
            np.save(unfinished, architectures.eager_output(self.spec, self.feeds()))
            unfinished.replace(self._expected_path)

    def expected(self) -> list[np.ndarray]:
        return [np.load(self._expected_path)] if self.spec else self._test_data("output")

    @property
    def _expected_path(self) -> Path:
        return self.path.with_name(f"{self.path.stem}-output-of-{self.batch}.npy")

    def _test_data(self, role: str) -> list[np.ndarray]:
        files = self.path.parent.glob(f"test_data_set_0/{role}_*.pb")
        in_order = sorted(files, key=lambda file: (len(file.name), file.name))
        return [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in in_order]


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """As a part of the expected range, which is taken to include zero. NaN if either has one."""
    if actual.shape != expected.shape:
        return float("inf")
    difference = np.abs(actual.astype(np.float64) - expected).max(initial=0)
    return float(difference / max(float(expected.max(initial=0)) - float(expected.min(initial=0)), 1e-30))


def error_of(outputs: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """A detector may list near ties in either order, so several outputs with a row for each find are also
    compared after sorting."""
    errors = []
    for actual, wanted in zip(outputs, expected, strict=True):
        error = relative_error(actual, wanted)
        if len(expected) > 1 and any(each.dtype.kind == "i" for each in expected) and np.isfinite(error):
            error = min(error, relative_error(np.sort(actual, None), np.sort(wanted, None)))
        errors.append(error)
    return float(np.max(errors))


def median_milliseconds(run: Callable[[], object], seconds: float) -> float:
    """The first third of the runs warm up."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 3 :]) * 1e3
