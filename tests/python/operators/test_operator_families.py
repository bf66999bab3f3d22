"""What ONNX's own tests leave out of the larger operators, against ONNX Runtime, with every axis dynamic."""

import numpy as np
import pytest

import pumice
from common import run_onnxruntime
from operator_testing import assert_agrees, assert_same, attributes, build, case, floats, ints, noise, run


def whole(low, high, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def recurrent(operator, direction, ends_early=False, **options):
    count, gates = 1 + (direction == "bidirectional"), {"RNN": 1, "GRU": 3, "LSTM": 4}[operator]
    values = {"x": [(5, 3, 6), (1, 1, 6), (9, 2, 6)], "h": [(count, batch, 7) for batch in (3, 1, 2)]}
    values |= {
        "w": noise(count, gates * 7, 6) / 3,
        "r": noise(count, gates * 7, 7) / 3,
        "b": noise(count, gates * 14),
    }
    if ends_early:
        values["n"] = [np.int32([5, 2, 0]), np.int32([1]), np.int32([4, 9])]
    inputs, outputs = f"x, w, r, b, {'n' if ends_early else ''}, h", "y, last"
    if operator == "LSTM":
        inputs, outputs, values["p"] = f"{inputs}, c, p", f"{outputs}, cell", noise(count, 21)
        values["c"] = [-noise(*shape) for shape in values["h"]]
    return case(
        14,
        f"{outputs} = {operator}{attributes(hidden_size=7, direction=direction, **options)}({inputs})",
        **values,
    )


RECURRENT = [
    recurrent("RNN", "reverse", clip=0.5),
    recurrent("RNN", "bidirectional", True, activations=["LeakyRelu", "Softsign"], activation_alpha=[0.3]),
    recurrent("GRU", "bidirectional", True, linear_before_reset=1),
    recurrent(
        "GRU",
        "forward",
        clip=0.7,
        activations=["HardSigmoid", "Tanh"],
        activation_alpha=[0.3],
        activation_beta=[0.4],
    ),
    recurrent("LSTM", "bidirectional", True),
    recurrent("LSTM", "reverse", clip=0.6, input_forget=1),
]

# With many ties, and lengths on both sides of each pass of the sort and each level of the prefix sums.
LONG_ROWS = [whole(-50, 50, 2, length, dtype=np.float32) for length in (3, 128, 129, 2049, 40_000)]
FEW_VALUES = [whole(0, 3, *shape) for shape in [(9, 2), (1, 1), (150, 3)]]
ORDERING = [
    case(11, "v, i = TopK(x, k)", x=LONG_ROWS, k=[ints(k) for k in (0, 128, 7, 2000, 300)]),
    case(11, "v, i = TopK<axis = 0, largest = 0>(x, k)", x=[whole(-(2**40), 2**40, 300, 3)], k=ints(200)),
    case(9, "v, i = TopK<k = 2, axis = 1>(x)", x=[(2, 5, 3)]),
    case(14, "y = CumSum(x, a)", x=[*LONG_ROWS, noise(2, 0)], a=np.int64(1)),
    case(14, "y = CumSum<exclusive = 1, reverse = 1>(x, a)", x=[whole(0, 2**40, 300, 2)], a=np.int32(0)),
    case(13, "y = NonZero(x)", x=[*FEW_VALUES, np.zeros((4, 2), np.int64), np.zeros((0, 2), np.int64)]),
    case(11, "y = Compress<axis = 0>(x, c)", x=[(9, 2), (300, 1)], c=[noise(7) > 0, noise(300) > 0]),
    case(11, "y, i, back, n = Unique<sorted = 0>(x)", x=[*FEW_VALUES, whole(0, 900, 500, 3)]),
    case(11, "y, i, back, n = Unique<axis = 0>(x)", x=FEW_VALUES),
    case(10, "y = ReverseSequence<batch_axis = 0, time_axis = 1>(x, n)", x=[(3, 5, 2)], n=[ints(5, 1, 3)]),
]

SCATTERS = [
    *(
        case(
            18,
            f'y = ScatterElements<axis = 1, reduction = "{how}">(x, i, u)',
            x=[(3, 4)],
            i=[whole(-4, 4, 2, 9)],
            u=[(2, 9)],
        )
        for how in ("none", "add", "mul", "min", "max")
    ),
    case(
        18,
        "y = ScatterND(x, i, u)",
        x=[(4, 3, 5), (2, 3, 1)],
        i=[ints([0, -1], [3, 1]), whole(0, 1, 0, 2)],
        u=[(2, 5), (0, 1)],
    ),
    case(
        18,
        'y = ScatterND<reduction = "add">(x, i, u)',
        x=[whole(0, 2**40, 4, 2)],
        i=[whole(0, 4, 9, 1)],
        u=[whole(0, 2**40, 9, 2)],
    ),
    case(
        11,
        """p, i = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
        y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(p, i)""",
        x=[(2, 3, 4, 6)],
    ),
]

REGIONS = floats([1, 2, 9.5, 7], [-3, 0, 4, 30], [5, 5, 5, 5])
SAMPLING = [
    *(
        case(
            20,
            f"y = GridSample{attributes(mode=mode, padding_mode=padding, align_corners=aligns)}(x, g)",
            x=[(2, 3, 5, 6)],
            g=[(2, 4, 7, 2)],
        )
        for mode, padding, aligns in [
            ("linear", "reflection", 0),
            ("nearest", "reflection", 1),
            ("cubic", "zeros", 1),
            ("linear", "border", 1),
        ]
    ),
    case(20, "y = AffineGrid<align_corners = 1>(t, s)", t=[(2, 2, 3)], s=[ints(2, 1, 3, 5)]),
    case(
        16,
        "y = RoiAlign<output_height = 2, output_width = 3>(x, r, i)",
        x=[(2, 3, 12, 11)] * 2,
        r=[REGIONS, REGIONS[:0]],
        i=[ints(1, 0, 1), ints()],
    ),
    case(
        10,
        'y = RoiAlign<mode = "max", sampling_ratio = 2, spatial_scale = 0.5>(x, r, i)',
        x=[(2, 3, 12, 11)],
        r=[REGIONS],
        i=[ints(1, 0, 1)],
    ),
    case(
        10,
        "y = MaxRoiPool<pooled_shape = [2, 3]>(x, r)",
        x=[(2, 3, 12, 11)],
        r=[np.hstack([floats([1], [0], [1]), REGIONS])],
    ),
    case(
        18,
        "y = Col2Im<strides = [2, 1], pads = [1, 0, 1, 0]>(x, s, k)",
        x=[(2, 12, 9)],
        s=ints(5, 4),
        k=ints(3, 2),
    ),
    case(
        19,
        "y = DeformConv<group = 2, offset_group = 2>(x, w, o, b, m)",
        x=[(2, 4, 5, 5)],
        o=[(2, 16, 4, 4)],
        m=[(2, 8, 4, 4)],
        w=noise(6, 2, 2, 2),
        b=noise(6),
    ),
]

OTHERS = [
    case(11, "y = Det(x)", x=[(3, 1, 1), (2, 6, 6), (0, 2, 2)]),
    case(17, "y = STFT(x, s, w)", x=[(2, 70, 1), (1, 16, 1)], s=np.int64(5), w=noise(16)),
    case(
        23,
        "y, k, v = Attention<is_causal = 1>(q, a, b, , p, p)",
        q=[(2, 4, 3, 8)],
        a=[(2, 2, 3, 8)],
        b=[(2, 2, 3, 8)],
        p=[(2, 2, 5, 8)],
    ),
    case(
        11,
        "y = NonMaxSuppression(b, s, n, t)",
        b=[np.abs(noise(2, 40, 4))],
        s=[(2, 3, 40)],
        n=ints(5),
        t=floats(0.2),
    ),
]


@pytest.mark.parametrize(("model", "runs"), RECURRENT + ORDERING + SCATTERS + SAMPLING + OTHERS)
def test_agrees_with_onnxruntime(open_session, model, runs):
    assert_agrees(open_session, model, runs)


@pytest.mark.parametrize("length", [1, 257, 400, 70_000])
def test_long_fourier_transforms(open_session, length):
    x = noise(1, 300, 2)
    exact = np.fft.fft(x.astype(np.float64).view(np.complex128), length, axis=1).view(np.float64)
    result = run(open_session, 20, "y = DFT(x, n)", {"x": x}, n=np.int64(length))
    assert_same(result, [exact.astype(np.float32)], rtol=0, atol=1e-4)


@pytest.mark.parametrize("mask", [np.array([[True, False]]), floats([0, -3.4e38])])
def test_a_cap_on_attention_scores_does_not_undo_the_mask(open_session, mask):
    feeds = {"q": noise(1, 1, 1, 2), "k": noise(1, 1, 2, 2), "m": mask}
    result = run(open_session, 23, "y = Attention<softcap = 0.5>(q, k, k, m)", feeds)
    assert_same(result, [feeds["k"][:, :, :1]], rtol=1e-6, atol=0)


def test_a_frequency_that_cancels_out_still_has_a_phase(open_session):
    nodes = "s = DFT(x) r, i = Split<axis = 2, num_outputs = 2>(s) q = Div(i, r) y = Atan(q)"
    assert np.isfinite(run(open_session, 20, nodes, {"x": floats([[1], [1]])})[0]).all()


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = ScatterElements(x, i, x)", "index is out of range"),
        ("m = Unsqueeze(x, zero) y = ReverseSequence(m, i)", "sequence length is out of range"),
        ("m = Unsqueeze(x, zero) y = NegativeLogLikelihoodLoss(m, i)", "not one of the classes"),
    ],
)
def test_data_out_of_range_fails_the_run(open_session, nodes, message):
    with pytest.raises(pumice.ArgumentError, match=message):
        run(open_session, 18, nodes, {"x": floats(1), "i": ints(2)}, zero=ints(0))


