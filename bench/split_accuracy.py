"""Prints the error of float32 matmuls and attention against float64, as split / plain float32.

It is meant for a GPU of the family nvidia-datacenter.
"""

import argparse
import os
from collections.abc import Callable
from functools import partial
from unittest import mock

import numpy as np
import onnx

import pumice

Shape = tuple[int, ...]
RANDOM = np.random.default_rng(0)
SETTINGS: dict[str, dict[str, str]] = {
    "split": {},
    "portable": {"PUMICE_DISABLE_FEATURES": "lane_layout"},
    "plain": {"PUMICE_FAMILY": "nvidia"},
}


def normal(shape: Shape) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32)


def spread(shape: Shape) -> np.ndarray:
    return normal(shape) * np.float32(10) ** RANDOM.uniform(-12, 12, shape).astype(np.float32)


def times(factor: float) -> Callable[[Shape], np.ndarray]:
    return lambda shape: normal(shape) * np.float32(factor)


def positive(shape: Shape) -> np.ndarray:
    return np.abs(normal(shape))


# How A and B are drawn. For attention, the queries and keys are normal and the values are drawn as A is.
KINDS = {
    "normal": (normal, normal),
    "one sign": (positive, positive),
    "tiny": (times(1e-15), times(1e-15)),
    "huge": (times(1e15), times(1e15)),
    "mixed": (spread, normal),
}


def results(nodes: str, feeds: dict[str, np.ndarray], weights: dict[str, np.ndarray]) -> list[np.ndarray]:
    inputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in feeds.items())
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g ({inputs}) => (float[] y) {{ {nodes} }}'
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    found = []
    for settings in SETTINGS.values():
        with mock.patch.dict(os.environ, settings):
            found += pumice.InferenceSession(model.SerializeToString(), precision="model").run(None, feeds)
    return found


def errors(found: list[np.ndarray], exact: np.ndarray, sizes: np.ndarray) -> list[float]:
    """Each result counts relative to its entry in `sizes`, so that no row or column outweighs the others."""
    return [float(np.linalg.norm((y - exact) / sizes) / np.linalg.norm(exact / sizes)) for y in found]


def matmul_errors(kind: str, m: int, n: int, k: int, has_weights: bool) -> list[float]:
    a, b = KINDS[kind][0]((m, k)), KINDS[kind][1]((k, n))
    found = results("y = MatMul(a, b)", *(({"a": a}, {"b": b}) if has_weights else ({"a": a, "b": b}, {})))
    a, b = a.astype(np.float64), b.astype(np.float64)
    return errors(found, a @ b, np.outer(np.linalg.norm(a, axis=1), np.linalg.norm(b, axis=0)))


def attention_errors(kind: str, tokens: int) -> list[float]:
    shape = (2, tokens, 64)
    q, k, v = normal(shape) / 8, normal(shape), KINDS[kind][0](shape)
    nodes = "t = Transpose<perm = [0, 2, 1]>(k) s = MatMul(q, t) w = Softmax(s) y = MatMul(w, v)"
    found = results(nodes, {"q": q, "k": k, "v": v}, {})
    weights = np.exp(q.astype(np.float64) @ k.swapaxes(1, 2))
    exact = weights / weights.sum(-1, keepdims=True) @ v
    return errors(found, exact, np.linalg.norm(v.astype(np.float64), axis=1, keepdims=True))


def print_row(name: str, errors_of: Callable[[str], list[float]]) -> None:
    rows = [errors_of(kind) for kind in KINDS]
    cells = [f"{split:.1e} / {plain:.1e}" for split, _, plain in rows]
    worst = [f"{max(row[i] / row[2] for row in rows):.1f}" for i in range(2)]
    print(f"| {name} | {' | '.join(cells + worst)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shrink", type=int, default=1, help="divides all sizes, to try this script out")
    shrink = parser.parse_args().shrink
    # Opening a device takes longer than a case, so each setting's stays open.
    open_devices = []
    for settings in SETTINGS.values():
        with mock.patch.dict(os.environ, settings):
            open_devices.append(pumice.OrtValue.ortvalue_from_numpy(np.zeros(1), "vulkan"))
    columns = ["M x N x K", *KINDS, "worst ratio", "the same, portable"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    with_weights = [(1024, 512, 64), (2048, 1024, 768), (1024, 512, 4096), (512, 256, 16384), (1, 1024, 4096)]
    for sizes in [*with_weights, (2048, 256, 16384)]:
        m, n, k = (max(size // shrink, 1) for size in sizes)
        has_weights = sizes in with_weights
        name = f"{m} x {n} x {k}" + ", two inputs" * (not has_weights)
        print_row(name, partial(matmul_errors, m=m, n=n, k=k, has_weights=has_weights))
    tokens = 1500 // shrink
    print_row(f"Attention over {tokens} keys", partial(attention_errors, tokens=tokens))


if __name__ == "__main__":
    main()
