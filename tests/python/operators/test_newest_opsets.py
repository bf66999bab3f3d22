"""The operators and types of opsets 27 to 29, and ONNX's errata, beyond what its own tests try.

ONNX Runtime lacks most of them, so the oracle is ONNX's evaluator.
"""

import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

import pumice
from common import cli
from operator_testing import TOLERANCES, assert_same, attributes, build, case, floats, ints, noise, run

RANDOM = np.random.default_rng(0)


def integers(low, high, *shape, dtype=np.int64):
    return RANDOM.integers(low, high, shape).astype(dtype)


def onnx_answer(model, feeds):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)


def attention_cases():
    operands = {"q": [(2, 4, 3, 8), (2, 4, 1, 8)], "k": [(2, 2, 9, 8)] * 2, "v": [(2, 2, 9, 4)] * 2}
    for given in ({"is_causal": 1}, {"left_window_size": 2}, {"left_window_size": 0, "right_window_size": 1}):
        node = f"y = Attention{attributes(**given)}"
        yield case(25, f"{node}(q, k, v)", **operands)
        yield case(25, f'{node}(q, k, v, "", "", "", n)', **operands, n=[ints(9, 2), ints(4, 7)])
        yield case(25, f'{node}(q, k, v, "", k, v)', **operands)


def linear_attention_cases():
    for (queries, keys, values), decay_width in itertools.product([(4, 2, 0), (2, 2, 6)], [1, 3]):
        heads = values or keys
        shapes = {"q": queries * 3, "k": keys * 3, "v": heads * 5, "g": heads * decay_width, "b": heads}
        feeds = {name: [noise(2, length, width) / 2 for length in (7, 1)] for name, width in shapes.items()}
        given = attributes(q_num_heads=queries, kv_num_heads=keys, v_num_heads=values)
        yield case(
            29, f"y, last, all = LinearAttention{given}(q, k, v, s, g, b)", **feeds, s=noise(2, heads, 3, 5)
        )


def packing_cases():
    spellings = [{"bits": bits} for bits in (1, 3, 8)]
    spellings += [
        {"radix": radix, "group_size": size} for radix, size in ((3, 5), (5, 14), (3, 39), (256, 4))
    ]
    for spelling, word in itertools.product(spellings, (onnx.TensorProto.UINT8, onnx.TensorProto.UINT32)):
        radix = spelling.get("radix") or 2 ** spelling["bits"]
        codes = [integers(0, radix, length, 2, dtype=np.uint8) for length in (131, 1)]
        nodes = f"""
            words = Pack{attributes(axis=0, output_type=word, **spelling)}(x)
            count = Shape<end = 1>(x) n = Squeeze(count)
            again = Unpack{attributes(axis=0, **spelling)}(words, n)
            a = Cast<to = 12>(words) b = Cast<to = 12>(again) y = Concat<axis = 0>(a, b)"""
        yield case(29, nodes, x=codes)


SPECIAL = floats(0, -0.0, 1, -1, 2.5, -7.25, 5, np.inf, -np.inf, np.nan)
CASES = [
    *attention_cases(),
    *linear_attention_cases(),
    *packing_cases(),
    case(29, "y, s = CausalConvWithState<dilation = 2>(x, w)", x=[(2, 3, 9), (2, 3, 1)], w=noise(3, 1, 4)),
    case(
        29,
        "y = GroupedMatMul<transB = 1>(x, w, groups, bias)",
        x=[(70, 48), (1, 48)],
        groups=[integers(0, 5, 70, 2), integers(0, 5, 1, 2)],
        w=noise(5, 40, 48),
        bias=noise(5, 40),
    ),
    case(29, "y = Gemm<transA = 1, alpha = 0.5>(a, b, c)", a=[(2, 3, 5, 4)], b=noise(5, 6), c=noise(4, 1)),
    case(
        29,
        "y = LogCumSumExp<axis = 1>(x)",
        x=[noise(2, 700) * 50, np.linspace(-300, 300, 600, dtype="f")[None]],
    ),
    case(29, "y = LogCumSumExp(x)", x=[floats(*[-np.inf] * 200, 1, 2, *[np.inf] * 200, np.nan, 1)]),
    case(28, "y = Mod(a, b)", a=[SPECIAL[:, None]], b=[SPECIAL]),
    *(
        case(
            28,
            f'y = BitShift<direction = "{way}">(a, b)',
            a=[t([[-128], [-3], [77]])],
            b=[t([-1, 0, 3, 7, 8, 64])],
        )
        for way, t in itertools.product(("LEFT", "RIGHT"), (np.int8, np.int32, np.int64))
    ),
    *(
        case(
            29,
            'y = ScatterElements<reduction = "mean">(x, i, u)',
            x=[integers(-128, 128, 5, dtype=t)],
            i=[integers(-4, 4, 300, dtype=np.int32)],
            u=[integers(-128, 128, 300, dtype=t)],
        )
        for t in (np.int8, np.float32)
    ),
    case(
        29,
        'y = ScatterND<reduction = "add">(x, i, u)',
        x=[(2, 3)],
        i=np.zeros((4, 0), np.int32),
        u=[(4, 2, 3)],
    ),
    case(29, "y = MeanVarianceNormalization<axes: ints = [], epsilon = 0.5>(x)", x=[(3, 4)]),
    case(28, 'y = SpaceToDepth<blocksize = 2, mode = "CRD">(x)', x=[(2, 3, 4, 6)]),
    *(case(opset, "y = HammingWindow(n)", n=[np.array(9)]) for opset in (28, 29)),
]


