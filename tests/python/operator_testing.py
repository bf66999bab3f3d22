"""What the operator tests share: the places to run a model, small models, and comparison."""

import contextlib

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import pumice
from common import identity_model, run_onnxruntime

TARGETS = ("reference", "vulkan", "floor")
TOLERANCES = {"rtol": 1e-4, "atol": 1e-5}


@contextlib.contextmanager
def session_opener(target):
    """Gives a function from a model to its session on one of TARGETS."""

    def open_session(model):
        return pumice.InferenceSession(model.SerializeToString(), device=device)

    device = "reference" if target == "reference" else None
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PUMICE_PROFILE", "floor" if target == "floor" else "")
        # While one session lives, the others share its device rather than open their own.
        keeper = pumice.InferenceSession(identity_model(np.float32, 1), device=device)
        yield open_session
        del keeper


def assert_same(actual, expected, rtol, atol):
    """Compares lists of outputs. Only floats get the tolerances, and a NaN matches only a NaN."""
    assert [(one.dtype, one.shape) for one in actual] == [(one.dtype, one.shape) for one in expected]
    for got, wanted in zip(actual, expected, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=rtol, atol=atol)
        else:
            np.testing.assert_array_equal(got, wanted)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def build(opset, nodes, feeds, constants):
    """`nodes` are in ONNX's text form. Every axis of a feed is dynamic. The last node gives the outputs."""
    graph = onnx.parser.parse_graph(f"case () => () {{ {nodes} }}")
    for name, value in feeds.items():
        element_type = helper.np_dtype_to_tensor_dtype(value.dtype)
        graph.input.append(helper.make_tensor_value_info(name, element_type, [None] * value.ndim))
    graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items())
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in graph.node[-1].output)
    opsets = [helper.make_opsetid(*each) for each in (("", opset), ("com.microsoft", 1), ("ai.onnx.ml", 3))]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def case(opset, nodes, **values):
    """A list holds one feed, or the shape of one, for each run of one session. The rest are constants."""
    fed = {name: runs for name, runs in values.items() if isinstance(runs, list)}
    runs = [
        {
            name: noise(*feed) if isinstance(feed, tuple) else feed
            for name, feed in zip(fed, feeds, strict=True)
        }
        for feeds in zip(*fed.values(), strict=True)
    ]
    constants = {name: value for name, value in values.items() if name not in fed}
    return pytest.param(
        build(opset, nodes, runs[0], constants), runs, id=f"{opset}: {' '.join(nodes.split())}"[:150]
    )


def assert_agrees(open_session, model, runs):
    session = open_session(model)
    for feeds in runs:
        assert_same(session.run(None, feeds), run_onnxruntime(model.SerializeToString(), feeds), **TOLERANCES)


def attributes(**values):
    spelled = (f'{name} = "{v}"' if isinstance(v, str) else f"{name} = {v}" for name, v in values.items())
    return f"<{', '.join(spelled)}>".replace("'", '"')


def run(open_session, opset, nodes, feeds, **constants):
    return open_session(build(opset, nodes, feeds, constants)).run(None, feeds)
