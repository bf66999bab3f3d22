"""Control flow, functions, sizes that depend on data, and tensors at the device's limits."""

import json
import sys

import numpy as np
import onnx
import pytest

import pumice
from common import make_model, output_of, run_onnxruntime
from operator_testing import TOLERANCES, assert_same, build, floats, ints, noise, run, session_opener


def parsed(text, opsets='"": 18'):
    return onnx.load_from_string(make_model(text, opsets))


def assert_agrees_on_device(session, model, feeds):
    assert_same(session.run(None, feeds), run_onnxruntime(model.SerializeToString(), feeds), **TOLERANCES)
    assert session.device_name() == "reference" or session.stats()["host_ops"] == 0


NESTED_IF = parsed("""
    g (float[n] x) => (float[m] y) <float zero = {0}, float ten = {10}> {
        sum = ReduceSum<keepdims = 0>(x)
        positive = Greater(sum, zero)
        y = If(positive) <
            then_branch = a () => (float[m] r) {
                squares = Mul(x, x)
                most = ReduceMax<keepdims = 0>(squares)
                large = Greater(most, ten)
                r = If(large) <
                    then_branch = b () => (float[m] s) { s = Concat<axis = 0>(squares, x) },
                    else_branch = c () => (float[m] t) { t = Add(squares, sum) }>
            },
            else_branch = d () => (float[m] u) { u = Neg(x) }>
    }""")


def test_nested_branches_on_computed_data(open_session):
    session = open_session(NESTED_IF)
    for x in (floats(1, 2), floats(-5, 1, 1), floats(7), floats(1, 1, 1), floats(), floats(1, 9)):
        assert_agrees_on_device(session, NESTED_IF, {"x": x})


def test_a_branch_that_is_not_taken_may_not_fit_its_inputs(open_session):
    model = parsed("""
        g (float[n] x, bool square) => (float[a, b] y) <int64[2] two = {2, 2}, int64[1] axis = {0}> {
            y = If(square) <then_branch = a () => (float[a, b] r) { r = Reshape(x, two) },
                            else_branch = b () => (float[a, b] s) { s = Unsqueeze(x, axis) }>
        }""")
    session = open_session(model)
    assert session.run(None, {"x": noise(3), "square": np.array(False)})[0].shape == (1, 3)
    with pytest.raises(pumice.ArgumentError, match="cannot take the shape"):
        session.run(None, {"x": noise(3), "square": np.array(True)})
    assert session.run(None, {"x": noise(4), "square": np.array(True)})[0].shape == (2, 2)


GROWING_LOOP = parsed("""
    g (int64 most, bool start, float[n] x, float limit) => (float[m] grown, float[k] sums) {
        grown, sums = Loop(most, start, x) <body = body (int64 i, bool go, float[m] list)
                                                     => (bool more, float[m] next, float sum) {
            sum = ReduceSum<keepdims = 0>(list)
            last = Gather(list, i)
            step = Cast<to = 1>(i)
            shifted = Add(x, step)
            scaled = Mul(shifted, last)
            next = Concat<axis = 0>(list, scaled)
            more = Less(sum, limit)
        }>
    }""")


def test_a_loop_whose_state_grows_compiles_a_few_times(open_session):
    session = open_session(GROWING_LOOP)
    for most, start, limit in [(40, True, 1e9), (40, True, 3), (0, True, 3), (5, False, 3)]:
        feeds = {
            "most": np.array(most),
            "start": np.array(start),
            "x": floats(0.5, 0.01),
            "limit": np.array(limit, np.float32),
        }
        assert_agrees_on_device(session, GROWING_LOOP, feeds)
    assert session.stats()["lowerings"] <= 4


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (
            """items = SequenceConstruct(x)
               sums = SequenceMap(items) <body = b (float[2] v) => (float[2] w) { w = Add(v, one) }>
               y = ConcatFromSequence<axis = 0>(sums)""",
            "'v' must be float32, but is int8",
        ),
        (
            """y = Loop(two, , x) <body = b (int64 i, bool go, float[2] v) => (bool more, float[2] w) {
                   more = Identity(go)
                   w = Add(v, one)
               }>""",
            "'v' must be float32, but is int8",
        ),
        (
            """y = Loop(two, , x) <body = b (int64 i, bool go, v) => (bool more, float[2] w) {
                   more = Identity(go)
                   sum = Add(v, x)
                   w = Cast<to = 1>(sum)
               }>""",
            "'w' must be int8, but is float32",
        ),
    ],
    ids=["item", "state", "state that changes"],
)
def test_a_body_that_meets_another_type_than_it_expects_is_a_fault_of_the_model(open_session, nodes, message):
    model = parsed(f"g (int8[2] x) => (float[2] y) <float one = {{1}}, int64 two = {{2}}> {{ {nodes} }}")
    with pytest.raises(pumice.ModelError, match=message):
        open_session(model).run(None, {"x": np.int8([1, 2])})


def test_a_scan_in_both_directions_along_other_axes(open_session):
    model = parsed("""
        g (float[2] start, float[2, n] x, float[2, 2] w) => (float[2] last, float[2, n] all) {
            last, all = Scan(start, x, x) <
                num_scan_inputs = 2, scan_input_axes = [1, -1], scan_input_directions = [0, 1],
                scan_output_axes = [1], scan_output_directions = [1],
                body = body (float[2] state, float[2] a, float[2] b) => (float[2] next, float[2] shown) {
                    turned = MatMul(state, w)
                    next = Sum(turned, a, b)
                    shown = Sub(next, b)
                }>
        }""")
    session = open_session(model)
    for length in (1, 6):
        assert_agrees_on_device(session, model, {"start": noise(2), "x": noise(2, length), "w": noise(2, 2)})


