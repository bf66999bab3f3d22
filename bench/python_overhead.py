"""Measures what the Python layer adds to a run: `session.run` beside `pumice bench`, which is C++ alone."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

import pumice

RUNS = 5000
ROUNDS = 7


def tiny_model(inputs: int, outputs: int) -> bytes:
    """So little work that the differences between runs stay below what is measured."""
    xs, ys = [f"x{i}" for i in range(inputs)], [f"y{i}" for i in range(outputs)]
    body = " ".join(f"{y} = Sum({', '.join([*xs, *xs[:1] * i])})" for i, y in enumerate(ys))
    declared = [", ".join(f"float[4, 4] {name}" for name in names) for names in (xs, ys)]
    text = f'<ir_version: 8, opset_import: ["": 18]> tiny ({declared[0]}) => ({declared[1]}) {{ {body} }}'
    return onnx.parser.parse_model(text).SerializeToString()


def native_microseconds(model: Path) -> float:
    command = [sys.executable, "-m", "pumice", "bench", str(model), "--json", f"--runs={RUNS}"]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["median_ms"] * 1e3


def python_microseconds(model: Path) -> float:
    session = pumice.InferenceSession(model)
    feeds = {each.name: np.ones((4, 4), np.float32) for each in session.get_inputs()}
    np.testing.assert_array_equal(session.run(None, feeds)[0], len(feeds))
    times = []
    for _ in range(2 * RUNS):
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(time.perf_counter() - start)
    return statistics.median(times[RUNS:]) * 1e6


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| inputs | outputs | C++, us | Python, us | added, us |\n|---|---|---|---|---|")
    for inputs, outputs in ((1, 1), (3, 1), (3, 3)):
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder, "tiny.onnx")
            model.write_bytes(tiny_model(inputs, outputs))
            rounds = [(native_microseconds(model), python_microseconds(model)) for _ in range(ROUNDS)]
        native, python = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {inputs} | {outputs} | {native:.1f} | {python:.1f} | {python - native:.1f} |")


if __name__ == "__main__":
    main()
