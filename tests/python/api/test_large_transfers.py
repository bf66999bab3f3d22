"""Inputs and outputs of several megabytes, which a GPU with memory of its own moves in pieces."""

import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import pumice
from common import make_model
from operator_testing import session_opener


@pytest.fixture(scope="module")
def open_staging_session():
    """The floor stages its memory, as a discrete GPU does."""
    with session_opener("floor") as opener:
        yield lambda text: opener(onnx.load_from_string(make_model(text)))


def test_several_large_tensors_of_changing_sizes(open_staging_session):
    model = """g (int32[n] a, uint8[m] b) => (int32[n] twice, uint8[m] flipped, int32[n] again, int32[n] a) {
        twice = Add(a, a) flipped = BitwiseNot(b) again = Identity(twice)
    }"""
    session, random = open_staging_session(model), np.random.default_rng(0)
    for n, m in [(1_200_001, 2**22), (3, 7_000_003), (1_200_001, 2**22), (2**20 - 4, 0)]:
        a, b = random.integers(2**30, size=n, dtype=np.int32), random.integers(256, size=m, dtype=np.uint8)
        for actual, expected in zip(session.run(None, {"a": a, "b": b}), [2 * a, ~b, 2 * a, a], strict=True):
            assert np.array_equal(actual, expected)
        assert np.array_equal(session.run(["flipped"], {"a": a, "b": b})[0], ~b)


def test_a_large_output_whose_size_depends_on_data(open_staging_session):
    model = "g (int32[n] x, bool[n] keep) => (int32[m] y) { y = Compress(x, keep) }"
    session, x = open_staging_session(model), np.arange(1_400_000, dtype=np.int32)
    for count in (1_200_000, 1_210_000, 1_200_500, 1_310_721):
        assert np.array_equal(session.run(None, {"x": x, "keep": x < count})[0], x[:count])


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="needs huge pages")
def test_a_large_output_asks_for_huge_pages():
    model = "g (float[1] x) => (float[n] y) <int64[1] n = {10000000}> { y = Expand(x, n) }"
    (y,) = pumice.InferenceSession(make_model(model)).run(None, {"x": np.ones(1, np.float32)})
    middle = y.ctypes.data + y.nbytes // 2
    mappings = re.findall(r"(?ms)^(\w+)-(\w+) .*?^VmFlags:(.*?)$", Path("/proc/self/smaps").read_text())
    (flags,) = [flags for start, end, flags in mappings if int(start, 16) <= middle < int(end, 16)]
    assert "hg" in flags.split()
