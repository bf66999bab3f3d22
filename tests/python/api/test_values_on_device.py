"""Large values stay on the device between segments and between the iterations of a loop."""

import numpy as np
import onnx
import pytest

import pumice
from common import run_onnxruntime

SIZE = 5000
BYTES = 4 * SIZE
X = np.random.default_rng(0).standard_normal(SIZE).astype(np.float32)


def model_of(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> g {graph}').SerializeToString()


def checked(graph, feeds, runs=1):
    """Returns the session, after runs that gave ONNX Runtime's results."""
    model = model_of(graph)
    session = pumice.InferenceSession(model)
    for _ in range(runs):
        for actual, expected in zip(session.run(None, feeds), run_onnxruntime(model, feeds), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
    return session


def gathering(source, result):
    """Ends a segment, and is followed by one that reads all of `source`."""
    return f"""{result}_c = Greater(c, zero) {result}_i = NonZero({result}_c) {result}_n = Size({result}_i)
               {result}_f = CastLike({result}_n, {source}) {result} = Add({source}, {result}_f)"""


def chain(length, last="y = ReduceMax(v{})"):
    steps = " ".join(gathering(f"v{i}", f"v{i + 1}") for i in range(length))
    return f"""(float[{SIZE}] x, float[3] c) => (float[?] y) <float zero = {{0}}>
               {{ v0 = Neg(x) {steps} {last.format(length)} }}"""


FEEDS = {"x": X, "c": np.float32([1, 0, 1])}


def test_only_inputs_and_outputs_cross_the_bus_and_dead_values_give_up_their_memory():
    short, long = (checked(chain(length), FEEDS).stats() for length in (3, 9))
    assert long["transferred_bytes"] < 1.2 * BYTES
    assert long["device_bytes"] < short["device_bytes"] + BYTES


def test_a_value_lives_until_its_last_reader_which_may_be_a_subgraph():
    last = """two = Constant<value = int64 {{2}}>()
              y = Loop(two, , v{}) <body = b (int64 i, bool go, float[?] s) => (bool g, float[?] t)
                  {{ g = Identity(go) t = Add(s, v1) }}>"""
    checked(chain(4, last), FEEDS)


def test_later_runs_replay():
    session = checked(chain(3), FEEDS, runs=3)
    before = session.stats()
    session.run(None, FEEDS)
    assert session.stats() == before | {"runs": 4}


def test_an_early_output_is_whole_when_later_segments_have_run():
    graph = chain(4).replace("(float[?] y)", "(float[?] y, float[?] v1)")
    session = checked(graph, FEEDS)
    binding = session.io_binding()
    for name, value in FEEDS.items():
        binding.bind_cpu_input(name, value)
    binding.bind_output("v1", "vulkan")
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], 2 - X)


def test_float16_passes_between_segments_without_overflow():
    graph = f"""(float16[{SIZE}] x, float[3] c) => (float16[?] y) <float zero = {{0}}>
                {{ big = Mul(x, x) {gathering("big", "more")} y = Div(more, x) }}"""
    session = pumice.InferenceSession(model_of(graph))
    (y,) = session.run(None, FEEDS | {"x": np.full(SIZE, 1024, np.float16)})
    np.testing.assert_array_equal(y, 1024)
    # Each of the two segments reads x, and y returns. All three have half the bytes of float32.
    assert session.stats()["transferred_bytes"] < 1.6 * BYTES


def looping(body, outputs="float[?] y"):
    """Its condition depends on the iteration, so the host runs it."""
    return f"""(int64 n, float[{SIZE}] x, float[{SIZE}] w) => ({outputs}) {{
        {", ".join(each.split()[1] for each in outputs.split(", "))} = Loop(n, , x) <body = b
            (int64 i, bool go, float[?] s) => (bool g, {outputs.replace(" y", " t").replace(",?] z", "] u")})
            {{ g = Less(i, n) {body} }}> }}"""


