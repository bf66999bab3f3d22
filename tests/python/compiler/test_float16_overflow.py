"""A value that outgrows float16 between two kernels is noticed, and the run is repeated with it kept wide."""

import dataclasses

import numpy as np
import onnx
import pytest

import decoders
import pumice
from common import assert_close, cli_json, make_model, run_onnxruntime
from operator_testing import build, ints

SIDE = 16
EYE = np.eye(SIDE)


def positive(*shape):
    return np.random.default_rng(shape).uniform(1, 2, shape)


def typed(dtype, values):
    return {name: v.astype(dtype) if v.dtype == np.float64 else v for name, v in values.items()}


@pytest.fixture(params=["float16 model", "precision fp16"])
def dtype(request, monkeypatch):
    monkeypatch.setenv("PUMICE_PRECISION", "fp16" if request.param == "precision fp16" else "model")
    return np.float16 if request.param == "float16 model" else np.float32


def float32_answer(nodes, feeds, constants, dtype):
    """From ONNX Runtime in float32, on the values as `dtype` has them."""
    feeds, constants = (
        {name: v.astype(np.float32) if v.dtype == dtype else v for name, v in typed(dtype, values).items()}
        for values in (feeds, constants)
    )
    return [
        y.astype(dtype)
        for y in run_onnxruntime(build(21, nodes, feeds, constants).SerializeToString(), feeds)
    ]