FUNCTIONS = """
    g (float[n] x) => (float[n] y) {
        a = local.Twice<slope = 0.5>(x)
        y = local.Leak(a)
    }
    <domain: "local", opset_import: ["": 18]>
    Leak <slope: float = 0.25> (v) => (r) { r = LeakyRelu<alpha: float = @slope>(v) }
    <domain: "local", opset_import: ["": 18, "local": 1]>
    Twice <slope> (v) => (r) {
        a = local.Leak<slope: float = @slope>(v)
        r = local.%s<slope: float = @slope>(a)
    }"""


def test_functions_call_functions_with_attributes_and_defaults(open_session):
    session = open_session(parsed(FUNCTIONS % "Leak", '"": 18, "local": 1'))
    assert session.run(None, {"x": floats(-16, 3)})[0].tolist() == [-1, 3]


def test_a_function_that_calls_itself_is_refused():
    with pytest.raises(pumice.ModelError, match=r"Twice|deep"):
        pumice.InferenceSession(make_model(FUNCTIONS % "Twice", '"": 18, "local": 1'), device="reference")


def test_an_initializer_is_a_default_that_a_run_may_replace(open_session):
    session = open_session(
        parsed(
            """g (float[6] x, int64[2] shape) => (float[a, b] y) <int64[2] shape = {2, 3}> {
            y = Reshape(x, shape)
        }"""
        )
    )
    assert [one.name for one in session.get_inputs()] == ["x"]
    shapes = [session.run(None, {"x": noise(6), **more})[0].shape for more in ({}, {"shape": ints(6, 1)}, {})]
    assert shapes == [(2, 3), (6, 1), (2, 3)]


def test_a_sparse_initializer_is_made_dense(open_session):
    model = build(18, "y = Add(x, w)", {"x": noise(2, 2)}, {})
    parts = (
        onnx.numpy_helper.from_array(floats(5, 7), "w"),
        onnx.numpy_helper.from_array(ints([0, 1], [1, 0])),
    )
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2, 2]))
    assert open_session(model).run(None, {"x": np.ones((2, 2), np.float32)})[0].tolist() == [[1, 6], [8, 1]]


def test_sizes_that_depend_on_data_share_their_programs(open_session):
    nodes = "keep = Greater(x, t) kept = Compress(x, keep) n = Shape(kept) e = Expand(t, n) y = Add(kept, e)"
    model = build(18, nodes, {"x": noise(40), "t": floats(0)}, {})
    session = open_session(model)
    for threshold in (0, 9, -9, 1, -0.5, 0.3, 1.5, -1):
        assert_agrees_on_device(session, model, {"x": noise(40), "t": floats(threshold)})
    assert session.stats()["lowerings"] <= 3


def test_a_device_without_float64_leaves_only_those_nodes_to_the_host():
    nodes = "r = Relu(x) d = Cast<to = 11>(r) a = Add(d, tiny) s = Sub(a, d) f = Cast<to = 1>(s) y = Neg(f)"
    feeds = {"x": floats(1, -1)}
    with session_opener("floor") as open_session:
        session = open_session(build(18, nodes, feeds, {"tiny": np.float64(2**-40)}))
        assert session.run(None, feeds)[0].tolist() == [-(2**-40)] * 2
        assert (session.stats()["host_ops"], session.stats()["dispatches"]) == (4, 2)


def test_a_tensor_may_outgrow_one_binding_and_one_row_of_workgroups():
    """The floor has 128 MiB a binding, and 65,535 workgroups of 512 elements a row."""
    with session_opener("floor") as open_session:
        session = open_session(
            build(
                18,
                "r = Slice(x, last, first, zero, last) y = Sub(r, x)",
                {"x": noise(1)},
                {"last": ints(-1), "first": ints(-(2**62)), "zero": ints(0)},
            )
        )
        for length in (5, 2**25 + 77, 9):
            x = (np.arange(length, dtype=np.int32) % 1001).astype(np.float32)
            assert np.array_equal(session.run(None, {"x": x})[0], x[::-1] - x)


def test_a_weight_may_outgrow_one_binding():
    table = (np.arange(2**25 + 4096, dtype=np.int32) % 9973).astype(np.float32).reshape(-1, 64)
    rows = ints(0, -1, 2**19 - 1, 2**19)
    with session_opener("floor") as open_session:
        assert_same(
            run(open_session, 18, "y = Gather(table, i)", {"i": rows}, table=table), [table[rows]], 0, 0
        )


def test_ten_thousand_shapes_leave_memory_bounded():
    model = build(18, "p = MatMul(x, w) y = Softmax(p)", {"x": noise(1, 1, 4)}, {"w": noise(4, 5)})
    program = f"""import json, numpy as np, pumice
session = pumice.InferenceSession({model.SerializeToString()!r})
for count, k in enumerate(reversed(range(10_000))):
    session.run(None, dict(x=np.ones((1 + k // 100, 1 + k % 100, 4), np.float32)))
    if count in (500, 9999):
        print(json.dumps(session.stats() | dict(pages=int(open("/proc/self/statm").read().split()[1]))))"""
    # In a process of its own, since pytest's has the heaps and threads of earlier tests. The validation
    # layer's own tables grow.
    output = output_of(sys.executable, "-c", program, PUMICE_VALIDATE="0")
    early, late = map(json.loads, output.splitlines())
    assert late["recordings"] == 10_000
    assert (late["device_bytes"], late["lowerings"]) == (early["device_bytes"], 1)
    assert (late["pages"] - early["pages"]) * 4096 < 8 << 20