def loop_feeds(iterations):
    return {"n": np.array(iterations), "x": X, "w": X[::-1].copy()}


def test_a_loop_moves_no_more_for_more_iterations():
    graph = looping("m = Mul(s, w) t = Tanh(m)")
    few, many = (checked(graph, loop_feeds(count)).stats() for count in (4, 40))
    assert many["transferred_bytes"] < few["transferred_bytes"] + BYTES
    assert (many["recordings"], many["device_bytes"]) == (few["recordings"], few["device_bytes"])


def test_a_scan_output_stays_on_the_device_and_its_iterations_replay():
    graph = looping("t = Add(s, w) u = Identity(t)", "float[?] y, float[?,?] z")
    checked(graph, loop_feeds(5))
    reduced = (
        graph.replace(", float[?,?] z)", ", float[?,?] most)", 1).removesuffix("}") + "most = ReduceMax(z) }"
    )
    stats = checked(reduced, loop_feeds(40)).stats()
    assert stats["transferred_bytes"] < 6 * BYTES
    assert stats["recordings"] < 15


def test_a_tensor_that_grows_in_a_loop_crosses_the_bus_once_and_grows_in_place():
    session = checked(looping("t = Concat<axis = 0>(s, w)"), loop_feeds(30), runs=2)
    stats = session.stats()
    assert stats["transferred_bytes"] < 1.2 * 31 * BYTES
    assert stats["device_bytes"] < 6 * 31 * BYTES


@pytest.mark.parametrize("rows", [1, 3])
def test_a_cache_that_grows_in_a_loop_is_recorded_once_for_many_iterations(rows):
    graph = f"""(int64 n, float[{rows},1,{SIZE}] x) => (float[?,?,?] y, float[?,?,?] z) {{
        y, z = Loop(n, , x, x) <body = b (int64 i, bool go, float[?,?,?] cache, float[?,?,?] s)
            => (bool g, float[?,?,?] longer, float[?,?,?] t) {{
            g = Identity(go) k = Sin(s) longer = Concat<axis = 1>(cache, k)
            axis = Constant<value_ints = [1]>() t = ReduceMean(longer, axis) }}> }}"""
    feeds = {
        "n": np.array(40),
        "x": np.tile(X, (rows, 1, 1)) * np.arange(1, rows + 1, dtype="f")[:, None, None],
    }
    assert checked(graph, feeds).stats()["recordings"] < 10


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_sequences_of_large_tensors_stay_on_the_device_unless_their_rows_are_short(axis):
    graph = f"""(int64 n, float[3,2,{SIZE}] x) => (float[?,?,?] y, int64 count) <int64 one = {{1}}> {{
        a = Neg(x) parts = SplitToSequence<axis = 0, keepdims = 0>(a)
        more = Loop(n, , parts) <body = b (int64 i, bool go, seq(float[?,?]) s)
            => (bool g, seq(float[?,?]) t) {{
            g = Identity(go) item = SequenceAt(s, i) new = Sin(item)
            u = SequenceInsert(s, new) t = Identity(u) }}>
        fewer = SequenceErase(more, one)
        mapped = SequenceMap(fewer, a)
            <body = m (float[?,?] p, float[?,?,?] q) => (float[?,?] r) {{ r = Abs(p) }}>
        count = SequenceLength(mapped)
        whole = ConcatFromSequence<axis = {axis}, new_axis = 1>(mapped)
        long = Constant<value_ints = [{1 if axis == 2 else 2}]>() y = ReduceMax(whole, long) }}"""
    feeds = {"n": np.array(4), "x": np.random.default_rng(0).standard_normal((3, 2, SIZE), np.float32)}
    moved = checked(graph, feeds).stats()["transferred_bytes"]
    assert (moved < 1.1 * feeds["x"].nbytes) == (axis < 2)