@pytest.mark.parametrize(
    ("nodes", "mean", "deviation"),
    [
        ("y = RandomUniformLike<low = 2.0, high = 5.0>(x)", 3.5, 0.866),
        ("y = RandomNormal<shape = [40000], mean = -1.0, scale = 2.0>()", -1, 2),
        ("y = Bernoulli(x)", 0.2, 0.4),
        ("y = Multinomial<sample_size = 40000>(logits)", 1.2, 0.6),
    ],
)
def test_random_numbers_have_their_distribution_and_differ_by_run(open_session, nodes, mean, deviation):
    feeds = {"x": np.full(40_000, 0.2, np.float32)}
    session = open_session(build(18, nodes, feeds, {"logits": np.log(floats([1, 6, 3]))}))
    first, second = (session.run(None, feeds)[0].ravel() for _ in range(2))
    # Six standard errors at least.
    assert first.mean() == pytest.approx(mean, abs=0.03 * deviation)
    assert first.std() == pytest.approx(deviation, rel=0.03)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.03


def test_a_seed_fixes_the_random_numbers(open_session):
    def draw(seed):
        return run(open_session, 18, f"y = RandomUniform<shape = [9], seed = {seed}>()", {})[0].tolist()

    assert draw(1.0) == draw(1.0) != draw(2.0)