WEIGHTS = {"up": EYE * 1000, "down": EYE / 1000, "one": EYE, "big": np.array(1000.0), "minus": np.array(-1e4)}
LARGE = {"x": positive(20, SIDE) * 300}
CASES = {
    "between products": ("a = MatMul(x, up) y = MatMul(a, down)", LARGE, {}),
    "negative, as large as a mask": (
        "a = MatMul(x, one) b = Mul(a, minus) c = MatMul(b, down) y = MatMul(c, down)",
        LARGE,
        {},
    ),
    "hidden by a later step": (
        "a = MatMul(x, up) b = MatMul(a, down) c = Div(b, big) y = Tanh(c)",
        LARGE,
        {},
    ),
    "in a factor that is no weight": (
        "a = Mul(x, big) t = Transpose(a) b = MatMul(x, t) y = Softmax(b)",
        LARGE,
        {},
    ),
    "one row": ("a = MatMul(x, up) b = Relu(a) y = MatMul(b, down)", {"x": positive(1, SIDE) * 300}, {}),
    "a spelled-out norm": (
        "q = Mul(x, x) m = ReduceMean(q, last) s = Sqrt(m) y = Div(x, s)",
        LARGE,
        {"last": ints(-1)},
    ),
    "a sum": ("s = ReduceSum(x) y = Div(x, s)", {"x": positive(20, SIDE) * 3000}, {}),
    "convolutions": (
        "a = Conv(x, w) b = MaxPool<kernel_shape = [2, 2]>(a) y = Conv(b, v)",
        {"x": positive(1, 5, 8, 8) * 300},
        {"w": positive(6, 5, 3, 3) * 10, "v": positive(7, 6, 3, 3) / 1000},
    ),
    "the values of attention": (
        "t = Transpose(x) s = MatMul(x, t) w = Softmax(s) v = MatMul(x, huge) "
        "a = MatMul(w, v) y = MatMul(a, down)",
        {"x": positive(20, SIDE)},
        {"huge": EYE * 60000},
    ),
    "a folded constant": (
        "w = Mul(up, big) a = MatMul(x, w) b = MatMul(a, down) y = MatMul(b, down)",
        LARGE,
        {},
    ),
    "between segments": (
        "a = MatMul(x, up) c = Greater(x, edge) i = NonZero(c) r = Gather(i, zero) "
        "b = Gather(a, r) y = MatMul(b, down)",
        LARGE,
        {"edge": np.array(590.0), "zero": np.array(0)},
    ),
    "in a loop": (
        """y = Loop(turns, "", x) <body = turn (int64 i, bool go, s) => (bool on, t) {
            on = Identity(go) a = MatMul(s, up) t = MatMul(a, down)
        }>""",
        LARGE,
        {"turns": np.array(3)},
    ),
    "before a recurrence": (
        "a = Mul(x, big) b = Unsqueeze(a, first) h = RNN<hidden_size = 16>(b, w, w) y = Neg(h)",
        LARGE,
        {"first": ints(0), "w": EYE[None] / 2**20},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_answer_is_right_and_later_runs_compile_nothing(open_session, dtype, name):
    nodes, feeds, constants = CASES[name]
    (expected,) = float32_answer(nodes, feeds, WEIGHTS | constants, dtype)
    feeds = typed(dtype, feeds)
    session = open_session(build(21, nodes, feeds, typed(dtype, WEIGHTS | constants)))
    assert_close(session.run(None, feeds)[0], expected, 1e-2)
    before = session.stats()
    assert_close(session.run(None, feeds)[0], expected, 1e-2)
    assert [session.stats()[key] - before[key] for key in ("lowerings", "float16_overflows")] == [0, 0]


def test_an_output_overflows_alone(open_session):
    """It is float16 by the model's word, but those who read it see its value."""
    nodes = "a = MatMul(x, up) y = MatMul(a, down)"
    feeds = typed(np.float16, LARGE)
    model = build(21, nodes, feeds, typed(np.float16, WEIGHTS))
    model.graph.output.append(onnx.ValueInfoProto(name="a"))
    y, a = open_session(model).run(None, feeds)
    assert_close(y, feeds["x"], 1e-2)
    assert np.isposinf(a).all()


def test_an_explicit_cast_rounds_and_overflows(open_session):
    feeds = {"x": np.float32([2049, 65519, 65520, 1e-7])}
    nodes = "h = Cast<to = 10>(x) y = Cast<to = 1>(h)"
    session = open_session(build(21, nodes, feeds, {}))
    assert session.run(None, feeds)[0].tolist() == [2048, 65504, np.inf, 2**-23]
    assert session.stats()["float16_overflows"] == 0


@pytest.mark.parametrize("nodes", ["y = MatMul(x, w)", "t = Transpose(x) y = MatMul(w, t)"])
def test_a_float32_weight_or_input_beyond_float16_is_not_narrowed(nodes):
    for x, w in ((positive(20, SIDE) * 1e6, EYE), (positive(20, SIDE), EYE * -1e6)):
        feeds, constants = typed(np.float32, {"x": x}), typed(np.float32, {"w": w})
        session = pumice.InferenceSession(
            build(21, nodes, feeds, constants).SerializeToString(), precision="fp16"
        )
        assert_close(
            session.run(None, feeds)[0], float32_answer(nodes, feeds, constants, np.float32)[0], 1e-2
        )


def test_values_that_fit_or_were_never_finite_widen_nothing(dtype):
    """Nor do the lanes that pad 5 channels to 8, whose quotients are huge."""
    feeds = typed(dtype, {"x": positive(1, 5, 6, 6)})
    constants = typed(dtype, {"w": positive(5, 5, 1, 1), "tiny": np.array(1e-6), "one": np.array(1.0)})
    nodes = (
        "a = Conv(x, w) b = MaxPool<kernel_shape = [2, 2]>(a) c = Add(b, tiny) d = Div(one, c) y = Conv(d, w)"
    )
    session = pumice.InferenceSession(build(21, nodes, feeds, constants).SerializeToString())
    for value in (1, np.inf, np.nan):
        feeds["x"][0, 0, 0, 0] = value
        session.run(None, feeds)
    assert (session.stats()["float16_overflows"], session.stats()["lowerings"]) == (0, 1)


def deep_model(dtype, widths):
    """Each layer makes its input 1,000 times as large, and brings it back."""
    nodes, constants = [], {}
    for layer, width in enumerate(widths):
        source, result = f"h{layer}" if layer else "x", "y" if layer == len(widths) - 1 else f"h{layer + 1}"
        nodes.append(f"a{layer} = MatMul({source}, up{layer}) {result} = MatMul(a{layer}, down{layer})")
        constants |= {f"up{layer}": np.eye(SIDE, width) * 1024, f"down{layer}": np.eye(width, SIDE) / 1024}
    return build(21, " ".join(nodes), typed(dtype, LARGE), typed(dtype, constants)).SerializeToString()


@pytest.mark.parametrize(
    ("widths", "most"), [([32] * 24, 2), (range(16, 40), 3)], ids=["alike", "all different"]
)
def test_24_layers_recover_within_three_compiles(dtype, widths, most):
    session = pumice.InferenceSession(deep_model(dtype, widths))
    feeds = typed(dtype, LARGE)
    assert_close(session.run(None, feeds)[0], feeds["x"], 1e-2)
    stats = session.stats()
    assert 1 <= stats["lowerings"] - 1 == stats["float16_overflows"] <= most


def test_what_does_not_overflow_stays_float16():
    """Its weights are 1 as float16, so the result tells whether the last product was widened."""
    feeds = typed(np.float32, LARGE)
    constants = typed(np.float32, {"up": EYE * 1024, "down": EYE / 1024, "nearly": np.eye(SIDE, 8) * 1.0004})
    nodes = "a = MatMul(x, up) b = MatMul(a, down) c = Sign(b) y = MatMul(c, nearly)"
    session = pumice.InferenceSession(
        build(21, nodes, feeds, constants).SerializeToString(), precision="fp16"
    )
    assert (session.run(None, feeds)[0] == 1).all()
    assert session.stats()["float16_overflows"] == 1


def test_a_compiled_file_recovers(tmp_path):
    (tmp_path / "model.onnx").write_bytes(deep_model(np.float16, [32]))
    cli_json("compile", tmp_path / "model.onnx", "--shape", f"20,{SIDE}")
    session = pumice.InferenceSession(tmp_path / "model.pumice")
    feeds = typed(np.float16, LARGE)
    assert_close(session.run(None, feeds)[0], feeds["x"], 1e-2)
    assert (session.stats()["precompiled_programs"], session.stats()["float16_overflows"]) == (1, 1)


def test_an_io_binding_recovers_into_its_values():
    session = pumice.InferenceSession(deep_model(np.float16, [32]))
    x = typed(np.float16, LARGE)["x"]
    y = pumice.OrtValue.ortvalue_from_numpy(np.zeros_like(x), "vulkan")
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", pumice.OrtValue.ortvalue_from_numpy(x, "vulkan"))
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    assert_close(y.numpy(), x, 1e-2)
    assert session.stats()["float16_overflows"] == 1


def test_a_state_that_is_appended_to_recovers():
    model = onnx.load_from_string(
        make_model(f"""g (float16[n, {SIDE}] x, float16[p, {SIDE}] past) => (float16[t, {SIDE}] present) {{
            a = MatMul(x, up) b = MatMul(a, down) present = Concat<axis = 0>(past, b)
        }}""")
    )
    for name in ("up", "down"):
        model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS[name].astype(np.float16), name))
    session, state = pumice.InferenceSession(model.SerializeToString()), pumice.RunState({"present": "past"})
    rows = (positive(4, SIDE) * [[1], [1], [300], [1]]).astype(np.float16)
    session.run(None, {"x": rows[:1], "past": rows[:0]}, state=state)
    for row in rows[1:]:
        session.run(None, {"x": row[None]}, state=state)
    assert_close(state.read("past"), rows, 1e-2)
    assert session.stats()["float16_overflows"] == 1


