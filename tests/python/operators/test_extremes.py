"""Values at the ends of their types, and elements that share a word."""

import math

import numpy as np
import pytest
from onnx import TensorProto

import pumice
from operator_testing import assert_same, floats, ints, noise, run

FAR_OUT = np.array([14, -14, 89, -89, 1e4, -1e4, np.inf, -np.inf, np.nan])
ACTIVATIONS = {
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2,
    'Gelu<approximate = "tanh">': lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("operator", ACTIVATIONS)
def test_activations_far_from_zero(open_session, operator, dtype):
    result = run(open_session, 20, f"y = {operator}(x)", {"x": FAR_OUT.astype(dtype)})
    assert_same(result, [ACTIVATIONS[operator](FAR_OUT).astype(dtype)], 1e-3, 1e-7)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_softmax_far_from_zero(open_session):
    x = np.stack([FAR_OUT, 0 * np.ones(9), np.ones(9)], axis=1)
    raised = np.exp(x - x.max(axis=1, keepdims=True))
    expected = np.float32(raised / raised.sum(axis=1, keepdims=True))
    assert_same(run(open_session, 18, "y = Softmax(x)", {"x": np.float32(x)}), [expected], 1e-4, 1e-30)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_division_by_zero_and_of_the_lowest_integer(open_session, dtype):
    low = np.iinfo(dtype).min
    feeds = {"a": np.array([low, low, low, 5, low, 5], dtype), "b": np.array([-1, 2, low, low, 0, 0], dtype)}
    assert run(open_session, 18, "y = Div(a, b)", feeds)[0].tolist() == [low, low // 2, 1, 0, 0, 0]
    assert run(open_session, 18, "y = Mod(a, b)", feeds)[0].tolist() == [0, 0, 0, low + 5, 0, 0]
    assert run(open_session, 18, "y = Mod<fmod = 1>(a, b)", feeds)[0].tolist() == [0, 0, 0, 5, 0, 0]


def test_a_product_of_halves_whose_sum_passes_their_range_on_the_way(open_session):
    a = np.tile(np.float16([200] * 256 + [-200] * 255 + [-199]), (16, 1))
    (y,) = run(open_session, 18, "y = MatMul(a, b)", {"a": a, "b": np.full((512, 16), 200, np.float16)})
    assert np.all(y == 200)


@pytest.mark.parametrize(
    ("x", "tolerance"),
    [
        (np.float16(noise(3, 768) * 1000 + 2000), 2e-3),
        (noise(3, 768) + 10_000, 5e-3),  # A float32 near 10,000 is a multiple of 0.001.
        (np.zeros((3, 768), np.float16), 0),
    ],
    ids=["large halves", "large mean", "no spread"],
)
def test_layer_norm_with_a_tiny_epsilon(open_session, x, tolerance):
    centred = np.float64(x) - np.float64(x).mean(axis=1, keepdims=True)
    expected = centred / np.sqrt((centred**2).mean(axis=1, keepdims=True) + 1e-12)
    nodes = "y = LayerNormalization<epsilon = 1e-12>(x, scale)"
    result = run(open_session, 18, nodes, {"x": x}, scale=np.ones(768, x.dtype))
    assert_same(result, [expected.astype(x.dtype)], 0, tolerance)


def test_integers_beyond_32_bits(open_session):
    x = ints(3, 2**32 + 1, -(2**40), 2**61)
    feeds = {"x": x, "end": ints(2**63 - 1)}
    (y,) = run(open_session, 18, "s = Slice(x, one, end)  t = Add(s, s)  y = Sub(t, one)", feeds, one=ints(1))
    assert y.tolist() == (2 * x[1:] - 1).tolist()


@pytest.mark.parametrize(("reduction", "expected"), [("none", [2, 9, 4]), ("add", [11, 9, 17])])
def test_a_scatter_with_negative_and_repeated_indices(open_session, reduction, expected):
    feeds = {"x": floats(9, 9, 9), "at": ints(-1, 0, 2, -1), "new": floats(1, 2, 3, 4)}
    (y,) = run(open_session, 18, f'y = ScatterElements<reduction = "{reduction}">(x, at, new)', feeds)
    assert y.tolist() == expected


@pytest.mark.parametrize("dtype", [np.int8, bool, np.float16])
def test_narrow_elements_cut_and_joined_at_odd_places(open_session, dtype):
    x = (np.arange(1031) % 3 * (np.arange(1031) % 37)).astype(dtype)
    nodes = "a = Slice(x, one, eight)  b = Slice(x, three, last)  y = Concat<axis = 0>(a, b, x)"
    result = run(open_session, 18, nodes, {"x": x}, one=ints(1), three=ints(3), eight=ints(8), last=ints(-1))
    assert_same(result, [np.concatenate([x[1:8], x[3:-1], x])], 0, 0)


def test_4_bit_elements_cut_and_padded_at_odd_places(open_session):
    x = np.int8(np.arange(7 * 37).reshape(7, 37) % 15 - 7)
    nodes = f"narrow = Cast<to = {TensorProto.INT4}>(x)  y = Pad(narrow, pads)"
    (y,) = run(open_session, 21, nodes, {"x": x}, pads=ints(1, -3, -1, 1))
    assert np.array_equal(y.astype(np.int8), np.pad(x[:-1, 3:], [(1, 0), (0, 1)]))


def test_sizes_whose_product_passes_32_bits(open_session):
    square, feeds = "s = Shape(x) n = Gather(s, o) p = Mul(n, n)", {"x": np.zeros(50_000, np.float32)}
    constants = {"o": np.array(0), "one": np.array(1)}
    (real,) = run(open_session, 18, f"{square} m = Max(p, one) y = Cast<to = 1>(m)", feeds, **constants)
    assert real == np.float32(2.5e9)
    try:
        (is_less,) = run(
            open_session, 18, f"{square} i = Range(o, n, one) y = Less(i, p)", feeds, **constants
        )
    except pumice.UnsupportedError as error:
        assert "a size is 2500000000" in str(error)  # noqa: PT017 - only a GPU refuses it.
    else:
        assert is_less.all()


def test_a_negative_zero_of_16_bits_keeps_its_sign(open_session):
    nodes = "s = Shape(x) y = Expand(zero, s)"
    assert np.signbit(run(open_session, 18, nodes, {"x": noise(2, 8)}, zero=np.float16(-0.0))[0]).all()
