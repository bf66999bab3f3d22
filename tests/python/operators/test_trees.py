"""Tree ensembles, against a walk down each tree in float64."""

import math
import operator

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import pumice
from common import run_onnxruntime
from operator_testing import TOLERANCES, assert_same, floats, noise

# In the order of TreeEnsemble's nodes_modes.
TESTS = [operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne, lambda x, ys: x in ys]
AT_MOST, MEMBER = 0, 6
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def split(mode, feature, threshold, if_true, if_false, tracks_nan=False):
    """A leaf is a list of (target, weight)."""
    return mode, feature, threshold, if_true, if_false, tracks_nan


def walk(node, row):
    while not isinstance(node, list):
        mode, feature, threshold, if_true, if_false, tracks_nan = node
        x = float(row[feature])
        node = if_true if (tracks_nan and math.isnan(x)) or TESTS[mode](x, threshold) else if_false
    return node


def scores(trees, x, targets, aggregate=sum):
    rows = [[vote for tree in trees for vote in walk(tree, row)] for row in x]
    totals = [[aggregate([w for t, w in votes if t == n] or [0]) for n in range(targets)] for votes in rows]
    return np.array(totals, np.float64).reshape(len(x), targets)


def model_of(operator_name, outputs, dtype, opset, options):
    node = helper.make_node(operator_name, ["x"], outputs, domain="ai.onnx.ml", **options)
    x = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), [None, None])
    graph = helper.make_graph([node], "trees", [x], [onnx.ValueInfoProto(name=name) for name in outputs])
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def by_ids(trees, dtype=np.float32, real=np.float64, **options):
    """A TreeEnsembleClassifier if the options have labels, and otherwise a TreeEnsembleRegressor."""
    nodes, votes = [], []
    for number, tree in enumerate(trees):
        queue = [tree]
        for position, node in enumerate(queue):
            if isinstance(node, list):
                nodes.append((number, position, "LEAF", 0, 0.0, 0, 0, 0))
                votes += [(number, position, *vote) for vote in node]
            else:
                children = len(queue), len(queue) + 1
                nodes.append((number, position, MODES[node[0]], *node[1:3], *children, int(node[5])))
                queue.extend(node[3:5])
    role = "target" if "n_targets" in options else "class"
    names = "treeids nodeids modes featureids values truenodeids falsenodeids missing_value_tracks_true"
    options |= zip((f"nodes_{name}" for name in names.split()), zip(*nodes, strict=True), strict=True)
    names = "treeids nodeids ids weights"
    options |= zip((f"{role}_{name}" for name in names.split()), zip(*votes, strict=True), strict=True)
    for name in ("nodes_values", f"{role}_weights"):
        options[f"{name}_as_tensor"] = numpy_helper.from_array(np.array(options.pop(name), real))
    if role == "target":
        return model_of("TreeEnsembleRegressor", ["y"], dtype, 3, options)
    return model_of("TreeEnsembleClassifier", ["y", "z"], dtype, 3, options)


def random_tree(random, depth, leaf):
    if depth == 0 or random.random() < 0.15:
        return leaf()
    children = [random_tree(random, depth - 1, leaf) for _ in range(2)]
    return split(
        int(random.integers(6)),
        int(random.integers(4)),
        random.integers(-3, 4) / 2,
        *children,
        random.random() < 0.5,
    )


def assert_on_device(session):
    assert session.device_name() == "reference" or session.stats()["dispatches"] > 0
    assert session.device_name() == "reference" or session.stats()["host_ops"] == 0


