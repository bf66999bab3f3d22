"""Times operators at a usual size and at ten times that, to show how their time and memory grow."""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
import onnxruntime

import pumice
from cases import Feeds, median_milliseconds

RANDOM = np.random.default_rng(0)


@dataclass(frozen=True)
class Case:
    # In ONNX's text form. Its result is y.
    graph: str
    usual_size: int
    feeds_of: Callable[[int], Feeds]
    # Where ONNX Runtime's result is too inexact to check against.
    reference: Callable[[Feeds], np.ndarray] | None = None


def normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32)


def shifted_boxes(count: int) -> np.ndarray:
    """Each class lies far from the others, as torchvision's detectors have it."""
    starts = RANDOM.random((count, 2)) * 700 + np.arange(count)[:, None] // 1000 * 1100
    return np.hstack([starts, starts + RANDOM.random((count, 2)) ** 2 * 400])[None].astype(np.float32)


def forest(trees: int, depth: int, features: int) -> str:
    """A regressor of complete trees, in which node n has the children 2n + 1 and 2n + 2."""
    tree, node = np.divmod(np.arange(trees * (2 ** (depth + 1) - 1)), 2 ** (depth + 1) - 1)
    is_leaf = node >= 2**depth - 1
    columns = {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": RANDOM.integers(0, features, node.size),
        "nodes_values": RANDOM.integers(-999, 999, node.size) / 1024,
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * node + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * node + 2),
        "target_treeids": tree[is_leaf],
        "target_nodeids": node[is_leaf],
        "target_ids": 0 * node[is_leaf],
        "target_weights": RANDOM.integers(-999, 999, is_leaf.sum()) / 1024,
    }
    attributes = ", ".join(f"{name} = {json.dumps(column.tolist())}" for name, column in columns.items())
    return f"ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, {attributes}>"


CASES = {
    "TopK, 50 of each of 8 rows": Case(
        "(float[8, n] x) => (int64[8, 50] y) <int64[1] k = {50}> { v, y = TopK(x, k) }",
        150_000,
        lambda n: {"x": normal(8, n)},
    ),
    "Unique rows of 3": Case(
        "(int64[n, 3] x) => (int64[m, 3] y) { y = Unique<axis = 0>(x) }",
        10_000,
        lambda n: {"x": RANDOM.integers(0, 30, (n, 3))},
    ),
    "Scatter that adds int64": Case(
        '(int64[n] x, int64[n] i) => (int64[n] y) { y = ScatterElements<reduction = "add">(x, i, x) }',
        50_000,
        lambda n: {"x": RANDOM.integers(0, 2**40, n), "i": RANDOM.integers(0, n, n)},
    ),
    "DFT of 8 rows, of dynamic length": Case(
        "(float[8, n, 1] x) => (float[8, n, 2] y) { y = DFT(x) }",
        4001,
        lambda n: {"x": normal(8, n, 1)},
        lambda feeds: np.fft.fft(feeds["x"].astype(np.float64), axis=1).view(np.float64),
    ),
    "NonMaxSuppression, 1,000 boxes a class": Case(
        """(float[1, n, 4] b, float[1, 1, n] s) => (int64[m, 3] y)
           <int64[1] most = {1000000}, float[1] overlap = {0.5}>
           { y = NonMaxSuppression(b, s, most, overlap) }""",
        2000,
        lambda n: {"b": shifted_boxes(n), "s": normal(1, 1, n)},
    ),
    "Rows through 100 trees of depth 8": Case(
        f"(float[n, 20] x) => (float[n, 1] y) {{ y = {forest(100, 8, 20)}(x) }}",
        10_000,
        lambda n: {"x": normal(n, 20)},
    ),
    "Iterations of a matmul and tanh in a Loop": Case(
        """(int64 n, float[64, 256] x, float[256, 256] w) => (float[64, 256] y) {
               y = Loop(n, , x) <body = b (int64 i, bool go, float[64, 256] h) => (bool g, float[64, 256] k)
                   { g = Identity(go) m = MatMul(h, w) s = Add(m, x) k = Tanh(s) }> }""",
        100,
        lambda n: {"n": np.array(n), "x": normal(64, 256), "w": normal(256, 256) / 40},
    ),
}


def measure(case: Case, size: int) -> str:
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 20, "ai.onnx.ml": 3]> g {case.graph}'
    ).SerializeToString()
    feeds = case.feeds_of(size)
    session, peer = pumice.InferenceSession(model), onnxruntime.InferenceSession(model)
    actual = session.run(None, feeds)[0]
    expected = case.reference(feeds) if case.reference else peer.run(None, feeds)[0]
    tolerance = 1e-5 * np.abs(expected).max() if expected.dtype.kind == "f" else 0
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)
    own, peers = (median_milliseconds(partial(each.run, None, feeds), 2) for each in (session, peer))
    return f"{size:,} | {own:.3g} | {session.stats()['device_bytes'] / 2**20:.1f} | {peers:.3g}"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(
        "| operator | length | ms | device memory, MiB | ONNX Runtime on the CPU, ms |\n|---|---|---|---|---|"
    )
    for name, case in CASES.items():
        for size in (case.usual_size, 10 * case.usual_size):
            print(f"| {name} | {measure(case, size)} |", flush=True)


if __name__ == "__main__":
    main()