def test_a_seed_gives_each_turn_of_a_loop_other_numbers(open_session):
    nodes = """y = Loop(n, "") <body = b (int64 i, bool go) => (bool on, float[8] drawn) {
        on = Identity(go) drawn = RandomUniform<seed = 1.0, shape = [8]>()
    }>"""
    first, second = (run(open_session, 18, nodes, {"n": np.array(3)})[0] for _ in range(2))
    assert len(np.unique(first)) == 24
    np.testing.assert_array_equal(first, second)


def test_random_nodes_of_one_name_in_two_subgraphs_differ(open_session):
    branch = "g () => (float[8] drawn) { drawn = RandomUniform<shape = [8]>() }"
    choice = f"If(c) <then_branch = {branch}, else_branch = {branch}>"
    (difference,) = run(open_session, 18, f"a = {choice} b = {choice} y = Sub(a, b)", {"c": np.array(True)})
    assert difference.all()


def test_a_recurrence_of_no_steps_ends_at_zero(open_session):
    feeds = {"x": noise(0, 1, 2), "h": noise(1, 1, 3)}
    _, last = run(
        open_session,
        14,
        "y, z = RNN<hidden_size = 3>(x, w, r, , , h)",
        feeds,
        w=noise(1, 3, 2),
        r=noise(1, 3, 3),
    )
    np.testing.assert_array_equal(last, np.zeros((1, 1, 3)))


