"""Loop and Scan: which become one submission, and that all give ONNX Runtime's results."""

import sys

import numpy as np
import pytest

import pumice
from common import output_of, run_onnxruntime
from operator_testing import TOLERANCES, assert_same, build, ints, noise, session_opener


def loop(body, outputs="y", carried="x", condition=""):
    """The body has the carried values a, b and so on. It must define `on`, and then `{each output}_next`."""
    inputs = ", ".join("abc"[: len(carried.split(","))])
    results = ", ".join(f"{name.strip()}_next" for name in outputs.split(","))
    return f"""{outputs} = Loop(n, "{condition}", {carried})
               <body = body (int64 i, bool go, {inputs}) => (bool on, {results}) {{ {body} }}>"""


CONSTANTS = {
    "w": noise(6, 6) / 3,
    "rows": noise(9, 4, 6),
    "one": np.int64(1),
    "first": ints(0),
    "order": ints(2, 0, 1, 8, 3, 3, 7, 5, 4),
    "half": np.float32(0.5),
    "yes": np.array(True),
}
GOES_ON = "on = Identity(go) "

ONE_SUBMISSION = {
    "a matmul": loop(GOES_ON + "m = MatMul(a, w) y_next = Tanh(m)"),
    "a constant condition": loop("on = Identity(yes) y_next = Sin(a)", condition="yes"),
    "states that swap": loop(GOES_ON + "y_next = Identity(b) z_next = Sub(a, b)", "y, z", "x, x"),
    "a state that is read when new": loop(
        GOES_ON + "y_next = Sin(a) m = MatMul(y_next, w) z_next = Add(m, b)", "y, z", "x, x"
    ),
    "a state that never changes": loop(GOES_ON + "y_next = Identity(a) z_next = Add(a, b)", "y, z", "x, x"),
    "scan outputs": loop(
        GOES_ON + "y_next = Cos(a) z_next = Identity(y_next) u_next = ReduceSum(a) v_next = Neg(x)",
        "y, z, u, v",
    ),
    "the counter": loop(GOES_ON + "f = CastLike(i, a) y_next = Add(a, f) z_next = Add(i, one)", "y, z"),
    "a gather by the counter": loop(GOES_ON + "r = Gather(rows, i) s = ReduceSum(r) y_next = Add(a, s)"),
    "a gather by data": loop(
        GOES_ON + "k = Gather(order, i) r = Gather(rows, k) s = ReduceMax(r) y_next = Add(a, s)"
    ),
    "a slice by the counter": loop(
        GOES_ON
        + """j = Add(i, one) from = Unsqueeze(i, first) to = Unsqueeze(j, first)
        r = Slice(rows, from, to) s = ReduceMax<keepdims = 0>(r) y_next = Add(a, s)"""
    ),
    "booleans": loop(GOES_ON + "y_next = Neg(a) z_next = Less(a, half)", "y, z"),
    "a sort": loop(GOES_ON + "k = Constant<value_ints = [6]>() v, p = TopK(a, k) y_next = MatMul(v, w)"),
}

ONE_AT_A_TIME = {
    "a computed condition": loop(
        "y_next = Mul(a, half) m = ReduceMax<keepdims = 0>(y_next) on = Greater(m, half) z_next = Neg(a)",
        "y, z",
        condition="yes",
    ),
    "a condition on the counter": loop("on = Less(i, one) y_next = Sin(a)", condition="yes"),
    "a value that grows": loop(GOES_ON + "s = Sin(x) y_next = Concat<axis = 1>(a, s)"),
    "a slice that grows": loop(
        GOES_ON
        + """j = Add(i, one) to = Unsqueeze(j, first) r = Slice(rows, first, to)
        s = ReduceSum<keepdims = 0>(r) y_next = Add(a, s)"""
    ),
    "a branch on the counter": loop(
        GOES_ON
        + """early = Less(i, one) y_next = If(early)
        <then_branch = t () => (p) { p = Sin(a) }, else_branch = e () => (q) { q = Cos(a) }>"""
    ),
    "a recurrent layer inside": loop(
        GOES_ON
        + """s = Unsqueeze(a, first) m = Unsqueeze(w, first) all, h = RNN<hidden_size = 6>(s, m, m)
        y_next = Squeeze(h, first) z_next = Sub(b, a)""",
        "y, z",
        "x, x",
    ),
    "a loop inside": loop(
        GOES_ON
        + """y_next = Loop(i, "", a) <body = inner (int64 j, bool still, p) => (bool again, q)
        { again = Identity(still) f = CastLike(i, p) s = Add(p, f) q = Sin(s) }>"""
    ),
}


