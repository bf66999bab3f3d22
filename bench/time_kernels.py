"""Checks single large kernels against NumPy, and prints their rates by the device's own timestamps."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import pumice
from cases import TOLERANCES, relative_error

SECONDS = 0.3
KEPT_RUNS = 9


@dataclass
class Kernel:
    name: str
    node: str
    """In ONNX's text format, from `a` and `b` to `y`."""
    expected: Callable[[np.ndarray, np.ndarray], np.ndarray]
    a_shape: tuple[int, ...]
    b_shape: tuple[int, ...]
    has_weights: bool = True
    passes: int | None = None
    """For an operator of several kernels: how many times they must read or write a tensor as large as `a`."""
    constants: dict[str, np.ndarray] = field(default_factory=dict)


def normed(x: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale


def softmax(x: np.ndarray, bias: np.ndarray) -> np.ndarray:
    powers = np.exp(x + bias)
    return powers / powers.sum(-1, keepdims=True)


def image_norm(name: str, groups: int, side: int, is_channels_last: bool) -> Kernel:
    """The image is too large for the caches, so it is read for its statistics, read again, and written."""
    channels = 128

    def expected(x: np.ndarray, scale: np.ndarray) -> np.ndarray:
        x = x.transpose(0, 3, 1, 2) if is_channels_last else x
        y = normed(x.reshape(len(x), groups, -1), np.ones(1, np.float32)).reshape(x.shape)
        y = (y + 1) * scale[:, None, None]
        return y.transpose(0, 2, 3, 1) if is_channels_last else y

    norm = "InstanceNormalization" if groups == channels else f"GroupNormalization<num_groups = {groups}>"
    if is_channels_last:
        node = (
            f"x = Transpose<perm = [0, 3, 1, 2]>(a) n = {norm}(x, b, b) y = Transpose<perm = [0, 2, 3, 1]>(n)"
        )
        return Kernel(
            f"{name}, channels last", node, expected, (2, side, side, channels), (channels,), passes=3
        )
    shape = (2, channels, side, side)
    return Kernel(f"{name}, row-major", f"y = {norm}(a, b, b)", expected, shape, (channels,), passes=3)


def attention(heads: int, head_size: int, side: int, has_bias: bool = False) -> Kernel:
    """`a` has the queries and the values, and `b` the keys."""
    tokens = side * 1500 // 4096
    scale = np.float32(head_size**-0.5)
    bias = noise((tokens, tokens), np.float32, 2) if has_bias else np.zeros((), np.float32)

    def expected(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return softmax(a @ b.swapaxes(1, 2) * scale, bias) @ a

    scores = "m = Mul(d, scale) s = Add(m, bias)" if has_bias else "s = Mul(d, scale)"
    node = f"k = Transpose<perm = [0, 2, 1]>(b) d = MatMul(a, k) {scores} w = Softmax(s) y = MatMul(w, a)"
    name = f"attention, {heads} heads of {head_size}" + ", with a bias" * has_bias
    shape = (heads, tokens, head_size)
    constants = {"scale": np.asarray(scale), "bias": bias}
    return Kernel(name, node, expected, shape, shape, has_weights=False, constants=constants)


def kernels(side: int) -> list[Kernel]:
    square, rows = (side, side), (side * side // 256, 1024)
    return [
        Kernel("product with weights", "y = MatMul(a, b)", np.matmul, square, square),
        Kernel("product of two inputs", "y = MatMul(a, b)", np.matmul, square, square, has_weights=False),
        Kernel(
            "add and ReLU", "s = Add(a, b) y = Relu(s)", lambda a, b: np.maximum(a + b, 0), rows, rows, False
        ),
        Kernel("layer norm", "y = LayerNormalization(a, b)", normed, rows, rows[1:]),
        Kernel("softmax", "s = Add(a, b) y = Softmax(s)", softmax, rows, rows[1:]),
        *(
            image_norm(name, groups, side // 8, is_channels_last)
            for name, groups in (("instance norm", 128), ("group norm", 32))
            for is_channels_last in (False, True)
        ),
        attention(96, 64, side),
        attention(12, 64, side),
        attention(48, 64, side, has_bias=True),
        attention(32, 128, side),
    ]


@cache
def noise(shape: tuple[int, ...], dtype: type, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(dtype)


def model_of(kernel: Kernel, b: np.ndarray) -> onnx.ModelProto:
    spelt = "float16" if b.dtype == np.float16 else "float"
    inputs = f"{spelt}{list(kernel.a_shape)} a" + f", {spelt}{list(b.shape)} b" * (not kernel.has_weights)
    graph = f"g ({inputs}) => ({spelt}{list(kernel.a_shape)} y) {{ {kernel.node} }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    for name, array in (kernel.constants | ({"b": b} if kernel.has_weights else {})).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype(b.dtype), name))
    return model


def timed_runs(session: pumice.InferenceSession, feeds: dict[str, np.ndarray]) -> list[list[dict[str, Any]]]:
    """The kernels of each of the last runs. The tensors stay on the device, to keep its clock high."""
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_ortvalue_input(name, pumice.OrtValue.ortvalue_from_numpy(array, "vulkan"))
    binding.bind_output("y", "vulkan")
    runs, end = 0, time.monotonic() + SECONDS
    while runs < KEPT_RUNS or time.monotonic() < end:
        session.run_with_iobinding(binding)
        runs += 1
    events = json.loads(Path(session.end_profiling()).read_text())
    timed = [event for event in events if event["cat"] == "Kernel"]
    # The run that was checked is in the profile too.
    per_run = len(timed) // (runs + 1)
    return [timed[len(timed) - (i + 1) * per_run :][:per_run] for i in range(KEPT_RUNS)]


def measure(kernel: Kernel, precision: str, folder: Path) -> str:
    dtype = np.float16 if precision == "fp16" else np.float32
    a, b = noise(kernel.a_shape, dtype, 0), noise(kernel.b_shape, dtype, 1)
    feeds = {"a": a} if kernel.has_weights else {"a": a, "b": b}
    options = pumice.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    session = pumice.InferenceSession(model_of(kernel, b).SerializeToString(), options, precision="model")
    (y,) = session.run(None, feeds)
    sample = slice(None, None, 61)
    b_sample = b[sample] if b.shape == a.shape and kernel.expected is not np.matmul else b
    error = relative_error(
        y[sample], kernel.expected(a[sample].astype(np.float32), b_sample.astype(np.float32))
    )
    if not error <= TOLERANCES[precision]:
        sys.exit(f"{kernel.name} in {precision} is wrong by {error:.1e} of its range")

    runs = timed_runs(session, feeds)
    microseconds = statistics.median(run[-1]["ts"] + run[-1]["dur"] - run[0]["ts"] for run in runs)
    # A kernel that only prepares for the main one adds to the time, but not to the work.
    work = max(runs[0], key=lambda part: part["dur"])["args"]
    moved = kernel.passes * a.nbytes if kernel.passes else work["bytes"]
    rates = f"{work['flops'] / microseconds / 1e6:.3g} | {moved / microseconds / 1e6:.3g}"
    return f"| {kernel.name} | {precision} | {microseconds:.0f} | {rates} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--side", type=int, default=4096, help="of the products; the others have 4 side^2 elements"
    )
    side = parser.parse_args().side
    print("| kernel | type | us | TFLOP/s | TB/s |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for kernel in kernels(side):
            for precision in ("fp16", "fp32"):
                print(measure(kernel, precision, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