@pytest.mark.parametrize(("model", "runs"), CASES)
def test_agrees_with_onnx(open_session, model, runs):
    session = open_session(model)
    for feeds in runs:
        assert_same(session.run(None, feeds), onnx_answer(model, feeds), **TOLERANCES)


def test_a_remainder_of_zero_has_the_sign_of_the_divisor(open_session):
    (y,) = run(open_session, 28, "y = Mod(a, b)", {"a": floats(4, -4, 0, -0.0), "b": floats(-2, 2, -1, 1)})
    assert np.signbit(y).tolist() == [True, False, True, False]


def test_the_mean_of_large_integers_does_not_overflow(open_session):
    feeds = {"x": ints(2**63 - 1, -(2**63)), "i": ints(0, 0, 1), "u": ints(2**63 - 1, 2**63 - 2, 1 - 2**63)}
    (y,) = run(open_session, 29, 'y = ScatterElements<reduction = "mean">(x, i, u)', feeds)
    assert y.tolist() == [2**63 - 2, -(2**63)]


@pytest.mark.parametrize("node", ["y = LogSoftmax(x)", "y = ReduceLogSumExp(x)"])
def test_a_logarithm_near_zero_keeps_its_digits(open_session, node):
    (y,) = run(open_session, 13, node, {"x": floats(0, -20, -21)})
    np.testing.assert_allclose(abs(y[0]), np.exp(-20) + np.exp(-21), rtol=1e-5)


WITH_A_CODEBOOK = [name for name in GGUF_FORMATS if name.startswith(("gguf:iq1", "gguf:iq2", "gguf:iq3"))]


@pytest.mark.parametrize("name", sorted(set(GGUF_FORMATS) - set(WITH_A_CODEBOOK)))
def test_gguf_blocks_of_random_bytes(open_session, name):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    feeds = {"x": integers(0, 256, 64 * size, dtype=np.uint8)}
    model = build(
        29, f"y = DequantizePacked{attributes(format=name, shape=[32, 2 * elements])}(x)", feeds, {}
    )
    assert_same(open_session(model).run(None, feeds), onnx_answer(model, feeds), rtol=1e-6, atol=1e-36)


@pytest.mark.parametrize(
    ("node", "constants", "error", "message"),
    [
        (
            'y = DequantizePacked<format = "gguf:iq2_xs", shape = [256]>(x)',
            {},
            pumice.UnsupportedError,
            "iq2_xs",
        ),
        (
            'y = DequantizePacked<format = "gguf:q4_0", shape = [32]>(x)',
            {},
            pumice.Error,
            r"\[18\] is needed",
        ),
        ("y = Pack<bits = 2, radix = 3, group_size = 2>(x)", {}, pumice.Error, "either the attribute bits"),
        ("y = Pack<radix = 3, group_size = 40>(x)", {}, pumice.Error, "does not fit 63 bits"),
        ("y = Unpack<bits = 3>(x, n)", {"n": np.array(11)}, pumice.Error, r"\[5\] is needed"),
        (
            "y = GroupedMatMul(a, w, g)",
            {"a": noise(1, 2), "w": noise(2, 2, 2), "g": ints(-1)[None]},
            pumice.Error,
            "group index is out of range",
        ),
        (
            "y, s = LinearAttention<q_num_heads = 1, kv_num_heads = 1>(q, q, q)",
            {"q": noise(1, 2, 2)},
            pumice.Error,
            "needs the input decay",
        ),
    ],
)
def test_refusals(open_session, node, constants, error, message):
    with pytest.raises(error, match=message):
        run(open_session, 29, node, {"x": np.zeros(4, np.uint8)}, **constants)


FLOAT6 = [ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn]


@pytest.mark.parametrize("dtype", FLOAT6)
def test_float6_rounds_and_saturates(open_session, dtype):
    x = np.float32([*np.arange(-32, 32, 1 / 32), np.inf, -np.inf])
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    (y,) = run(open_session, 28, f"y = Cast<to = {to}>(x)", {"x": x})
    assert (y.dtype, y.tobytes()) == (dtype, x.astype(dtype).tobytes())
    np.testing.assert_array_equal(run(open_session, 28, "y = Cast<to = 1>(x)", {"x": y})[0], y.astype("f"))
    (quantised,) = run(
        open_session, 28, f"y = QuantizeLinear<output_dtype = {to}>(x, s)", {"x": x}, s=np.float32(2)
    )
    np.testing.assert_array_equal(quantised.astype("f"), (x / 2).astype(dtype).astype("f"))


@pytest.mark.parametrize("dtype", FLOAT6)
@pytest.mark.parametrize("storage", ["raw", "listed", "external"])
def test_float6_in_files(tmp_path, dtype, storage):
    weights = np.arange(63, dtype=np.uint8)[::-1].copy().view(dtype)
    model = build(28, "y = Identity(w)", {}, {"w": weights})
    stored = model.graph.initializer[0]
    if storage == "listed":
        stored.CopyFrom(helper.make_tensor("w", stored.data_type, [63], weights))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=storage == "external", size_threshold=0)
    cli("run", tmp_path / "model.onnx", "--output", tmp_path / "y.pb").check_returncode()
    assert numpy_helper.to_array(onnx.load_tensor(tmp_path / "y.pb")).tobytes() == weights.tobytes()