def checked(open_session, nodes, runs, constants=CONSTANTS):
    """Returns the counters after each run."""
    model = build(18, nodes, runs[0], constants)
    session = open_session(model)
    counters = []
    for feeds in runs:
        assert_same(session.run(None, feeds), run_onnxruntime(model.SerializeToString(), feeds), **TOLERANCES)
        counters.append(session.stats())
    return counters


def runs_of(*counts):
    return [{"n": np.array(count), "x": noise(3 + count % 2, 6) * 4} for count in counts]


@pytest.mark.parametrize("name", ONE_SUBMISSION)
def test_a_known_trip_count_needs_no_wait_and_no_new_lowering(open_session, name):
    counters = checked(open_session, ONE_SUBMISSION[name], runs_of(4, 9, 2))
    assert [(each["waits"], each["lowerings"]) for each in counters] == [(0, 1)] * 3


@pytest.mark.parametrize("name", ONE_AT_A_TIME)
def test_other_loops_wait_once_in_each_iteration_at_most(open_session, name):
    for count, counters in zip(
        (5, 1, 4), checked(open_session, ONE_AT_A_TIME[name], runs_of(5, 1, 4)), strict=True
    ):
        assert counters["waits"] <= count + 1


@pytest.mark.parametrize("name", ["a gather by the counter", "a gather by data"])
def test_an_index_out_of_range_in_a_late_iteration_is_an_error(open_session, name):
    feeds = runs_of(9)[0]
    session = open_session(build(18, ONE_SUBMISSION[name], feeds, CONSTANTS))
    session.run(None, feeds)
    with pytest.raises(pumice.ArgumentError, match="out of range"):
        session.run(None, feeds | {"n": np.array(10)})
    session.run(None, feeds)
    assert session.stats()["waits"] == 0


def test_an_index_that_a_state_carries_is_checked_in_each_iteration(open_session):
    nodes = loop(GOES_ON + "y_next = Gather(table, a)")
    feeds = {"n": np.array(3), "x": ints(0)}
    session = open_session(build(18, nodes, feeds, {"table": ints(1, 2, 7, 0)}))
    assert session.run(None, feeds)[0] == [7]
    with pytest.raises(pumice.ArgumentError, match=r"Gather.*out of range"):
        session.run(None, feeds | {"n": np.array(6)})


@pytest.mark.parametrize("seed", ["", ", seed = 1.0"])
def test_each_iteration_draws_other_random_numbers(open_session, seed):
    nodes = loop(GOES_ON + f"y_next = Neg(a) z_next = RandomUniform<shape = [50]{seed}>()", "y, z")
    feeds = runs_of(8)[0]
    drawn = open_session(build(18, nodes, feeds, {})).run(None, feeds)[1]
    assert len(np.unique(drawn)) > 390


@pytest.mark.parametrize("condition", [GOES_ON, "on = Less(i, n) "], ids=["lowered", "on the host"])
def test_a_body_rounds_the_float16_that_it_returns(open_session, condition):
    feeds = {"n": np.array(3), "x": np.float16([2048, 1, 65000])}
    model = build(18, loop(condition + "y_next = Add(a, k)"), feeds, {"k": np.float16([0.75, 1, 1000])})
    assert open_session(model).run(None, feeds)[0].tolist() == [2048, 4, np.inf]


