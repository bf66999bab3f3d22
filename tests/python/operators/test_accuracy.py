"""The functions for which GLSL promises too little, against NumPy in float64."""

import math

import numpy as np
import pytest

from operator_testing import assert_same, run

RANDOM = np.random.default_rng(0)


def spread(least, most):
    """Of both signs, with exponents of ten between these."""
    return 10 ** RANDOM.uniform(least, most, 2000) * RANDOM.choice([-1, 1], 2000)


UNIT = np.concatenate([spread(-20, 0), 1 - np.abs(spread(-7, 0)), [-1, 1]])
FUNCTIONS = {
    "Sin": (np.sin, np.concatenate([spread(-20, 38), np.arange(1, 999) * np.pi])),
    "Cos": (np.cos, np.concatenate([spread(-20, 38), np.arange(1, 999) * np.pi / 2])),
    "Tan": (np.tan, spread(-20, 6)),
    "Tanh": (np.tanh, spread(-20, 5)),
    "Erf": (np.vectorize(math.erf), spread(-20, 2)),
    "Log": (np.log, np.concatenate([np.abs(spread(-37, 38)), 1 + spread(-7, -1)])),
    "Atanh": (np.arctanh, UNIT),
    "Asin": (np.arcsin, UNIT),
    "Acos": (np.arccos, UNIT),
    "Atan": (np.arctan, spread(-20, 30)),
    "Elu": (lambda x: np.where(x < 0, np.expm1(np.minimum(x, 0)), x), spread(-20, 1)),
    "Round": (np.rint, np.concatenate([np.arange(-99, 99) / 2, spread(-1, 9)])),
}


def assert_within_units(result, exact, dtype):
    assert_same(result, [exact.astype(dtype)], rtol=8 * np.finfo(dtype).eps, atol=0)


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("operator", FUNCTIONS)
def test_functions_are_good_to_a_few_units_in_the_last_place(open_session, operator, dtype):
    function, x = FUNCTIONS[operator]
    x = x.astype(dtype)
    assert_within_units(
        run(open_session, 18, f"y = {operator}(x)", {"x": x}), function(x.astype(np.float64)), dtype
    )


def test_powers_do_not_magnify_the_error_of_a_logarithm(open_session):
    base = np.float32(np.concatenate([np.abs(spread(-3, 3)), 1 + spread(-6, -4), [-2, -1.5, 0]]))
    exponent = np.float32(np.concatenate([spread(-2, 1), spread(3, 5), [31, -20, 0]]))
    result = run(open_session, 18, "y = Pow(a, b)", {"a": base, "b": exponent})
    assert_within_units(result, base.astype(np.float64) ** exponent, np.float32)


def test_a_divisor_may_be_so_large_that_its_reciprocal_is_subnormal(open_session):
    x = np.float32([[1e38, 2e38], [-3e38, 1e37]])
    for node, expected in (
        ("Softsign", np.sign(x)),
        ("LpNormalization<p = 1>", x / np.abs(x).sum(1)[:, None]),
    ):
        assert_same(run(open_session, 18, f"y = {node}(x)", {"x": x}), [expected], rtol=1e-6, atol=0)


def test_division_of_floats_is_correctly_rounded(open_session):
    a, b = np.float32(spread(-15, 15)), np.float32(spread(-15, 15))
    assert_same(run(open_session, 18, "y = Div(a, b)", {"a": a, "b": b}), [a / b], 0, 0)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32, np.int64, np.uint64])
def test_division_of_integers_is_exact_whatever_their_signs(open_session, dtype):
    limits = np.iinfo(dtype)
    a, b = (RANDOM.integers(limits.min + 1, limits.max, 500, dtype) for _ in range(2))
    b = (b >> RANDOM.integers(0, limits.bits, 500).astype(dtype)) | 1
    feeds = {"a": a, "b": b}
    assert_same(run(open_session, 18, "y = Mod(a, b)", feeds), [a % b], 0, 0)
    assert_same(run(open_session, 18, "y = Mod<fmod = 1>(a, b)", feeds), [np.fmod(a, b)], 0, 0)
    assert_same(run(open_session, 18, "y = Div(a, b)", feeds), [(a - np.fmod(a, b)) // b], 0, 0)