def decoder_that_overflows_at(position):
    """From that position on, a value on the way to the logits is 2^20 times as large."""
    shape = dataclasses.replace(decoders.SHAPES["gpt2"].small(), positions=64)
    model = decoders.build(shape, decoders.random_weights(shape), np.float32, False)
    next(node for node in model.graph.node if "logits" in node.output).output[0] = "plain"
    words = model.graph.output[0].type.tensor_type.shape.dim[-1].dim_value
    scales = np.where(np.arange(64) < position, 1, 2**20).astype(np.float32)[:, None]
    for name, array in {"scales": scales, "eye": np.eye(words, dtype=np.float32)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    detour = """g () => () {
        scale = Gather(scales, position_ids) large = Mul(plain, scale) moved = MatMul(large, eye)
        logits = Div(moved, scale)
    }"""
    model.graph.node.extend(onnx.parser.parse_graph(detour).node)
    return model.SerializeToString()


@pytest.mark.parametrize("position", [0, 8], ids=["in the prompt", "in a step"])
@pytest.mark.parametrize("sampling", [{}, {"temperature": 1, "seed": 5}], ids=["greedy", "sampled"])
def test_generate_recovers_with_the_same_tokens(position, sampling):
    sessions = [
        pumice.InferenceSession(decoder_that_overflows_at(at), precision="fp16") for at in (64, position)
    ]
    expected, actual = (
        list(pumice.generate(each, [3, 141, 59], max_tokens=12, **sampling)) for each in sessions
    )
    assert actual == expected
    assert [each.stats()["float16_overflows"] > 0 for each in sessions] == [False, True]


def test_a_batch_and_a_conversation_recover_too():
    def texts(session):
        prompts, options = [[3, 141, 59], [26]], {"temperature": 1, "seed": 5, "repetition_penalty": 2}
        return list(pumice.generate_batch(session, prompts, max_tokens=9, **options))

    def turns(session):
        conversation = pumice.Conversation(session)
        return [list(conversation.generate([3, 141], max_tokens=4)) for _ in range(2)]

    plain = pumice.InferenceSession(decoder_that_overflows_at(64), precision="fp16")
    for generated in (texts, turns):
        session = pumice.InferenceSession(decoder_that_overflows_at(9), precision="fp16")
        assert generated(session) == generated(plain)
        assert session.stats()["float16_overflows"] > 0
