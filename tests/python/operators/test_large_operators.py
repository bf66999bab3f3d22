"""Operators whose plain form would take quadratic time or sort too much, against NumPy."""

import numpy as np
import pytest

from operator_testing import assert_same, build, ints, noise, run, session_opener


def stable_order(x, largest):
    """Of each row, with NaN above all numbers."""
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if largest else ranks, axis=1, kind="stable")


def awkward_rows(length):
    """Ties, winners in the last and partial block, and rows that are nearly all NaN or infinite."""
    x = np.random.default_rng(0).integers(-900, 900, (4, length)).astype(np.float32)
    x[0, -2:] = [1000, -1000]
    x[1, ::7] = np.nan
    x[2], x[2, -3:], x[2, length // 2] = np.nan, [1, np.inf, np.nan], np.inf
    x[3], x[3, -1] = -np.inf, np.nan
    return x


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_of_long_rows(open_session, largest):
    x = awkward_rows(33_001)
    order = stable_order(x, largest)[:, :9]
    result = run(open_session, 11, f"v, i = TopK<largest = {largest}>(x, k)", {"x": x}, k=ints(9))
    assert_same(result, [np.take_along_axis(x, order, 1), order], rtol=0, atol=0)


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_of_integers_at_the_end_of_their_range(open_session, largest):
    x = np.full((1, 131_075), 0 if largest else 255, np.uint8)
    x[0, -1] = 7
    result = run(open_session, 11, f"v, i = TopK<largest = {largest}>(x, k)", {"x": x}, k=ints(3))
    assert result[1].tolist() == [[x.size - 1, 0, 1]]


def test_unique_rows_of_a_long_table(open_session):
    x = np.random.default_rng(0).integers(-4, 5, (2500, 5))
    expected = np.unique(x, axis=0, return_index=True, return_inverse=True, return_counts=True)
    result = run(open_session, 11, "y, i, back, n = Unique<axis = 0>(x)", {"x": x})
    assert_same(result, [expected[0], *(each.ravel() for each in expected[1:])], rtol=0, atol=0)


def test_unique_columns_with_nan_and_both_zeros(open_session):
    x = np.float32([[np.nan, 0, np.nan, -0.0, 0], [1, np.nan, 1, np.nan, 2]])
    result = run(open_session, 11, "y, i, back = Unique<axis = 1>(x)", {"x": x})
    assert_same(result, [x[:, [4, 1, 0]], ints(4, 1, 0), ints(2, 1, 2, 1, 0)], rtol=0, atol=0)


@pytest.mark.parametrize(("name", "ufunc"), [("add", np.add), ("min", np.minimum)])
def test_scatters_of_64_bits_with_crowded_and_empty_places(open_session, name, ufunc):
    random = np.random.default_rng(0)
    data, updates = (random.integers(-(2**50), 2**50, size) for size in (3000, 5000))
    places = np.where(np.arange(5000) % 10 > 0, 17, random.integers(0, 3000, 5000))
    expected = data.copy()
    ufunc.at(expected, places, updates)
    feeds = {"x": data, "i": places, "u": updates}
    result = run(open_session, 18, f'y = ScatterElements<reduction = "{name}">(x, i, u)', feeds)
    np.testing.assert_array_equal(result[0], expected)


@pytest.mark.parametrize(("length", "parts", "inverse"), [(521, 1, 0), (2 * 1031, 2, 1)])
def test_fourier_transforms_with_a_large_prime_factor(open_session, length, parts, inverse):
    x = noise(2, length, parts)
    signal = x[..., 0] + 1j * x[..., 1:].sum(-1)
    exact = (np.fft.ifft if inverse else np.fft.fft)(signal.astype(np.complex128))
    result = run(open_session, 20, f"y = DFT<inverse = {inverse}>(x, n)", {"x": x}, n=np.int64(length))
    assert np.abs(result[0] @ [1, 1j] - exact).max() < 1e-6 * np.abs(exact).max()


def test_a_long_prefix_sum_and_then_short_and_longer_ones():
    with session_opener("vulkan") as open_session:
        session = open_session(build(18, "y = CumSum(x, axis)", {"x": ints(1)}, {"axis": np.int64(0)}))
        for length in (70_001, 5, 200_003):
            x = np.arange(length) % 7
            np.testing.assert_array_equal(session.run(None, {"x": x})[0], x.cumsum())


def test_a_fourier_transform_whose_squared_length_exceeds_32_bits():
    x = noise(1, 65_537, 1)
    with session_opener("vulkan") as open_session:
        result = run(open_session, 20, "y = DFT(x)", {"x": x})
    exact = np.fft.fft(x[..., 0].astype(np.float64))
    assert np.abs(result[0] @ [1, 1j] - exact).max() < 1e-6 * np.abs(exact).max()