def test_products_of_bytes_are_exact_at_any_depth_and_precision():
    feeds = {"a": whole(250, 256, 2, 5, 1100, dtype=np.uint8)}
    b = whole(-128, -120, 1100, 9, dtype=np.int8)
    model = build(10, "y = MatMulInteger(a, b, , z)", feeds, {"b": b, "z": np.full(9, 127, np.int8)})
    for precision in (None, "fp16"):
        session = pumice.InferenceSession(model.SerializeToString(), precision=precision)
        assert_same(
            session.run(None, feeds), [feeds["a"].astype(np.int32) @ (b.astype(np.int32) - 127)], 0, 0
        )


def full_match(pattern, feeds):
    model = build(20, "y = RegexFullMatch(x)", feeds, {})
    model.graph.node[0].attribute.add(name="pattern", type="STRING", s=pattern.encode())
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("pattern", "error"),
    [
        *((each, pumice.ModelError) for each in (r"(a)\1", "a(?=b)", "(?<!b)a", "a++", "(a", r"\p{Elvish}")),
        (r"\pL{1000}" * 9, pumice.UnsupportedError),
    ],
)
def test_regular_expressions_outside_re2_are_refused(pattern, error, capfd):
    feeds = {"x": np.array(["a"], object)}
    with pytest.raises(error, match="the pattern is"):
        pumice.InferenceSession(full_match(pattern, feeds), device="reference").run(None, feeds)
    assert capfd.readouterr().err == ""


def test_regular_expressions_take_long_texts():
    """The first branch is exponential for a backtracking matcher, and the second outgrows a DFA's memory."""
    letters = "".join(np.random.default_rng(0).choice(["a", "b"], 1_000_000))
    feeds = {"x": np.array([letters + "a" * 31, letters + "b" * 31, "a" * 1_000_000 + "!"], object)}
    session = pumice.InferenceSession(full_match("(a+)+c|[ab]*a[ab]{30}", feeds), device="reference")
    assert session.run(None, feeds)[0].tolist() == [True, False, False]


@pytest.mark.parametrize(
    "pattern",
    [
        r"a*",
        r"(ab|a)(c|bcd)?",
        r"[^\d\s]{2,3}\.?",
        r"(?i)straße|É+",
        r"\bab\B.*$",
        r"(a*)*b",
        r"[[:upper:]a-c-]+x{0}",
        r"(?s).\x41?|a{,2}",
        r"\pL+",
        r"\p{Greek}+|\p{Lu}\PL.|\pN",
        r"(?m)a$\n^b",
        r"a$\n?",
        r"(?U)a+b?",
        r"\w+|\d|\s",
        r"(?<name>\Qab.\E)",
    ],
)
def test_regular_expressions_match_as_in_re2(pattern):
    words = ["", "a", "ab", "abc", "abcd", "ab.", "STRAßE", "éÉ", "a1", "\n", "A-c", "a{,2}", "a" * 50_000]
    words += ["λόγος", "a\nb", "a\n", "\v", "\u00a0", "\u0663"]
    feeds = {"x": np.array(words, object)}
    model = full_match(pattern, feeds)
    result = pumice.InferenceSession(model, device="reference").run(None, feeds)
    assert_same(result, run_onnxruntime(model, feeds), 0, 0)