def test_a_sequence_on_the_device_is_an_output_and_refuses_another_type():
    graph = f"(float[{SIZE}] x) => (seq(float[?]) y) {{ a = Neg(x) y = SequenceConstruct(a, x) }}"
    checked(graph, {"x": X})
    mixed = f"""(float[{SIZE}] x, bool c) => (seq(float[?]) y) {{ a = Neg(x) s = SequenceConstruct(a)
        y = Loop(, c, s) <body = b (int64 i, bool go, p) => (bool g, q)
            {{ g = Not(go) k = Cast<to = 6>(a) q = SequenceInsert(p, k) }}> }}"""
    with pytest.raises(pumice.Error, match="int32"):
        pumice.InferenceSession(model_of(mixed)).run(None, {"x": X, "c": np.array(True)})


def test_sizes_that_follow_from_integers_on_the_host_need_no_further_wait():
    graph = """(float[n] x) => (float[?] y) <float zero = {0}> {
        is_high = Greater(x, zero) is_low = Not(is_high)
        i = NonZero(is_high) j = NonZero(is_low) k = NonZero(is_high)
        all = Concat<axis = 1>(i, j, k) picked = Gather(x, all) y = Squeeze(picked) }"""
    model = model_of(graph)
    session = pumice.InferenceSession(model)
    for count, waits in [(50, 1), (70, 1), (SIZE, 3)]:
        feeds = {"x": X[:count]}
        np.testing.assert_array_equal(session.run(None, feeds)[0], run_onnxruntime(model, feeds)[0])
        assert (session.stats()["waits"], session.stats()["segments"]) == (waits, waits + 1)


def test_a_size_that_follows_from_floats_is_left_to_the_device():
    """The host would round otherwise, and its count might not fit the flags that the device computes."""
    graph = "(float[n] x) => (int64[?,?] y) { s = Sin(x) c = Less(s, x) y = NonZero(c) }"
    assert checked(graph, {"x": X[:50]}).stats()["waits"] == 1


def test_sizes_that_depend_on_data_share_recordings():
    graph = """(float[400,32] x, float[32,32] w, float edge) => (float[?,?,?] y) <int64[1] columns = {1}> {
        top = ReduceMax<keepdims = 0>(x, columns) c = Greater(top, edge) i = NonZero(c)
        rows = Gather(x, i) m = MatMul(rows, w) y = Softmax(m) }"""
    random = np.random.default_rng(0)
    feeds = {
        "x": random.random((400, 32), np.float32) * np.linspace(0, 1, 400, dtype="f")[:, None],
        "w": random.standard_normal((32, 32), np.float32),
    }
    model = model_of(graph)
    session = pumice.InferenceSession(model)
    for edge in [*random.uniform(0.1, 0.9, 40), 2, 0.5]:
        feeds["edge"] = np.array(edge, np.float32)
        np.testing.assert_allclose(session.run(None, feeds)[0], run_onnxruntime(model, feeds)[0], atol=1e-5)
    assert session.stats()["recordings"] < 15


@pytest.mark.parametrize("condition", ["Identity(go)", "Less(i, n)"])
def test_an_overflow_inside_a_loop_recovers(condition):
    graph = f"""(int64 n, float[{SIZE // 50},50] x, float[50,50] w) => (float[?,?] y) {{
        y = Loop(n, , x) <body = b (int64 i, bool go, float[?,?] s) => (bool g, float[?,?] t)
            {{ g = {condition} m = MatMul(s, w) t = MatMul(m, w) }}> }}"""
    session = pumice.InferenceSession(model_of(graph), precision="fp16")
    feeds = {
        "n": np.array(4),
        "x": np.ones((SIZE // 50, 50), np.float32),
        "w": 8 * np.eye(50, dtype=np.float32),
    }
    np.testing.assert_array_equal(session.run(None, feeds)[0], 8.0**8)
    assert session.stats()["float16_overflows"] > 0