@pytest.mark.parametrize("name", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_random_forests(open_session, name):
    """Leaves have any number of votes, the last target has none, and some trees are a single leaf."""
    random = np.random.default_rng(1)

    def leaf():
        return [(int(random.integers(5)), random.normal()) for _ in range(random.integers(4))]

    trees = [random_tree(random, depth % 7, leaf) for depth in range(15)]
    aggregate = {"SUM": sum, "AVERAGE": lambda votes: sum(votes) / len(trees), "MIN": min, "MAX": max}[name]
    session = open_session(by_ids(trees, n_targets=6, aggregate_function=name))
    for rows in (0, 1, 70):
        x = random.choice(floats(-1.5, -1, -0.0, 0, 0.3, 0.5, 1, np.nan, np.inf, -np.inf), (rows, 4))
        expected = scores(trees, x, 6, aggregate).astype(np.float32)
        assert_same(session.run(None, {"x": x}), [expected], rtol=1e-6, atol=1e-7)
    assert_on_device(session)


THRESHOLDS = [
    0.1,
    float(np.float32(0.1)),
    -0.1,
    0.0,
    1e-42,
    1e-300,
    3.0,
    -2.5,
    2.0**24 + 1,
    2.0**31,
    2.0**40 + 1,
]
THRESHOLDS += [-(2.0**31), 1e300, -1e300, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_float64_thresholds_are_exact_for_every_type(open_session, dtype):
    cases = [(mode, each, tracks) for mode in range(6) for each in THRESHOLDS for tracks in (False, True)]
    trees = [split(m, 0, t, [(n, 1)], [(n, 2)], tracks) for n, (m, t, tracks) in enumerate(cases)]
    if np.issubdtype(dtype, np.floating):
        with np.errstate(over="ignore"):
            near = np.array([*THRESHOLDS, -0.0], dtype)
        x = np.concatenate([near, np.nextafter(near, dtype(np.inf)), np.nextafter(near, dtype(-np.inf))])
    else:
        limits = np.iinfo(dtype)
        near = [int(each) + step for each in THRESHOLDS if abs(each) < 1e18 for step in (-1, 0, 1)]
        x = np.array([limits.min, limits.max, *(n for n in near if limits.min <= n <= limits.max)], dtype)
    session = open_session(by_ids(trees, dtype, n_targets=len(trees)))
    np.testing.assert_array_equal(
        session.run(None, {"x": x[:, None]})[0], scores(trees, x[:, None], len(trees))
    )
    if dtype is not np.float64:
        assert_on_device(session)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_sets_of_any_size(open_session, dtype):
    sets = [[], [2], [0, -0.0, 7, 7, 3], [-np.inf, np.inf, 0.5], list(range(-20, 60, 3))] * 2
    count, tracks = len(sets), [0] * 5 + [1] * 5
    options = {
        "n_targets": count,
        "tree_roots": range(count),
        "nodes_modes": numpy_helper.from_array(np.full(count, MEMBER, np.uint8)),
        "nodes_featureids": [0] * count,
        "nodes_splits": numpy_helper.from_array(np.zeros(count, dtype)),
        "nodes_missing_value_tracks_true": tracks,
        "membership_values": numpy_helper.from_array(
            np.array([x for s in sets for x in [*s, np.nan]], dtype)
        ),
        "nodes_truenodeids": range(count),
        "nodes_falsenodeids": range(count, 2 * count),
        "nodes_trueleafs": [1] * count,
        "nodes_falseleafs": [1] * count,
        "leaf_targetids": [*range(count)] * 2,
        "leaf_weights": numpy_helper.from_array(np.array([1] * count + [2] * count, dtype)),
    }
    trees = [split(MEMBER, 0, sets[n], [(n, 1)], [(n, 2)], tracks[n]) for n in range(count)]
    x = np.array([*np.arange(-22, 62, 0.5), np.nan, np.inf, -np.inf], dtype)[:, None]
    outputs = open_session(model_of("TreeEnsemble", ["y"], dtype, 5, options)).run(None, {"x": x})
    assert_same(outputs, [scores(trees, x, count).astype(dtype)], rtol=0, atol=0)


def test_a_very_deep_tree(open_session):
    tree = [(0, -1)]
    for level in reversed(range(500)):
        tree = split(AT_MOST, 0, level, [(0, level)], tree)
    session = open_session(by_ids([tree], n_targets=1))
    x = floats([0], [37], [250.5], [499], [500])
    assert session.run(None, {"x": x})[0].ravel().tolist() == [0, 37, 251, 499, -1]
    assert session.stats()["pipelines_created"] < 10  # The kernels in the middle share one.
    assert_on_device(session)


def test_many_rows_go_through_in_batches():
    trees = [split(AT_MOST, number % 2, number / 500 - 1, [(0, 1.0)], [(1, 2.0)]) for number in range(1000)]
    session = pumice.InferenceSession(by_ids(trees, n_targets=2).SerializeToString())
    x = noise(30_000, 2)
    low = sum(x[:, number % 2].astype(np.float64) <= number / 500 - 1 for number in range(1000))
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], np.stack([low, 2 * (1000 - low)], 1))
    assert session.stats()["device_bytes"] < 0.7 * len(x) * len(trees) * 4


def test_weights_of_very_different_sizes(open_session):
    trees = [split(AT_MOST, 0, 0, [(0, 1e30)], [(0, 1e-20)]), split(AT_MOST, 0, 5, [(0, 0)], [(0, np.inf)])]
    outputs = open_session(by_ids(trees, n_targets=1)).run(None, {"x": floats([-1], [1], [6])})
    assert_same(outputs, [floats([1e30], [1e-20], [np.inf])], rtol=1e-6, atol=0)


def test_classes_with_as_many_votes_tie_and_the_first_wins(open_session):
    trees = [split(AT_MOST, n, 0, [(1, 0.01)], [(2, 0.01)]) for n in range(100)]
    x = np.random.default_rng(0).permuted(np.tile(floats(-1, 1), (200, 50)), axis=1)
    labels, votes = open_session(by_ids(trees, classlabels_int64s=[7, 8, 9])).run(None, {"x": x})
    assert (set(labels), (votes[:, 1] == votes[:, 2]).all()) == ({8}, True)


def test_only_the_string_labels_are_looked_up_on_the_host():
    trees = [split(AT_MOST, n, 0, [(n, 0.3 + n)], [((n + 1) % 3, 0.5)]) for n in range(3)]
    model = by_ids(trees, real=np.float32, classlabels_strings=["é", "", "c"], post_transform="SOFTMAX")
    session, feeds = pumice.InferenceSession(model.SerializeToString()), {"x": noise(30, 3)}
    assert_same(session.run(None, feeds), run_onnxruntime(model.SerializeToString(), feeds), **TOLERANCES)
    assert (session.stats()["host_ops"], session.stats()["dispatches"] > 0) == (1, True)


def test_too_few_features_and_a_cycle_are_errors(open_session):
    model = by_ids([split(AT_MOST, 2, 0, [(0, 1)], split(AT_MOST, 0, 0, [(0, 2)], [(0, 3)]))], n_targets=1)
    with pytest.raises(pumice.ArgumentError, match="rows of 3 features"):
        open_session(model).run(None, {"x": noise(4, 2)})
    next(each for each in model.graph.node[0].attribute if each.name == "nodes_truenodeids").ints[2] = 0
    with pytest.raises(pumice.Error, match="has a cycle"):
        open_session(model).run(None, {"x": noise(4, 3)})