@pytest.mark.parametrize(
    "count", ["c = Size(p)", "i = NonZero(p) c = Size(i)"], ids=["lowered", "on the host"]
)
def test_scan_along_any_axis_in_either_direction(open_session, count):
    nodes = f"""y, u, v, w = Scan(x, rows, columns) <num_scan_inputs = 2, scan_input_axes = [0, -1],
        scan_input_directions = [0, 1], scan_output_axes = [1, 0, 0], scan_output_directions = [1, 0, 0],
        body = body (a, p, q) => (b, c1, c2, c)
            {{ {count} s = Add(a, p) b = Mul(s, q) c1 = Sin(b) c2 = Neg(q) }}>"""
    runs = [{"x": noise(4, 6), "rows": noise(steps, 4, 6), "columns": noise(6, steps)} for steps in (5, 2)]
    assert checked(open_session, nodes, runs, {})[-1]["waits"] == 0 or "NonZero" in count


def test_a_long_loop_is_one_segment_whose_memory_does_not_grow():
    with session_opener("vulkan") as open_session:
        runs = [{"n": np.array(count), "x": noise(500, 6)} for count in (3, 300)]
        short, long = checked(open_session, loop(GOES_ON + "y_next = Sin(a)"), runs, {})
    assert (long["segments"], long["device_bytes"]) == (1, short["device_bytes"])


def test_long_recordings_do_not_pile_up():
    model = build(18, loop(GOES_ON + "y_next = Neg(a)"), runs_of(1)[0], {}).SerializeToString()
    program = f"""import numpy as np, pumice
session = pumice.InferenceSession({model!r})
for count in (70000, 70001, 70000):
    session.run(None, dict(n=np.array(count), x=np.ones((1, 1), "f")))
print(session.stats()["recordings"], session.stats()["waits"])"""
    # The validation layer takes minutes over so many dispatches. At the floor, which a fixture may have left
    # set, each has a descriptor set, and lavapipe then needs more memory mappings than Linux allows.
    output = output_of(sys.executable, "-c", program, PUMICE_VALIDATE="0", PUMICE_PROFILE=None)
    assert output.split() == ["3", "0"]


def memory_and_dispatches(opset, nodes, runs, constants):
    with session_opener("vulkan") as open_session:
        session = open_session(build(opset, nodes, runs[0], constants))
        for feeds in runs:
            session.run(None, feeds)
            yield session.stats()["device_bytes"], session.stats()["dispatches"]


def test_a_determinant_keeps_no_matrix_for_each_column():
    x = noise(60, 60)
    ((memory, _),) = memory_and_dispatches(18, "y = Det(x)", [{"x": x}], {})
    assert memory < 8 * x.nbytes


def test_linear_attention_keeps_no_state_for_each_token():
    nodes = 'y, s = LinearAttention<q_num_heads = 1, kv_num_heads = 1, update_rule = "linear">(q, q, q)'
    q = noise(1, 50, 64)
    ((memory, _),) = memory_and_dispatches(27, nodes, [{"q": q}], {})
    assert memory < 20 * q.nbytes


@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize(
    ("layer", "gates", "dispatches"),
    [("LSTM<", 4, 1), ("GRU<linear_before_reset = 1, ", 3, 1), ("GRU<", 3, 2), ("RNN<", 1, 1)],
)
def test_the_dispatches_of_a_recurrent_step(open_session, layer, gates, dispatches, batch):
    nodes = f'y = {layer}hidden_size = 24, direction = "bidirectional">(x, w, r, b)'
    weights = {"w": noise(2, 24 * gates, 7), "r": noise(2, 24 * gates, 24) / 5, "b": noise(2, 48 * gates)}
    model = build(18, nodes, {"x": noise(3, batch, 7)}, weights)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = batch
    session = open_session(model)
    counts = []
    for steps in (3, 13):
        feeds = {"x": noise(steps, batch, 7)}
        assert_same(session.run(None, feeds), run_onnxruntime(model.SerializeToString(), feeds), **TOLERANCES)
        counts.append(session.stats()["dispatches"])
    assert counts == [0, 0] or counts[1] - counts[0] == 10 * dispatches
